"""Each solver against brute force, on random tables whose graph is too dense to reduce."""

import itertools
import math

import numpy as np
import pytest

from assay.parallel.solve import Effort, Problem, solve
from assay.parallel.solve.program import solve_program
from assay.parallel.solve.reductions import Reduction


def random_problem(rng, sizes, density=0.7, highest=20):
    problem = Problem([rng.integers(highest, size=size).astype(float) for size in sizes])
    for a, b in itertools.combinations(range(len(sizes)), 2):
        if rng.random() < density:
            problem.add(b, a, rng.integers(highest, size=(sizes[b], sizes[a])).astype(float))
    return problem


def every_cost(problem):
    grids = np.ix_(*(range(len(table)) for table in problem.singles))
    total = sum(table[grid] for table, grid in zip(problem.singles, grids, strict=True))
    return total + sum(table[grids[a], grids[b]] for (a, b), table in problem.pairs.items())


def problems(count):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        # Few distinct costs make ties, and with them values that dominate each other.
        yield random_problem(rng, rng.integers(1, 5, 8), rng.uniform(0.2, 1), rng.choice([2, 3, 50]))


def test_elimination_is_exact():
    cores = 0
    for problem in problems(100):
        picks, bound = solve(problem, Effort(uses_highs=False))
        assert bound == every_cost(problem)[tuple(picks)] == every_cost(problem).min()
        cores += bool(Reduction(problem).core.singles)
    assert cores > 25


def test_cut_buckets_give_a_bound_and_highs_closes_the_gap():
    gaps = 0
    for problem in problems(40):
        costs = every_cost(problem)
        picks, bound = solve(problem, Effort(largest_tables=(9,), uses_highs=False))
        assert bound <= costs.min()
        gaps += bound < costs[tuple(picks)]
        picks, bound = solve(problem, Effort(largest_tables=(9,)))
        assert bound == costs[tuple(picks)] == costs.min()
    assert gaps > 5


def test_with_no_time_there_are_picks_but_no_proof():
    problem = random_problem(np.random.default_rng(0), [4] * 9, 1)
    picks, bound = solve(problem, Effort(deadline=0, largest_tables=(16, 1 << 20)))
    assert bound < every_cost(problem).min() <= problem.cost(picks)


@pytest.mark.parametrize("seed", range(6))
def test_the_program_keeps_to_limits_and_to_its_cutoff(seed):
    rng = np.random.default_rng(seed)
    problem, *sizes = (random_problem(rng, [3] * 5, 0.5) for _ in range(3))
    limits = [(size, np.quantile(every_cost(size), 0.3)) for size in sizes]
    fits = np.logical_and.reduce([every_cost(size) <= most for size, most in limits])
    least = every_cost(problem)[fits].min()
    picks, bound = solve_program(problem, math.inf, math.inf, limits)
    assert fits[tuple(picks)] and bound == problem.cost(picks) == least
    assert solve_program(problem, least - 1, math.inf, limits).bound == least - 1
    assert solve_program(problem, math.inf, math.inf, [(sizes[0], -1)]) == (None, math.inf)
