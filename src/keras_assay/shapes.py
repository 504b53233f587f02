"""The shapes and dtypes of a function's results, found by tracing it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common import KerasTensor, StatelessScope, SymbolicScope, standardize_dtype

from assay.tracing.arrays import TracedArray, Untraceable
from assay.tracing.arrays.sizes import FOUND, mentions
from assay.tracing.arrays.traced_array import new_array
from keras_assay.tensor import Tensor
from keras_assay.tracing import KerasTrace, outside_traces
from keras_assay.variable import Variable

# An unknown size is tried as each of these, and so is unknown in a result if that differs. Both have many
# divisors, for code that splits an axis.
_TRIED = (96, 192)


class _ShapeTrace(KerasTrace):
    def read(self, variable: Variable) -> TracedArray:
        """A constant, so that what `build` computes from weights has a value afterwards."""
        return new_array(self.data(variable.lend()))


def compute_output_spec(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = args, kwargs
    with StatelessScope(), SymbolicScope():
        first = _results(fn, given, _TRIED[0])
        if not any(isinstance(x, KerasTensor) and None in x.shape for x in tree.flatten(given)):
            return first
        return tree.map_structure(_merged, first, _results(fn, given, _TRIED[1]))


def _results(fn: Callable[..., Any], given: Any, unknown: int) -> Any:
    def example(x: Any) -> Any:
        if type(x) is Tensor and type(x.array) is TracedArray:
            shape = tuple(map(x.array.storage.trace.sizes.typical, x.array.dims))
        elif isinstance(x, KerasTensor):
            shape = tuple(unknown if size is None else size for size in x.shape)
        else:
            return x
        return Tensor(np.broadcast_to(np.ones((), object if x.dtype == "string" else x.dtype), shape))

    examples = tree.map_structure(example, given)
    try:
        with _ShapeTrace("the model") as trace:
            args, kwargs = tree.map_structure(
                lambda x: Tensor(trace.array(np.asarray(x.array))) if type(x) is Tensor else x, examples
            )
            try:
                return tree.map_structure(_spec, fn(*args, **kwargs))
            finally:
                trace.keep_constants()
    except Untraceable:  # it needs its tensors' values
        with outside_traces():
            return tree.map_structure(_spec, fn(*examples[0], **examples[1]))


def _spec(x: Any) -> Any:
    if not isinstance(x, Tensor | Variable | np.ndarray):
        return x
    dims = x.array.dims if type(x) is Tensor and type(x.array) is TracedArray else x.shape
    # Any shape but a tuple has Keras import TensorFlow, if that is installed, which takes seconds.
    shape = tuple(None if mentions(dim, FOUND) else dim for dim in dims)
    return KerasTensor(shape, standardize_dtype(x.dtype))


def _merged(one: Any, other: Any) -> Any:
    if not isinstance(one, KerasTensor):
        return one
    return KerasTensor(
        [a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)], one.dtype
    )
