"""Tries the solvers, the cheapest first, until one gives a proof."""

from __future__ import annotations

import math
from typing import NamedTuple

from assay.parallel.solve.elimination import eliminate, elimination_order
from assay.parallel.solve.problem import Problem, Solution
from assay.parallel.solve.program import solve_program
from assay.parallel.solve.reductions import Reduction


class Effort(NamedTuple):
    """What a solver may spend."""

    deadline: float = math.inf  # by `time.monotonic`; the first elimination runs even after it
    largest_tables: tuple[int, ...] = (1 << 17, 1 << 20, 1 << 23)  # an elimination is tried with each
    most_entries: float = 4e8  # of all the tables of a later elimination
    uses_highs: bool = True


def solve(problem: Problem, effort: Effort, cutoff: float = math.inf) -> Solution:
    """Stops as soon as it is proven that nothing costs less than its picks, or than `cutoff`."""
    reduction = Reduction(problem)
    core, cutoff = reduction.core, cutoff - reduction.offset
    best: list[int] = []
    cost, bound = math.inf, -math.inf

    def is_settled_by(found: Solution) -> bool:
        nonlocal best, cost, bound
        if found.picks is not None and (own := core.cost(found.picks)) < cost:
            best, cost = found.picks, own
        bound = max(bound, found.bound)
        return bound >= min(cost, cutoff)

    for k, largest in enumerate(effort.largest_tables):
        order, entries = elimination_order(core, largest)
        if k and entries > effort.most_entries:
            break
        if is_settled_by(eliminate(core, order, largest, effort.deadline if k else math.inf)):
            break
    if bound < min(cost, cutoff) and effort.uses_highs:
        is_settled_by(solve_program(core, min(cost, cutoff), effort.deadline))
    return Solution(reduction.expand(best), bound + reduction.offset)
