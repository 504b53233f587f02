"""A program for each kind of GPU kernel, at sizes that get its usual schedule. None needs real data."""

import functools
from unittest import mock

import numpy as np

import assay
from assay import nn


class Case:
    """An argument is a shape of float32, or a shape and a dtype."""

    def __init__(self, function, *arguments):
        self.function = function
        self.arguments = [x if isinstance(x[0], tuple) else (x, "float32") for x in arguments]

    def explain(self, device="gpu-sim", check="off"):
        arrays = [np.zeros(shape, dtype) for shape, dtype in self.arguments]
        report = assay.explain(assay.jit(self.function, device=device, check=check), *arrays)
        assert report.kernels and not report.host_calls and report.fallback is None, report.fallback
        return report

    @functools.cached_property
    def kernels(self):
        """What the schedules are given: each kernel and its machine. All GPU targets fuse alike."""
        with mock.patch("assay.generate.candidates", return_value=[]) as asked:
            self.explain()
        return [call.args for call in asked.call_args_list]

    def as_dtype(self, dtype):
        return Case(self.function, *((shape, dtype if d == "float32" else d) for shape, d in self.arguments))


def conv(**options):
    return functools.partial(nn.conv, padding=1, **options)


def gradient(which, function):
    return assay.grad(lambda x, w, g: (function(x, w) * g).sum(), which)


def causal(q, k, v):
    length = q.shape[-2]
    return nn.softmax(np.where(np.tri(length, dtype=bool), q @ k.swapaxes(-1, -2) / 8, -np.inf)) @ v


def scattered(combiner, table, indices, updates):
    if combiner == "set":
        table[indices] = updates
    else:
        getattr(np, combiner).at(table, indices, updates)


MATRIX, LONG, IMAGES, HEADS = (1024, 1024), (1 << 22,), (8, 64, 28, 28), (2, 8, 512, 64)
INDICES, FILTERS, TAPS = (LONG, "int32"), (64, 64, 3, 3), (64, 1, 3, 3)
BYTES = assay.constant(np.ones((256, 256), np.int8))

KINDS = {
    "map": Case(lambda x, y: nn.gelu(x) * y + 1, LONG, LONG),
    "transpose": Case(lambda x: x.T.copy(), MATRIX),
    "column maxima": Case(lambda x: x.max(axis=0), MATRIX),
    "whole argmax": Case(lambda x: x.argmax(), LONG),
    "softmax": Case(nn.softmax, MATRIX),
    "long scan": Case(np.cumsum, LONG),
    "gather": Case(lambda x, i: np.take(x, i, axis=0, mode="clip"), MATRIX, ((4096,), "int64")),
    "search": Case(np.searchsorted, (1000,), LONG),
    "bincount": Case(lambda i, w: assay.bincount(i, w, minlength=1000, maxlength=1000), INDICES, LONG),
    "sort": Case(np.sort, (LONG, "int8")),
    "argsort of rows": Case(lambda x: np.argsort(x, kind="stable"), (1024, 200)),
    "top_k": Case(lambda x: nn.top_k(x, 5), (64, 50_000)),
    "nonzero": Case(np.flatnonzero, LONG),
    "matmul": Case(lambda a, b, c: np.maximum(a @ b + c, 0), (2048, 1024), (1024, 2048), (2048,)),
    "convolution": Case(conv(), IMAGES, FILTERS),
    "depthwise": Case(conv(groups=64), IMAGES, TAPS),
    "attention": Case(nn.attention, HEADS, HEADS, HEADS),
}
MORE_KINDS = {
    "row sums": Case(lambda x: x.sum(axis=1), MATRIX),
    "row scan": Case(lambda x: x.cumsum(axis=1), MATRIX),
    "column scan": Case(lambda x: x.cumsum(axis=0), MATRIX),
    "long softmax": Case(nn.softmax, (64, 50_000)),
    "layer norm": Case(nn.layer_norm, (4096, 4096), (4096,), (4096,)),
    "longest held rows": Case(
        lambda x, y: x * (x * y).argmax(1)[:, None].astype(x.dtype) / y, *[(128, 8190)] * 2
    ),
    "angles and powers": Case(lambda x, y: np.sin(x) ** np.tan(y) % y, LONG, LONG),
    "nearest": Case(lambda a, b: ((a[:, None] - b) ** 2).sum(-1).argmin(1), (20_000, 16), (256, 16)),
    "long sort": Case(np.sort, LONG),
    "long argsort": Case(np.argsort, LONG),
    "sorted rows": Case(np.sort, (512, 2048)),
    "batched matmul": Case(np.matmul, (64, 128, 128), (64, 128, 128)),
    "transposed matmul": Case(lambda a, b: nn.gelu(a.T @ b.T), (1001, 2047), (2049, 1001)),
    "skinny matmul": Case(np.matmul, (8, 4096), (4096, 4096)),
    "long product": Case(np.matmul, (64, 1 << 16), (1 << 16, 64)),
    "integer matmul": Case(lambda a: a.astype(np.int32) @ BYTES.astype(np.int32), ((1024, 256), "uint8")),
    "grouped convolution": Case(conv(groups=4, stride=2), IMAGES, (128, 16, 3, 3)),
    "image gradient": Case(gradient(0, conv()), IMAGES, FILTERS, IMAGES),
    "filter gradient": Case(gradient(1, conv()), IMAGES, FILTERS, IMAGES),
    "depthwise gradient": Case(gradient(1, conv(groups=64)), IMAGES, TAPS, IMAGES),
    "causal attention": Case(causal, *[(2, 8, 1024, 128)] * 3),
}
COMBINERS = ["set", "add", "multiply", "maximum", "minimum"]


@functools.cache
def scatter_case(dtype, combiner, bins):
    return Case(functools.partial(scattered, combiner), ((bins,), dtype.numpy), INDICES, (LONG, dtype.numpy))
