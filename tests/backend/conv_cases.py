"""Seeded random convolutions as graphs, with any layouts and an epilogue."""

import numpy as np

from assay import ops
from assay.compile import compile_graph
from assay.interpret import interpret
from assay.ir.dtypes import from_numpy
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Parameter, Result, Signature


def conv_program(op, x, w, residual=None, constant=False, order=None):
    """The graph, its signature and its arguments. With a `residual`, the result is relu(conv + residual)."""
    b = GraphBuilder()
    args = [x, *([] if constant else [w]), *([] if residual is None else [residual])]
    values = [b.input(TensorType(from_numpy(a.dtype), a.shape)) for a in args]
    y = b.add(op, values[0], b.add(ops.Constant(w)) if constant else values[1])
    if residual is not None:
        y = b.add(ops.Elementwise("add"), y, values[-1])
        y = b.add(ops.Elementwise("maximum"), y, b.add(ops.Constant.scalar(0, y.dtype)))
    parameters = tuple(Parameter(strides=tuple(s // a.itemsize for s in a.strides)) for a in args)
    return b.finish([y]), Signature(parameters, (Result(order),)), args


def random_conv(seed):
    """It holds small whole numbers, so that every order of summing gives the same bits."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def array(*shape):
        order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
        return rng.integers(-3, 4, np.take(shape, order)).astype(dtype).transpose(np.argsort(order))

    dtype, rank = pick(np.float32, np.float32, np.float64, np.int32), pick(1, 2, 2, 2, 3)
    groups, channels, outputs = pick(1, 1, 1, 2, 9, 32), pick(1, 1, 3, 8, 17), pick(1, 1, 2, 16, 35)
    plain = rng.random() < 0.4
    taps = (pick(1, 3),) * rank if plain else tuple(pick(1, 2, 3, 5) for _ in range(rank))
    strides, dilations = (tuple(1 if plain else pick(1, 1, 2, 3) for _ in taps) for _ in range(2))
    before = tuple(k // 2 if plain else pick(0, 0, 1, 2, -1) for k in taps)
    space = tuple(pick(1, 4, 7, *[14, 23][: 3 - rank]) for _ in taps)
    shape = tuple(
        max(n // s + (0 if plain else pick(-2, 0, 1)), 1) for n, s in zip(space, strides, strict=True)
    )
    op, batch = ops.Conv(shape, strides, dilations, before, groups), pick(1, 1, 2, 5)
    residual = array(batch, *shape, groups * outputs) if rng.random() < 0.5 else None
    x, w = array(batch, *space, groups * channels), array(*taps, channels, groups * outputs)
    order = (0, rank + 1, *range(1, rank + 1)) if rng.random() < 0.3 else None
    return conv_program(op, x, w, residual, rng.random() < 0.5, order)


def check_random_conv(seed, choose=None, check="off"):
    graph, signature, args = random_conv(seed)
    compiled = compile_graph(graph, signature, check=check, strict=True, choose=choose)
    np.testing.assert_array_equal(compiled.build.call(*args)[0], interpret(graph, args)[0], strict=True)
