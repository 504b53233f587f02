"""A sum of tables, each over one variable or two."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# Whole numbers held as floats: sums are exact, so ties are ties and the order of additions does not matter.
Table: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]


class Problem:
    """Tables are shared, and never written to."""

    def __init__(self, singles: list[Table], pairs: dict[tuple[int, int], Table] | None = None) -> None:
        self.singles = singles  # the cost of each value of each variable
        self.pairs = pairs or {}  # the lower variable comes first

    def add(self, a: int, b: int, table: Table) -> None:
        if a == b:
            self.singles[a] = self.singles[a] + table.diagonal()
            return
        key, table = ((a, b), table) if a < b else ((b, a), table.T)
        self.pairs[key] = self.pairs[key] + table if key in self.pairs else table

    def cost(self, picks: Sequence[int]) -> float:
        singles = sum(table[pick] for table, pick in zip(self.singles, picks, strict=True))
        return float(singles + sum(table[picks[a], picks[b]] for (a, b), table in self.pairs.items()))


class Solution(NamedTuple):
    picks: list[int] | None  # a value for each variable, if any were found
    bound: float  # no picks cost less; it is their own cost if they are proven the best
