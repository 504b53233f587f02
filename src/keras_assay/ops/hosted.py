"""For ops that a library computes: a host call that keeps symbolic sizes, and a gradient written by hand."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from assay.ir.graph import TensorType
from assay.tracing.arrays import current_trace
from assay.tracing.arrays.arguments import as_dims
from assay.tracing.arrays.host_function import HostFunction
from assay.tracing.arrays.operands import element_type
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.control.custom import call_with_gradient


def on_host(
    title: str, function: Callable[..., Any], arrays: Sequence[Any], *shapes: Any, dtypes: Sequence[Any] = ()
) -> Any:
    """`function(*arrays)`, which gives an array of each shape, by default of the first argument's dtype."""
    dtypes = dtypes or [arrays[0].dtype] * len(shapes)

    def call(*given: Any) -> list[Any]:
        found = function(*map(numpy.asarray, given))
        return list(map(numpy.asarray, found if len(shapes) > 1 else [found], dtypes))

    if current_trace() is None:
        results = call(*arrays)
    else:
        types = [TensorType(element_type(x), as_dims(y)) for x, y in zip(dtypes, shapes, strict=True)]
        values = HostFunction(call, arrays, {}, title).add_pure(types, "it has no lowering", may_raise=False)
        results = list(map(new_array, values))
    return tuple(results) if len(shapes) > 1 else results[0]


def differentiable(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that gives its result and a backward function. Arguments by keyword are no arrays."""

    @functools.wraps(function)
    def op(*arrays: Any, **options: Any) -> Any:
        if current_trace() is not None:
            return call_with_gradient(function, arrays, options)
        return function(*arrays, **options)[0]

    return op
