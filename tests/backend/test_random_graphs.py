import random

import pytest
from random_graphs import check_random_graph


@pytest.mark.parametrize("block", range(4))
@pytest.mark.halved
def test_random_graphs_match_the_interpreter(each_target, block):
    for seed in range(25 * block, 25 * block + 25):
        check_random_graph(seed)


def test_every_candidate_config_is_right(each_target):
    for seed in range(1000, 1030):
        check_random_graph(seed, random.Random(seed).choice)


@pytest.mark.full
@pytest.mark.parametrize("block", range(10))
def test_many_random_graphs(each_target, block):
    for seed in range(2000 + 200 * block, 2200 + 200 * block):
        check_random_graph(seed, random.Random(seed).choice if seed % 2 else None)
