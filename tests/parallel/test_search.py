"""`assay.parallel.search` and its plans, as a user meets them."""

import itertools
import json
import math
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sharded_steps import MODELS, training_step
from simulated_ranks import check, collectives

import assay
from assay.errors import Location
from assay.ir.layouts import Split
from assay.ops import Collective
from assay.parallel import Cluster, Plan, searching
from assay.parallel.spelling import short_places
from assay.parallel.step import Step
from assay.parallel.step_tracing import trace_step
from assay.transforms.shard import partition

# What is proven must not follow the machine's load.
search, search_step = (partial(x, time_limit=1000) for x in (assay.parallel.search, searching.search_step))
ROLES = {"state": "weights", "batch": ("x", "y")}
SLOW = {"flops": 1e7, "bandwidth": 1e8, "cache": 0, "within": {"latency": 1e-7}}


def train(weights, x, y):
    def loss(weights):
        hidden = x
        for w in weights[:-1]:
            hidden = np.maximum(hidden @ w, 0)
        return ((hidden @ weights[-1] - y) ** 2).mean()

    value, gradients = assay.value_and_grad(loss)(weights)
    return [w - 0.1 * g for w, g in zip(weights, gradients, strict=True)], value


def arguments(batch, *widths):
    weights = [np.zeros(shape, np.float32) for shape in itertools.pairwise(widths)]
    return weights, np.zeros((batch, widths[0]), np.float32), np.zeros((batch, widths[-1]), np.float32)


WIDE = arguments(64, 1024, 4096, 4096, 16)


def planned(args, cluster, **options):
    plan, step = search(train, *args, cluster=cluster, **ROLES, **options), trace_step(train, args, **ROLES)
    return plan, step, plan.assignment(step)


@pytest.fixture(scope="module")
def wide():
    return planned(WIDE, Cluster(2))


def test_wide_weights_are_split_and_never_sent(wide):
    plan, step, assignment = wide
    largest = step.names.index("weights[1]")
    assert isinstance(assignment.inputs[largest][0], Split)
    assert max(move.bytes for _, move in collectives(step.graph, assignment)) <= 64 * 4096 * 4
    assert plan.optimal and 1.5 * plan.seconds < plan.data_parallel_seconds


def test_a_large_batch_is_split_and_a_tiny_step_is_not():
    plan, *_ = planned(arguments(16384, 64, 64, 64), Cluster(4))
    assert plan.layers[0].split == "batch" and plan.seconds <= plan.data_parallel_seconds
    _, step, assignment = planned(arguments(8, 4, 4), Cluster(4))
    assert not collectives(step.graph, assignment)


def test_the_plan_adapts_to_the_link():
    sent = []
    for bandwidth in (1e10, 1e5):
        cluster = Cluster(2, nodes=2, between={"bandwidth": bandwidth})
        _, step, assignment = planned(arguments(256, 512, 512, 512), cluster)
        sent.append(sum(move.bytes for _, move in collectives(step.graph, assignment)))
    assert sent[0] > 100_000 > 100 * sent[1]


@pytest.mark.parametrize("by_batch", [True, False])
def test_communication_is_that_of_the_collectives_in_a_ranks_graph(by_batch):
    """Here only the links take time, and the slower is that of the first mesh dimension."""
    free = {"bandwidth": 1e20, "cache_bandwidth": 1e20, "kernel_seconds": 0}
    links = {"between": {"latency": 0, "bandwidth": 1e6}, "within": {"latency": 0, "bandwidth": 4e6}}
    step = trace_step(train, arguments(24, 48, 96, 24), **ROLES)
    cluster = Cluster(6, nodes=2, flops=1e6, **free, **links)
    plan = search_step(step, cluster, mesh=(2, 3), data_parallel=by_batch)
    seconds = 0
    for node in partition(step.graph, plan.assignment(step), 0).nodes:
        if isinstance(op := node.op, Collective):
            size, parts = 4 * max(x.type.count for x in (*node.inputs, node.output)), (2, 3)[op.dimension]
            seconds += (1 + (op.kind == "all_reduce")) * size * (1 - 1 / parts) / (1e6, 4e6)[op.dimension]
    assert sum(layer.communication_seconds for layer in plan.layers) == pytest.approx(seconds) != 0


