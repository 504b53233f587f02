"""On small random graphs the search finds what brute force does, and its plans give the right answers."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from brute_force import all_peaks, count_plans, is_series_parallel, least_ticks, meshes
from random_dags import random_dag, random_inputs
from simulated_ranks import check

from assay.parallel import Cluster, Plan, searching
from assay.parallel.sites import Sites
from assay.parallel.step import Step
from assay.parallel.tables import TICK, Tables

search_step = partial(searching.search_step, time_limit=math.inf)
MOST_PLANS = 1_000_000


def random_case(rng, with_kept=False):
    """The devices are so slow that even these graphs are worth splitting."""
    devices = int(rng.choice([2, 2, 3, 3, 4]))
    link = {"latency": 10 ** rng.uniform(-8, -5.5), "bandwidth": 10 ** rng.uniform(7, 9)}
    speeds = {"flops": 10 ** rng.uniform(6.5, 8), "bandwidth": 10 ** rng.uniform(7.5, 9), "cache": 100}
    nodes = 2 if devices == 4 and rng.random() < 0.5 else 1
    slow = {"latency": 3 * link["latency"], "bandwidth": link["bandwidth"] / 3}
    cluster = Cluster(devices, nodes=nodes, memory=math.inf, within=link, between=slow, **speeds)
    while True:
        graph = random_dag(rng, int(rng.integers(4, 6 if devices == 4 or with_kept else 10)), (3, 4, 7))
        renewed = {}
        for k, x in enumerate(graph.inputs[1:], 1):
            free = [i for i, y in enumerate(graph.outputs) if y.type == x.type and i not in renewed.values()]
            if rng.random() < 0.6:
                renewed[k] = free[0] if free else None
        step = Step(graph, renewed, frozenset([0]))
        if count_plans(step, cluster, with_kept) <= MOST_PLANS:
            return step, cluster


def assert_is_the_best(plan, step, cluster):
    assert plan.optimal and plan.gap == 0
    assert plan.seconds == cluster.call_seconds + least_ticks(step, cluster) * TICK
    assert plan.seconds <= plan.data_parallel_seconds


@pytest.mark.parametrize("count", [40, pytest.param(1000, marks=pytest.mark.full)])
def test_the_cost_equals_brute_force(count):
    seen = Counter()
    for seed in range(count):
        rng = np.random.default_rng(seed)
        step, cluster = random_case(rng)
        plan = search_step(step, cluster)
        assert_is_the_best(plan, step, cluster)
        assignment = Plan.from_json(plan.to_json()).assignment(step)
        check(step.graph, assignment, random_inputs(step.graph, rng))
        assert all(
            assignment.outputs[out] == assignment.inputs[k]
            for k, out in step.renewed.items()
            if out is not None
        )
        seen["tangled"] += not is_series_parallel(step.graph)
        seen["communicates"] += any(layer.collectives for layer in plan.layers)
        seen["gains"] += plan.seconds < plan.data_parallel_seconds
    assert min(seen.values()) > count / 2


@pytest.mark.parametrize("count", [12, pytest.param(200, marks=pytest.mark.full)])
def test_the_cost_equals_brute_force_within_a_memory_limit(count):
    seen = Counter()
    for seed in range(count):
        rng = np.random.default_rng([1, seed])
        step, cluster = random_case(rng, with_kept=True)
        free, sites = search_step(step, cluster), Sites(step, {})
        least = min(all_peaks(Tables(sites, cluster, mesh)).min() for mesh in meshes(cluster.devices))
        with pytest.raises(MemoryError, match=r"^no plan fits"):
            search_step(step, replace(cluster, memory=least - 1))
        cluster = replace(cluster, memory=int(rng.integers(least, max(free.memory_bytes, least + 1))))
        plan = search_step(step, cluster)
        assert plan.memory_bytes <= cluster.memory
        assert_is_the_best(plan, step, cluster)
        seen["slower"] += plan.seconds > free.seconds
    assert seen["slower"] > count / 4
