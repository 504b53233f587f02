"""Random graphs of scatters and sorts on a GPU, with any candidate, against the interpreter."""

import lookup_cases  # noqa: F401
import pytest
from random_graphs import check_random_graph
from random_lookups import RandomLookups


class RandomScattersAndSorts(RandomLookups):
    def own_moves(self):
        return [self.scatter, self.scatter, self.ordering]


@pytest.mark.parametrize("seeds", [range(0, 8), pytest.param(range(8, 130), marks=pytest.mark.full)], ids=str)
def test_random_graphs_with_any_candidate(each_gpu, seeds):
    for seed in seeds["gfx" in each_gpu :: 2]:

        def choose(configs, turn=seed // 2):
            return configs[turn % len(configs)]

        check_random_graph(seed, choose, "first" if seed % 7 == 0 else "off", RandomScattersAndSorts)
