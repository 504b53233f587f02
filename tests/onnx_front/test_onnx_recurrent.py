"""RNN, GRU and LSTM."""

import numpy as np
import pytest
from onnx_cases import reference, sample, session_of
from onnx_layers import agree, form, model_with, some_then_all, weight

import assay

GATES, SIZE, WIDTH = {"RNN": 1, "GRU": 3, "LSTM": 4}, 5, 3


def feed(steps, batch, dtype=np.float32):
    states = {f"{name}{n}": sample((n, batch, SIZE), dtype, ord(name)) for name in "hc" for n in (1, 2)}
    lengths = np.array([steps, 1, 0, 2, steps - 1][:batch], np.int32)
    return {"x": sample((steps, batch, WIDTH), dtype), "lengths": lengths, **states}


def layer(op, *rest, dtype=np.float32, **attributes):
    sides, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[op] * SIZE
    shapes = (sides, rows, WIDTH), (sides, rows, SIZE), (sides, 2 * rows)
    weights = [weight(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]
    return form(op, "x", *weights, *rest, outputs=2 + (op == "LSTM"), hidden_size=SIZE, **attributes)


FEEDS = [feed(4, 2), feed(6, 3), feed(7, 5)]
LAYERS = [
    layer("LSTM", "lengths", "h2", "c2", weight(2, 3 * SIZE), direction="bidirectional"),
    layer("LSTM"),
    layer("LSTM", None, "h1", "c1", weight(1, 3 * SIZE), clip=0.6, direction="reverse"),
    layer("LSTM", input_forget=1),
    layer(
        "LSTM",
        activations=["HardSigmoid", "Softsign", "ScaledTanh"],
        activation_alpha=[0.3, 1.5],
        activation_beta=[0.4, 0.7],
    ),
    layer("GRU", "lengths", "h2", direction="bidirectional", linear_before_reset=1, clip=0.8),
    layer("GRU", None, "h1", clip=0.5),
    layer(
        "GRU", "lengths", direction="reverse", activations=["Sigmoid", "LeakyRelu"], activation_alpha=[0.2]
    ),
    layer("RNN", "lengths", "h2", direction="bidirectional", activations=["Relu", "Tanh"]),
    layer("RNN", None, "h1", clip=0.7, activations=["Affine"], activation_alpha=[0.5], activation_beta=[0.1]),
]


@some_then_all("forms", LAYERS, 6)
def test_symbolic_lengths_and_batches(forms):
    assert agree(forms, FEEDS).compiles == 2


@pytest.mark.full
def test_the_batch_may_come_first():
    agree([layer(op, layout=1) for op in GATES], {"x": sample((2, 4, WIDTH))}, oracle=reference)


@pytest.mark.full
def test_float16_and_opset_7():
    forms = [layer(op, dtype=np.float16) for op in GATES]
    agree(forms, {"x": sample((4, 2, WIDTH), np.float16)}, 7, rtol=2e-3, atol=1e-3)


def test_the_code_does_not_grow_with_the_sequence_and_lengths_are_checked():
    def kernels(steps):
        given = feed(steps, 2)
        session = session_of(model_with([layer("RNN", "lengths")], given))
        with pytest.raises(ValueError, match="sequence_lens"):
            session.run(None, {**given, "lengths": np.array([steps + 1, 1], np.int32)})
        return len(session.explain(given).kernels)

    assert kernels(100) == kernels(1000)


def test_weights_of_another_size_are_named():
    wrong = form("GRU", "x", weight(1, 15, WIDTH), weight(1, 20, SIZE), hidden_size=SIZE)
    with pytest.raises(assay.AssayError, match=r"R must have the shape \(1, 15, 5\)"):
        session_of(model_with([wrong], FEEDS[0])).run(None, FEEDS[0])
