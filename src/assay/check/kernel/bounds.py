"""The reference's arithmetic: each value comes with a bound on how far a right kernel may be from it.

Correctly rounded ops on exact operands stay exact. A bound starts where compiled code has freedom: in an
elementary function, a fused multiply-add or a reordered sum. An infinite bound means that any value is
right, as after a near tie in a comparison, or where NumPy leaves the result unspecified.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from assay.check.floats import ELEMENTARY, EXTREMES, format_of
from assay.ir.dtypes import BOOL, DType
from assay.ir.graph import Array
from assay.ops import FUNCTIONS, Bitcast, Convert, Elementwise

SLACK = 4  # an error up to this many times the bound is accepted
_LEAST_ERROR = 2.0**-1074

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
# SciPy takes longer to import than a whole first call may.
_WITHOUT_SCIPY: dict[str, Callable[[Array], Any]] = {
    "erf": lambda x: _each(math.erf, x),
    "erfc": lambda x: _each(math.erfc, x),
    "expit": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
}


class Bounded(NamedTuple):
    value: Array  # in the dtype that the kernel has it in
    error: Array | None = None  # float64; None if it is 0 everywhere


def wide(x: Array) -> Array:
    return np.asarray(x, np.float64)


def unknown_where(condition: Any, error: Array | None = None) -> Array | None:
    return np.where(condition, np.inf, 0.0 if error is None else error) if np.any(condition) else error


def is_whole(x: Array) -> Any:
    return np.rint(x) == x


def _each(function: Callable[[float], float], x: Array) -> Array:
    distinct, places = np.unique(wide(x), return_inverse=True)
    return np.array([*map(function, distinct.tolist())])[places].reshape(np.shape(x))


def _scaled(error: Array | None, factor: Array) -> Any:
    """No error stays no error, even beside an infinity. Some stays some: times 0, the sign is in doubt."""
    return 0.0 if error is None else np.where(error > 0, error * np.abs(wide(factor)) + _LEAST_ERROR, 0.0)


class Arithmetic:
    """With `precise`, elementary functions are NumPy's scalar `longdouble` ones, not its own vector code.

    With `whole_numbers`, products and sums of small integers are found and known to be exact.
    With `any_order`, a scatter's updates may arrive in the order that rounds worst, as atomics can.
    """

    def __init__(self, precise: bool = False, whole_numbers: bool = False, any_order: bool = False) -> None:
        self.precise, self.whole_numbers, self.any_order = precise, whole_numbers, any_order

    def apply(
        self,
        op: Elementwise | Convert | Bitcast,
        dtypes: Sequence[DType],
        result: DType,
        args: Sequence[Bounded],
    ) -> Bounded:
        if not isinstance(op, Elementwise):
            return self._cast(op, dtypes[0], args[0])
        name, dtype, values = op.function, dtypes[-1], [arg.value for arg in args]
        if name == "where":
            errors = [0.0 if arg.error is None else arg.error for arg in args]
            exact = all(arg.error is None for arg in args)
            error = None if exact else np.where(errors[0], np.inf, np.where(values[0], errors[1], errors[2]))
            return Bounded(np.where(*values), error)
        if not dtype.is_float:
            doubts: list[Any] = [arg.error > 0 for arg in args if arg.error is not None]
            return Bounded(
                op.reference(*values), unknown_where(functools.reduce(np.logical_or, doubts, False))
            )

        value, own = self._value(op, dtype, values)
        error = self._propagate(name, args) if any(arg.error is not None for arg in args) else None
        if name in ("signbit", "copysign"):
            error = unknown_where(np.isnan(values[-1]), error)
        if result is BOOL:
            return Bounded(value, None if error is None else unknown_where(error != 0))
        return rounded(value, dtype, error, own)

    def _evaluate(self, name: str, values: Sequence[Array]) -> Array:
        """A function of float64 numbers, or of wider ones."""
        is_wider = self.precise and name in ELEMENTARY
        operands = [np.asarray(x, np.longdouble if is_wider else np.float64) for x in values]
        return np.asarray(_WITHOUT_SCIPY.get(name, FUNCTIONS[name].reference)(*operands))

    def _value(self, op: Elementwise, dtype: DType, values: Sequence[Array]) -> tuple[Array, Array | None]:
        """The result, and how far a kernel may be from it for these very operands."""
        name, (roundoff, tiny, largest) = op.function, format_of(dtype)
        if name in ELEMENTARY:
            exact = wide(self._evaluate(name, values))
            size = np.abs(exact)
            if name.startswith("logaddexp"):  # its two terms may cancel
                size = size + np.abs(np.maximum(*map(wide, values)))
            is_clear = size < largest + largest / 8  # or else it overflows, or is NaN, beyond doubt
            own = np.where(is_clear & np.isfinite(size), 4 * roundoff * size + 2 * tiny, 0.0)
            return exact.astype(dtype.numpy), own
        value = op.reference(*values)
        if name == "multiply_add":
            a, b = wide(values[0]), wide(values[1])
            size = np.abs(a * b)
            rounds = np.isfinite(a) & np.isfinite(b)
            if self.whole_numbers:
                rounds &= ~(is_whole(a) & is_whole(b) & (size * roundoff < 1))
            own = np.where(size < largest, roundoff * (size + 2 * np.abs(wide(value))) + tiny, np.inf)
            return value, np.where(rounds, own, 0.0)
        if name in EXTREMES and np.any(zeros := (values[0] == 0) & (values[1] == 0)):
            return value, zeros * tiny  # either sign
        return value, None

    def _propagate(self, name: str, args: Sequence[Bounded]) -> Array:
        """How far the operands' errors can move the result."""
        values, errors = (
            [arg.value for arg in args],
            [0.0 if arg.error is None else arg.error for arg in args],
        )
        if name in ("add", "subtract", "negative", "absolute", "sin", "cos", "tanh", "erf", *EXTREMES):
            return np.asarray(sum(errors))  # no slope is much above 1
        if name in ("multiply", "guarded_multiply", "multiply_add"):
            both = errors[0] * errors[1]
            return np.asarray(
                _scaled(args[0].error, values[1]) + _scaled(args[1].error, values[0]) + both + sum(errors[2:])
            )
        if name in _COMPARISONS:
            margin = SLACK * (errors[0] + errors[1])
            return np.where((margin > 0) & ~(np.abs(wide(values[0]) - wide(values[1])) > margin), np.inf, 0.0)

        centre, total = wide(self._evaluate(name, values)), np.zeros(())
        for position, arg in enumerate(args):
            if arg.error is not None:
                change = np.zeros(())
                for sign in (-SLACK, SLACK):
                    shifted = np.where(arg.error > 0, wide(arg.value) + sign * arg.error, wide(arg.value))
                    corner = wide(
                        self._evaluate(name, [*values[:position], shifted, *values[position + 1 :]])
                    )
                    same = (corner == centre) | (np.isnan(corner) & np.isnan(centre))
                    change = np.maximum(change, np.where(same, 0.0, np.abs(corner - centre)))
                # A change that float64 can't show is still one, so the result gets a rounding error.
                total = total + np.where(arg.error < np.inf, change * (1.01 / SLACK), np.inf)
                if not FUNCTIONS[name].gives_bool:
                    total = total + (arg.error > 0) * _LEAST_ERROR
        return np.where(_passes_a_break(name, [*map(wide, values)], errors), np.inf, total)

    def _cast(self, op: Convert | Bitcast, old: DType, x: Bounded) -> Bounded:
        value, new = op.reference(x.value), op.dtype
        error = 0.0 if x.error is None else x.error
        if isinstance(op, Bitcast):
            floats = [np.isnan(array) for array, dtype in ((x.value, old), (value, new)) if dtype.is_float]
            return Bounded(value, unknown_where(functools.reduce(np.logical_or, floats, error > 0)))
        if not old.is_float:
            return Bounded(value, unknown_where(error > 0))
        if new.is_float:
            return rounded(value, new, x.error)
        low, high = (wide(x.value) + sign * SLACK * error for sign in (-1, 1))
        if new is BOOL:
            return Bounded(value, unknown_where((error > 0) & ~(low > 0) & ~(high < 0)))
        limits = np.iinfo(new.numpy)
        is_fixed = (np.trunc(low) == np.trunc(high)) & (low > limits.min - 1.0) & (high < limits.max + 1.0)
        return Bounded(value, unknown_where(~is_fixed))


