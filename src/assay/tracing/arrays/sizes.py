"""The size symbols of a trace, and the conditions that its decisions about them rest on."""

from __future__ import annotations

import re
from collections.abc import Iterable

from assay.ir.size import (
    Condition,
    Dim,
    Shape,
    Size,
    Symbol,
    coefficient,
    divide_exactly,
    evaluate,
    never_negative,
    substitute,
    symbols,
    terms,
)
from assay.tracing.arrays.prelude import Prelude
from assay.tracing.arrays.state import NoLowering

# The first letter of a symbol's name says where its value comes from.
AXIS = "n"  # an axis of an input
STRIDE = "s"  # a stride of an input
PASSED = "k"  # a Python int, passed to the call
FOUND = "d"  # the data, during the call; so no condition can speak of it

# Larger ints are constants, so that products of passed ints can't overflow in compiled conditions.
LARGEST_PASSED = 2**31 - 1


def mentions(dim: Dim, origin: str) -> bool:
    return isinstance(dim, Size) and any(symbol.name[0] == origin for symbol in dim.symbols)


class Sizes:
    """`at_least` and `equal` answer for the example, and see to it that every later call agrees.

    Two sizes that must be equal are merged by writing one symbol in terms of the others. Values made
    earlier keep the old symbol until the trace ends.
    """

    def __init__(self, prelude: Prelude) -> None:
        self.prelude = prelude
        self.examples: dict[Symbol, int] = {}
        self.hints: dict[Symbol, int] = {}
        self.merged: dict[Symbol, Dim] = {}
        self.passed: dict[Symbol, None] = {}  # the PASSED symbols that are in use as sizes
        self.sources: dict[str, str] = {}
        self._floors: dict[Dim, int] = {}  # key + value >= 0, and the key has no constant term
        self._others: dict[Condition, None] = {}

    def new(self, origin: str, example: int, source: str = "") -> Size:
        """A new symbol. `source` computes it from the inputs; a FOUND one has only a guess as example."""
        symbol = Symbol(f"{origin}{len(self.hints)}")
        self.hints[symbol] = example
        if origin != FOUND:
            self.examples[symbol], self.sources[symbol.name] = example, source
        return symbol.dim

    def use(self, dim: Dim) -> None:
        """From here on the PASSED symbols in `dim` are sizes, and so are known not to be negative."""
        for symbol in sorted(symbols(dim), key=repr):
            if symbol.name[0] == PASSED and symbol not in self.passed:
                self.passed[symbol] = None
                self.prelude.guard(f"{self.sources[symbol.name]} <= {LARGEST_PASSED}")

    def resolve(self, dim: Dim) -> Dim:
        return substitute(dim, self.merged) if self.merged else dim

    def resolve_all(self, dims: Iterable[Dim]) -> Shape:
        return tuple(substitute(dim, self.merged) for dim in dims) if self.merged else tuple(dims)

    def example(self, dim: Dim) -> int:
        if mentions(dim, FOUND):
            raise NoLowering("a size depends on the data")
        return evaluate(dim, self.examples)

    def typical(self, dim: Dim) -> int:
        return evaluate(dim, self.hints)

    def show(self, dims: Iterable[Dim]) -> str:
        """A shape as NumPy writes it in messages."""
        return str(tuple(self.typical(dim) for dim in dims)).replace(" ", "")

    def source(self, dim: Dim) -> str:
        return "(" + re.sub(r"[a-z]\d+", lambda name: f"({self.sources[name[0]]})", repr(dim)) + ")"

    def at_least(self, larger: Dim, smaller: Dim) -> bool:
        gap = self.resolve(larger - smaller)
        if self._proven(gap):
            return True
        if self._proven(-gap - 1):
            return False
        holds = self.example(gap) >= 0
        fact = gap if holds else -gap - 1
        constant = terms(fact).get((), 0)
        self._floors[fact - constant] = constant
        return holds

    def always_at_least(self, larger: Dim, smaller: Dim) -> bool:
        """Whether that follows from the conditions so far."""
        return self._proven(self.resolve(larger - smaller))

    def holds(self, larger: Dim, smaller: Dim) -> bool:
        """Like `at_least`, for a shortcut: where it does not hold or can't be told, no condition is added."""
        if self.always_at_least(larger, smaller):
            return True
        gap = self.resolve(larger - smaller)
        return not mentions(gap, FOUND) and self.example(gap) >= 0 and self.at_least(gap, 0)

    def equal(self, left: Dim, right: Dim) -> bool:
        if left == right:
            return True
        gap = self.resolve(left - right)
        if isinstance(gap, int):
            return gap == 0
        if self._proven(gap - 1) or self._proven(-gap - 1):
            return False
        holds = self.example(gap) == 0
        if mentions(gap, STRIDE):  # a compiled call ignores the stride of an axis of size 1
            self.prelude.guard(f"{self.source(gap)} {'==' if holds else '!='} 0")
        elif not (holds and self._merge(gap)):
            self._others[Condition(gap, "==" if holds else "!=")] = None
        return holds

    def would_be_equal(self, left: Dim, right: Dim) -> bool:
        """What `equal` would answer, without adding a condition."""
        return left == right or self.example(left - right) == 0

    def always_equal(self, left: Dim, right: Dim) -> bool:
        return left == right or self.resolve(left - right) == 0

    def same_shape(self, left: Shape, right: Shape) -> bool:
        return left == right or (len(left) == len(right) and all(map(self.equal, left, right)))

    def pin(self, dim: Dim) -> int:
        value = self.example(dim)
        self.equal(dim, value)
        return value

    def conditions(self) -> tuple[Condition, ...]:
        facts = [Condition(key + constant, ">=") for key, constant in self._floors.items()]
        resolved = (Condition(self.resolve(fact.size), fact.relation) for fact in (*facts, *self._others))
        return tuple({fact: None for fact in resolved if isinstance(fact.size, Size)})

    def _proven(self, dim: Dim) -> bool:
        if isinstance(dim, int):
            return dim >= 0
        constant = dim.terms.get((), 0)
        return constant >= self._floors.get(dim - constant, constant + 1) or never_negative(dim)

    def _merge(self, gap: Size) -> bool:
        """Solve `gap == 0` for one symbol, if that can be done."""
        solutions = []
        for symbol in gap.symbols:
            factor = coefficient(gap, symbol)
            if (
                isinstance(factor, int)
                and (rest := divide_exactly(gap - symbol.dim * factor, -factor)) is not None
            ):
                solutions.append((symbol, rest))
        if not solutions:
            return False
        # `n = m + 2` tells the compiler more than `m = n - 2`.
        symbol, value = max(solutions, key=lambda pair: (never_negative(pair[1]), int(pair[0].name[1:])))
        if symbol.name[0] == PASSED:  # it will not be passed, so the call can't check it
            self.prelude.guard(f"{self.source(symbol.dim)} == {self.source(value)} >= 0")
        self.merged = {old: substitute(new, {symbol: value}) for old, new in self.merged.items()}
        self.merged[symbol] = value
        return True
