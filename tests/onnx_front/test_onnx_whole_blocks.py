"""Whole blocks as exporters spell them out, in float32 and float16, against ONNX Runtime in float32."""

import math

import numpy as np
import onnx
import pytest
from onnx_cases import assert_same, model_of, node, runtime, sample, session_of

WIDTH, HEADS = 32, 4
DTYPES = [pytest.param(np.float32, 1e-4, marks=pytest.mark.full), (np.float16, 2e-2)]


def layer_norm(x, y):
    return [
        node("ReduceMean", x, f"{y}.mean", axes=[-1]),
        node("Sub", f"{x} {y}.mean", f"{y}.deviations"),
        node("Pow", f"{y}.deviations two", f"{y}.squares"),
        node("ReduceMean", f"{y}.squares", f"{y}.variance", axes=[-1]),
        node("Add", f"{y}.variance epsilon", f"{y}.safe"),
        node("Sqrt", f"{y}.safe", f"{y}.spread"),
        node("Div", f"{y}.deviations {y}.spread", f"{y}.standard"),
        node("Mul", f"{y}.standard scale", f"{y}.scaled"),
        node("Add", f"{y}.scaled bias", y),
    ]


def encoder():
    nodes = []
    for name, order in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items():
        nodes += [
            node("MatMul", f"x w{name}", f"{name}.rows"),
            node("Reshape", f"{name}.rows split", f"{name}.heads"),
            node("Transpose", f"{name}.heads", name, perm=order),
        ]
    nodes += [
        node("MatMul", "q k", "products"),
        node("Div", "products root", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "shares"),
        node("MatMul", "shares v", "heads"),
        node("Transpose", "heads", "turned", perm=[0, 2, 1, 3]),
        node("Reshape", "turned joined", "attended"),
        node("Add", "attended x", "first"),
        *layer_norm("first", "middle"),
        node("MatMul", "middle up", "hidden"),
        node("Div", "hidden root_of_two", "argument"),
        node("Erf", "argument", "erf"),
        node("Add", "erf one", "gate"),
        node("Mul", "hidden gate", "twice"),
        node("Mul", "twice half", "gelu"),
        node("MatMul", "gelu down", "change"),
        node("Add", "change middle", "second"),
        *layer_norm("second", "y"),
    ]
    shapes = dict.fromkeys(["wq", "wk", "wv"], (WIDTH, WIDTH)) | {"up": (WIDTH, 64), "down": (64, WIDTH)}
    weights = {name: sample(shape, seed=seed) / 6 for seed, (name, shape) in enumerate(shapes.items())}
    weights |= {"scale": sample(WIDTH, low=0.5, high=1.5), "bias": sample(WIDTH)}
    numbers = {"two": 2, "one": 1, "half": 0.5, "epsilon": 1e-5, "root_of_two": math.sqrt(2), "root": 2.8}
    weights |= {name: np.array(number, np.float32) for name, number in numbers.items()}
    weights |= {"split": np.array([0, 0, HEADS, -1]), "joined": np.array([0, 0, WIDTH])}
    feeds = [
        {"x": sample((n, tokens, WIDTH)), "mask": sample((n, 1, 1, tokens), bool) * np.float32(-1e4)}
        for n, tokens in [(2, 24), (3, 37)]
    ]
    return nodes, weights, feeds


def residual():
    nodes = [
        node("Conv", "x w", "sums", pads=[1] * 4),
        node("BatchNormalization", "sums scale bias mean variance", "normal"),
        node("Add", "normal x", "both"),
        node("Relu", "both", "y"),
    ]
    weights = {name: sample(16, seed=seed) for seed, name in enumerate(["scale", "bias", "mean"])}
    weights |= {"w": sample((16, 16, 3, 3)) / 12, "variance": sample(16, low=0.5, high=2)}
    return nodes, weights, [{"x": sample((n, 16, 9, 9))} for n in (2, 3)]


def cast(arrays, dtype):
    return {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in arrays.items()}


def kernels_after_agreeing(block, dtype, tolerance):
    """The ops of each kernel, on symbolic sizes. The oracle gets the same rounded numbers."""
    nodes, weights, feeds = block()
    weights, feeds = cast(weights, dtype), [cast(feed, dtype) for feed in feeds]
    wide = [cast(feed, np.float32) for feed in feeds]
    ours = session_of(model_of(nodes, feeds, weights, opset=14))
    theirs = runtime(model_of(nodes, wide, cast(weights, np.float32), opset=14))
    for feed, wide_feed in zip(feeds, wide, strict=True):
        assert_same(
            ours.run(None, feed), [theirs.run(None, wide_feed)[0].astype(dtype)], tolerance, tolerance
        )
    return [list(kernel.ops) for kernel in ours.explain(feeds[-1]).kernels]


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
def test_an_encoder_layer_is_fused(dtype, tolerance):
    kernels = kernels_after_agreeing(encoder, dtype, tolerance)
    ops = [op for kernel in kernels for op in kernel]
    assert (ops.count("attention"), ops.count("sqrt"), ops.count("erf")) == (1, 2, 0)
    holding = {op: [kernel for kernel in kernels if op in kernel] for op in ("attention", "sqrt", "exp")}
    assert "matmul" in holding["attention"][0]  # the scores are not stored
    assert [kernel.count("sum") for kernel in holding["sqrt"]] == [2, 2]  # a norm's mean and variance
    assert [kernel[0] for kernel in holding["exp"]] == ["matmul"]  # Gelu follows its product


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
def test_a_batch_norm_leaves_no_product_in_a_residual_block(dtype, tolerance):
    kernels = kernels_after_agreeing(residual, dtype, tolerance)
    assert not any("multiply" in op for ops in kernels for op in ops)


@pytest.mark.full
def test_minilm_in_float16():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    from benchmarks.model_files import MODELS

    model = MODELS["xenova_minilm"]
    halved = convert_float_to_float16(onnx.load(model.path()), keep_io_types=True)
    assert sum(x.data_type == onnx.TensorProto.FLOAT16 for x in halved.graph.initializer) > 90
    ours, theirs = session_of(halved.SerializeToString()), runtime(model.path())
    for tokens in (16, 37):
        feed = model.feed(2, tokens)
        feed["attention_mask"][1, -5:] = 0
        assert_same(ours.run(None, feed), theirs.run(None, feed), 2e-2, 2e-2)
    assert sum("attention" in kernel.ops for kernel in ours.explain(feed).kernels) == 6
