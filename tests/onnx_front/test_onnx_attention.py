"""ONNX's attention ops, and the kernels in which decomposed layers end."""

import math

import numpy as np
import pytest
from onnx_cases import compare, node, reference, sample
from onnx_layers import agree, form, kernels_of, some_then_all, weight


def feed(batch, queries, past, dtype=np.float32):
    shapes = {
        "q": (batch, 4, queries, 8),
        "joined": (batch, queries, 32),
        "bias": (4, queries, queries + past),
    }
    shapes |= dict.fromkeys("kv", (batch, 2, queries, 8)) | dict.fromkeys(["pk", "pv"], (batch, 2, past, 8))
    arrays = {name: sample(shape, dtype, seed) for seed, (name, shape) in enumerate(shapes.items())}
    mask = sample((batch, 1, queries, queries), bool)
    mask[0, 0, 1] = False
    lengths, positions = np.arange(batch) * 2 + 3, sample((batch, queries), np.int64, low=0, high=20)
    return {**arrays, "mask": mask, "lengths": lengths, "positions": positions}


FEEDS = [feed(2, 9, 3), feed(3, 12, 5), feed(4, 17, 2)]
FORMS = [
    form("Attention", "q", "k", "v", "bias", "pk", "pv", outputs=3, is_causal=1, softcap=2.0),
    form("Attention", "q", "k", "v", "mask", scale=0.5),
    form("Attention", "joined", "joined", "joined", q_num_heads=2, kv_num_heads=2, is_causal=1),
    form("Attention", "q", "k", "v", None, None, None, "lengths", is_causal=1),
    form("Attention", "q", "k", "v", None, "pk", "pv", left_window_size=2, right_window_size=1),
    form("RotaryEmbedding", "q", weight(20, 4), weight(20, 4, seed=2), "positions"),
    form(
        "RotaryEmbedding",
        "joined",
        weight(20, 3),
        weight(20, 3, seed=2),
        "positions",
        num_heads=4,
        rotary_embedding_dim=6,
        interleaved=1,
    ),
    *(
        form("Attention", "q", "k", "v", "mask", outputs=[1, 0, 0, 1], qk_matmul_output_mode=n, softcap=3.0)
        for n in (1, 2, 3)
    ),
]


@some_then_all("forms", FORMS, 5)
def test_symbolic_sizes(forms):
    assert agree(forms, FEEDS, 25, oracle=reference).compiles == 2


def heavy(kernels):
    """The kernels with a product or an exponential."""
    return [ops for ops in kernels if {"matmul", "attention", "exp"} & set(ops)]


@some_then_all("forms", FORMS[:5], 3)
def test_attention_is_one_kernel(forms):
    for each in forms:
        compared = agree([each], FEEDS[2], 25, oracle=reference)
        (ops,) = heavy(kernel.ops for kernel in compared.session.explain(FEEDS[2]).kernels)
        assert "attention" in ops


def scalar(number):
    return np.array(number, np.float32)


def decomposed(name):
    """As exporters write it."""
    nodes = [node("Transpose", "q", "t", perm=[0, 1, 3, 2])]
    if name == "pytorch":
        nodes += [node("Mul", "q root", "a"), node("Mul", "t root", "b"), node("MatMul", "a b", "s")]
        nodes += [
            node("Where", "mask zero shut", "m"),
            node("Add", "s m", "scores"),
            node("Softmax", "scores", "p"),
        ]
        nodes += [node("IsNaN", "p", "nan"), node("Where", "nan zero p", "weights")]
    else:
        nodes += [node("MatMul", "q t", "a"), node("Div", "a root", "s")]
        nodes += [
            node("Where", "mask s low", "scores")
            if name == "where"
            else node("Add", "s mask_as_bias", "scores")
        ]
        nodes += [node("Softmax", "scores", "weights")]
    return [*nodes, node("MatMul", "weights q", "y")]


@pytest.mark.parametrize("name", ["pytorch", "where", "added"])
def test_decomposed_attention_is_one_kernel(name):
    given = {"q": FEEDS[2]["q"], "mask": FEEDS[2]["mask"], "mask_as_bias": FEEDS[2]["mask"] * scalar(-1e4)}
    numbers = {"root": 0.6, "zero": 0, "shut": -math.inf, "low": np.finfo(np.float32).min}
    compared = compare(decomposed(name), given, {k: scalar(x) for k, x in numbers.items()}, atol=1e-4)
    (ops,) = heavy(kernel.ops for kernel in compared.session.explain(given).kernels)
    assert "attention" in ops


def test_a_decomposed_layer_norm_is_one_kernel():
    deviations = form("Sub", "x", form("ReduceMean", "x", axes=[-1]))
    variance = form("ReduceMean", form("Pow", deviations, scalar(2)), axes=[-1])
    y = form("Div", deviations, form("Sqrt", form("Add", variance, scalar(1e-5))))
    assert (
        len(kernels_of([form("Add", form("Mul", y, weight(96)), weight(96))], {"x": sample((2, 40, 96))}, 14))
        == 1
    )


def test_a_decomposed_gelu_is_one_kernel():
    share = form("Add", form("Erf", form("Div", "x", scalar(math.sqrt(2)))), scalar(1))
    assert (
        len(kernels_of([form("Mul", form("Mul", "x", share), scalar(0.5))], {"x": sample((40, 96))}, 14)) == 1
    )


@pytest.mark.full
def test_linear_attention_and_causal_convolution_on_symbolic_sizes():
    def tokens(batch, count):
        shapes = {"q": 16, "k": 8, "v": 6, "decay": 2, "beta": 1}
        arrays = {name: sample((batch, count, n), seed=n, low=-1, high=0) for name, n in shapes.items()}
        return {**arrays, "state": sample((batch, 2, 4, 3)), "x": sample((batch, 6, count))}

    forms = [
        form(
            "LinearAttention",
            "q",
            "k",
            "v",
            "state",
            "decay",
            "beta",
            outputs=3,
            q_num_heads=4,
            kv_num_heads=2,
        ),
        form("CausalConvWithState", "x", weight(6, 1, 3), weight(6), outputs=2, activation="silu"),
    ]
    assert agree(forms, [tokens(2, 5), tokens(3, 7), tokens(4, 9)], 29, oracle=reference).compiles == 2
