"""The checks on right code. Under `strict` an alarm raises, so that no fallback can hide it."""

import warnings
from collections import Counter

import numpy as np
import pytest

import assay
from assay.check.faults import CheckError

from .generator import random_program


def alarms(seeds, **options):
    """Half of the programs get data that cancels, nearly ties, overflows or is NaN."""
    found, tally = [], Counter()
    for seed in seeds:
        program = random_program(seed, ill_conditioned=seed % 2 == 1, **options)
        compiled, checked = assay.jit(program.function(), strict=True, check="always"), 0
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            for call in range(len(program.calls)):
                try:
                    compiled(*program.arguments(call))
                    checked += 1
                except CheckError as alarm:
                    found.append(f"seed {seed}, call {call}: {alarm}")
                except Exception:  # a mistake that the program makes on purpose, or a host call
                    tally["calls that raised"] += 1
        tally.update({"programs": 1, "programs that ran": checked > 0, "calls checked": checked})
    print(dict(tally))
    assert tally["programs that ran"] > 0.8 * tally["programs"]
    return found


def test_a_sample():
    # A remainder at its jump; a buffer filled in pieces; a sum that cancels to 0; a long sum of equal terms.
    hard = [20_015, 22_816, 20_433, 23_545]
    assert alarms([*range(10_000, 10_010), *hard]) == []


@pytest.mark.full
def test_a_sample_with_lookups_and_loops():
    assert alarms(range(12), with_lookups=True, scale="small") == []


@pytest.mark.full
@pytest.mark.parametrize("start", range(20_000, 25_600, 200))
def test_thousands_of_programs(start):
    assert alarms(range(start, start + 200)) == []
