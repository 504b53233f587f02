"""The stand-in for a Python float or int whose value may differ in each call.

Arithmetic on it is recorded as Python and so keeps Python's meaning exactly. An int also has a polynomial
form where one exists, which is what lets `x[k : k + 3]` have the constant size 3.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from assay.ir.graph import Value
from assay.ir.size import Dim, Size, quotients
from assay.tracing.arrays.sizes import FOUND, LARGEST_PASSED, PASSED, mentions
from assay.tracing.arrays.state import Traced, active, is_traced, located, refuse, user_location
from assay.tracing.arrays.table import call

if TYPE_CHECKING:
    from assay.tracing.arrays.trace import Trace

_NUMBERS = (bool, int, float)
_SIGNS = {
    **{operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/", operator.pow: "**"},
    **{operator.floordiv: "//", operator.mod: "%", operator.lshift: "<<", operator.rshift: ">>"},
    **{operator.and_: "&", operator.or_: "|", operator.xor: "^", operator.eq: "==", operator.ne: "!="},
    **{operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="},
}


class TracedScalar(Traced):
    __slots__ = ("_source", "dim", "example", "inputs", "is_pinned", "trace", "value")

    def __init__(
        self, trace: Trace, example: Any, source: str = "", inputs: int = 0, dim: Dim | None = None
    ) -> None:
        self.trace = trace
        self.example = example
        self.inputs = inputs  # the scalar inputs that it depends on, as a bit mask
        self.dim = dim
        self.is_pinned = False
        self.value: Value | None = None  # for a number that comes from data; its example is then made up
        self._source = source

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)

    @property
    def is_from_data(self) -> bool:
        """Whether it exists only during the compiled call."""
        return self.value is not None or mentions(self.dim or 0, FOUND)

    @property
    def source(self) -> str:
        """Python that computes it before the call."""
        if self._source:
            return self._source
        if self.dim is None:
            refuse("Python needs the value of a number that comes from array data or from a random draw")
        if mentions(self.dim, FOUND):
            refuse("Python needs a size that depends on the data")
        return self.trace.sizes.source(self.dim)

    def settled(self) -> Any:
        """The plain number if guards have fixed it, else this."""
        sizes = active(self.trace).sizes
        if self.is_pinned or (self.dim is not None and isinstance(sizes.resolve(self.dim), int)):
            return self.example
        return self

    def pin(self, *, is_harmless: bool = False) -> Any:
        """The example, with a guard that it is the value."""
        if self.is_from_data and active(self.trace).is_eager:
            revealed = self.trace.reveal(self.value or self.trace.size_value(self.dim or 0), is_harmless)
            if revealed is not None:
                return revealed.item()
        if self.settled() is self:
            source = self.source
            if self.dim is None or mentions(self.dim, PASSED):
                self.trace.prelude.guard_value(source, self.example, self.inputs)
            else:
                self.trace.sizes.pin(self.dim)
            self.is_pinned = True
        return self.example

    def as_dim(self) -> Dim:
        """This int as a size, an index or a bound."""
        if type(self.example) is not int:
            raise TypeError("'float' object cannot be interpreted as an integer")
        if self.settled() is not self:
            return self.example
        if self.dim is None:
            if abs(self.example) > LARGEST_PASSED or self.value is not None or not self.trace.passes_sizes:
                return self.pin()
            self.dim = passed_dim(self.trace, self.example, self.source)
        self.trace.sizes.use(self.dim)
        return self.trace.sizes.resolve(self.dim)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        active(self.trace)
        return call(getattr(np.ufunc, method), ufunc, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        active(self.trace)
        return call(function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pin(), dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.example, name):
            raise AttributeError(f"{type(self.example).__name__!r} object has no attribute {name!r}")
        return self if name == "real" else getattr(self.pin(), name)

    def __bool__(self) -> bool:
        return bool(self.pin(is_harmless=True)) if self.is_from_data else self != 0

    def __index__(self) -> int:
        return operator.index(self.pin() if isinstance(self.example, int) else self.example)

    def __hash__(self) -> int:
        return hash(self.pin())

    def __repr__(self) -> str:
        if not self.trace.is_open:
            return f"<traced {type(self.example).__name__}>"
        return repr(self.pin(is_harmless=True))

    def __format__(self, specification: str) -> str:
        return format(self.pin(is_harmless=True), specification)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.example), (self.pin(),)

    def __int__(self) -> int:
        return int(self.pin(is_harmless=True))

    def __float__(self) -> float:
        return float(self.pin())

    def __complex__(self) -> complex:
        return complex(self.pin())

    def __copy__(self) -> TracedScalar:
        return self

    def __deepcopy__(self, memo: Any) -> TracedScalar:
        return self

    def __pos__(self) -> TracedScalar:
        return self

    def __neg__(self) -> Any:
        return compute(operator.neg, self) if self.dim is None else compute(operator.sub, 0, self)

    def __invert__(self) -> Any:
        return compute(operator.invert, self)

    def __abs__(self) -> Any:
        return compute(abs, self)

    def __round__(self, digits: Any = None) -> Any:
        return compute(round, self) if digits is None else compute(round, self, digits)

    def __floor__(self) -> Any:
        return compute(math.floor, self)

    def __ceil__(self) -> Any:
        return compute(math.ceil, self)

    def __trunc__(self) -> Any:
        return compute(math.trunc, self)

    def __divmod__(self, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return operator.floordiv(other, self), operator.mod(other, self)


def passed_dim(trace: Trace, example: int, source: str) -> Dim:
    """A new symbol, or its negation, since symbols are never negative."""
    if example < 0:
        return -trace.sizes.new(PASSED, -example, f"-{source}")
    return trace.sizes.new(PASSED, example, source)


def from_dim(trace: Trace, dim: Dim, inputs: int = 0) -> Any:
    """A size as the user sees it."""
    dim = trace.sizes.resolve(dim)
    return dim if isinstance(dim, int) else TracedScalar(trace, trace.sizes.typical(dim), "", inputs, dim)


def settled(value: Any) -> Any:
    return value.settled() if type(value) is TracedScalar else value


def is_python_number(value: Any) -> bool:
    return type(value) is TracedScalar or type(value) in _NUMBERS


def concrete(value: Any) -> Any:
    """A value with every traced value in it replaced by a real one, under guards."""
    kind = type(value)
    if is_traced(value):
        return value.pin()
    if kind is tuple or isinstance(value, list):
        return (tuple if kind is tuple else list)(map(concrete, value))
    if kind is dict:
        return {key: concrete(item) for key, item in value.items()}
    if kind is slice:
        return slice(concrete(value.start), concrete(value.stop), concrete(value.step))
    return value


def compute(function: Callable[..., Any], *arguments: Any) -> Any:
    """A pure function of Python numbers, to be evaluated before each call."""
    operands = [settled(x) for x in arguments]
    traced = [x for x in operands if type(x) is TracedScalar]
    if not traced or not all(map(is_python_number, operands)):
        return function(*concrete(operands))
    trace, inputs = traced[0].trace, _inputs(traced)
    trace.count_use()
    if (dim := _polynomial(trace, function, operands)) is not None:
        return from_dim(trace, dim, inputs)
    if any(x.is_from_data for x in traced):
        from assay.tracing.arrays.data_numbers import compute_in_graph  # which builds on traced arrays

        return compute_in_graph(function, operands)
    sources = [_source(trace, x) for x in operands]
    try:
        example = function(*map(_example, operands))
    except (ArithmeticError, TypeError, ValueError) as cause:
        concrete(traced)  # the user's code may catch it and go on
        raise located(cause, user_location()) from None
    if type(example) not in _NUMBERS:
        return function(*concrete(operands))
    sign = _SIGNS.get(function)
    text = f" {sign} ".join(sources) if sign else f"{trace.prelude.name(function)}({', '.join(sources)})"
    if type(example) is bool:
        trace.prelude.guard(text if example else f"not ({text})")
        return example
    variable = trace.prelude.assign(text)
    if sign in (None, "**"):  # `2 ** -1` is a float, and `max(0, rate)` may be either
        trace.prelude.guard_type(variable, type(example))
    return TracedScalar(trace, example, variable, inputs)


def _example(operand: Any) -> Any:
    return operand.example if type(operand) is TracedScalar else operand


def _source(trace: Trace, operand: Any) -> str:
    return operand.source if type(operand) is TracedScalar else trace.prelude.name(operand)


def _inputs(scalars: list[TracedScalar]) -> int:
    mask = 0
    for scalar in scalars:
        mask |= scalar.inputs
    return mask


def _dims(operands: list[Any]) -> list[Dim] | None:
    dims: list[Any] = [x.dim if type(x) is TracedScalar else x for x in operands]
    fits = all(type(dim) is Size or (type(dim) is int and abs(dim) <= 2**62) for dim in dims)
    return dims if fits else None


def _polynomial(trace: Trace, function: Any, operands: list[Any]) -> Dim | None:
    dims = _dims(operands)
    if dims is None:
        return None
    if function in (operator.floordiv, operator.mod):
        divisor = dims[1]
        # Simplifying by a symbolic divisor takes every symbol to be at least 0, which an int need not be.
        if isinstance(divisor, Size):
            unsigned = not any(mentions(dim, PASSED) or mentions(dim, FOUND) for dim in dims)
            if not (unsigned and trace.sizes.at_least(divisor, 1)):
                return None
        elif divisor <= 0:
            return None
    elif function not in (operator.add, operator.sub, operator.mul):
        return None
    result: Dim = function(*dims)
    if isinstance(result, int):
        return result
    small = all(
        len(monomial) <= 6 and abs(factor) <= LARGEST_PASSED for monomial, factor in result.terms.items()
    )
    return result if small and len(result.terms) <= 16 and len(list(quotients(result))) <= 8 else None


def _compare(function: Any, left: Any, right: Any) -> Any:
    left, right = settled(left), settled(right)
    dims = _dims([left, right])
    if dims is None or any(mentions(dim, PASSED) for dim in dims):
        return compute(function, left, right)
    sizes = active().sizes
    if mentions(dims[0] - dims[1], FOUND):  # no guard can speak of it, but a size is never negative
        for sign in (1, -1):
            if sizes.always_at_least(sign * (dims[0] - dims[1]), 1):
                return function(sign, 0)
        return compute(function, left, right)
    if function in (operator.eq, operator.ne):
        return sizes.equal(*dims) == (function is operator.eq)
    larger, smaller = dims if function in (operator.ge, operator.lt) else dims[::-1]
    return sizes.at_least(larger, smaller) == (function in (operator.ge, operator.le))


def _define(name: str, ufunc: np.ufunc, is_comparison: bool = False) -> None:
    function = getattr(operator, f"__{name}__")

    def apply(self: TracedScalar, other: Any, left: Any, right: Any) -> Any:
        active(self.trace)
        if is_python_number(other):
            return (_compare if is_comparison else compute)(function, left, right)
        if is_traced(other):
            return NotImplemented
        if isinstance(other, np.ndarray | np.generic):
            return call(np.ufunc.__call__, ufunc, left, right)
        if name in ("eq", "ne") and (other is None or isinstance(other, str | tuple | list)):
            return NotImplemented
        return function(self.pin(), other) if left is self else function(other, self.pin())

    def plain(self: TracedScalar, other: Any, modulus: Any = None) -> Any:
        return apply(self, other, self, other) if modulus is None else compute(pow, self, other, modulus)

    setattr(TracedScalar, f"__{name}__", plain)
    if not is_comparison:
        setattr(TracedScalar, f"__r{name}__", lambda self, other: apply(self, other, other, self))


ARITHMETIC: dict[str, np.ufunc] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "lshift": np.left_shift, "rshift": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}
COMPARISONS: dict[str, np.ufunc] = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
}
for _name, _ufunc in (ARITHMETIC | COMPARISONS).items():
    _define(_name, _ufunc, _name in COMPARISONS)
