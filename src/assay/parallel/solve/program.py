"""The problem as an integer program, for HiGHS."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Sequence

import numpy as np

from assay.parallel.solve.problem import Problem, Solution, Table

_OPTIMAL, _INFEASIBLE = 0, 2
_SCALE = 1e6  # of the best known cost, in the program: HiGHS's tolerances are absolute
_COLUMNS_A_SECOND = 50_000  # beyond this HiGHS can't finish one relaxation, and overruns its limit


def solve_program(
    problem: Problem, cutoff: float, deadline: float, limits: Sequence[tuple[Problem, float]] = ()
) -> Solution:
    """Looks for picks that cost less than `cutoff`, and under which no problem of `limits` passes its number.

    There is a 0/1 column for each value of a variable, and a continuous one for each entry of a pair's table.
    """
    pairs = {key: table * 0 for limit, _ in limits for key, table in limit.pairs.items()} | problem.pairs
    problem = Problem(problem.singles, pairs)
    starts = np.cumsum([0, *map(len, problem.singles)])
    columns = starts[-1] + sum(table.size for table in problem.pairs.values())
    if columns > _COLUMNS_A_SECOND * (deadline - time.monotonic()):
        return Solution(None, -math.inf)
    from scipy.optimize import Bounds, LinearConstraint, milp

    # Without each table's least entry no cost is negative, so an entry over the cutoff rules itself out.
    costs, floor = _flattened(problem, problem)
    room = cutoff - floor
    if room <= 0:
        return Solution(None, floor)
    scale = _SCALE / (room if room < math.inf else max(costs.max(), 1))
    is_open = costs < room
    constraints = [LinearConstraint(*_consistency(problem, starts, columns))]
    for limit, most in limits:
        row, least = _flattened(limit, problem)
        is_open &= row <= most - least
        unit = max(most - least, 1)
        constraints.append(LinearConstraint(row * is_open / unit, ub=(most - least) / unit))
    found = milp(
        costs * is_open * scale,
        integrality=np.arange(columns) < starts[-1],
        bounds=Bounds(0, is_open.astype(float)),
        constraints=constraints,
        options={"time_limit": max(min(deadline - time.monotonic(), 1e9), 0.01), "mip_rel_gap": 0},
    )
    if found.status == _INFEASIBLE:
        return Solution(None, cutoff)
    if found.x is None:
        return Solution(None, floor)
    picks = [int(found.x[start:end].argmax()) for start, end in itertools.pairwise(starts)]
    bound = problem.cost(picks) if found.status == _OPTIMAL else floor + found.mip_dual_bound / scale
    return Solution(picks, min(bound, cutoff))


def _flattened(problem: Problem, like: Problem) -> tuple[Table, float]:
    tables = [*problem.singles, *(problem.pairs.get(key, table * 0) for key, table in like.pairs.items())]
    least = [table.min() for table in tables]
    return np.concatenate([(table - x).ravel() for table, x in zip(tables, least, strict=True)]), sum(least)


def _consistency(problem: Problem, starts: np.ndarray, columns: int) -> tuple[object, Table, Table]:
    """Each variable has one value, and each line of a pair's table adds up to its value's column."""
    from scipy.sparse import coo_array

    count, column = len(problem.singles), starts[-1]
    parts = [(np.repeat(np.arange(count), np.diff(starts)), np.arange(column), 1.0)]
    row = count
    for pair, table in problem.pairs.items():
        entries = column + np.arange(table.size)
        for v, size, index in zip(pair, table.shape, np.indices(table.shape), strict=True):
            parts += [(row + index.ravel(), entries, 1.0)]
            parts += [(row + np.arange(size), starts[v] + np.arange(size), -1.0)]
            row += size
        column += table.size
    rows, places, signs = zip(*parts, strict=True)
    entries = np.repeat(signs, [len(part) for part in rows])
    matrix = coo_array((entries, (np.concatenate(rows), np.concatenate(places))), shape=(row, columns))
    sums = (np.arange(row) < count).astype(float)
    return matrix.tocsr(), sums, sums
