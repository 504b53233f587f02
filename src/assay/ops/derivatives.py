"""The gradient of each elementwise function, by each operand.

A formula takes the result's gradient `g`, the result `r` and the operands. In a formula `*` and `/` are
guarded: 0 times infinity or NaN is 0. So a branch that `where` does not take makes no NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from assay.ir.graph import Value
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.emitter import Emitter


@dataclass(frozen=True)
class Term:
    """A value with operators, so that formulas can be read."""

    b: Emitter
    value: Value

    def _operand(self, other: Term | float) -> Value:
        return other.value if isinstance(other, Term) else self.b.number(other, self.value.dtype)

    def __add__(self, other: Term | float) -> Term:
        return _call("add", self, other)

    def __sub__(self, other: Term | float) -> Term:
        return _call("subtract", self, other)

    def __rsub__(self, other: float) -> Term:
        return _call("subtract", other, self)

    def __neg__(self) -> Term:
        return _call("negative", self)

    def __mul__(self, other: Term | float) -> Term:
        return Term(self.b, self.b.times(self.value, self._operand(other)))

    def __truediv__(self, other: Term | float) -> Term:
        return Term(self.b, self.b.over(self.value, self._operand(other)))


def _call(function: str, *operands: Term | float) -> Term:
    b = next(x.b for x in operands if isinstance(x, Term))
    return Term(b, b.apply(function, *(x.value if isinstance(x, Term) else x for x in operands)))


def _product(x: Term, y: Term) -> Term:
    """Of factors that are never 0 and infinite at once."""
    return _call("multiply", x, y)


def _one_minus_square(x: Term) -> Term:
    return _product(1 - x, x + 1)  # keeps its digits near 1 and -1


def _bell(x: Term) -> Term:
    return _call("exp", -_product(x, x)) * (2 / math.sqrt(math.pi))


Formula: TypeAlias = Callable[..., Term]


def _both(formula: Formula) -> tuple[Formula, Formula]:
    """For a function whose operands can change places."""
    return formula, lambda g, r, x, y: formula(g, r, y, x)


def _extreme(loses: str, skips_nan: bool = False) -> tuple[Formula, Formula]:
    def formula(g: Term, r: Term, x: Term, y: Term) -> Term:
        shared = _call("where", _call("equal", x, y), g * 0.5, g)
        kept = _call("where", _call(loses, x, y), 0, shared)
        return _call("where", _call("isnan", x), 0, kept) if skips_nan else kept

    return _both(formula)


def _log_add(log_of_base: float) -> tuple[Formula, Formula]:
    def formula(g: Term, r: Term, x: Term, y: Term) -> Term:
        same_infinity = _call("bitwise_and", _call("equal", x, y), _call("isinf", x))
        return g * _call("expit", _call("where", same_infinity, 0, x - y) * log_of_base)

    return _both(formula)


def _by_exponent(g: Term, r: Term, x: Term, y: Term) -> Term:
    is_flat = _call("bitwise_and", _call("equal", x, 0), _call("equal", y, 0))
    return g * (r * _call("log", _call("where", is_flat, 1, x)))


def _over_square_length(side: Term, x: Term, y: Term) -> Term:
    length = _call("hypot", x, y)
    return side / length / length


# None stands for a gradient that is zero. Functions that take no floats, or give bools, are not listed.
DERIVATIVES: dict[str, tuple[Formula | None, ...]] = {
    **dict.fromkeys(("sign", "floor", "ceil", "trunc", "rint"), (None,)),
    "floor_divide": (None, None),
    "add": _both(lambda g, r, x, y: g),
    "subtract": (lambda g, r, x, y: g, lambda g, r, x, y: -g),
    "negative": (lambda g, r, x: -g,),
    **dict.fromkeys(("multiply", "guarded_multiply"), _both(lambda g, r, x, y: g * y)),
    "multiply_add": (lambda g, r, x, y, z: g * y, lambda g, r, x, y, z: g * x, lambda g, r, x, y, z: g),
    **dict.fromkeys(
        ("divide", "guarded_divide"), (lambda g, r, x, y: g / y, lambda g, r, x, y: -(g / y * r))
    ),
    "where": (
        None,
        lambda g, r, c, x, y: _call("where", c, g, 0),
        lambda g, r, c, x, y: _call("where", c, 0, g),
    ),
    "maximum": _extreme("less"),
    "minimum": _extreme("greater"),
    "fmax": _extreme("less", skips_nan=True),
    "fmin": _extreme("greater", skips_nan=True),
    "absolute": (lambda g, r, x: g * _call("sign", x),),
    "copysign": (lambda g, r, x, y: g * _product(_call("sign", x), _call("sign", r)), None),
    "heaviside": (None, lambda g, r, x, y: _call("where", _call("equal", x, 0), g, 0)),
    "nextafter": (lambda g, r, x, y: g, None),
    "remainder": (lambda g, r, x, y: g, lambda g, r, x, y: -(g * _call("floor_divide", x, y))),
    "fmod": (lambda g, r, x, y: g, lambda g, r, x, y: g * _call("rint", (r - x) / y)),
    "sqrt": (lambda g, r, x: g / (r + r),),
    "cbrt": (lambda g, r, x: g / (_product(r, r) * 3),),
    "power": (lambda g, r, x, y: g * (y * _call("power", x, y - 1)), _by_exponent),
    "hypot": _both(lambda g, r, x, y: g * (x / r)),
    "exp": (lambda g, r, x: g * r,),
    "exp2": (lambda g, r, x: g * (r * math.log(2)),),
    "expm1": (lambda g, r, x: g * _call("exp", x),),  # r + 1 would lose the digits of a small result
    "log": (lambda g, r, x: g / x,),
    "log2": (lambda g, r, x: g / x * (1 / math.log(2)),),
    "log10": (lambda g, r, x: g / x * (1 / math.log(10)),),
    "log1p": (lambda g, r, x: g / (x + 1),),
    "logaddexp": _log_add(1),
    "logaddexp2": _log_add(math.log(2)),
    "sin": (lambda g, r, x: g * _call("cos", x),),
    "cos": (lambda g, r, x: -(g * _call("sin", x)),),
    "tan": (lambda g, r, x: g * (_product(r, r) + 1),),
    "arcsin": (lambda g, r, x: g / _call("sqrt", _one_minus_square(x)),),
    "arccos": (lambda g, r, x: -(g / _call("sqrt", _one_minus_square(x))),),
    "arctan": (lambda g, r, x: g / (_product(x, x) + 1),),
    "arctan2": (
        lambda g, r, x, y: g * _over_square_length(y, x, y),
        lambda g, r, x, y: -(g * _over_square_length(x, x, y)),
    ),
    "sinh": (lambda g, r, x: g * _call("cosh", x),),
    "cosh": (lambda g, r, x: g * _call("sinh", x),),
    "tanh": (lambda g, r, x: g * _one_minus_square(r),),
    "arcsinh": (lambda g, r, x: g / _call("hypot", x, 1),),
    "arccosh": (lambda g, r, x: g / _product(_call("sqrt", x - 1), _call("sqrt", x + 1)),),
    "arctanh": (lambda g, r, x: g / _one_minus_square(x),),
    "erf": (lambda g, r, x: g * _bell(x),),
    "erfc": (lambda g, r, x: -(g * _bell(x)),),
    "expit": (lambda g, r, x: g * _product(r, 1 - r),),
}
