"""docs/numpy-ops.md is up to date, and what it calls compiled does compile."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import assay

from .against_numpy import agree, numbers

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "numpy_table.py"))
WRITTEN = TOOL["PAGE"].read_text()

NAN_REDUCTIONS = "sum prod max min mean var std argmax argmin cumsum cumprod median"
OF_A_MATRIX = (
    "hstack vstack dstack column_stack flip fliplr flipud rot90 diff diag diagonal trace triu tril cov "
    "corrcoef meshgrid unstack"
)
CALLS = {
    **{name: lambda f, x: f(x) for name in OF_A_MATRIX.split()},
    **{f"nan{name}": lambda f, x: f(x, axis=0) for name in NAN_REDUCTIONS.split()},
    **{
        name: lambda f, x: f(x, 2)
        for name in ("split", "array_split", "hsplit", "vsplit", "tile", "repeat", "roll")
    },
    **{name: lambda f, x: f(len(x)) for name in ("eye", "identity", "tri")},
    **{name: lambda f, x: f(x, x) for name in ("append", "outer")},
    "dsplit": lambda f, x: f(x[None], 2),
    "fill_diagonal": lambda f, x: (y := x.copy(), f(y, 7))[0],
    "indices": lambda f, x: f(x.shape),
    "interp": lambda f, x: f(x, np.arange(4), x[0]),
}


def statuses(page):
    """By heading and name."""
    return {
        (section.partition("\n")[0], name): status
        for section in page.split("\n## ")[1:-1]
        for status, names in re.findall(r"^\| (.*?) \| (`.*) \|$", section, re.M)
        for name in re.findall(r"`(\w+)`", names)
    }


def test_the_page_is_up_to_date():
    advice, fresh = "run `python tools/numpy_table.py`", TOOL["page"]()
    written, now = statuses(WRITTEN), statuses(fresh)
    assert len(written.keys() & now.keys()) > 400
    assert not [key for key in written.keys() & now.keys() if written[key] != now[key]], advice
    # Another version of NumPy has other functions.
    assert fresh == WRITTEN or f"{TOOL['VERSION']} " not in WRITTEN, advice


def test_each_everyday_function_is_listed_and_compiles():
    names = [name for name in CALLS if hasattr(np, name)]
    assert {statuses(WRITTEN)["Functions", name] for name in names} == {"Compiled"}

    def call_each(x):
        return (
            [CALLS[name](getattr(np, name), x) for name in names],
            np.mgrid[: len(x), :2],
            np.ogrid[: len(x), :2],
        )

    agree(call_each, numbers(4, 4, dtype="float64"), ulps=64)


@pytest.mark.parametrize(
    ("key", "function", "counter"),
    [
        (("numpy.linalg", "det"), lambda x: np.linalg.det(x), "host_calls"),
        (("Functions", "unwrap"), lambda x: np.unwrap(x), "host_calls"),
        (("Functions", "polyder"), lambda x: np.polyder(x[0]), "fallbacks"),
    ],
)
def test_the_other_rows_mean_what_they_say(key, function, counter):
    assert statuses(WRITTEN)[key] == {"host_calls": "Host call", "fallbacks": "Falls back"}[counter]
    before = assay.stats()[counter]
    with pytest.warns(assay.AssayWarning):
        assay.jit(function)(numbers(3, 3))
    assert assay.stats()[counter] == before + 1
