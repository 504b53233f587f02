"""What the families share: the layout of a float, polynomials, and paths for rare lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from assay.ir.dtypes import BOOL, F32, F64, I32, I64, U32, U64, DType
from assay.loops.code import Function, Operand, Value
from assay.loops.maths.coefficients import NUMBERS
from assay.loops.maths.pairs import fused


class Layout(NamedTuple):
    signed: DType
    unsigned: DType
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a smaller float to an integer, and leaves that in the sum's low bits."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def negligible(self) -> float:
        """The square of anything smaller is lost beside 1."""
        return 2.0 ** -(self.fraction_bits // 2 + 2)


_LAYOUTS = {F32: Layout(I32, U32, 23, 127), F64: Layout(I64, U64, 52, 1023)}


def layout(x: Value) -> Layout:
    return _LAYOUTS[x.dtype]


def numbers(name: str, x: Value) -> tuple[float, ...]:
    """The derived constants of that name for the dtype of `x`."""
    return NUMBERS[name, x.dtype.bits]


def bits_of(x: Value) -> Value:
    return x.view(layout(x).unsigned)


def copysign(size: Operand, sign: Value) -> Value:
    b = sign.builder
    if sign.dtype is not F64:
        return b.binary("copysign", size, sign)
    # If LLVM's own is then narrowed to float16, it narrows the sign in one step, which needs a library call.
    magnitude = size if isinstance(size, Value) else b.constant(size, F64)
    return (bits_of(abs(magnitude)) | (bits_of(sign) & 1 << 63)).view(F64)


def flip_sign(x: Value, parity: Value) -> Value:
    """`-x` where the integer `parity` is odd."""
    return (bits_of(x) ^ (parity << (x.dtype.bits - 1))).view(x.dtype)


def polynomial(x: Value, coefficients: Sequence[Operand], fused_steps: int = 0) -> Value:
    """The constant term comes first. The last `fused_steps` round once even on a target without FMA."""
    b = x.builder
    if len(coefficients) > 8:
        # Two chains halve the latency. The leading terms decide the error, so they stay in one.
        square = x * x
        even, odd = _horner(square, coefficients[2::2], 0), _horner(square, coefficients[3::2], 0)
        coefficients = [*coefficients[:2], b.fma(odd, x, even)]
    return _horner(x, coefficients, fused_steps)


def _horner(x: Value, coefficients: Sequence[Operand], fused_steps: int) -> Value:
    result = x.builder.coerce(coefficients[-1], x.type)
    for degree in reversed(range(len(coefficients) - 1)):
        result = (fused if degree < fused_steps else x.builder.fma)(result, x, coefficients[degree])
    return result


def except_where(rare: Value, usual: Value, compute: Callable[[], Value]) -> Value:
    """`usual`, with `compute()` in the `rare` lanes. That runs only if there are any."""
    b = usual.builder
    result = b.variable(usual)
    with b.when(b.any(rare), rare=True):
        result.set(b.select(rare, compute(), usual))
    return result.get()


def call_where(rare: Value, usual: Value, function: Function, *operands: Value) -> Value:
    """`usual`, with a scalar function of the operands in the `rare` lanes, called for one at a time."""
    b, lanes = usual.builder, usual.lanes
    if b.target.is_gpu and lanes > 1:  # there a local array is slow memory, and a lane is just a register
        each = ([b.lane(x, lane) for x in (rare, usual, *operands)] for lane in range(lanes))
        return b.pack([call_where(flag, value, function, *rest) for flag, value, *rest in each])
    result = b.variable(usual)
    with b.when(b.any(rare), rare=True):
        if lanes == 1:
            result.set(b.call(function, *operands))
        else:
            flags, results = b.local_array(lanes), b.local_array(lanes * usual.dtype.size)
            b.store(flags, 0, rare)
            b.store(results, 0, usual)
            with b.loop(0, lanes) as lane, b.when(b.load(flags, lane, BOOL)):
                b.store(results, lane, b.call(function, *(b.lane(x, lane) for x in operands)))
            result.set(b.load(results, 0, usual.dtype, lanes))
    return result.get()
