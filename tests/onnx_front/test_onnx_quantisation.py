"""The ops on codes, beside ONNX Runtime and ONNX's reference."""

import re

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx_cases import NEWEST, compare, model_of, node, reference, sample, session_of

from assay.ops import Constant
from assay.programs import making

MICROSOFT = "com.microsoft"


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def codes(shape, dtype=np.uint8, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    return sample(shape, np.int64, seed, limits.min, limits.max + 1).astype(dtype)


def scales(shape, seed=0):
    return sample(shape, np.float32, seed, 0.01, 0.05)


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.int4, full(np.int8), full(np.int16)])
def test_each_granularity_there_and_back(dtype):
    nodes, weights = [], {}
    for name, shape, options in [
        ("t", (), {}),
        ("a", (7,), {"axis": -2}),
        ("b", (3, 3, 5), {"block_size": 3}),
    ]:
        weights |= {f"{name}s": scales(shape), f"{name}z": codes(shape, dtype)}
        nodes.append(node("QuantizeLinear", f"x {name}s {name}z", f"{name}q", **options))
        nodes.append(node("DequantizeLinear", f"{name}q {name}s {name}z", f"{name}y", **options))
    x = 3 * sample((3, 7, 5))
    x[0, 0] = weights["ts"] * np.array([0.5, 1.5, -2.5, 1e6, -1e6], np.float32)
    compare(nodes, {"x": x}, weights, oracle=reference, rtol=0, atol=0)


def test_dynamic_quantisation_at_any_size_and_of_zeros():
    feeds = [{"x": sample((n, 37), seed=n) + shift} for n, shift in [(3, 0), (40, 9), (700, -9), (2, 1)]]
    feeds.append({"x": np.zeros((5, 37), np.float32)})
    assert compare([node("DynamicQuantizeLinear", "x", "y s z")], feeds, rtol=0, atol=0).compiles == 2


# ONNX Runtime's sums of uint8 times int8 saturate on AVX2, so the reference is the oracle.
@pytest.mark.parametrize(("left", "right"), [(np.int8, np.uint8), full(np.uint8, np.int8)])
def test_matmul_integer_is_exact_for_any_number_of_rows(left, right):
    weights = {"w": codes((70, 21), right), "z": codes(21, right)}
    nodes = [
        node("MatMulInteger", "a w az z", "constant"),
        node("MatMulInteger", "a w", "plain"),
        node("MatMulInteger", "a b az z", "fed"),
        node("MatMulInteger", "c d az", "deep"),
    ]
    fixed = {"az": codes((), left), "b": codes((70, 21), right, 1)}
    fixed |= {"c": codes((2, 600), left), "d": codes((600, 3), right)}
    feeds = [{"a": codes((2, n, 70), left, n), **fixed} for n in (5, 9, 1, 33)]
    assert compare(nodes, feeds, weights, oracle=reference).compiles <= 3


def test_a_zero_point_for_each_row():
    a, w, zero = codes((6, 40)), codes((40, 6), np.int8), codes(6)
    feed = {"a": a, "z": zero}
    (got,) = session_of(model_of([node("MatMulInteger", "a w z", "y")], feed, {"w": w})).run(None, feed)
    np.testing.assert_array_equal(got, (a.astype(np.int32) - zero[:, None]) @ w, strict=True)


