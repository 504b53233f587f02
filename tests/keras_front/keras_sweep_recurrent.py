"""Recurrent layers."""

import keras
from keras import layers, ops
from keras_sweep import B, Layer, bools, floats, ints

SEQUENCES, MASK = floats(B, 5, 3), bools(B, 5)
ALL = {"return_sequences": True, "return_state": True}


class NestedCell(layers.Layer):
    """Its output is none of its states."""

    state_size, output_size = (3, 3), 3

    def build(self, shape):
        self.kernel = self.add_weight((shape[-1], 3))

    def call(self, inputs, states):
        total = ops.tanh(inputs @ self.kernel + states[0] * states[1])
        return total * 2, [total, states[1] + 1]


def masked(layer, x, mask):
    return layer(x, mask=mask)


def with_state(layer, x, *states):
    return layer(x, initial_state=list(states))


def lengthwise(layer, x):
    """The batch's axis is the time's, so that the length is symbolic."""
    return layer(ops.swapaxes(x, 0, 1))


def twice(layer, x):
    return layer(x), layer(x)


def stacked():
    return layers.RNN([layers.LSTMCell(4), layers.GRUCell(3), layers.SimpleRNNCell(2)], **ALL)


def embedded():
    both = layers.Bidirectional(layers.LSTM(3, return_sequences=True))
    return keras.Sequential([layers.Embedding(3, 4, mask_zero=True), both, layers.GRU(2)])


def cell_step(layer, x, *states):
    return layer(x, list(states))


CASES = []
for name in ("layers.SimpleRNN", "layers.LSTM", "layers.GRU"):
    states = [floats(B, 4)] * (1 + (name == "layers.LSTM"))
    CASES += [
        Layer(name, {"units": 4}, SEQUENCES),
        Layer(f"{name}: a first state", {"units": 4, **ALL}, SEQUENCES, *states, call=with_state),
        Layer(f"{name}: backwards", {"units": 4, "go_backwards": True, "use_bias": False, **ALL}, SEQUENCES),
        Layer(f"{name}: masked", {"units": 4}, SEQUENCES, MASK, call=masked),
        Layer(
            f"{name}: masked, backwards",
            {"units": 4, "go_backwards": True, **ALL},
            SEQUENCES,
            MASK,
            call=masked,
            sample=name == "layers.GRU",
        ),
        Layer(f"{name}: any length", {"units": 4, **ALL}, SEQUENCES, call=lengthwise),
        Layer(f"{name}: stateful", {"units": 4, "stateful": True}, floats(2, 5, 3), call=twice),
        Layer(
            f"{name}: dropout",
            {"units": 4, "dropout": 0.3, "recurrent_dropout": 0.3, "seed": 1},
            SEQUENCES,
            training=True,
            like_jax=False,
        ),
        Layer(
            f"{name}: dropout, not training",
            {"units": 4, "recurrent_dropout": 0.3, "seed": 1},
            SEQUENCES,
            like_jax=name != "layers.SimpleRNN",
        ),
        Layer(f"{name}Cell", {"units": 4}, floats(B, 3), *states, call=cell_step),
    ]
CASES += [
    Layer("layers.GRU: reset before", {"units": 4, "reset_after": False, **ALL}, SEQUENCES),
    Layer("layers.LSTM: unrolled", {"units": 4, "unroll": True, **ALL}, floats(B, 3, 3)),
    Layer(
        "layers.GRU: unrolled and masked",
        {"units": 4, "unroll": True, "go_backwards": True, **ALL},
        floats(B, 3, 3),
        bools(B, 3),
        call=masked,
    ),
    Layer("layers.LSTM: zeros", {"units": 4, "zero_output_for_mask": True}, SEQUENCES, MASK, call=masked),
    Layer("layers.LSTM: one step", {"units": 4, "activation": "relu", **ALL}, floats(B, 1, 3)),
    Layer("layers.LSTM: mixed precision", {"units": 4, "dtype": "mixed_bfloat16"}, SEQUENCES, tolerance=5e-2),
    Layer("layers.RNN layers.StackedRNNCells", stacked, SEQUENCES),
    Layer("layers.RNN: stacked and masked", stacked, SEQUENCES, MASK, call=masked),
    Layer("layers.RNN: a custom cell", lambda: layers.RNN(NestedCell(), **ALL), SEQUENCES),
    Layer("layers.RNN: custom, masked", lambda: layers.RNN(NestedCell()), SEQUENCES, MASK, call=masked),
    Layer("layers.Bidirectional", lambda: layers.Bidirectional(layers.LSTM(4, **ALL)), SEQUENCES),
    Layer("layers.Bidirectional: sum", lambda: layers.Bidirectional(layers.GRU(4), "sum"), SEQUENCES),
    Layer("layers.Bidirectional: after an embedding", embedded, ints(B, 6, high=3)),
    Layer(
        "layers.LSTM: after Masking",
        lambda: keras.Sequential([layers.Masking(), layers.LSTM(4, return_sequences=True)]),
        ints(B, 5, 1, high=2),
        call=lambda layer, x: layer(ops.cast(x, "float32")),
    ),
    Layer("layers.ConvLSTM1D", {"filters": 2, "kernel_size": 3, **ALL}, floats(B, 3, 6, 2)),
    Layer("layers.ConvLSTM2D", {"filters": 2, "kernel_size": 3, "strides": 2}, floats(B, 3, 6, 5, 2)),
    Layer("layers.ConvLSTM3D", {"filters": 2, "kernel_size": 2, "padding": "same"}, floats(B, 2, 3, 3, 3, 1)),
    Layer("layers.TimeDistributed", lambda: layers.TimeDistributed(layers.Dense(4)), SEQUENCES),
    Layer(
        "layers.TimeDistributed: masked",
        lambda: layers.TimeDistributed(layers.GRU(2)),
        floats(B, 2, 3, 2),
        bools(B, 2, 3),
        call=masked,
    ),
]
