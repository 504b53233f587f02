"""The program check on graphs like those of a training step."""

import network_faults as faults
import numpy as np
import pytest

import assay
from assay.check.program import examination, judging, rough
from assay.check.program.cells import OverBudget
from assay.check.program.evaluator import Evaluator
from assay.ir.graph import rewrite
from assay.ops import Constant, Elementwise
from assay.programs import making

pytestmark = pytest.mark.usefixtures("script_folder")


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setattr(judging, "_DEEP_WORK", 0)  # so that a small network is judged as a real one is
    rng = np.random.default_rng(0)
    return rng.standard_normal((24, 16), np.float32), list(rng.standard_normal((16, 16, 16), np.float32) / 4)


def forward(x, weights):
    saved = []
    for w in weights:
        y = x @ w
        saved.append(y.T)
        x = np.tanh(y - y.mean(axis=0))
    return x, *saved


def test_a_forward_pass_is_cut_at_its_saved_layers(monkeypatch, programs, data):
    cuts, cut = [], examination.cut_at_results
    monkeypatch.setattr(examination, "cut_at_results", lambda *args: cuts.append(cut(*args)) or cuts[-1])
    assay.jit(forward, strict=True)(*data)
    assert cuts[0] is not None
    assert programs[0].verdict.startswith("passed, whole")


def test_a_fault_in_a_saved_layer_is_caught_and_mended(monkeypatch, data):
    faults.wrong_rewrite(monkeypatch)
    with pytest.warns(assay.AssayWarning, match="the pass planted"):
        got = assay.jit(forward)(*data)
    for ours, right in zip(got, forward(*data), strict=True):
        np.testing.assert_allclose(ours, right, atol=1e-4)


@pytest.mark.parametrize(("zeros", "word"), [(1, "passed"), (8, "inconclusive")])
def test_a_few_results_that_cancel_are_counted_in_the_verdict(programs, data, zeros, word):
    def gradients(x, weights):
        results = []
        for w in weights:
            x = np.tanh(x @ w)
            results.append(x)
        return *results, *((x - x.mean(axis=0)).sum(axis=0) for x in results[-zeros:])

    assay.jit(gradients, strict=True)(*data)
    assert programs[0].verdict.startswith(word)
    assert ("but for 1 in which cancellation" in programs[0].verdict) == (zeros == 1)


def with_a_cancelling_sum(x, weights):
    results = []
    for w in weights:
        x = np.tanh(x @ w)
        results.append(x)
    return *results, (x - x.mean(axis=0)).sum(axis=0)


def test_the_noise_of_a_last_sum_saves_a_rough_run(monkeypatch, programs, data):
    monkeypatch.setattr(rough, "_contraction_scale", None)  # a run through the layers would now fail
    assay.jit(with_a_cancelling_sum, strict=True)(*data)
    assert programs[0].verdict.startswith("passed")
    assert "but for 1 in which cancellation" in programs[0].verdict


def test_the_noise_of_a_last_sum_hides_no_fault_in_it(monkeypatch, data):
    def planted(graph):
        last = graph.outputs[-1].node

        def rule(b, node, inputs):
            if node is last:
                offset = b.add(Constant.scalar(1e-3, node.output.dtype))
                return b.add(Elementwise("add"), b.add(node.op, *inputs), offset)

        return rewrite(graph, rule)

    monkeypatch.setattr(making, "GRAPH_PASSES", (*making.GRAPH_PASSES, planted))
    with pytest.warns(assay.AssayWarning, match="the pass planted"):
        got = assay.jit(with_a_cancelling_sum)(*data)
    np.testing.assert_allclose(got[-1], 0, atol=1e-4)


def test_a_network_that_is_too_dear_is_not_planned_for_each_array(monkeypatch, programs, data):
    read, asked = Evaluator.read, []

    def shallow_only(self, requests, plan=None):
        asked.append(max((cell.layers for cell, _ in requests), default=0))
        if asked[-1] > 12:
            raise OverBudget("it is too deep")
        return read(self, requests, plan)

    monkeypatch.setattr(Evaluator, "read", shallow_only)
    assay.jit(lambda x, weights: with_a_cancelling_sum(x, weights)[::-1], strict=True)(*data)
    assert [layers for layers in asked if layers > 12] == [16, 13]
    assert programs[0].verdict.startswith(
        f"inconclusive, sampled: {12 * 384:,} of {16 * 384 + 16:,} elements"
    )
