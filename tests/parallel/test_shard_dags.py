"""Random assignments of random graphs compute what one process does."""

import numpy as np
import pytest
from random_dags import random_assignment, random_dag, random_inputs
from simulated_ranks import simulate

from assay.interpret import interpret
from assay.transforms.shard import Options, data_parallel

MESHES = [(1,), (2,), (3,), (4,), (2, 2), (2, 3), (3, 2)]


@pytest.mark.parametrize("seeds", [range(100), pytest.param(range(100, 1000), marks=pytest.mark.full)])
def test_random_assignments(seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        graph = random_dag(rng, int(rng.integers(2, 14)))
        options, arrays, mesh = Options(graph, [0]), random_inputs(graph, rng), MESHES[seed % len(MESHES)]
        expected = interpret(graph, arrays)
        for assignment in (random_assignment(options, mesh, rng), data_parallel(options, mesh)):
            for got, wanted in zip(simulate(graph, assignment, arrays), expected, strict=True):
                np.testing.assert_allclose(got, wanted, 1e-9, 1e-12, strict=True, err_msg=f"seed {seed}")