def test_the_layers_add_up_to_the_prediction(wide):
    plan = wide[0]
    parts = sum(layer.compute_seconds + layer.communication_seconds for layer in plan.layers)
    assert parts + plan.cluster.call_seconds == pytest.approx(plan.seconds)
    assert sum(layer.memory_bytes for layer in plan.layers) == plan.memory_bytes
    # A device has half of the old weights and half of the new, and little else.
    assert 1 < plan.memory_bytes / sum(w.nbytes for w in WIDE[0]) < 1.1
    assert re.search(r"\ntest_search\.py:\d+ .* MiB .* all-(reduce|gather) .*data parallel", str(plan), re.S)


def test_a_printed_path_is_as_short_as_tells_the_files_apart():
    places = ["/a/b/step.py:1", "/a/b/step.py:20", "/a/b/net.py:3", "/a/c/net.py:3", "layer 'x/y:1'"]
    expected = ["step.py:1", "step.py:20", "b/net.py:3", "c/net.py:3", "layer 'x/y:1'"]
    assert list(short_places(places).values()) == expected


def test_memory_decides_where_data_parallelism_does_not_fit():
    args = arguments(4096, 256, 256, 256)
    cluster = Cluster(4, within={"bandwidth": 1e6})
    free = search(train, *args, cluster=cluster, **ROLES)
    tight = search(train, *args, cluster=replace(cluster, memory=free.memory_bytes // 2), **ROLES)
    assert tight.memory_bytes <= free.memory_bytes // 2 and tight.seconds > free.seconds
    plan = search(train, *WIDE, cluster=Cluster(2, memory=100 * 2**20), **ROLES)
    assert plan.data_parallel_seconds == math.inf and "data parallelism does not fit" in str(plan)
    assert Plan.from_json(plan.to_json()) == plan


def test_when_nothing_fits_the_tensors_are_named_and_the_graph_is_drawn(tmp_path, monkeypatch):
    monkeypatch.setenv("ASSAY_DUMP_DIR", str(tmp_path))
    with pytest.raises(MemoryError, match=r"^no plan fits in the 20.0 MiB .* MiB too much") as raised:
        search(train, *WIDE, cluster=Cluster(2, memory=20 * 2**20), **ROLES)
    assert "weights[1]: f32[4096, 4096], 32.0 MiB, alone 12.0 MiB too much" in str(raised.value)
    assert raised.value.dot.count('label="matmul') == 8
    assert next(tmp_path.glob("*/*.dot")).read_text() == raised.value.dot


def test_a_proven_plan_is_the_same_in_another_process(wide):
    code = (
        "from test_search import *; print(planned(WIDE, Cluster(2))[0].to_json(), end='')"
        "; assert 'mpi4py' not in sys.modules"
    )
    code = f"import sys; sys.path[:0] = {sys.path!r}; {code}"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == wide[0].to_json()


def test_with_no_time_the_plan_is_unproven_but_no_worse_than_data_parallelism():
    plan, best = (search(train, *WIDE, cluster=Cluster(16), time_limit=x, **ROLES) for x in (0, math.inf))
    assert best.optimal and not plan.optimal and "not proven" in str(plan)
    assert plan.seconds * (1 - plan.gap) <= best.seconds <= plan.seconds <= plan.data_parallel_seconds


@pytest.mark.parametrize(
    "name", [x if x == "transformer" else pytest.param(x, marks=pytest.mark.full) for x in MODELS]
)
def test_plans_with_and_without_ties_compute_the_step(name, monkeypatch):
    graph, batch, arrays = training_step(name, 5)
    step, cluster = Step(graph, {}, frozenset(batch)), Cluster(2, **SLOW)
    best = search_step(step, cluster, time_limit=math.inf)
    monkeypatch.setattr(searching, "_UNTIED_SITES_A_SECOND", 0)
    tied = search_step(step, cluster, time_limit=1000)
    assert best.optimal and not tied.optimal
    assert tied.least_seconds <= best.seconds <= tied.seconds <= tied.data_parallel_seconds
    for plan in best, tied:
        assert collectives(graph, plan.assignment(step))
        check(graph, plan.assignment(step), arrays)


def test_state_can_be_held_to_its_layouts(wide):
    step = trace_step(train, arguments(3, 1024, 4096, 4096, 16), **ROLES)
    held = {k: (Split(1 - k % 2),) for k in step.renewed}
    assignment = search_step(step, Cluster(2), mesh=(2,), state_layouts=held).assignment(step)
    assert all(assignment.inputs[k] == assignment.outputs[out] == held[k] for k, out in step.renewed.items())


def test_a_plan_is_saved_and_refused_for_another_graph_or_cluster(wide, tmp_path):
    plan, step, assignment = wide
    plan.save(tmp_path / "p.json")
    loaded = Plan.load(tmp_path / "p.json", Cluster(2))
    assert loaded == plan and str(loaded) == str(plan) and loaded.assignment(step) == assignment
    with pytest.raises(ValueError, match="another cluster: devices is 2 there and 3 here"):
        Plan.load(tmp_path / "p.json", Cluster(3))
    with pytest.raises(ValueError, match=r"another graph: its x is f32\[64, 1024\], and .* f32\[32, 1024\]"):
        loaded.assignment(trace_step(train, arguments(32, 1024, 4096, 4096, 16), **ROLES))
    with pytest.raises(ValueError, match="another graph: its y is batch, and this step's is neither"):
        loaded.assignment(trace_step(train, WIDE, "weights", "x"))

    def other(weights, x, y):
        weights, value = train(weights, x, y)
        return weights, np.sqrt(value)

    with pytest.raises(ValueError, match=r"another graph: it has \d+ ops, and this step \d+"):
        loaded.assignment(trace_step(other, WIDE, **ROLES))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x.update(version=2), "version 2, .* upgrade Assay"),
        (lambda x: x.pop("format"), "is no plan"),
        (lambda x: x.pop("splits"), "damaged .it lacks 'splits'"),
        (lambda x: x.update(mesh=[3]), "damaged .* no mesh of 2 devices"),
        (lambda x: x["cluster"].update(flops=-1), "damaged .* flops"),
        (lambda x: x["layers"][0].update(memory_bytes="many"), "damaged"),
        (lambda x: x["graph"]["nodes"][3][2].append(10**6), "damaged"),
        (lambda x: x["splits"]["nodes"].pop(), "damaged"),
        (lambda x: x["splits"]["choices"][0][1].__setitem__(0, "partial max"), "does not allow"),
        (lambda x: x["splits"]["inputs"].__setitem__(-1, "axis 7"), "does not allow"),
        (lambda x: x["splits"]["inputs"].__setitem__(0, "axis 1"), "does not allow"),
    ],
)
def test_a_damaged_plan_is_refused(wide, change, words):
    data = json.loads(wide[0].to_json())
    change(data)
    with pytest.raises(ValueError, match=words):
        Plan.from_json(json.dumps(data)).assignment(wide[1])


