"""A damaged model gives a clear error, when it is loaded or in its first run, or else a result."""

import numpy as np
import onnx
import pytest
from damage import fuzz
from damaged_models import damaged
from onnx import helper
from onnx_cases import model_of, node, sample, session_of
from test_onnx_conformance import all_cases

import assay
from assay.onnx import InferenceSession, room

BRANCH = helper.make_graph([node("Neg", "x", "n")], "g", [], [helper.make_empty_tensor_value_info("n")])
IMAGE, MATRIX, AXES = sample((1, 2, 5, 5)), sample((3, 4)), np.array([1])
SMALL = [
    (node("Conv", "x w", "y", pads=[1] * 4), {"x": IMAGE, "w": sample((3, 2, 3, 3))}),
    (node("MaxPool", "x", "y", kernel_shape=[2, 2]), {"x": IMAGE}),
    (node("Resize", ["x", "", "s"], "y"), {"x": IMAGE, "s": np.float32([1, 1, 2, 2])}),
    (node("Gemm", "x w", "y", transB=1), {"x": MATRIX, "w": MATRIX}),
    (node("ReduceSum", "x axes", "y"), {"x": MATRIX, "axes": AXES}),
    (node("Gather", "x i", "y"), {"x": MATRIX, "i": AXES}),
    (node("Reshape", "x shape", "y"), {"x": MATRIX, "shape": np.array([2, -1])}),
    (node("If", "c", "y", then_branch=BRANCH, else_branch=BRANCH), {"c": np.array(True), "x": MATRIX}),
]


@pytest.fixture
def fuzz_models(tmp_path, monkeypatch):
    """On a machine of 256 MiB, so that no model may rightly take long."""
    monkeypatch.setattr(room, "memory_bytes", lambda: 256 << 20)
    monkeypatch.setattr("assay.onnx.trace.memory_bytes", room.memory_bytes)

    def run(groups, seeds):
        def case(rng):
            path, feed = damaged(*rng.choice(rng.choice(groups)), tmp_path, rng)
            InferenceSession(path, check="off").run(None, feed)

        fuzz(case, seeds)

    return run


def test_small_models(fuzz_models):
    fuzz_models([[(model_of([own], feed), feed)] for own, feed in SMALL], range(60))


@pytest.mark.full
def test_the_node_tests_of_onnx(fuzz_models):
    by_op = {}
    for case in all_cases():
        graph, inputs = onnx.load_from_string(case.model).graph, case.data_sets[0][0]
        may_never_end = any(x.op_type == "Loop" for x in graph.node)
        if (
            not may_never_end
            and "expanded" not in case.name
            and sum(getattr(x, "size", 0) for x in inputs) < 5000
        ):
            feed = dict(zip((x.name for x in graph.input), inputs, strict=True))
            by_op.setdefault(graph.node[-1].op_type, []).append((case.model, feed))
    fuzz_models([*by_op.values()], range(1500))


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (node("ReduceSum", "x f", "y"), "ReduceSum: its input 'axes' must hold integers, not float32"),
        (node("Gather", "x f", "y"), "Gather: its input 'indices' must hold integers"),
        (node("ReduceMax", "x", "y", keepdims=2), "keepdims must be 0 or 1, not 2"),
        (node("Constant", [], ["", "y"], value=AXES), "must have one output"),
        (node("If", "f", "y", then_branch=BRANCH), "needs a graph as its attribute 'else_branch'"),
        (node("LRN", "image", "y", size=2**42), "bytes for intermediates, and this machine has"),
    ],
)
def test_what_the_checker_of_onnx_lets_pass_is_refused(own, words):
    feed = {"x": MATRIX, "f": np.float32([1]), "image": IMAGE}
    with pytest.raises(assay.AssayError, match=words):
        session_of(model_of([own], feed)).run(None, feed)
