"""One direction of one layer of an LSTM, as a native loop. PyTorch unrolls the other recurrent layers."""

from __future__ import annotations

from typing import Any

import torch

from assay.torch.ops.activations import on_floats, sigmoid
from assay.torch.ops.common import Lowering, aten, np
from assay.torch.ops.table import decomposes, lowers
from assay.tracing.arrays.state import NoLowering
from assay.tracing.control.loops import scan
from assay.tracing.transforms import grad

_LSTM = 2

_LIBRARY = torch.library.Library("assay", "FRAGMENT")
_LIBRARY.define("lstm_backward(Tensor[] operands, Tensor[] flows, bool reverse) -> Tensor[]")
_BACKWARD = torch.ops.assay.lstm_backward.default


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
    bias = input_bias + state_bias if has_biases else None
    return *_layer(x, input_weight, state_weight, bias, h, c, reverse), np.zeros(0)


def _layer(x: Any, input_weight: Any, state_weight: Any, bias: Any, h: Any, c: Any, reverse: bool) -> Any:
    size = state_weight.shape[1]

    def step(state: tuple[Any, Any], projected: Any) -> Any:
        h, c = state
        sums = projected + h @ state_weight.T
        taken, kept, candidate, shown = (sums[:, gate * size : (gate + 1) * size] for gate in range(4))
        c = sigmoid(kept) * c + sigmoid(taken) * np.tanh(candidate)
        h = sigmoid(shown) * np.tanh(c)
        return (h, c), h

    inputs = x @ input_weight.T if bias is None else x @ input_weight.T + bias
    first = tuple(state.reshape(x.shape[1], size) for state in (h, c))
    last, y = scan(step, first, inputs, reverse=reverse)
    return y, *(state.reshape(h.shape) for state in last)


@decomposes(aten.mkldnn_rnn_layer_backward.default)
def _without_workspace(*arguments: Any) -> Any:
    """PyTorch's op reads a workspace, and crashes because a traced forward op never makes one."""
    x, input_weight, state_weight, input_bias, state_bias, h, c = (t.float() for t in arguments[:7])
    results, flows, (reverse, _, size, _, has_biases) = arguments[7:10], arguments[10:13], arguments[13:18]
    flows = tuple(
        (torch.zeros_like(y) if g is None else g).float() for y, g in zip(results, flows, strict=True)
    )
    bias = input_bias + state_bias if has_biases else x.new_zeros(4 * size)
    *firsts, of_bias, of_h, of_c = _BACKWARD([x, input_weight, state_weight, bias, h, c], flows, reverse)
    return *firsts, of_bias, of_bias.clone(), of_h, of_c


@torch.library.impl(_LIBRARY, "lstm_backward", "CPU")
def _backward_in_pytorch(operands: Any, flows: Any, reverse: bool) -> Any:
    x, input_weight, state_weight, bias, h, c = (t.detach().contiguous() for t in operands)
    given, size = (x, input_weight, state_weight, bias, torch.zeros_like(bias), h, c), h.shape[-1]
    with torch.enable_grad():  # for the workspace
        *results, workspace = aten.mkldnn_rnn_layer(
            *given, reverse, [], _LSTM, size, 1, True, False, False, True
        )
    settings: Any = reverse, _LSTM, size, 1, True, True, False, [], False
    found = aten.mkldnn_rnn_layer_backward(
        *given, *results, *(g.contiguous() for g in flows), *settings, workspace
    )
    return [g.reshape(t.shape) for g, t in zip((*found[:4], *found[5:]), operands, strict=True)]


@torch.library.register_fake("assay::lstm_backward", lib=_LIBRARY)
def _gradients_like(operands: Any, flows: Any, reverse: bool) -> Any:
    return [t.new_empty(t.shape) for t in operands]


@lowers(_BACKWARD)
def _lstm_backward(node: Lowering, operands: Any, flows: Any, reverse: bool) -> Any:
    def weighted(x: Any, input_weight: Any, state_weight: Any, bias: Any, h: Any, c: Any) -> Any:
        results = _layer(x, input_weight, state_weight, bias, h, c, reverse)
        return sum((y * g).sum() for y, g in zip(results, flows, strict=True))

    return grad(weighted, tuple(range(len(operands))))(*operands)
