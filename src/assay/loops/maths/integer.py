"""Integer functions with NumPy's answers where the machine's are undefined."""

from __future__ import annotations

from collections.abc import Callable

from assay.ir.dtypes import F32, F64, I32, UNSIGNED
from assay.loops.code import Value


def _unsigned(x: Value) -> Value:
    return x.to(UNSIGNED[x.dtype.size])


def absolute(x: Value) -> Value:
    return abs(x) if x.dtype.kind == "i" else x


def sign(x: Value) -> Value:
    b = x.builder
    return b.minimum(b.maximum(x, -1) if x.dtype.kind == "i" else x, 1)


def left_shift(x: Value, count: Value) -> Value:
    return x.builder.select(_unsigned(count) < x.dtype.bits, x << (count & (x.dtype.bits - 1)), 0)


def right_shift(x: Value, count: Value) -> Value:
    b, bits = x.builder, x.dtype.bits
    if x.dtype.kind == "i":
        return x >> b.minimum(_unsigned(count), bits - 1).to(x.dtype)
    return b.select(count < bits, x >> (count & (bits - 1)), 0)


def _truncated_quotient(x: Value, y: Value) -> Value:
    """0 for a divisor of 0; the lowest integer over -1 wraps."""
    b, dtype = x.builder, x.dtype
    if (y.constant or 0) > 0:
        return x // y
    signed = dtype.kind == "i"
    divisor = b.select(_unsigned(y + 1) <= 1 if signed else y.eq(0), 1, y)
    if x.lanes == 1 or dtype.size == 8 or b.target.is_gpu:
        quotient = x // divisor
    elif dtype.size == 4:
        # No CPU divides vectors of integers. With bits to spare, a float quotient truncates to the same.
        quotient = (x.to(F64) / divisor.to(F64)).to(dtype)
    else:
        quotient = (x.to(F32) / divisor.to(F32)).to(I32).to(dtype)
    if signed:
        quotient = b.select(y.eq(-1), -x, quotient)
    return b.select(y.eq(0), 0, quotient)


def floor_divide(x: Value, y: Value) -> Value:
    if x.dtype.kind == "u":
        return _truncated_quotient(x, y)
    if (y.constant or 0) > 0:
        if y.constant.bit_count() == 1:
            return x >> (y.constant.bit_length() - 1)
        flip = x >> (x.dtype.bits - 1)  # for a negative x, x // y == ~(~x // y)
        return (_unsigned(x ^ flip) // _unsigned(y)).to(x.dtype) ^ flip
    rounded_up = fmod(x, y).ne(0) & ((x ^ y) < 0)
    return _truncated_quotient(x, y) - rounded_up.to(x.dtype)


def fmod(x: Value, y: Value) -> Value:
    return x.builder.select(y.eq(0), 0, x - _truncated_quotient(x, y) * y)


def remainder(x: Value, y: Value) -> Value:
    if (y.constant or 0) > 0:
        return x & (y - 1) if y.constant.bit_count() == 1 else x - floor_divide(x, y) * y
    rest = fmod(x, y)
    return rest if x.dtype.kind == "u" else x.builder.select(rest.ne(0) & ((x ^ y) < 0), rest + y, rest)


def gcd(x: Value, y: Value) -> Value:
    b = x.builder
    larger, smaller = b.variable(_unsigned(absolute(x))), b.variable(_unsigned(absolute(y)))
    with b.repeat():
        dividend, divisor = larger.get(), smaller.get()
        b.break_if(~b.any(divisor.ne(0)))
        larger.set(b.select(divisor.eq(0), dividend, divisor))
        smaller.set(fmod(dividend, divisor))
    return larger.get().to(x.dtype)


def lcm(x: Value, y: Value) -> Value:
    return _truncated_quotient(_unsigned(absolute(x)), _unsigned(gcd(x, y))).to(x.dtype) * absolute(y)


def power(x: Value, y: Value) -> Value:
    """By repeated squaring. A negative exponent gives 1."""
    b = x.builder
    one = b.coerce(1, x.type)
    if y.constant is not None:
        result = one
        for bit in f"{max(y.constant, 0):b}":
            result = result * result * (x if bit == "1" else one)
        return result
    product, square, exponent = b.variable(one), b.variable(x), b.variable(b.maximum(y, 0))
    with b.repeat():
        bits, factor = exponent.get(), square.get()
        b.break_if(~b.any(bits.ne(0)))
        product.set(product.get() * b.select((bits & 1).ne(0), factor, 1))
        square.set(factor * factor)
        exponent.set(bits >> 1)
    return product.get()


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "maximum": lambda x, y: x.builder.maximum(x, y),
    "minimum": lambda x, y: x.builder.minimum(x, y),
    "absolute": absolute,
    "sign": sign,
    "left_shift": left_shift,
    "right_shift": right_shift,
    "floor_divide": floor_divide,
    "fmod": fmod,
    "remainder": remainder,
    "gcd": gcd,
    "lcm": lcm,
    "power": power,
}
