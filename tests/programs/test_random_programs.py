"""Random programs under `jit` against plain NumPy."""

from collections import Counter

import numpy as np
import pytest

from .comparison import Mismatch, check
from .generator import random_program
from .shrinking import shrink


def sweep(seeds, **options):
    tally = Counter()
    for seed in seeds:
        program = random_program(seed, **options)
        try:
            tally += check(program)
        except Mismatch as mismatch:
            program, mismatch = shrink(program, mismatch)
            pytest.fail(f"seed {seed}: {mismatch}\n\n{program.script()}", pytrace=False)
    # Agreement means little if most calls fall back or raise, or most elements may have any value.
    assert tally["refused"] + tally["errors"] < 0.5 * tally["calls"]
    assert tally["unjudged"] < (0.6 if options.get("ill_conditioned") else 0.3) * tally["elements"]


def test_small_arrays(each_target):
    sweep(range(30), scale="small")


def test_ill_conditioned_data(each_target):
    sweep(range(100, 110), scale="small", ill_conditioned=True)


def test_past_the_threading_threshold(each_target):
    sweep(range(200, 205), scale="long")


def test_large_matrices(each_target):
    sweep(range(300, 305), scale="square")


@pytest.mark.full
@pytest.mark.parametrize("ill_conditioned", [False, True])
@pytest.mark.parametrize("start", range(1000, 2000, 250))
def test_many_seeds(each_target, start, ill_conditioned):
    sweep(range(start, start + 250), ill_conditioned=ill_conditioned)


def test_a_seed_gives_one_program():
    assert random_program(7) == random_program(7) != random_program(8)


def test_the_report_of_a_failure_runs(capsys):
    program = random_program(1, scale="small")
    with np.errstate(all="ignore"):
        exec(program.script(), {})
    assert capsys.readouterr().out


def spoiled(spoil):
    """A stand-in for `jit` that runs NumPy, and then spoils each result that is an array of floats."""

    def jit(function, strict=False):
        def run(*arguments):
            results = function(*arguments)
            for x in results if isinstance(results, tuple) else [results]:
                if isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.size and x.flags.writeable:
                    spoil(x)
                    run.spoiled = True
            return results

        jit.run = run if strict else jit.run
        return run

    return jit


def _scale(x):
    x *= 1 + 100 * np.finfo(x.dtype).eps


def _change_last(x):
    x.flat[-1] = 12.5


@pytest.mark.parametrize("spoil", [_scale, _change_last])
def test_small_faults_are_noticed(spoil):
    noticed = missed = 0
    for seed in range(100):
        jit = spoiled(spoil)
        try:
            check(random_program(seed, scale="small"), jit)
            missed += hasattr(jit.run, "spoiled")
        except Mismatch:
            noticed += 1
    assert noticed > max(30, 5 * missed)  # zeros survive scaling


def test_shrinking_keeps_the_failure():
    def run(program):
        return check(program, spoiled(_change_last))

    for program in (random_program(seed, scale="small") for seed in range(100)):
        try:
            run(program)
        except Mismatch as mismatch:
            if len(program.steps) > 9:
                smaller, _ = shrink(program, mismatch, run)
                break
    assert len(smaller.steps) < 4 and len(smaller.calls) == 1
    with pytest.raises(Mismatch):
        run(smaller)
