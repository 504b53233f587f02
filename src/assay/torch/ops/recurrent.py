"""One direction of one layer of an LSTM, as a native loop. PyTorch unrolls the other recurrent layers."""

from __future__ import annotations

from typing import Any

from assay.torch.ops.activations import on_floats, sigmoid
from assay.torch.ops.common import aten, np
from assay.tracing.arrays.state import NoLowering
from assay.tracing.control.loops import scan

_LSTM = 2


@on_floats(aten.mkldnn_rnn_layer.default)
def _lstm(
    x: Any,
    input_weight: Any,
    state_weight: Any,
    input_bias: Any,
    state_bias: Any,
    h: Any,
    c: Any,
    reverse: bool,
    batch_sizes: list[int],
    mode: int,
    size: int,
    layers: int,
    has_biases: bool,
    bidirectional: bool,
    batch_first: bool,
    train: bool,
) -> Any:
    if mode != _LSTM or batch_sizes or batch_first or train:
        raise NoLowering("it has no lowering in this form")

    def step(state: tuple[Any, Any], projected: Any) -> Any:
        h, c = state
        sums = projected + h @ state_weight.T
        taken, kept, candidate, shown = (sums[:, gate * size : (gate + 1) * size] for gate in range(4))
        c = sigmoid(kept) * c + sigmoid(taken) * np.tanh(candidate)
        h = sigmoid(shown) * np.tanh(c)
        return (h, c), h

    inputs = x @ input_weight.T + (input_bias + state_bias) if has_biases else x @ input_weight.T
    first = tuple(state.reshape(x.shape[1], size) for state in (h, c))
    last, y = scan(step, first, inputs, reverse=reverse)
    return y, *(state.reshape(h.shape) for state in last), np.zeros(0)
