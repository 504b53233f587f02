"""Variable elimination: exact where no table outgrows a limit, and a lower bound elsewhere."""

from __future__ import annotations

import heapq
import math
import time
from typing import NamedTuple

import numpy as np

from assay.parallel.solve.problem import Problem, Solution, Table


class _Factor(NamedTuple):
    scope: tuple[int, ...]  # ascending
    table: Table


def elimination_order(problem: Problem, largest: int) -> tuple[list[int], float]:
    """A greedy order, and about how many entries its tables have, if none may have over `largest`.

    The next variable is the one that joins the fewest pairs of values that were apart.
    """
    sizes = [len(table) for table in problem.singles]
    near: list[set[int]] = [set() for _ in sizes]
    for a, b in problem.pairs:
        near[a].add(b)
        near[b].add(a)

    def rank(v: int) -> tuple[float, float, int]:
        if len(near[v]) > largest.bit_length():
            return math.inf, 2.0 ** min(len(near[v]), 1000), v
        entries = sizes[v] * math.prod(sizes[a] for a in near[v])
        if entries > largest:
            return math.inf, entries, v
        return sum(sizes[a] * sizes[b] for a in near[v] for b in near[v] - near[a] if a < b), entries, v

    ranks = {v: rank(v) for v in range(len(sizes))}
    queue, order, work = sorted(ranks.values()), [], 0.0
    while queue:
        fill, entries, v = found = heapq.heappop(queue)
        if ranks.get(v) != found:
            continue
        del ranks[v]
        order.append(v)
        work += min(entries, largest)
        for a in near[v]:
            near[a].remove(v)
            if fill < math.inf:  # else its bucket is cut up, and joins only some of them
                near[a] |= near[v] - {a}
        for a in near[v]:
            ranks[a] = rank(a)
            heapq.heappush(queue, ranks[a])
    return order, work


def eliminate(problem: Problem, order: list[int], largest: int, deadline: float) -> Solution:
    """A bucket whose table would have over `largest` entries is cut into parts, each minimised alone.

    That relaxes the problem, so the least cost is a bound, and the picks are a good guess.
    """
    place = {v: k for k, v in enumerate(order)}
    sizes = [len(problem.singles[v]) for v in order]
    buckets = [[_Factor((k,), problem.singles[v])] for k, v in enumerate(order)]
    for (a, b), table in problem.pairs.items():
        a, b = place[a], place[b]
        buckets[min(a, b)].append(_Factor((a, b), table) if a < b else _Factor((b, a), table.T))
    bound = 0.0
    for bucket in buckets:
        if time.monotonic() > deadline:
            return Solution(None, -math.inf)
        parts = [_summed(part, sizes) for part in _cut(bucket, sizes, largest)]
        for scope, table in _matched(parts) if parts[1:] else parts:
            if scope[1:]:
                buckets[scope[1]].append(_Factor(scope[1:], table.min(0)))
            else:
                bound += table.min()
    picks = [0] * len(order)
    for k in reversed(range(len(order))):
        rows = [table.T[tuple(picks[v] for v in scope[:0:-1])] for scope, table in buckets[k]]
        picks[k] = int(np.sum(rows, 0).argmin())
    return Solution([picks[place[v]] for v in range(len(order))], float(bound))


def _cut(bucket: list[_Factor], sizes: list[int], largest: int) -> list[list[_Factor]]:
    parts: list[tuple[set[int], list[_Factor]]] = []
    for factor in sorted(bucket, key=lambda factor: -factor.table.size):
        for scope, members in parts:
            wider = scope.union(factor.scope)
            if wider == scope or math.prod(sizes[v] for v in wider) <= largest:
                scope |= wider
                members.append(factor)
                break
        else:
            parts.append((set(factor.scope), [factor]))
    return [members for _, members in parts]


def _summed(factors: list[_Factor], sizes: list[int]) -> _Factor:
    """The small tables come first, so that most additions are small."""
    scope = sorted({v for factor in factors for v in factor.scope})
    total = np.zeros(())
    for own, table in reversed(factors):
        total = total + table.reshape([sizes[v] if v in own else 1 for v in scope])
    return _Factor(tuple(scope), total)


def _matched(parts: list[_Factor]) -> list[_Factor]:
    """Moves cost between the parts until they agree on the best values, which tightens the bound."""
    least = np.array([table.reshape(len(table), -1).min(1) for _, table in parts])
    shifts = np.floor(least.mean(0)) - least
    shifts[0] -= shifts.sum(0)
    return [
        _Factor(scope, table + shift.reshape(-1, *[1] * (table.ndim - 1)))
        for (scope, table), shift in zip(parts, shifts, strict=True)
    ]
