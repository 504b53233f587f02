"""The program check and the tuner on whole ONNX models, with ONNX Runtime as the oracle."""

import network_faults as faults
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from warning_records import recorded

import assay
from assay.check.program import judging
from assay.onnx import InferenceSession
from benchmarks.model_files import MAIN

pytestmark = pytest.mark.usefixtures("script_folder")

TOKENS, WIDTH = 24, 32


class Network:
    """Collects nodes and seeded weights."""

    def __init__(self):
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def __call__(self, op, *inputs, **attributes):
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weight(self, *shape, mean=0.0, spread=0.2):
        array = self.rng.normal(mean, spread, shape).astype(np.float32)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def finish(self, result, shape):
        ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in ("x", result)]
        graph = helper.make_graph(self.nodes, "network", *ends, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
        return model.SerializeToString(), {"x": self.rng.standard_normal(shape, np.float32)}


def cnn():
    add, x = Network(), "x"

    def conv(x):
        return add("Conv", x, add.weight(WIDTH, WIDTH, 3, 3, spread=0.06), add.weight(WIDTH), pads=[1] * 4)

    for _ in range(4):
        x = add("Relu", add("Add", x, conv(add("Relu", conv(add("Relu", conv(x)))))))
    return add.finish(x, (1, WIDTH, 8, 8))


def transformer():
    add, x = Network(), "x"

    def dense(x, spread=0.2):
        return add("Add", add("MatMul", x, add.weight(WIDTH, WIDTH, spread=spread)), add.weight(WIDTH))

    def residual(x, y):
        return add("LayerNormalization", add("Add", x, y), add.weight(WIDTH, mean=1), add.weight(WIDTH))

    for _ in range(3):
        scores = add("MatMul", dense(x, 0.04), add("Transpose", dense(x)))
        x = residual(x, add("MatMul", add("Softmax", scores), dense(x)))
        x = residual(x, dense(add("Gelu", dense(x))))
    return add.finish(x, (TOKENS, WIDTH))


@pytest.fixture
def case(request, monkeypatch):
    """A model and its feed."""
    if request.param in MAIN:
        return str(MAIN[request.param].path()), MAIN[request.param].feed()
    monkeypatch.setattr(judging, "_DEEP_WORK", 0)  # so that a small network is judged as a real one is
    return {"cnn": cnn, "transformer": transformer}[request.param]()


def marked(*values, default):
    return pytest.param(*values, marks=() if default else pytest.mark.full)


def assert_right(session, model, feed):
    """In the run that is checked, and in the next."""
    (expected,) = onnxruntime.InferenceSession(model).run(None, feed)
    # MobileNet's weights are random, and magnify rounding errors.
    share = 2e-3 if isinstance(model, str) and model.endswith("mobilenet_v2.onnx") else 1e-4
    for _ in range(2):
        (got,) = session.run(None, feed)
        np.testing.assert_allclose(got, expected, rtol=0, atol=share * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize(
    "case", [marked(name, default=name not in MAIN) for name in ("cnn", "transformer", *MAIN)], indirect=True
)
def test_a_right_model_passes_whole(programs, case):
    model, feed = case
    session = InferenceSession(model, strict=True)
    assert_right(session, model, feed)
    (program,) = programs
    assert program.verdict.startswith("passed, whole") and "unjudged" not in program.verdict
    assert {kernel.verdict for kernel in session.explain(feed).kernels} == {"passed"}


QUICK = {("cnn", faults.swapped_weights), ("transformer", faults.wrong_rewrite)}


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        marked(name, fault, default=(name, fault) in QUICK)
        for name in ("cnn", "transformer", "resnet50", "minilm_16")
        for fault in faults.FAULTS
        if name not in MAIN or fault in (faults.wrong_rewrite, faults.wrong_packing)
    ],
    indirect=["case"],
)
@pytest.mark.halved
def test_a_fault_in_one_middle_layer_is_caught_and_the_answer_is_right(monkeypatch, cache_dir, case, fault):
    model, feed = case
    fault(monkeypatch)
    with recorded() as caught:
        assert_right(InferenceSession(model), model, feed)
    (message,) = (str(warning.message) for warning in caught)
    assert "failed its check" in message and faults.FAULTS[fault] in message.split(" at ")[0]
    assert not list(cache_dir.glob("assay-image-*")), "a later process would not be told"


@pytest.mark.parametrize("case", [marked("cnn", default=False), "transformer"], indirect=True)
def test_a_fault_spoils_an_unchecked_model_and_stops_a_strict_one(monkeypatch, case):
    model, feed = case
    faults.wrong_bias(monkeypatch)
    with pytest.raises(AssertionError, match="Mismatched elements"):
        assert_right(InferenceSession(model, check="off"), model, feed)
    session = InferenceSession(model, strict=True)
    for _ in range(2):
        with pytest.raises(assay.AssayError, match="the pass planted"):
            session.run(None, feed)


@pytest.mark.full
@pytest.mark.parametrize("case", ["cnn", "transformer", "mobilenet_v2", "minilm_16"], indirect=True)
def test_a_tuned_model_is_checked_and_starts_from_the_cache(monkeypatch, cache_dir, programs, case):
    model, feed = case
    monkeypatch.setenv("ASSAY_TUNE_BUDGET", "0.5")
    session = InferenceSession(model, tune=True, strict=True)
    assert_right(session, model, feed)
    kernels, compiles = session.explain(feed).kernels, assay.stats()["compiles"]
    assert programs[0].verdict.startswith("passed, whole")
    assert any(kernel.tuning and any(x.seconds for x in kernel.candidates) for kernel in kernels)
    again = InferenceSession(model, tune=True, strict=True)
    assert_right(again, model, feed)
    assert [x.chosen for x in again.explain(feed).kernels] == [x.chosen for x in kernels]
    assert assay.stats()["compiles"] == compiles
