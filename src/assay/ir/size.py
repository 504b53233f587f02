"""Symbolic sizes and index expressions: integer polynomials in a canonical form.

A `Dim` is a plain `int` whenever it is constant, so static shapes cost nothing. Two `Dim`s are `==`
when they are the same polynomial. Every symbol stands for an integer that is at least 0.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field
from typing import Literal, TypeAlias

from assay.locks import cached_property
from assay.records import dataclass


@dataclass(frozen=True)
class Symbol:
    """A size known only at run time or, with an `extent`, a loop index in `range(extent)`."""

    name: str
    extent: Dim | None = field(default=None, compare=False)

    @property
    def dim(self) -> Size:
        return Size({(self,): 1})

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and self.name == other.name

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Quotient:
    """Floor division that does not simplify. The divisor is positive wherever the result is used."""

    numerator: Dim
    divisor: Dim

    def __repr__(self) -> str:
        return self._text

    @cached_property  # terms are sorted by it, and quotients nest
    def _text(self) -> str:
        return f"({_bracketed(self.numerator)} // {_bracketed(self.divisor)})"


Atom: TypeAlias = Symbol | Quotient
Monomial: TypeAlias = tuple[Atom, ...]


class Size:
    """A polynomial that is not constant. Make one with `symbol` and arithmetic."""

    __slots__ = ("_hash", "has_quotient", "ordered", "slopes", "symbols", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        found: set[Symbol] = set()
        self.has_quotient = False
        for monomial in terms:
            for atom in monomial:
                if isinstance(atom, Symbol):
                    found.add(atom)
                else:
                    found.update(symbols(atom.numerator), symbols(atom.divisor))
                    self.has_quotient = True
        self.symbols = frozenset(found)
        self.slopes: dict[str, Dim | None] = {}  # what `coefficient` has found, by the symbol's name
        self.ordered: tuple[tuple[Monomial, int], ...] = ()  # what `ordered_terms` has found

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self._hash == other._hash and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        if other.__class__ is int and not other:
            return self
        total = dict(self.terms)
        for monomial, factor in terms(other).items():
            total[monomial] = total.get(monomial, 0) + factor
        return from_terms(total)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, int):
            return self if other == 1 else from_terms({m: f * other for m, f in self.terms.items()})
        total: dict[Monomial, int] = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in other.terms.items():
                monomial = tuple(sorted(left + right, key=repr))
                total[monomial] = total.get(monomial, 0) + left_factor * right_factor
        return from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        # Written through the quotient, so that splitting an index and joining it again cancels.
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __repr__(self) -> str:
        text = ""
        for monomial, factor in ordered_terms(self):
            parts = [repr(atom) for atom in monomial]
            if abs(factor) != 1 or not parts:
                parts.insert(0, str(abs(factor)))
            text += (" - " if factor < 0 else " + ") + "*".join(parts)
        return text[3:] if text[1] == "+" else "-" + text[3:]


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


@dataclass(frozen=True)
class Condition:
    """`size == 0`, `size != 0` or `size >= 0`."""

    size: Dim
    relation: Literal["==", "!=", ">="]

    def holds(self, values: Mapping[Symbol, int]) -> bool:
        value = evaluate(self.size, values)
        return {"==": value == 0, "!=": value != 0, ">=": value >= 0}[self.relation]

    def __repr__(self) -> str:
        return f"{self.size} {self.relation} 0"


def symbol(name: str) -> Size:
    return Symbol(name).dim


def as_symbol(dim: Dim) -> Symbol | None:
    """The symbol, if `dim` is one symbol and nothing more."""
    if isinstance(dim, Size) and len(dim.terms) == 1:
        ((monomial, factor),) = dim.terms.items()
        if factor == 1 and len(monomial) == 1 and isinstance(monomial[0], Symbol):
            return monomial[0]
    return None


def symbols(dim: Dim) -> frozenset[Symbol]:
    return dim.symbols if isinstance(dim, Size) else frozenset()


def terms(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Size) else {(): dim} if dim else {}


def ordered_terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    """The terms in an order that is the same in every process, the constant last."""
    if not isinstance(dim, Size) or len(dim.terms) == 1:
        return tuple(terms(dim).items())
    if not dim.ordered:
        dim.ordered = tuple(sorted(dim.terms.items(), key=lambda term: (-len(term[0]), repr(term[0]))))
    return dim.ordered


def from_terms(all_terms: dict[Monomial, int]) -> Dim:
    kept = {monomial: factor for monomial, factor in all_terms.items() if factor}
    return Size(kept) if any(kept) else kept.get((), 0)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def dot(indices: Iterable[Dim], strides: Iterable[Dim]) -> Dim:
    total: dict[Monomial, int] = {}
    for index, stride in zip(indices, strides, strict=True):
        term, scale = (index, stride) if isinstance(stride, int) else (index * stride, 1)
        for monomial, factor in terms(term).items():
            total[monomial] = total.get(monomial, 0) + factor * scale
    return from_terms(total)


def ceil_divide(numerator: Dim, divisor: int) -> Dim:
    return (numerator + (divisor - 1)) // divisor


def dense_strides(shape: Shape, order: Iterable[int] | None = None) -> Shape:
    """Strides, in elements, of a gapless array whose axes lie in `order`, outermost first."""
    strides: list[Dim] = [0] * len(shape)
    step: Dim = 1
    for axis in reversed(list(range(len(shape)) if order is None else order)):
        strides[axis] = step
        step = step * shape[axis]
    return tuple(strides)


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    if isinstance(dim, int) or not any(map(values.__contains__, dim.symbols)):
        return dim
    total: dict[Monomial, int] = {}
    for monomial, factor in dim.terms.items():
        if len(monomial) == 1 and isinstance(only := monomial[0], Symbol) and only not in values:
            total[monomial] = total.get(monomial, 0) + factor
            continue
        term: Dim = 1
        for atom in monomial:
            if isinstance(atom, Symbol):
                term = term * (atom.dim if (value := values.get(atom)) is None else value)
            else:
                divisor = substitute(atom.divisor, values)
                term = term * _floor_divide(substitute(atom.numerator, values), divisor)
        for part, its_factor in terms(term).items():
            total[part] = total.get(part, 0) + factor * its_factor
    return from_terms(total)


def evaluate(dim: Dim, values: Mapping[Symbol, int]) -> int:
    return dim if isinstance(dim, int) else _evaluate(dim, values.__getitem__)


def estimate(dim: Dim, hints: Mapping[Symbol, int]) -> int:
    """A typical magnitude, for cost models: at least 1, unless `dim` is always 0. It may be far off."""
    if isinstance(dim, int):
        return abs(dim)
    return abs(_evaluate(dim, lambda s: hints.get(s, 256))) or int(dim != 0)


def _evaluate(dim: Dim, value_of: Callable[[Symbol], int]) -> int:
    if isinstance(dim, int):
        return dim
    total = 0
    for monomial, factor in dim.terms.items():
        for atom in monomial:
            if isinstance(atom, Symbol):
                factor *= value_of(atom)
            else:
                factor *= _evaluate(atom.numerator, value_of) // max(_evaluate(atom.divisor, value_of), 1)
        total += factor
    return total


def quotients(dim: Dim) -> Iterator[Quotient]:
    if isinstance(dim, int) or not dim.has_quotient:
        return
    for monomial, _ in ordered_terms(dim):
        for atom in monomial:
            if isinstance(atom, Quotient):
                yield from quotients(atom.numerator)
                yield atom


def coefficient(dim: Dim, variable: Symbol) -> Dim | None:
    """How much `dim` grows with each step of `variable`; None if that is not always the same."""
    if not isinstance(dim, Size):
        return 0
    if variable.name not in dim.slopes:
        dim.slopes[variable.name] = _slope(dim, variable) if variable in dim.symbols else 0
    return dim.slopes[variable.name]


def _slope(dim: Size, variable: Symbol) -> Dim | None:
    slope: dict[Monomial, int] = {}
    for monomial, factor in dim.terms.items():
        if len(monomial) == 1 and isinstance(only := monomial[0], Symbol):
            if only.name == variable.name:
                slope[()] = factor
            continue
        rest = tuple(atom for atom in monomial if atom != variable)
        hidden = any(isinstance(a, Quotient) and variable in Size({(a,): 1}).symbols for a in rest)
        if hidden or len(rest) < len(monomial) - 1:
            return None
        if len(rest) < len(monomial):
            slope[rest] = factor
    return from_terms(slope)


def divide_exactly(numerator: Dim, divisor: Dim) -> Dim | None:
    """The polynomial that gives `numerator` when multiplied by `divisor`, if there is one."""
    if divisor == 0:
        return None
    quotient, remainder = _long_division(numerator, divisor)
    return quotient if remainder == 0 else None


def never_negative(dim: Dim, running: Iterable[Symbol] = ()) -> bool:
    """Whether `dim >= 0` can be proven for all sizes, inside its own loops and the `running` ones."""
    if isinstance(dim, int):
        return dim >= 0
    indices = [s for s in {*dim.symbols, *running} if s.extent is not None]
    # Inside a loop its extent is at least 1, so an extent `n - 2` shows that n is at least 3.
    least: dict[Symbol, int] = {}
    for index in indices:
        assert index.extent is not None
        constant = terms(index.extent).get((), 0)
        size = as_symbol(index.extent - constant)
        if size is not None:
            least[size] = max(least.get(size, 0), 1 - constant)
    shift = {size: size.dim + amount for size, amount in least.items()}

    def positive_terms(value: Dim) -> bool:
        return all(
            factor >= 0 and all(isinstance(a, Symbol) or never_negative(a.numerator) for a in monomial)
            for monomial, factor in terms(substitute(value, shift)).items()
        )

    lowest: Dim = dim
    for index in indices:
        slope = coefficient(lowest, index)
        if slope is None or index.extent is None:
            continue
        if positive_terms(slope):
            lowest = substitute(lowest, {index: 0})
        elif positive_terms(-slope):
            lowest = substitute(lowest, {index: index.extent - 1})
    return positive_terms(lowest)


def stays_within(index: Dim, length: Dim) -> bool:
    """Whether `0 <= index < length` can be proven."""
    return never_negative(index) and never_negative(length - 1 - index)


def _long_division(numerator: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """(q, r) with `numerator == q * divisor + r`, where the divisor's first term divides no term of r."""
    if isinstance(divisor, int):
        parts = terms(numerator).items()
        whole = from_terms(
            {monomial: factor // divisor for monomial, factor in parts if not factor % divisor}
        )
        return whole, from_terms({monomial: factor for monomial, factor in parts if factor % divisor})
    leading, leading_factor = ordered_terms(divisor)[0]
    quotient: Dim = 0
    remainder: Dim = 0
    while numerator != 0:
        monomial, factor = ordered_terms(numerator)[0]
        rest = list(monomial)
        for atom in leading:
            if atom in rest:
                rest.remove(atom)
        if len(rest) == len(monomial) - len(leading) and factor % leading_factor == 0:
            step = from_terms({tuple(rest): factor // leading_factor})
            quotient, numerator = quotient + step, numerator - step * divisor
        else:
            step = from_terms({monomial: factor})
            remainder, numerator = remainder + step, numerator - step
    return quotient, remainder


def _floor_divide(numerator: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, int):
        if isinstance(numerator, int):
            return numerator // divisor if divisor else 0  # only an empty array divides by zero
        if divisor == 1:
            return numerator
        if divisor <= 0:
            return _floor_divide(-numerator, -divisor) if divisor else 0
    whole, rest = _long_division(numerator, divisor)
    if isinstance(divisor, int):
        carried = terms(rest).get((), 0) // divisor
        whole, rest = whole + carried, rest - carried * divisor
    if rest == 0:
        return whole
    for carry in (0, -1):  # a reversed index leaves a negative rest
        if never_negative(rest - carry * divisor) and never_negative((carry + 1) * divisor - 1 - rest):
            return whole + carry
    return whole + Size({(Quotient(rest, divisor),): 1})


def _bracketed(dim: Dim) -> str:
    return repr(dim) if isinstance(dim, int) or as_symbol(dim) else f"({dim})"
