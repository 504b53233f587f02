"""One call of a custom op, in a trace or on real arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from assay.ir.dtypes import DType, from_numpy
from assay.ir.graph import TensorType
from assay.ir.size import Shape
from assay.ops import NativeCall, NativeFunction
from assay.tracing.arrays.arguments import is_sequence, new_shape
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import (
    active,
    current_trace,
    located,
    mistake,
    original,
    running,
    user_location,
)
from assay.tracing.arrays.traceable import traceable
from assay.tracing.arrays.traced_array import new_array

if TYPE_CHECKING:
    from assay.native import Library


@traceable
def as_arrays(inputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(map(as_array if current_trace() else np.asarray, inputs))


@traceable
class NativeCaller:
    def __init__(self, library: Library, symbol: str, reference: Callable[..., Any] | None) -> None:
        self._library, self._symbol = library, symbol
        self._function = NativeFunction(library.address(symbol), reference)
        self._on_devices: dict[str, NativeFunction] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeCaller, (self._library, self._symbol, self._function.reference)

    def __call__(self, described: Any, arrays: Sequence[Any]) -> Any:
        """`described` is what the user's `result` gave."""
        types, is_single = self._types(described)
        op = NativeCall(self._present_function(), self._symbol, self._library.digest, types)
        if current_trace():
            results = [*map(new_array, active().add_node(op, *(x.read() for x in arrays)))]
        else:
            for x in arrays:
                self._dtype(x.dtype, "an input")
            try:
                results = [*op.reference(*arrays)]
            except RuntimeError as failure:
                raise mistake(RuntimeError, str(failure)) from None
        return results[0] if is_single else tuple(results)

    def _present_function(self) -> NativeFunction:
        """CUDA code gets the memory of the device that the calling function is jitted for."""
        device, own = running.device, self._function
        if device == "cpu" or not self._library._is_cuda:
            return own
        from assay.devices.native import DeviceFunction

        return self._on_devices.setdefault(device, DeviceFunction(device, own.words[1], own.reference))

    def fixed(self, described: Any) -> Callable[..., Any]:
        """A `result` function for results whose types never change."""
        types, is_single = self._types(described)
        pairs = tuple((type.shape, type.dtype.numpy) for type in types)
        return _Always(pairs[0] if is_single else pairs)

    def _types(self, described: Any) -> tuple[tuple[TensorType, ...], bool]:
        is_single = _pair(described) is not None or not isinstance(described, tuple | list)
        pairs = [_pair(item) for item in ([described] if is_single else described)]
        if not pairs or None in pairs:
            forms = "(shape, dtype), an array like the result, or a list of these"
            raise mistake(TypeError, f"{self._symbol}: `result` must give {forms}")
        try:
            types = (
                TensorType(self._dtype(dtype, "a result"), _shape(shape))
                for shape, dtype in filter(None, pairs)
            )
            return tuple(types), is_single
        except (TypeError, ValueError) as cause:
            raise located(cause, user_location()) from None

    def _dtype(self, given: Any, what: str) -> DType:
        dtype = from_numpy(np.dtype(original(given)))
        if dtype is None:
            raise mistake(
                TypeError, f"{self._symbol}: {what} has the dtype {given}, which C code can't be given"
            )
        return dtype


@traceable
class _Always:
    def __init__(self, described: Any) -> None:
        self._described = described

    def __call__(self, *inputs: Any) -> Any:
        return self._described


def _pair(item: Any) -> tuple[Any, Any] | None:
    if isinstance(item, tuple | list):
        is_pair = len(item) == 2 and isinstance(original(item[1]), np.dtype | type | str)
        return (item[0], item[1]) if is_pair else None
    return (item.shape, item.dtype) if hasattr(item, "shape") and hasattr(item, "dtype") else None


def _shape(shape: Any) -> Shape:
    if current_trace():
        return new_shape(shape)
    dims = tuple(map(operator.index, shape if is_sequence(shape) else [shape]))
    if any(dim < 0 for dim in dims):
        raise ValueError("negative dimensions are not allowed")
    return dims
