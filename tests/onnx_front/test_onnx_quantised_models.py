"""A small network as ONNX Runtime's quantiser writes it."""

import numpy as np
import onnx
import pytest
from onnx_cases import model_of, node, runtime, sample, session_of
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

FEEDS = [{"x": sample((n, 3, 12, 12), seed=n)} for n in (2, 3, 5)]


def network():
    shapes = {
        "w0": (8, 3, 3, 3),
        "b0": 8,
        "w1": (8, 1, 3, 3),
        "w2": (8, 8, 1, 1),
        "w3": (8, 20),
        "w4": (7, 20),
        "b4": 7,
    }
    weights = {name: sample(shape, seed=seed) / 3 for seed, (name, shape) in enumerate(shapes.items())}
    nodes = [
        node("Conv", "x w0 b0", "c0", pads=[1, 1, 1, 1]),
        node("Relu", "c0", "r0"),
        node("MaxPool", "r0", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p w1", "c1", pads=[1, 1, 1, 1], group=8),
        node("Conv", "c1 w2", "c2"),
        node("Add", "c2 p", "sum"),
        node("GlobalAveragePool", "sum", "mean"),
        node("Flatten", "mean", "flat"),
        node("MatMul", "flat w3", "hidden"),
        node("Gemm", "hidden w4 b4", "y", transB=1),
    ]
    model = onnx.load_from_string(model_of(nodes, FEEDS, weights))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n0", 7]))
    return model


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self._feeds = iter(FEEDS)

    def get_next(self):
        return next(self._feeds, None)


def static(quant_format, activation_type):
    def quantise(source, path, **options):
        quantization.quantize_static(
            source,
            path,
            Samples(),
            quant_format,
            per_channel=True,
            activation_type=activation_type,
            **options,
        )

    return quantise


@pytest.mark.parametrize(
    ("quantise", "op"),
    [
        pytest.param(quantization.quantize_dynamic, "ConvInteger", marks=pytest.mark.full),
        pytest.param(static(QuantFormat.QDQ, QuantType.QInt8), "DequantizeLinear", marks=pytest.mark.full),
        (static(QuantFormat.QOperator, QuantType.QUInt8), "QLinearConv"),
    ],
    ids=["dynamic", "QDQ", "QOperator"],
)
@pytest.mark.parametrize("check", ["off", pytest.param("first", marks=pytest.mark.full)])
def test_it_agrees_with_onnx_runtime(tmp_path, quantise, op, check):
    source, path = tmp_path / "float.onnx", tmp_path / "quantised.onnx"
    onnx.save(network(), source)
    quantise(source, path, reduce_range=True)  # or ONNX Runtime's sums saturate on AVX2
    assert op in {each.op_type for each in onnx.load(path).graph.node}
    ours, theirs = session_of(path, check=check), runtime(path)
    for feed in FEEDS[: 1 if check == "off" else None]:
        (got,), (expected,) = ours.run(None, feed), theirs.run(None, feed)
        # A value that is half way between two codes may take either.
        np.testing.assert_allclose(got, expected, atol=np.ptp(expected) / 100)
        assert np.median(np.abs(got - expected)) < 1e-5