CONVOLUTIONS = [
    ((6, 4, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
    full((9, 4, 1, 1), {}),
    ((4, 1, 3, 3), {"group": 4, "pads": [1, 1, 1, 1]}),
    full((6, 2, 2, 3), {"group": 2, "dilations": [2, 1]}),
    full((5, 4, 3, 2), {"auto_pad": "SAME_LOWER", "strides": [2, 3]}),
]


@pytest.mark.parametrize(("shape", "options"), CONVOLUTIONS)
def test_convolutions(shape, options):
    weights = {"w": codes(shape), "xz": codes((), seed=1), "wz": codes((), seed=2), "yz": codes((), seed=3)}
    weights |= {"xs": scales(()), "ws": scales(shape[0]), "ys": np.float32(0.7)}
    weights["b"] = sample(shape[0], np.int32, 0, -9000, 9000)
    nodes = [
        node("ConvInteger", "x w xz wz", "sums", **options),
        node("QLinearConv", "x xs xz w ws wz ys yz b", "y", **options),
    ]
    feeds = [{"x": codes((n, 4, h, 8), seed=h)} for n, h in [(2, 7), (3, 10), (2, 13)]]
    assert compare(nodes, feeds, weights).compiles == 2


def test_the_ops_of_onnx_runtimes_quantiser():
    weights = {"s": np.float32(0.0313), "t": np.float32(0.0471), "z": np.uint8(120), "u": np.uint8(97)}
    weights |= {
        "w": codes((9, 9)),
        "ws": scales(9),
        "wz": codes(9),
        "bias": sample(9),
        "big": np.float32(0.9),
    }
    weights |= {"c": sample(9, np.int32), "unit": np.float32(1 / 256), "none": np.uint8(0)}
    cases = [
        ("QLinearAdd", "x s z m t u t z", {}),
        ("QLinearMul", "x s z m t u big z", {}),
        ("QLinearSigmoid", "x s z unit none", {}),
        ("QLinearLeakyRelu", "x s z t u", {"alpha": 0.21}),
        ("QLinearSoftmax", "x s z unit none", {"axis": 1, "opset": 13}),
        ("QLinearConcat", "t u x s z x t u", {"axis": 1}),
        ("QLinearWhere", "test x s z m t u t z", {}),
        ("QLinearGlobalAveragePool", "x s z t u", {"channels_last": 1}),
        ("QLinearAveragePool", "x s z t u", {"kernel_shape": [2, 3]}),
        ("QGemm", "m s z w ws wz c big u", {"transB": 1, "alpha": 0.5}),
        ("QGemm", "m s z w ws wz c", {}),
        ("MatMulIntegerToFloat", "x w s ws z wz bias", {}),
        ("DynamicQuantizeMatMul", "f w ws wz bias", {}),
    ]
    nodes = [node(op, names, f"{op}{i}", MICROSOFT, **more) for i, (op, names, more) in enumerate(cases)]
    nodes.append(node("QLinearMatMul", "x s z w ws wz big u", "product"))
    feed = {
        "x": codes((2, 3, 4, 9)),
        "m": codes((4, 9), seed=1),
        "f": sample((5, 9)),
        "test": sample(9, bool),
    }
    compare(nodes, feed, weights, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, full(np.int8)])
def test_products_of_dequantised_codes_are_integer_products(dtype):
    weights = {
        "s": scales(()),
        "z": codes((), dtype),
        "ws": scales(6),
        "wz": codes(6, np.int8),
        "b": sample(6),
    }
    weights |= {"filters": codes((6, 6, 3, 3), np.int8), "matrix": codes((6, 6), np.int8)}
    nodes = [
        node("DequantizeLinear", "image s z", "x"),
        node("DequantizeLinear", "rows s", "a"),
        node("DequantizeLinear", "filters ws wz", "w", axis=0),
        node("DequantizeLinear", "matrix ws wz", "by_row", axis=0),
        node("DequantizeLinear", "matrix ws wz", "by_column", axis=1),
        node("Conv", "x w b", "conv", pads=[1, 1, 1, 1]),
        node("MatMul", "x by_column", "product"),
        node("Gemm", "a by_row b", "turned", transB=1),
        node("MatMul", "a by_row", "floats"),  # its scale varies along the sum
    ]
    feed = {"image": codes((2, 6, 5, 6), dtype), "rows": codes((7, 6), dtype)}
    kernels = compare(nodes, feed, weights, atol=1e-4).session.explain(feed).kernels
    assert sum("integer_matmul" in kernel.ops for kernel in kernels) == 3


def n_bits(bits, zeros, depth=80, count=11, block=32):
    blocks = -(-depth // block)
    weights = {
        "b": codes((count, blocks, block * bits // 8)),
        "s": scales((count, blocks)),
        "c": sample(count),
    }
    if zeros == "packed":
        weights["z"] = codes((count, -(-blocks * bits // 8)), seed=1)
    elif zeros:
        weights["z"] = sample((count, blocks), low=0, high=15)
    if zeros == "grouped":
        weights["g"] = sample(depth, np.int32, 0, 0, blocks)
    names = ["a", "b", "s", *(name if name in weights else "" for name in "zgc")]
    return [
        node("MatMulNBits", names, "y", MICROSOFT, K=depth, N=count, bits=bits, block_size=block)
    ], weights


@pytest.mark.parametrize(
    ("bits", "zeros", "depth"),
    [
        (4, "packed", 80),
        full(8, None, 96),
        *(
            full(*case)
            for case in [
                (4, None, 96),
                (4, "float", 80),
                (4, "grouped", 96),
                (8, "packed", 80),
                (2, "packed", 96),
            ]
        ),
    ],
)
def test_matmul_n_bits(bits, zeros, depth):
    nodes, weights = n_bits(bits, zeros, depth)
    feeds = [{"a": sample((1, n, depth), seed=n)} for n in (1, 6, 1, 19)]
    compare(nodes, feeds, weights, atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "axis"), [(np.uint8, 1), full(ml_dtypes.int4, 1), full(ml_dtypes.uint4, 0)]
)
def test_gather_block_quantized(dtype, axis):
    packed = dtype is np.uint8
    shape = (40, 3) if axis else (3, 48)
    weights = {"d": codes((40, 24 if packed else 48), dtype), "s": scales(shape)}
    weights["z"] = codes((40, 2) if packed else shape, dtype, 1)
    nodes = [
        node("GatherBlockQuantized", names, name, MICROSOFT, block_size=16, quantize_axis=axis)
        for name, names in [("plain", "d i s"), ("moved", "d i s z")]
    ]
    compare(nodes, {"i": np.array([[0, 39, -1], [17, -40, 40]])}, weights)


@pytest.mark.full
def test_packed_blocks():
    sizes = {
        "q4_0": 18,
        "q4_1": 20,
        "q5_0": 22,
        "q5_1": 24,
        "q8_0": 34,
        "q8_1": 36,
        "iq4_nl": 18,
        "mxfp4": 17,
    }
    nodes = [node("DequantizePacked", x, f"y{x}", format=f"gguf:{x}", shape=[3, 64]) for x in sizes]
    feed = {name: codes(6 * size, seed=size) for name, size in sizes.items()}
    feed["mxfp4"][:68:17] = 0, 1, 2, 255
    compare(nodes, feed, opset=NEWEST, oracle=reference, rtol=0, atol=0)


@pytest.fixture
def kept(monkeypatch):
    """The bytes of the constants that the passes leave in each graph."""
    sizes = []

    def measure(graph):
        sizes.append(sum(each.op.value.nbytes for each in graph.nodes if isinstance(each.op, Constant)))
        return graph

    monkeypatch.setattr(making, "GRAPH_PASSES", (*making.GRAPH_PASSES, measure))
    return sizes


@pytest.mark.parametrize(
    ("shape", "options"), [((), {}), ((800,), {"axis": 0}), ((800, 8), {"block_size": 32})]
)
def test_an_embedding_table_stays_quantised(kept, shape, options):
    weights = {"table": codes((800, 250)), "s": scales(shape), "z": codes(shape)}
    nodes = [node("DequantizeLinear", "table s z", "wide", **options), node("Gather", "wide i", "y")]
    compare(nodes, {"i": np.array([[3, 799, -2]])}, weights)
    assert max(kept) < 1.5 * weights["table"].size


@pytest.mark.parametrize("bits", [4, 8])
def test_weights_of_a_few_bits_stay_packed(kept, bits):
    nodes, weights = n_bits(bits, "packed", 256, 64)
    compare(nodes, [{"a": sample((n, 256))} for n in (1, 5)], weights, atol=1e-3)
    assert max(kept) < 1.5 * weights["b"].size


@pytest.mark.parametrize(
    ("op", "names", "options", "message"),
    [
        ("QuantizeLinear", "x three", {}, "the scale has the shape (3,), but an input of (2, 4) needs (4,)"),
        ("QuantizeLinear", "x one z", {"output_dtype": TensorProto.INT8}, "the zero point is uint8"),
        ("DequantizeLinear", "q x", {"block_size": 2}, "needs (2, 2)"),
        ("MatMulInteger", "q w", {}, "shapes (2, 4) and (3, 4) can't be multiplied"),
        ("MatMulInteger", "x w", {}, "must hold integers, not float32"),
        (
            "MatMulNBits",
            "x w three",
            {"domain": MICROSOFT, "K": 4, "N": 3, "block_size": 16},
            "call for (3, 1, 8)",
        ),
    ],
)
def test_operands_that_do_not_fit(op, names, options, message):
    feed = {"x": sample((2, 4)), "q": codes((2, 4))}
    weights = {"three": scales(3), "one": scales(()), "z": codes(()), "w": codes((3, 4))}
    with pytest.raises(ValueError, match=re.escape(message)):
        session_of(model_of([node(op, names, "y", **options)], feed, weights)).run(None, feed)
