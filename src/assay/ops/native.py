"""Calls of functions in native libraries, which compiled programs make with no Python in between."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from assay.errors import Location, error
from assay.ir.graph import Array, Op, TensorType, Value
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.rules import Backward, Gradients

C_FUNCTION = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p
)


CHECKED_SHAPES = 16
SHAPE_FACTOR = 0x2545F4914F6CDD1D


def shape_code(sizes: Iterable[int]) -> int:
    return functools.reduce(lambda code, size: (code * SHAPE_FACTOR + size) % 2**64, sizes, 1)


class NativeFunction:
    """`int function(void **buffers, const int64_t *sizes, void *stream)`, in a library that stays loaded.

    Compiled code reaches it through `words`, so that a check can stand in front of it and later step aside.
    They hold the address to call, the function's own, and the `shape_code`s that may go straight to that.
    """

    note = "it has no reference, or checks are off"
    takes_device_memory = False

    def __init__(self, address: int, reference: Callable[..., Any] | None = None) -> None:
        self.words = (ctypes.c_uint64 * (2 + CHECKED_SHAPES))(address, address)
        self.reference = reference  # the user's account of it, in NumPy

    def __call__(self, *arrays: Array) -> int:
        """Takes the inputs and then the results, all C-ordered. Gives the status."""
        buffers = (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))
        dims = [dim for x in arrays for dim in x.shape]
        return int(C_FUNCTION(self.words[0])(buffers, (ctypes.c_int64 * len(dims))(*dims), None))

    def goes_straight(self, sizes: Iterable[int]) -> bool:
        """Whether no check stands in front of a call with these shapes."""
        return self.words[0] == self.words[1] or shape_code(sizes) in self.words[2:]

    def __reduce__(self) -> Any:
        raise error(TypeError, "an address is of no use to another process, so this can't be pickled")

    def raise_pending(self) -> None:
        """Raises what the last status on this thread stood for, if that was a Python exception."""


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
        if status := self.function(*(np.require(x, requirements=["C", "A"]) for x in inputs), *results):
            raise self.failure(status)
        return tuple(results)

    def failure(self, status: int, location: Location | None = None) -> Exception:
        self.function.raise_pending()
        return error(RuntimeError, f"the custom op {self.title} failed with status {status}", location)

    def gradient(self, b: Backward, *gradients: Value | None) -> Gradients:
        raise b.refusal("this custom op has no gradient; give assay.custom_op one with `gradient=`")
