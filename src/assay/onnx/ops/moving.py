"""What the ops share that only move data."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from assay.ir.size import Shape
from assay.onnx.ops.common import Lowering, axis_of
from assay.onnx.ops.table import lowers
from assay.onnx.trace import SegmentTrace
from assay.onnx.values import Narrow, map_tensors
from assay.tracing.arrays.arguments import as_dim
from assay.tracing.arrays.state import active

Function = TypeVar("Function", bound=Callable[..., Any])


def moves(*ops: str) -> Callable[[Function], Function]:
    """Like `lowers`, for an op whose results hold elements of its operands. It sees a `Narrow`'s bits."""

    def register(function: Function) -> Function:
        @functools.wraps(function)
        def lowering(node: Lowering, *operands: Any, **attributes: Any) -> Any:
            dtype = next((x.dtype for x in operands if type(x) is Narrow), None)
            results = function(node, *(x.bits if type(x) is Narrow else x for x in operands), **attributes)
            if dtype is None:
                return results
            wrap = functools.partial(Narrow, dtype=dtype)
            return tuple(map(wrap, results)) if type(results) is tuple else map_tensors(wrap, results)

        lowers(*ops, narrow=True)(lowering)
        return function

    return register


def dims_of(x: Any) -> Shape:
    dims: Shape = (x.bits if type(x) is Narrow else x).dims
    return dims


def sizes_of(numbers: Sequence[Any]) -> Shape:
    """Python ints, plain or traced, as sizes."""
    for number in numbers:
        if number < 0:
            raise ValueError(f"a size can't be negative, and one is {number}")
    return tuple(map(as_dim, numbers))


def with_room(dims: Shape, itemsize: int) -> Shape:
    """The shape of a result that may be far larger than the operands."""
    cast(SegmentTrace, active()).require_room(dims, itemsize, may_grow=True)
    return dims


def axes_of(node: Lowering, given: Any, rank: int) -> list[int]:
    """From an attribute or a tensor."""
    numbers = given if isinstance(given, tuple | range) else node.value(given).ravel().tolist()
    axes = [axis_of(axis, rank) for axis in numbers]
    if len(set(axes)) < len(axes):
        raise ValueError(f"the axes {list(numbers)} name one axis twice")
    return axes


def only(numbers: Sequence[Any], role: str) -> Any:
    if len(numbers) != 1:
        raise ValueError(f"{role} must be one number, not {len(numbers)}")
    return numbers[0]
