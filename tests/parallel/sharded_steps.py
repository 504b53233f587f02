"""Small training steps. Each gives its graph, the positions of its batch inputs, and its arguments."""

import functools

import numpy as np

import assay
from assay import nn
from assay.lowering.random_bits import kept
from assay.parallel.step_tracing import trace_step


def cross_entropy(logits, y):
    return -nn.log_softmax(logits)[np.arange(len(y)), y].mean()


def mlp(params, x, y, key):
    w1, b1, w2 = params
    return cross_entropy(np.tanh(x @ w1 + b1) @ w2, y)


def cnn(params, x, y, key):
    first, scale, depthwise, grouped, dense = params
    x = nn.conv(x, first, padding=1)
    x = (x - x.mean((0, 2, 3), keepdims=True)) / np.sqrt(x.var((0, 2, 3), keepdims=True) + 1e-3) * scale
    x = nn.max_pool(np.maximum(x, 0), 3, stride=2, padding=1)
    x = nn.conv(nn.conv(x, depthwise, padding=1, groups=6), grouped, stride=2, padding=1, groups=3)
    x = nn.avg_pool(x, 2, stride=1).reshape(len(x), -1)
    return cross_entropy(np.where(kept(key, x.shape, 0.25), x / 0.75, 0) @ dense, y)


def transformer(params, x, y, key):
    table, wq, wk, wv, wo, gain, head = params
    x = table[x]

    def heads(w):
        return (x @ w).reshape(*x.shape[:2], 3, -1).swapaxes(1, 2)

    mixed = nn.attention(heads(wq), heads(wk), heads(wv), causal=True).swapaxes(1, 2).reshape(x.shape) @ wo
    x = nn.layer_norm(x + np.where(kept(key, x.shape, 0.1), mixed, 0), gain)
    picked = np.take_along_axis(nn.log_softmax(x @ head + x @ table.T), y[..., None], -1)
    return -picked.mean()


def lstm(params, x, y, key):
    kernel, recurrent, bias, head = params

    def turn(state, row):
        h, c = state
        i, f, g, o = np.split(row @ kernel + h @ recurrent + bias, 4, axis=1)
        c = np.tanh(f) * c + np.tanh(i) * np.tanh(g)
        h = np.tanh(o) * np.tanh(c)
        return (h, c), h

    zeros = np.zeros((len(x), len(recurrent)))
    (h, _), every = assay.scan(turn, (zeros, zeros), x.swapaxes(0, 1))
    return cross_entropy((h + every.mean(0)) @ head, y)


# The shapes of the weights, of one example and of its labels.
MODELS = {
    "mlp": (mlp, [(4, 6), (6,), (6, 3)], (4,), ()),
    "cnn": (cnn, [(6, 2, 3, 3), (6, 1, 1), (6, 1, 3, 3), (6, 2, 3, 3), (6, 3)], (2, 8, 8), ()),
    "transformer": (transformer, [(7, 6), *[(6, 6)] * 4, (6,), (6, 7)], (4,), (4,)),
    "lstm": (lstm, [(2, 12), (3, 12), (12,), (3, 3)], (4, 2), ()),
}


@functools.cache
def training_step(name, batch):
    loss, weights, example, labels = MODELS[name]
    rng = np.random.default_rng(0)

    def step(params, x, y, key):
        value, gradients = assay.value_and_grad(loss)(params, x, y, key)
        return [p - 0.5 * g for p, g in zip(params, gradients, strict=True)], value

    params = [rng.normal(0, 0.5, shape) for shape in weights]
    x = rng.integers(0, 7, (batch, *example)) if name == "transformer" else rng.normal(size=(batch, *example))
    y, key = rng.integers(0, 3, (batch, *labels)), np.array([12345, 678], np.uint32)
    traced = trace_step(step, (params, x, y, key), ("params",), ("x", "y"))
    given = {f"params[{i}]": p for i, p in enumerate(params)} | {"x": x, "y": y, "key": key}
    return traced.graph, sorted(traced.batch), [given[name] for name in traced.names]
