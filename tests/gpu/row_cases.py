"""Programs that between them take every path of the schedules of rows, with inputs for each."""

import numpy as np

import assay


def whole(*shape, dtype="float32"):
    """Every order of summing gives the same bits, so one dropped or doubled term shows."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def noise(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def places(count, *shape):
    return np.random.default_rng(shape).integers(-count, count, shape)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def layer_norm(x, residual, w):
    h = x + residual
    mean = h.mean(-1, keepdims=True)
    scale = 1 / np.sqrt(((h - mean) ** 2).mean(-1, keepdims=True) + 1e-5)
    return (h - mean) * scale * w, h, mean, scale


def norm_gradient(x, g):
    inner = (g * x).sum(-1, keepdims=True)
    return (g * x).sum(0), g - x * inner, g.sum(0)


def adam(p, g, m, v):
    m[...] = 0.9 * m + 0.1 * g
    v[...] = 0.99 * v + 0.01 * g * g
    p -= 0.1 * m / (np.sqrt(v * v) + 1)
    return p, m, v


def centred_in_place(x, seen):
    seen += x.sum(1)
    x -= x.max(1, keepdims=True) + seen[:, None]
    return x, seen


def halves_swapped(x):
    """Each thread reads what others wrote, and under another name."""
    joined = np.concatenate([-x[:, 48:] * x.sum(1, keepdims=True), x[:, :48] + 1], 1)
    return joined, (joined[:, 8:] * x[:, 8:]).sum(1)


def reversed_local(x):
    e = np.exp(np.tanh(x))
    return e[:, ::-1] / e.sum(1, keepdims=True) + e


def cross_entropy(x, labels):
    top = x.max(1, keepdims=True)
    return (np.log(np.exp(x - top).sum(1)) + top[:, 0] - x[np.arange(len(x)), labels]).sum()


def nbody(x):
    d = x[:, None] - x[None]
    return (d * (d * d).sum(-1, keepdims=True)).sum(1)


def small_loop(x):
    def step(state, _):
        a, b = state
        a = np.roll(a, 1) + b.sum() % 3
        return (a, (b + a[:5]) % 7), a.max()

    return assay.scan(step, (x, x[:5]), length=4)


def smoothed(x):
    y = (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) / 4
    return y[1:] - y[:-1]


MAPS = {
    "wide with a tail": (lambda x, y: x * y + 1, whole(2051), whole(2051)),
    "off its alignment": (lambda x: x[1:] - x[:-1], whole(2049)),
    "broadcast": (lambda x, a, b: x * a[:, None] + b, whole(37, 40), whole(37), whole(40)),
    "odd rows": (lambda x, b: x + b, whole(300, 7), whole(7)),
    "bytes and flags": (lambda x, m: ((x > 0) & m, x + x), whole(4100, dtype="int8"), whole(4100) > 0),
    "halves": (lambda x: np.tanh(x) * x, noise(2052, dtype="float16")),
    "doubles": (lambda x: np.sin(x)[::-1] + np.arange(len(x)), noise(1001, dtype="float64")),
    "one number": (lambda x: x * 2, np.float32(3)),
    "several results in place": (adam, *(noise(4100) + n for n in range(4))),
    "stencil": (smoothed, whole(40, 66)),
    "transpose": (lambda x: np.ascontiguousarray(x.T), whole(45, 70)),
    "transpose beside a dense read": (
        lambda x, y: y + x.transpose(0, 2, 1),
        whole(2, 64, 32),
        whole(2, 32, 64),
    ),
    "transposed bytes": (lambda x: np.ascontiguousarray(x.T > 0), whole(33, 40, dtype="int8")),
    "gather": (lambda x, i: x[i], whole(50), places(50, 1030)),
    "embedding": (lambda x, i: x[i] * 2, whole(50, 24), places(50, 45)),
    "search": (lambda x, y: np.searchsorted(x, y, "right"), np.sort(whole(77)), whole(600)),
}
REDUCTIONS = {
    "short rows": (lambda x: x.sum(1), whole(301, 10)),
    "rows of a warp": (lambda x: x.max(1), noise(19, 132)),
    "rows of a block": (lambda x: (x * x).sum(1), whole(3, 5000)),
    "columns": (lambda x: x.sum(0), whole(130, 70)),
    "long columns": (lambda x: x.min(0), noise(2100, 33)),
    "three columns": (lambda x: x.sum(0), whole(20001, 3)),
    "channels": (lambda x: x.mean((0, 2, 3)), whole(4, 5, 8, 16)),
    "whole": (lambda x: x.sum(), whole(40003)),
    "whole, of flags": (lambda x: ((x > 2).any(), (x > -4).all()), whole(20000, dtype="int16")),
    "variance": (lambda x: x.var(), noise(20000, dtype="float64")),
    "halves": (lambda x: x.sum(1), whole(9, 264, dtype="float16")),
    "first of equal extremes": (lambda x: (x.argmax(1), x.argmin(0)), whole(70, 300)),
    "long search": (lambda x: x.argmax(), np.where(np.arange(40000) % 9001 == 9000, np.nan, noise(40000))),
    "long search of columns": (lambda x: x.argmin(0), whole(3000, 40, dtype="int32")),
    "product in order": (lambda x: x.prod(1), noise(40, 50)),
    "pool": (lambda x: assay.nn.max_pool(x, 3, stride=2), noise(2, 3, 15, 17)),
    "nested": (lambda x: x.max(1).sum(), whole(70, 64)),
    "nearest": (lambda a, b: ((a[:, None] - b) ** 2).sum(-1).argmin(1), whole(70, 12), whole(45, 12)),
    "nbody": (nbody, whole(100, 3)),
}
STAGES = {
    "softmax of short rows": (softmax, noise(500, 10)),
    "softmax": (softmax, noise(21, 1000)),
    "softmax of odd rows": (softmax, noise(21, 333)),
    "softmax of a few long rows": (softmax, noise(8, 16500)),
    "softmax down columns": (lambda x: softmax(x, 1), noise(8, 21, 40)),
    "layer norm": (layer_norm, noise(17, 384), whole(17, 384), noise(384)),
    "norm's gradient": (norm_gradient, whole(70, 96), whole(70, 96) + 1),
    "rows updated in place": (centred_in_place, whole(20, 260), whole(20)),
    "halves swapped": (halves_swapped, whole(50, 96)),
    "reversed local": (reversed_local, noise(30, 200)),
    "cross entropy": (cross_entropy, noise(50, 100), places(100, 50)),
    "twice through a matrix": (lambda a, x: (a @ x) @ a, whole(70, 80), whole(80)),
    "small loop": (small_loop, whole(70)),
}
SCANS = {
    "short rows": (lambda x: x.cumsum(1), whole(100, 7)),
    "rows of a block": (lambda x: x.cumsum(1), whole(3, 2500, dtype="int32")),
    "columns": (lambda x: np.maximum.accumulate(x, 0), noise(50, 70)),
    "long columns": (lambda x: x.cumsum(0), whole(2300, 9)),
    "long": (lambda x: (x * 2).cumsum(), whole(40003)),
    "long, of negative zeros": (lambda x: np.signbit(x.cumsum()), -np.zeros(20000, "float32")),
    "product in order": (lambda x: x.cumprod(1), noise(5, 100)),
    "of sums": (lambda x: x.sum(1).cumsum(), whole(90, 40)),
}
CASES = {
    f"{kind}: {name}": case
    for kind, group in {"map": MAPS, "reduction": REDUCTIONS, "stages": STAGES, "scan": SCANS}.items()
    for name, case in group.items()
}
