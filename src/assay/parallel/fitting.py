"""The fastest picks on one mesh that fit in memory."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from assay.parallel.memory import peak, priced
from assay.parallel.solve import Effort, Problem, solve
from assay.parallel.solve.program import solve_program
from assay.parallel.tables import Tables
from assay.parallel.ties import Tied

_MOST_ROUNDS = 8
_WATCHED_WEIGHT = 8


class Candidate(NamedTuple):
    tables: Tables
    picks: Sequence[int]  # a choice for each site
    ticks: float
    peak: float  # bytes
    position: int  # of the peak


def evaluate(tables: Tables, picks: Sequence[int]) -> Candidate:
    sites = tables.sites
    ticks = sum(tables.site_ticks[kind][pick] for kind, pick in zip(sites.kinds, picks, strict=True))
    ticks += sum(tables.edge_ticks[e.kind][picks[e.source.site], picks[e.target.site]] for e in sites.edges)
    return Candidate(tables, picks, float(ticks), *peak(tables, picks))


class Fitting:
    """Memory is first ignored, then given a price, and at last made a constraint of an integer program.

    It is watched only at the positions where some candidate has had its peak. No picks that fit take fewer
    ticks than `bound`.
    """

    def __init__(self, tied: Tied, memory: float, effort: Effort, cutoff: float) -> None:
        self.tied, self.memory, self.effort, self.cutoff = tied, memory, effort, cutoff
        self.best: Candidate | None = None  # that fits and beats the cutoff
        self.smallest: Candidate | None = None
        self._positions: list[int] = []
        self._time = self._problem()
        fastest, self.bound = solve(self._time, effort, cutoff)
        assert fastest is not None
        if self._time.cost(fastest) < cutoff and not self._fits(fastest):
            small = self._shrink()
            if small is not None:
                self._bargain(fastest, small)
            if effort.uses_highs:
                self._constrain()

    def _problem(self, positions: Sequence[int] = (), price: float = 0, with_time: bool = True) -> Problem:
        return self.tied.problem(*priced(self.tied.tables, positions, price, with_time))

    def _is_over(self) -> bool:
        return self.bound >= self.cutoff or time.monotonic() > self.effort.deadline

    def _fits(self, picks: Sequence[int]) -> bool:
        found = evaluate(self.tied.tables, self.tied.expand(picks))
        if self.smallest is None or found.peak < self.smallest.peak:
            self.smallest = found
        if found.peak <= self.memory and found.ticks < self.cutoff:
            self.best, self.cutoff = found, found.ticks
        if found.peak > self.memory and found.position not in self._positions:
            self._positions.append(found.position)
        return found.peak <= self.memory

    def _shrink(self) -> list[int] | None:
        """Picks that fit, however slow. All tensors count a little, or the peak would only move."""
        for _round in range(_MOST_ROUNDS):
            watched = len(self._positions)
            tables = priced(self.tied.tables, self._positions, _WATCHED_WEIGHT, False, 1 / _WATCHED_WEIGHT)
            picks, _ = solve(self.tied.problem(*tables), self._quick())
            assert picks is not None
            if self._fits(picks):
                return picks
            if len(self._positions) == watched or self._is_over():
                break
        return None

    def _bargain(self, fast: list[int], small: list[int]) -> None:
        """Each price is the one at which the last picks that fit and the last that don't cost the same."""
        for _ in range(_MOST_ROUNDS):
            if self._is_over():
                return
            size, allowed = self._problem(self._positions, 1, False), len(self._positions) * self.memory
            saved, lost = size.cost(fast) - size.cost(small), self._time.cost(small) - self._time.cost(fast)
            if saved <= 0 or lost <= 0:
                return
            picks, least = solve(self._problem(self._positions, lost / saved), self._quick())
            assert picks is not None
            self.bound = max(self.bound, math.floor(least - lost / saved * allowed))
            if (size.cost(picks), self._time.cost(picks)) in (
                (size.cost(x), self._time.cost(x)) for x in (fast, small)
            ):
                return
            fast, small = (fast, picks) if self._fits(picks) else (picks, small)

    def _constrain(self) -> None:
        limits: list[tuple[Problem, float]] = []
        while not self._is_over() and len(limits) < len(self._positions):
            limits += [(self._problem([at], 1, False), self.memory) for at in self._positions[len(limits) :]]
            picks, bound = solve_program(self._time, self.cutoff, self.effort.deadline, limits)
            self.bound = max(self.bound, bound)
            if picks is None or self._fits(picks):
                return

    def _quick(self) -> Effort:
        return self.effort._replace(uses_highs=False, most_entries=self.effort.most_entries / _MOST_ROUNDS)
