"""Calls of functions in native libraries, which compiled programs make with no Python in between."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from assay.errors import Location, error
from assay.ir.graph import Array, Op, TensorType, Value

if TYPE_CHECKING:
    from assay.ops.rules import Backward, Gradients

_C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


@dataclass(frozen=True)
class NativeFunction:
    """`int function(void **buffers, const int64_t *sizes, void *stream)`, in a library that stays loaded."""

    address: int

    def __call__(self, *arrays: Array) -> int:
        """Takes the inputs and then the results, all C-ordered. Gives the status."""
        buffers = (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))
        dims = [dim for x in arrays for dim in x.shape]
        return int(_C_FUNCTION(self.address)(buffers, (ctypes.c_int64 * len(dims))(*dims), None))


@dataclass(frozen=True)
class NativeCall(Op):
    """Fills `results` from the inputs, and does nothing else. Raises if the function's status is not 0."""

    name = "native_call"
    function: NativeFunction
    title: str  # the symbol
    digest: str  # of the library, so that the graph's text tells which code runs
    results: tuple[TensorType, ...]

    @property
    def label(self) -> str:
        return self.title

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.results

    def reference(self, *inputs: Array) -> tuple[Any, ...]:
        results = [np.empty(cast(tuple[int, ...], type.shape), type.dtype.numpy) for type in self.results]
        if status := self.function(*(np.require(x, requirements="CA") for x in inputs), *results):
            raise self.failure(status)
        return tuple(results)

    def failure(self, status: int, location: Location | None = None) -> Exception:
        return error(RuntimeError, f"the custom op {self.title} failed with status {status}", location)

    def gradient(self, b: Backward, *gradients: Value | None) -> Gradients:
        raise b.refusal("this custom op has no gradient; give assay.custom_op one with `gradient=`")
