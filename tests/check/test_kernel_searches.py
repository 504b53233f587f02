"""The kernel check reaches the code that only close values in a sorted table take."""

import numpy as np
import pytest

import assay
from assay.cpu.search import Searcher


def test_a_faulty_walk_is_found_though_the_arguments_are_scattered(monkeypatch):
    walk = Searcher._walk

    def one_short(self, point, values, places):
        walk(self, point, values, places)
        places[0].set(self.b.maximum(places[0].get() - 1, 0))

    monkeypatch.setattr(Searcher, "_walk", one_short)
    table, values = np.linspace(0, 1, 900), np.random.default_rng(0).random(700)
    with pytest.warns(assay.AssayWarning, match="failed its check"):
        found = assay.jit(lambda a, v: np.searchsorted(a, v))(table, values)
    np.testing.assert_array_equal(found, np.searchsorted(table, values))