def rounded(value: Array, dtype: DType, error: Array | None, own: Array | None = None) -> Bounded:
    """Adds the rounding of both sides to an `error` that came from the operands, and the op's `own`."""
    roundoff, tiny, largest = format_of(dtype)
    if error is None and own is None:
        return Bounded(value)
    size = np.abs(wide(value))
    total = 0.0 if own is None else own
    if error is not None:
        total = total + np.where(error != 0, error + (2 * roundoff * size + tiny), 0.0)
    # Near overflow, and for an infinity or NaN that inexact operands gave, nothing is certain.
    return Bounded(value, np.where((total == 0) | (size + SLACK * total < largest), total, np.inf))


def _passes_a_break(name: str, values: Sequence[Array], errors: Sequence[Any]) -> Any:
    """Where a pole or a jump may lie between the ends of an operand's range, which then don't bound it."""
    margins = [2 * SLACK * error for error in errors]
    if name in ("divide", "guarded_divide"):
        return margins[1] > np.abs(values[1])
    if name == "tan":
        return margins[0] > np.abs(np.cos(values[0]))
    if name == "power":
        return (margins[0] > np.abs(values[0])) | ((margins[1] > 0) & (values[0] <= 0))
    if name in ("fmod", "remainder", "floor_divide"):
        reach, rest = margins[0] + margins[1] * (1 + np.abs(values[0] / values[1])), np.abs(np.fmod(*values))
        return (reach > 0) & (np.minimum(rest, np.abs(values[1]) - rest) <= reach)
    if name in ("arcsin", "arccos", "arctanh"):
        return margins[0] > 1
    return False


def agrees(got: Array, expected: Bounded, dtype: DType) -> Array:
    value, error = expected.value, 0.0 if expected.error is None else expected.error
    bits = f"u{dtype.size}"
    same = np.asarray(got.view(bits) == value.view(bits))
    if same.all():
        return same
    same |= error == np.inf
    if dtype.is_float:
        same |= (error > 0) & (np.abs(wide(got) - wide(value)) <= SLACK * error)
        if not same.all():
            same |= np.isnan(got) & np.isnan(value)
    return same
