"""A program for each kind of GPU kernel, at sizes that get its usual schedule. None needs real data."""

import functools
from typing import NamedTuple

import numpy as np

import assay
from assay import nn
from assay.ir.dtypes import DTYPES


class Case(NamedTuple):
    function: object
    arguments: tuple

    def kernels(self, target, check="off"):
        arrays = [np.zeros(shape, dtype) for shape, dtype in self.arguments]
        report = assay.explain(assay.jit(self.function, device=f"gpu-sim:{target}", check=check), *arrays)
        assert report.kernels and not report.host_calls and report.fallback is None, report.fallback
        return report.kernels


def case(function, *arguments):
    """An argument is a shape of float32, or a shape and a dtype."""
    return Case(function, tuple(x if x and isinstance(x[0], tuple) else (x, "float32") for x in arguments))


def conv_gradient(which, **options):
    return assay.grad(lambda x, w, g: (nn.conv(x, w, padding=1, **options) * g).sum(), which)


def scattered(combiner, table, indices, updates):
    if combiner == "set":
        table[indices] = updates
    else:
        getattr(np, combiner).at(table, indices, updates)


MATRIX, LONG, IMAGES = (1024, 1024), (1 << 22,), (8, 64, 28, 28)
INDICES, HEADS = (LONG, "int32"), (2, 8, 512, 64)
WEIGHTS = assay.constant(np.ones((256, 256), np.int8))

KINDS = {
    "map": case(lambda x, y: nn.gelu(x) * y + 1, LONG, LONG),
    "transpose": case(lambda x: x.T.copy(), MATRIX),
    "row sums": case(lambda x: x.sum(axis=1), MATRIX),
    "column maxima": case(lambda x: x.max(axis=0), MATRIX),
    "whole argmax": case(lambda x: x.argmax(), LONG),
    "softmax": case(nn.softmax, MATRIX),
    "row scan": case(lambda x: x.cumsum(axis=1), MATRIX),
    "long scan": case(np.cumsum, LONG),
    "gather": case(lambda x, i: x[i], MATRIX, ((4096,), "int64")),
    "search": case(np.searchsorted, (1000,), LONG),
    "bincount": case(lambda i, w: assay.bincount(i, w, minlength=1000, maxlength=1000), INDICES, LONG),
    "sort": case(np.sort, LONG),
    "argsort of rows": case(lambda x: np.argsort(x, kind="stable"), (1024, 200)),
    "top_k": case(lambda x: nn.top_k(x, 5), (64, 50_000)),
    "nonzero": case(np.flatnonzero, LONG),
    "matmul": case(lambda a, b, c: np.maximum(a @ b + c, 0), (2048, 1024), (1024, 2048), (2048,)),
    "convolution": case(functools.partial(nn.conv, padding=1), IMAGES, (64, 64, 3, 3)),
    "depthwise": case(functools.partial(nn.conv, padding=1, groups=64), IMAGES, (64, 1, 3, 3)),
    "filter gradient": case(conv_gradient(1), IMAGES, (64, 64, 3, 3), IMAGES),
    "attention": case(nn.attention, HEADS, HEADS, HEADS),
}

SCATTERED = [dtype for dtype in DTYPES.values() if dtype.kind != "c"]
COMBINERS = ["set", "add", "multiply", "maximum", "minimum"]


def scatter_case(dtype, combiner, bins):
    return case(functools.partial(scattered, combiner), ((bins,), dtype.numpy), INDICES, (LONG, dtype.numpy))