def test_names_stay_text_in_tables_and_drawings():
    step = trace_step(train, arguments(4, 4, 4), **ROLES)
    for node in step.graph.nodes:
        node.location = Location('[red]a"]; evil -> b [x="\\N &lt; \x1b[2J\n', 0)
    plan = search_step(step, Cluster(2))
    assert '[red]a"]; evil -> b [x="\\N &lt; \\x1b[2J\\n' in str(plan)
    assert "evil" in plan.to_dot() and "\x1b" not in plan.to_dot() and "&amp;lt;" in plan.to_dot()
    outside = re.sub(r'"(?:[^"\\]|\\.)*"', "", plan.to_dot())
    assert "evil" not in outside and '"' not in outside
    assert outside.count("->") == sum(len(node.inputs) for node in step.graph.nodes) + len(step.graph.outputs)


@pytest.mark.parametrize(
    "fn",
    [
        lambda w, x: w,
        lambda w, x: (w, x),
        lambda w, x: (w.T, x[:0].sum()),
        lambda w, x: (w + 1, np.sort(x @ w)[x[:, 0] > 0], np.linalg.inv(w)),
    ],
)
@pytest.mark.parametrize("devices", [1, 6])
def test_odd_steps_have_plans(fn, devices):
    plan = search(fn, np.eye(4), np.ones((5, 4)), cluster=Cluster(devices, **SLOW), state="w", batch="x")
    assert plan.optimal and plan.seconds <= plan.data_parallel_seconds and "digraph" in plan.to_dot()
    assert Plan.from_json(plan.to_json()) == plan and "proven optimal" in str(plan)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"cluster": 4}, TypeError, "must be a Cluster"),
        ({"time_limit": -1}, ValueError, "time_limit"),
        ({"time_limit": math.nan}, ValueError, "time_limit"),
        ({"state": "weight"}, ValueError, "'weight'"),
        ({"state": 0}, TypeError, "name of an argument"),
        ({"state": ("weights", "y"), "batch": "x"}, ValueError, r"y enters as f32\[4, 4\] but leaves as f32"),
    ],
)
def test_wrong_arguments(options, kind, words):
    with pytest.raises(kind, match=words) as raised:
        search(train, *arguments(4, 4, 4), **{"cluster": Cluster(2), **ROLES, **options})
    assert isinstance(raised.value, assay.AssayError)
