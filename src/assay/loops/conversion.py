"""`astype` in loop IR. 16-bit floats are held as their bits, so LLVM never calls a helper for them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from assay.ir.dtypes import BF16, BOOL, F16, F32, F64, I32, I64, SIGNED, U16, U32, DType

if TYPE_CHECKING:
    from assay.loops.builder import Builder
    from assay.loops.code import Value

_REBIAS = (127 - 15) << 23  # between the exponent fields of float16 and float32


def register_dtype(dtype: DType) -> DType:
    """How loop IR holds a graph dtype."""
    return U16 if dtype.is_half else dtype


def convert(b: Builder, x: Value, old: DType, new: DType) -> Value:
    """NumPy's `astype`. A float out of an integer dtype's range gives some value."""
    if old is new:
        return x
    if old.is_half:
        return (x & 0x7FFF).ne(0) if new is BOOL else convert(b, _widen(b, x, old), F32, new)
    if new is BF16:
        return _to_bfloat16(b, _float32_rounded_to_odd(b, x, old))
    if new is F16:
        # The range is so short that integers convert exactly, and float32's subnormals do not matter.
        return _to_float16(
            b, _without_low_bits(x.view(I64), 29).view(F64).to(F32) if old is F64 else x.to(F32)
        )
    if old.is_float and new.is_integer:
        if new.size < 4:
            return x.to(I32).to(new)
        if new.kind == "u":
            return b.select(x < 0, x.to(SIGNED[new.size]).to(new), x.to(new))
    if x.constant is not None and new.is_float:
        with np.errstate(over="ignore"):
            return b.constant(np.array(x.constant, old.numpy).astype(new.numpy).item(), new, x.lanes)
    return x.to(new)


def _widen(b: Builder, x: Value, dtype: DType) -> Value:
    if x.constant is not None:
        number = np.uint16(x.constant).view("f2") if dtype is F16 else np.uint32(x.constant << 16).view("f4")
        return b.constant(float(number), F32, x.lanes)
    if dtype is BF16:
        return (x.to(U32) << 16).view(F32)
    if b.target.has_half:
        return x.view(F16).to(F32)
    bits = x.to(I32)
    size = bits & 0x7FFF
    normal = (size << 13) + _REBIAS
    normal = b.select(size >= 0x7C00, normal + _REBIAS, normal)
    subnormal = (size.to(F32) * 2.0**-24).view(I32)
    return (b.select(size < 0x400, subnormal, normal) | ((bits ^ size) << 16)).view(F32)


def _to_bfloat16(b: Builder, x: Value) -> Value:
    bits = x.view(U32)
    rounded = bits + 0x7FFF + ((bits >> 16) & 1)
    return (b.select(x.ne(x), (bits & 0x80000000) | 0x7FC00000, rounded) >> 16).to(U16)


def _to_float16(b: Builder, x: Value) -> Value:
    if b.target.has_half:
        return x.to(F16).view(U16)
    size = abs(x)
    bits = size.view(I32)
    normal = (bits + (0xFFF - _REBIAS) + ((bits >> 13) & 1)) >> 13
    subnormal = (size + 0.5).view(I32) & 0xFFFF  # beside 0.5, float32 has the spacing of these
    result = b.select(size < 2.0**-14, subnormal, b.select(size < 65536.0, normal, 0x7C00))
    return (b.select(x.ne(x), 0x7E00, result) | ((x.view(I32) >> 16) & 0x8000)).to(U16)


def _without_low_bits(x: Value, count: int) -> Value:
    """Rounds to odd: the last bit kept records whether any were lost, so rounding again is harmless."""
    lost = (1 << count) - 1
    return (x | ((x & lost) + lost)) & ~lost


def _float32_rounded_to_odd(b: Builder, x: Value, dtype: DType) -> Value:
    if dtype is F32 or dtype.size < 4:
        return x.to(F32)
    if dtype.is_integer and dtype.size == 8:
        x = b.select(abs(x.to(F64)) < 2.0**53, x, _without_low_bits(x, 11))
    wide = x.to(F64)
    nearest = wide.to(F32)
    toward_zero = nearest.view(U32) - (abs(nearest.to(F64)) > abs(wide)).to(U32)
    return (toward_zero | nearest.to(F64).ne(wide).to(U32)).view(F32)
