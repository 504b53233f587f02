"""Programs of one ordering op, rows that are hard for them, and NumPy's answers."""

import numpy as np
import pytest

from assay import generate, ops
from assay.compile import compile_graph
from assay.cpu.order import OrderConfig
from assay.ir.dtypes import from_numpy
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Parameter, Result, Signature
from assay.ir.size import Symbol

ROWS, LENGTH, COUNT = Symbol("rows").dim, Symbol("n").dim, Symbol("k").dim
METHODS = {
    "sort": ["whole rows", "shared rows"],
    "argsort": ["whole rows", "shared rows"],
    "top_k": ["selection", "whole rows", "shared rows"],
    "nonzero": ["whole rows", "shared rows"],
}


class Ordering:
    """Without a `method` the formula chooses. A `width` of None is the target's."""

    def __init__(
        self, kind, dtype, shape=(ROWS, LENGTH), count=COUNT, method=None, width=None, like=None, check="off"
    ):
        """`like` is an array with the strides of the argument. The result then has its axes in reverse."""
        builder = GraphBuilder()
        op = {"sort": ops.Sort(), "argsort": ops.Argsort(), "top_k": ops.TopK(count)}.get(kind)
        x = builder.input(TensorType(from_numpy(np.dtype(dtype)), shape))
        graph = builder.finish([builder.add(op or ops.Nonzero(count), x)])
        strides = None if like is None else tuple(step // like.itemsize for step in like.strides)
        result = Result(strides and tuple(reversed(range(len(shape)))))
        signature = Signature((Parameter(strides=strides),), (result,), tuple(COUNT.symbols))
        usual = generate.candidates

        def candidates(kernel, machine):
            configs = usual(kernel, machine)
            if method and isinstance(configs[0], OrderConfig):
                return [OrderConfig(method, width or machine.target.vector_bytes), configs[-1]]
            return configs

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(generate, "candidates", candidates)
            self.kind, self.build = kind, compile_graph(graph, signature, check=check).build
        (self.kernel,) = (kernel for kernel in self.build.kernels if kernel.chosen.startswith("order"))

    def assert_right(self, x, count=0):
        (got,) = self.build.call(x, count)
        np.testing.assert_array_equal(got, expected(self.kind, x, count), strict=True)
        if self.kind == "sort" and x.dtype.kind == "f":
            negative = np.sum((x == 0) & np.signbit(x), axis=-1, keepdims=True)
            assert ((np.cumsum(got == 0, axis=-1) <= negative) == np.signbit(got))[got == 0].all()

    def assert_right_at(self, dtype, lengths):
        for length in lengths:
            x = hard_rows(dtype, length)
            counts = {
                "top_k": {1, min(5, length), length // 3, length},
                "nonzero": {1, length // 5, length + 9},
            }
            for count in counts.get(self.kind, {0}):
                self.assert_right(x, count)


def expected(kind, x, count):
    if kind == "sort":
        return np.sort(x, kind="stable")  # with AVX-512, the default of NumPy 2.4 misorders some float16
    if kind == "argsort":
        return np.argsort(x, kind="stable")
    if kind == "top_k":
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        return np.argsort(-ranks, kind="stable")[..., :count]
    first = np.argsort(~x, kind="stable")
    found = np.where(np.take_along_axis(x, first, -1), first, x.shape[-1])
    return np.pad(found, [(0, 0)] * (x.ndim - 1) + [(0, count)], constant_values=x.shape[-1])[..., :count]


def hard_rows(dtype, length):
    rng, dtype = np.random.default_rng(length), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random((7, length)) < np.array([0, 0.002, 0.04, 0.2, 0.5, 0.99, 1])[:, None]
    anything = rng.integers(0, 256, length * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, info.max, info.min, info.smallest_subnormal]
        plain, close = rng.standard_normal(length), 1 + info.eps * rng.integers(0, 99, length)
    else:
        info = np.iinfo(dtype)
        edges = [info.min, info.min + 1, 0, 1, info.max - 1, info.max]
        plain, close = rng.integers(0, 10 * length, length), rng.integers(0, 99, length)
    edges, plain, close = rng.choice(np.array(edges, dtype), length), plain.astype(dtype), close.astype(dtype)
    rising = np.sort(plain)
    pipe = np.concatenate([rising[::2], rising[1::2][::-1]])
    clustered = np.where(rng.random(length) < 0.1, edges, close)  # they differ in the bits that get dropped
    all_but_last = np.roll(rising, -1)
    return np.stack(
        [
            anything,
            plain,
            edges,
            clustered,
            rising,
            rising[::-1],
            pipe,
            all_but_last,
            edges[:1].repeat(length),
        ]
    )
