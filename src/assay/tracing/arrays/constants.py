"""Arrays that can never change, and so are the only data that a trace freezes."""

from __future__ import annotations

from typing import Any

import numpy as np

from assay.errors import error
from assay.ir.graph import Array

_ALIGNMENT = 64


class _Frozen:
    """Owns a constant's memory. NumPy refuses to make an array writable if this is its base."""

    __slots__ = ("__array_interface__", "_memory")

    def __init__(self, memory: Array) -> None:
        self._memory = memory
        self.__array_interface__ = {**memory.__array_interface__, "data": (memory.ctypes.data, True)}


def constant(array: Any) -> Array:
    """A read-only copy of an array, which `jit` may fold into compiled code and pack."""
    source = np.asarray(array)
    if source.dtype.hasobject or not source.dtype.itemsize:
        raise error(TypeError, f"constant: expected an array of numbers, not of dtype {source.dtype}")
    spare = np.empty(source.nbytes + _ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % _ALIGNMENT
    memory = spare[start : start + source.nbytes]
    order: Any = "F" if source.flags.fnc else "C"
    memory.view(source.dtype).reshape(source.shape, order=order)[...] = source
    return np.asarray(_Frozen(memory)).view(source.dtype).reshape(source.shape, order=order)


def is_constant(array: object) -> bool:
    """Whether this is a result of `constant`, or a view of one."""
    owner = array
    while type(owner) is np.ndarray:
        owner = owner.base
    return type(owner) is _Frozen
