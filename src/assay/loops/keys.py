"""A *key* is a signed integer that is ordered as its element is. `kind` names the ordering op."""

from __future__ import annotations

from assay.ir.dtypes import I32, I64, UNSIGNED, DType
from assay.loops.builder import Builder
from assay.loops.code import Value


def key_dtype(dtype: DType) -> DType:
    return I64 if dtype.size == 8 else I32


def to_key(b: Builder, x: Value, kind: str) -> Value:
    dtype = key_dtype(x.dtype)
    greatest = (1 << dtype.bits - 1) - 1
    if x.dtype.is_float:
        bits = (x if kind == "sort" else x + 0.0).view(dtype)  # the sum of two zeros has no sign
        key = b.select(x.ne(x), greatest, _mirrored(bits))
    else:
        key = x.to(dtype) ^ ~greatest if x.dtype is UNSIGNED[dtype.size] else x.to(dtype)
    return ~key if kind == "top_k" else key


def from_key(key: Value, dtype: DType) -> Value:
    if dtype.is_float:
        return _mirrored(key).view(dtype)
    return (key ^ 1 << dtype.bits - 1 if dtype is UNSIGNED[key.dtype.size] else key).to(dtype)


def _mirrored(bits: Value) -> Value:
    """The bits of a negative float grow as it falls."""
    sign = (bits >> bits.dtype.bits - 1).to(UNSIGNED[bits.dtype.size])
    return bits ^ (sign >> 1).to(bits.dtype)
