"""The interface of `onnx.backend`."""

import unittest

import numpy as np
import onnx
import onnx.backend.test
import pytest
from onnx_cases import model_of, node, sample

import assay
from assay.onnx import backend

FEED = {"a": sample((2, 3)), "b": sample(3)}
MODEL = onnx.load_from_string(model_of([node("Sub", "a b", "less"), node("Neg", "a", "minus/a")], FEED))


def test_inputs_and_outputs_go_by_place_or_by_name():
    prepared = backend.prepare(MODEL, "CPU", strict=True, rtol=1e-3)
    for inputs in (FEED, list(FEED.values())):
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(outputs[0], FEED["a"] - FEED["b"])
        np.testing.assert_array_equal(outputs["minus/a"], -FEED["a"])
    with pytest.raises(assay.AssayError, match="expected 2 inputs"):
        backend.run_model(MODEL, FEED["a"])


def test_one_node():
    x = np.array([-2, 0, 2], np.float32)
    assert backend.run_node(node("Clip", ["x", "", "top"], "y"), [x, np.float32(1)]).y.tolist() == [-2, 0, 1]
    assert backend.run_node(node("Clip", "x", "y", min=-1.0), x, opset_version=7).y.tolist() == [-1, 0, 2]
    assert backend.run_node(node("SequenceLength", "xs", "n"), [[x, x[1:]]]).n == 2


def test_what_it_supports():
    assert [backend.supports_device(x) for x in ("CPU", "CPU:0", "CUDA")] == [True, True, False]
    assert backend.is_compatible(MODEL)
    assert not backend.is_compatible(MODEL, "CUDA")
    assert not backend.is_compatible(model_of([node("NoSuchOp", "a", "y")], FEED))


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
def test_onnx_s_own_runner_takes_it():
    """With some of its small whole models."""
    runner = onnx.backend.test.BackendTest(backend, __name__)
    runner.include("^test_(abs|top_k|sequence_model|expand_shape|shrink|sign_model|single_relu).*_cpu$")
    result = runner.test_suite.run(unittest.TestResult())
    assert result.testsRun - len(result.skipped) > 20
    assert result.wasSuccessful(), result.errors + result.failures
