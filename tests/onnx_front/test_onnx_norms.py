"""Softmax and the norms, and the folding of batch norms."""

import numpy as np
import pytest
from onnx_cases import compare, node, reference, sample
from onnx_layers import agree, form, kernels_of, some_then_all, weight

FEEDS = [{"x": sample(shape) + 3} for shape in [(2, 6, 4, 5), (3, 6, 7, 5), (5, 6, 9, 5)]]


def statistics(channels, dtype=np.float32):
    return [
        *(weight(channels, dtype=dtype, seed=n) for n in (2, 3, 4)),
        sample(channels, dtype, low=0.5, high=2),
    ]


def norms(dtype):
    six, five = ([weight(n, dtype=dtype, seed=seed) for seed in (2, 3)] for n in (6, 5))
    return [
        form("LayerNormalization", "x", *five, outputs=3),
        form("LayerNormalization", "x", weight(6, 1, 5, dtype=dtype), axis=1, epsilon=0.5),
        form("RMSNormalization", "x", five[0]),
        form("InstanceNormalization", "x", *six),
        form("GroupNormalization", "x", *six, num_groups=3),
        form("BatchNormalization", "x", *statistics(6, dtype), epsilon=0.1),
        form("BatchNormalization", "x", *statistics(6, dtype), outputs=3, training_mode=1, momentum=0.8),
        form("LpNormalization", "x", axis=1),
        form("LpNormalization", "x", p=1),
        form("LRN", "x", size=3, alpha=0.3),
        form("LRN", "x", size=5, beta=0.4, bias=2.0),
        *(form(op, "x", axis=axis) for op in ("Softmax", "LogSoftmax", "Hardmax") for axis in (1, -1)),
    ]


@some_then_all("forms", norms(np.float32), 5)
def test_norms_on_symbolic_sizes(forms):
    assert agree(forms, FEEDS, 23).compiles == 2


@pytest.mark.full
def test_norms_in_float16():
    agree(norms(np.float16), {"x": sample((2, 6, 4, 5), np.float16)}, 23, rtol=4e-3, atol=4e-3)


@pytest.mark.full
def test_forms_that_only_the_reference_has():
    forms = [form("LRN", "x", size=4, alpha=0.5), form("MeanVarianceNormalization", "x", axes=[1, -1])]
    agree(forms, FEEDS[0], oracle=reference)


def test_before_opset_13_the_axes_from_axis_on_are_one():
    agree(
        [form("Softmax", "x"), form("LogSoftmax", "x", axis=2), form("Hardmax", "x", axis=-2)], FEEDS[0], 11
    )


@pytest.mark.full
def test_old_forms():
    agree(
        [form("BatchNormalization", "x", *(p.reshape(6, 4, 5) for p in statistics(120)), spatial=0)],
        FEEDS[0],
        7,
    )
    agree([form("BatchNormalization", "x", *statistics(6), momentum=0.5)], FEEDS[0], 9)
    agree([form("GroupNormalization", "x", weight(2), weight(2, seed=3), num_groups=2)], FEEDS[0], 18)


LAYERS = [
    form("Conv", "x", weight(8, 3, 3, 3), weight(8), group=2),
    form("Gemm", "m", weight(8, 16), weight(1, 8), transB=1, alpha=0.5, beta=2.0),
    form("ConvTranspose", "x", weight(6, 4, 2, 2), group=2),
    form("MatMul", "m", weight(16, 8)),
    form("Gemm", "m", weight(16, 8)),
]
FEED = {"x": sample((2, 6, 5, 5)), "m": sample((9, 16))}


def multiplies(kernels):
    return any("multiply" in op for ops in kernels for op in ops)


@some_then_all("layers", LAYERS, 3)
def test_a_batch_norm_goes_into_the_weights(layers):
    forms = [form("BatchNormalization", layer, *statistics(8)) for layer in layers]
    assert not multiplies(kernels_of(forms, FEED))


@pytest.mark.full
def test_folding_keeps_the_input_s_dtype():
    layer = form("Conv", "x", weight(8, 6, 1, 1, dtype=np.float16))
    feed = {"x": sample((2, 6, 5, 5), np.float16)}
    agree([form("BatchNormalization", layer, *statistics(8, np.float16))], feed, rtol=4e-3, atol=4e-3)


def test_a_result_that_is_read_again_is_made_once():
    nodes = [
        node("MatMul", "m w", "y"),
        node("BatchNormalization", "y a b c d", "z"),
        node("Add", "y z", "sum"),
    ]
    weights = {"w": weight(16, 8), **dict(zip("abcd", statistics(8), strict=True))}
    kernels = compare(nodes, FEED, weights, atol=1e-5).session.explain(FEED).kernels
    assert [op for kernel in kernels for op in kernel.ops].count("matmul") == 1
    assert multiplies(kernel.ops for kernel in kernels)


def test_spelt_out_norms_in_float16_take_values_whose_squares_it_cannot_hold():
    def half(number):
        return np.array(number, np.float16)

    centred = form("Sub", "x", form("ReduceMean", "x", axes=[-1]))
    variance = form("ReduceMean", form("Pow", centred, half(2)), axes=[-1])
    squares = form("Mul", "x", "x")
    forms = [
        form("Div", centred, form("Sqrt", form("Add", variance, half(1e-7)))),
        form(
            "Mul",
            "x",
            form("Pow", form("Add", half(1e-7), form("ReduceMean", squares, axes=[-1])), half(-0.5)),
        ),
        form("Div", "x", form("Sqrt", form("ReduceSum", squares, np.array([-1])))),
    ]
    x = (sample((3, 40)) * [[3000], [1], [1e-3]]).astype(np.float16)
    agree(forms, {"x": x}, 14, rtol=4e-3, atol=2e-3)
