"""Element types. They are not NumPy's own so that naming bfloat16 does not import ml_dtypes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from assay.locks import cached_property
from assay.records import dataclass


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    numpy_name: str
    kind: str  # as in NumPy: b, i, u, f or c
    size: int  # bytes in memory

    @cached_property
    def bits(self) -> int:
        return 8 * self.size

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "f"

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @cached_property
    def is_half(self) -> bool:
        return self.kind == "f" and self.size == 2

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bf16":
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self.numpy_name)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)  # dtypes compare by identity


BOOL = DType("bool", "bool", "b", 1)
I8, I16, I32, I64 = (DType(f"i{8 * n}", f"int{8 * n}", "i", n) for n in (1, 2, 4, 8))
U8, U16, U32, U64 = (DType(f"u{8 * n}", f"uint{8 * n}", "u", n) for n in (1, 2, 4, 8))
F16, F32, F64 = (DType(f"f{8 * n}", f"float{8 * n}", "f", n) for n in (2, 4, 8))
BF16 = DType("bf16", "bfloat16", "f", 2)
C64, C128 = (DType(f"c{8 * n}", f"complex{8 * n}", "c", n) for n in (8, 16))

DTYPES = {d.name: d for d in (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, C64, C128)}
SIGNED = {d.size: d for d in (I8, I16, I32, I64)}
UNSIGNED = {d.size: d for d in (U8, U16, U32, U64)}
_BY_NUMPY_NAME = {d.numpy_name: d for d in DTYPES.values()}


def _named(name: str) -> DType:
    return DTYPES[name]


@functools.lru_cache(maxsize=128)
def from_numpy(dtype: np.dtype[Any]) -> DType | None:
    """The matching element type, or None for one that graphs can't hold (objects, big-endian, ...)."""
    return _BY_NUMPY_NAME.get(dtype.name) if dtype.isnative else None
