"""AVX-512 instructions that shorten the maths, for any number of lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from assay.loops.code import Value


def available(x: Value) -> bool:
    return x.builder.target.is_x86 and x.builder.target.vector_bytes == 64


def scale(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent`, rounded once. An infinite exponent gives 0 or infinity even if `x` is NaN."""
    return _instruction("x86_scale", x, exponent)


def exponent(x: Value) -> Value:
    """`floor(log2(abs(x)))` as a float, for subnormals, 0 and infinity too."""
    return _instruction("x86_exponent", x)


def mantissa(x: Value) -> Value:
    """`x / 2**exponent(x)`; 1 for 0 and infinity, and NaN below 0."""
    return _instruction("x86_mantissa", x)


def limit_size(x: Value, size: float) -> Value:
    """`x` clamped to `[-size, size]`. NaN is not kept."""
    return _instruction("x86_limit_size", x, x.builder.coerce(size, x.type))


def lookup(table: Sequence[float], index: Value) -> Value:
    """From a table that fills two registers. The position is in the low bits of the float `index`."""
    b, dtype, lanes = index.builder, index.dtype, len(table) // 2
    first, second = b.vector(table[:lanes], dtype), b.vector(table[lanes:], dtype)
    return by_register(lambda part: b.pure("x86_lookup", part.type, first, part, second), lanes, index)


def _instruction(op: str, x: Value, *others: Value) -> Value:
    lanes = min(max(x.lanes * x.dtype.size, 16), 64) // x.dtype.size
    return by_register(lambda *parts: x.builder.pure(op, parts[0].type, *parts), lanes, x, *others)


def by_register(compute: Callable[..., Value], lanes: int, *operands: Value) -> Value:
    """Applies `compute`, which needs exactly so many lanes, by padding or splitting the operands."""
    b, count = operands[0].builder, operands[0].lanes
    if count == lanes:
        return compute(*operands)
    if count < lanes:
        picks = [lane % count for lane in range(lanes)]
        result = compute(*(b.splat(x, lanes) if count == 1 else b.shuffle(x, x, picks) for x in operands))
        return b.shuffle(result, result, range(count))
    low, high = (
        by_register(compute, lanes, *(b.shuffle(x, x, half) for x in operands))
        for half in (range(count // 2), range(count // 2, count))
    )
    return b.shuffle(low, high, range(count))
