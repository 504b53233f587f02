"""Shrinks a problem without changing its least cost."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from assay.parallel.solve.problem import Problem, Table

_MOST_ROUNDS = 8


class Reduction:
    """Drops dominated values, and eliminates variables with one value or at most two neighbours.

    What is left is the `core`, whose least cost plus `offset` is the problem's. A graph that is
    series-parallel has an empty one.
    """

    def __init__(self, problem: Problem) -> None:
        self.offset = 0.0
        self._singles = dict(enumerate(problem.singles))
        self._values = [list(range(len(table))) for table in problem.singles]  # those that are left
        self._pairs: list[dict[int, Table]] = [{} for _ in problem.singles]  # own values along axis 0
        for (a, b), table in problem.pairs.items():
            self._pairs[a][b], self._pairs[b][a] = table, table.T
        self._trail: list[tuple[int, Table, list[tuple[int, list[int], Table]]]] = []
        changed = set(self._singles)
        for _ in range(_MOST_ROUNDS):
            changed |= self._eliminate_narrow(changed)
            pruned = [v for v in sorted(changed) if v in self._singles and self._drop_dominated(v)]
            changed = set(pruned).union(*(self._pairs[v] for v in pruned))
        self._eliminate_narrow(changed)
        self._kept = {v: number for number, v in enumerate(self._singles)}
        kept = self._kept
        pairs = {(kept[a], kept[b]): table for a in kept for b, table in self._pairs[a].items() if a < b}
        self.core = Problem(list(self._singles.values()), pairs)

    def expand(self, core_picks: Sequence[int]) -> list[int]:
        """The best picks for the whole problem, given those of the core."""
        picks = [0] * len(self._values)
        for v, number in self._kept.items():
            picks[v] = self._values[v][core_picks[number]]
        for v, costs, neighbours in reversed(self._trail):
            for other, values, table in neighbours:
                costs = costs + table[:, values.index(picks[other])]
            picks[v] = self._values[v][costs.argmin()]
        return picks

    def _eliminate_narrow(self, start: set[int]) -> set[int]:
        """Gives the variables whose tables have changed."""
        pending, touched = sorted(start, reverse=True), set[int]()
        while pending:
            v = pending.pop()
            if v in self._singles and (len(self._pairs[v]) <= 2 or len(self._values[v]) == 1):
                pending += self._pairs[v]
                touched.update(self._pairs[v])
                self._eliminate(v)
        return touched

    def _eliminate(self, v: int) -> None:
        costs, tables = self._singles.pop(v), self._pairs[v]
        for other in tables:
            del self._pairs[other][v]
        if len(costs) == 1 or not tables:
            self.offset += costs.min()
            for other, table in tables.items():
                self._singles[other] = self._singles[other] + table[0]
            self._trail.append((v, costs, []))
            return
        self._trail.append((v, costs, [(other, self._values[other], t) for other, t in tables.items()]))
        (a, first), *rest = tables.items()
        first = first + costs[:, None]
        if not rest:
            self._singles[a] = self._singles[a] + first.min(0)
            return
        ((b, second),) = rest
        joined = (first[:, :, None] + second[:, None, :]).min(0)
        if b in self._pairs[a]:
            joined += self._pairs[a][b]
        self._pairs[a][b], self._pairs[b][a] = joined, joined.T

    def _drop_dominated(self, v: int) -> bool:
        """A value goes if another costs no more whatever the neighbours pick. The first of equals stays."""
        costs, tables = self._singles[v], self._pairs[v]
        excess = costs[:, None] - costs
        if tables:
            rows = np.concatenate([table.T for table in tables.values()])
            starts = np.cumsum([0, *(table.shape[1] for table in tables.values())][:-1])
            excess += np.minimum.reduceat(rows[:, :, None] - rows[:, None, :], starts).sum(0)
        no_better = excess >= 0
        is_dominated = (no_better & (~no_better.T | np.tri(len(costs), k=-1, dtype=bool))).any(1)
        if not is_dominated.any():
            return False
        kept = np.flatnonzero(~is_dominated)
        self._singles[v], self._values[v] = costs[kept], [self._values[v][k] for k in kept]
        for other, table in tables.items():
            tables[other] = table[kept]
            self._pairs[other][v] = tables[other].T
        return True
