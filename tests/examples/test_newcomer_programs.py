"""The twenty programs of benchmarks/newcomer give under `jit` what they give without it."""

import numpy as np
import pytest

from benchmarks.newcomer import PROGRAMS
from benchmarks.newcomer.trial import difference, try_out


@pytest.mark.full
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_program_is_right_and_each_warning_names_its_line(name):
    trial = try_out(PROGRAMS[name], runs=3)
    assert trial.difference is None
    assert all(f"(at {PROGRAMS[name].__code__.co_filename}:" in warning for warning in trial.warnings)


@pytest.mark.parametrize("wrong", [[np.ones(2) + 1e-8], [np.ones(2) * np.nan], [np.ones(2, "f")], [1.0], []])
def test_the_comparison_finds_a_difference(wrong):
    assert difference({"a": wrong}, {"a": [np.ones(2)]})
    assert not difference({"a": [np.ones(2) + 1e-12]}, {"a": [np.ones(2)]})
