"""Runs each candidate of one convolution algorithm, and gives PyTorch's answer to the same problem."""

import numpy as np
import torch

from assay.compile import compile_graph


def candidates_of(algorithm, graph, signature, check="off"):
    """Each of the algorithm's configs, with the program that was compiled from it."""
    own, number = [], 0

    def choose(configs):
        found = [config for config in configs if getattr(config, "algorithm", None) == algorithm]
        own[:] = found or own
        return found[number] if found else configs[0]

    while number < max(len(own), 1):
        compiled = compile_graph(graph, signature, check=check, strict=True, choose=choose)
        assert str(own[number]) in [kernel.chosen for kernel in compiled.build.kernels]
        yield own[number], compiled
        number += 1


def torch_conv(op, x, w, residual=None):
    """In float64, with the epilogue of `conv_program`."""
    rank = x.ndim - 2
    images = torch.tensor(np.moveaxis(x, -1, 1).astype(np.float64))
    filters = torch.tensor(np.moveaxis(w, (-1, -2), (0, 1)).astype(np.float64))
    for axis in range(rank):  # pad generously, then cut out what the windows cover
        reach = (op.shape[axis] - 1) * op.strides[axis] + (w.shape[axis] - 1) * op.dilations[axis] + 1
        room = reach + abs(op.before[axis])
        images = torch.nn.functional.pad(images, [0, 0] * (rank - 1 - axis) + [room, room])
        images = images.narrow(2 + axis, room - op.before[axis], reach)
    function = getattr(torch.nn.functional, f"conv{rank}d")
    y = np.moveaxis(function(images, filters, None, op.strides, 0, op.dilations, op.groups).numpy(), 1, -1)
    return y if residual is None else np.maximum(y + residual, 0)


def laid_out(rng, array):
    """The same numbers, sometimes with the axes in another order in memory, or with one running backwards."""
    if rng.random() < 0.6:
        return array
    order, axis = rng.permutation(array.ndim), rng.integers(array.ndim)
    array = np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))
    return np.flip(np.flip(array, axis).copy("K"), axis) if rng.random() < 0.3 else array
