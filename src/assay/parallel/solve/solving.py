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

    deadline: float = math.inf  # by `time.monotonic`; the first guess is made even after it
    largest_table: int = 1 << 23
    most_entries: float = 4e8  # of all the tables of an exact elimination
    guess_table: int = 1 << 13  # the largest table of the first guess
    uses_highs: bool = True


def solve(problem: Problem, effort: Effort, cutoff: float = math.inf) -> Solution:
    """Stops as soon as it is proven that nothing costs less than `cutoff`."""
    reduction = Reduction(problem)
    core, cutoff = reduction.core, cutoff - reduction.offset
    order, work = elimination_order(core, effort.largest_table)
    picks, bound = eliminate(core, order, effort.guess_table, math.inf)
    assert picks is not None
    cost = core.cost(picks)
    if bound < min(cost, cutoff):
        if work <= effort.most_entries:
            found = eliminate(core, order, effort.largest_table, effort.deadline)
        elif effort.uses_highs:
            found = solve_program(core, min(cost, cutoff), effort.deadline)
        else:
            found = Solution(None, bound)
        bound = max(bound, found.bound)
        if found.picks is not None and core.cost(found.picks) < cost:
            picks = found.picks
    return Solution(reduction.expand(picks), bound + reduction.offset)
