"""Seeded random convolutions of the kind that the gradient of a layer's weights is."""

import numpy as np
from conv_cases import conv_program

from assay import ops
from assay.compile import compile_graph
from assay.cpu.convolution.weights import WeightsConfig
from assay.cpu.convolution.weights_depthwise import DepthwiseWeightsConfig
from assay.interpret import interpret

KINDS = (WeightsConfig, DepthwiseWeightsConfig)


def random_gradient(seed):
    """A convolution with a large window. It holds small whole numbers, so any order gives the same bits."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def array(shape, *orders):
        order = pick(*orders, *orders, rng.permutation(len(shape)))
        x = rng.integers(-3, 4, np.take(shape, order)).astype(dtype).transpose(np.argsort(order))
        return np.flip(x, rng.integers(x.ndim)) if rng.random() < 0.15 else x

    dtype, rank = pick(np.float32, np.float32, np.float64, np.int32), pick(1, 2, 2, 3)
    groups = pick(1, 1, 1, 2, 19, 40)
    inputs, outputs = (pick(1, 1, 2) if groups > 2 else pick(1, 3, 16, 37, 70) for _ in range(2))
    batch = pick(1, 1, 3) if groups > 1 else pick(1, 2, 9)
    taps = tuple(pick(*[(9, 300, 1100), (5, 14, 29), (4, 7)][rank - 1]) for _ in range(rank))
    shape, strides, dilations, before = (
        tuple(pick(*options) for _ in taps)
        for options in ((1, 2, 3, 3, 4), (1, 1, 2), (1, 1, 2, 3), (0, 1, 2, -1))
    )
    space = tuple(n * d + pick(-2, 0, 0, 3) for n, d in zip(taps, dilations, strict=True))
    spatial = range(1, rank + 1)
    x = array((inputs, *space, groups * batch), (rank + 1, *spatial, 0), (rank + 1, 0, *spatial))
    if batch == 1:
        x = array(x.shape, (0, *spatial, rank + 1), (*spatial, rank + 1, 0))
    g = array(
        (*taps, batch, groups * outputs), (rank, *range(rank), rank + 1), (rank, rank + 1, *range(rank))
    )
    residual = array((inputs, *shape, groups * outputs), range(rank + 2)) if rng.random() < 0.3 else None
    order = pick(None, (rank + 1, *spatial, 0), (rank + 1, 0, *spatial))
    return conv_program(ops.Conv(shape, strides, dilations, before, groups), x, g, residual, False, order)


def check_candidates(seed, check="off", most=None):
    graph, signature, args = random_gradient(seed)
    expected, own, number = interpret(graph, args)[0], [], 0

    def choose(configs):
        found = [config for config in configs if isinstance(config, KINDS)]
        own[:] = found or own
        return found[(seed + 3 * number) % len(found) if most else number] if found else configs[0]

    while number < (most or len(own) or 1):
        compiled = compile_graph(graph, signature, check=check, strict=True, choose=choose)
        assert own
        np.testing.assert_array_equal(compiled.call(*args)[0], expected, strict=True)
        number += 1
