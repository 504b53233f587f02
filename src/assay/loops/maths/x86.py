"""x86 instructions that shorten the maths, for any number of lanes. All but `lookup` need AVX-512."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from assay.ir.dtypes import F32
from assay.loops.code import Value


def has_avx512(x: Value) -> bool:
    return x.builder.target.is_x86 and x.builder.target.vector_bytes == 64


def table_length(x: Value) -> int:
    """How many entries `lookup` takes, or 0: two AVX-512 registers, or one AVX2 register of float32."""
    target = x.builder.target
    if has_avx512(x):
        return 128 // x.dtype.size
    return 8 if target.is_x86 and target.vector_bytes == 32 and x.dtype is F32 else 0


def scale(x: Value, exponent: Value) -> Value:
    """`x * 2**floor(exponent)`, rounded once. An infinite exponent gives 0 or infinity even if `x` is NaN."""
    return _instruction("x86_scale", x, exponent)


def exponent(x: Value) -> Value:
    """`floor(log2(abs(x)))` as a float, for subnormals, 0 and infinity too."""
    return _instruction("x86_exponent", x)


def mantissa(x: Value) -> Value:
    """`x / 2**exponent(x)`; 1 for 0 and infinity, and NaN below 0."""
    return _instruction("x86_mantissa", x)


def lookup(table: Sequence[float], index: Value) -> Value:
    """The entries at the positions in the low bits of the float `index`."""
    b = index.builder
    lanes = b.target.vector_bytes // index.dtype.size
    registers = [b.vector(table[i : i + lanes], index.dtype) for i in range(0, len(table), lanes)]
    return _by_register(lambda part: b.pure("x86_lookup", part.type, part, *registers), lanes, index)


def _instruction(op: str, x: Value, *others: Value) -> Value:
    lanes = min(max(x.lanes * x.dtype.size, 16), 64) // x.dtype.size
    return _by_register(lambda *parts: x.builder.pure(op, parts[0].type, *parts), lanes, x, *others)


def _by_register(compute: Callable[..., Value], lanes: int, *operands: Value) -> Value:
    """Applies `compute`, which needs exactly so many lanes, by padding or splitting the operands."""
    b, count = operands[0].builder, operands[0].lanes
    if count == lanes:
        return compute(*operands)
    if count < lanes:
        picks = [lane % count for lane in range(lanes)]
        result = compute(*(b.splat(x, lanes) if count == 1 else b.shuffle(x, x, picks) for x in operands))
        return b.shuffle(result, result, range(count))
    low, high = (
        _by_register(compute, lanes, *(b.shuffle(x, x, half) for x in operands))
        for half in (range(count // 2), range(count // 2, count))
    )
    return b.shuffle(low, high, range(count))
