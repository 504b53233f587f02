"""Runs each candidate of one convolution algorithm, and gives PyTorch's answer to the same problem."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from assay import ops
from assay.compile import compile_graph
from assay.ir.dtypes import F32
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Parameter, Result, Signature
from assay.ir.size import symbol
from assay.kernels.distinct import find_distinct
from assay.llvm.machine import assembly
from assay.llvm.module import module_text
from assay.loops.phase import Machine
from assay.passes.fusion.build_stages import build_stages
from assay.passes.fusion.group_stages import group_stages
from assay.schedules import candidates, schedule
from assay.target import TARGETS


def candidates_of(algorithm, graph, signature, check="off", words=""):
    """Each of the algorithm's configs that has these words, with the program that was compiled from it."""
    own, number = [], 0

    def choose(configs):
        found = [config for config in configs if config.algorithm == algorithm and words in str(config)]
        own[:] = found or own
        return found[number] if found else configs[0]

    while number < max(len(own), 1):
        compiled = compile_graph(graph, signature, check=check, strict=True, choose=choose)
        assert str(own[number]) in [kernel.chosen for kernel in compiled.build.kernels]
        yield own[number], compiled
        number += 1


def torch_conv(op, x, w, residual=None):
    """In float64, with the epilogue of `conv_program`."""
    import torch  # the processes of `digests` start sooner without it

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


def symbolic_program(w, groups=1, stride=1):
    """A padded 2-D convolution of any batch and image size, whose input has any strides but the last."""
    batch, height, width, *steps = map(symbol, ("batch", "height", "width", "image", "row", "pixel"))
    shape = tuple((size + stride - 1) // stride for size in (height, width))
    b = GraphBuilder()
    x = b.input(TensorType(F32, (batch, height, width, groups * w.shape[2])))
    y = b.add(ops.Conv(shape, (stride, stride), (1, 1), (1, 1), groups), x, b.add(ops.Constant(w)))
    return b.finish([y]), Signature((Parameter(strides=(*steps, 1)),), (Result(),))


def check_any_size(algorithm, w, groups=1, stride=1, tolerance=0):
    rng, (graph, signature) = np.random.default_rng(0), symbolic_program(w, groups, stride)
    for config, compiled in candidates_of(algorithm, graph, signature, "first"):
        for batch, height, width in (
            (2, 9, 13),
            (1, 1, 1),
            (0, 3, 3),
            (1, 0, 5),
            (3, 5, 0),
            (5, 30, 61),
            (1, 2, 900),
        ):
            x = np.float32(rng.integers(-3, 4, (batch, height + 1, 2 * width, groups * w.shape[2])))[
                :, 1:, ::2
            ]
            op = replace(graph.nodes[-1].op, shape=(-(-height // stride), -(-width // stride)))
            (got,) = compiled.call(x)
            np.testing.assert_allclose(
                got, op.reference(x, w), 0, tolerance, err_msg=str(config), strict=True
            )


_DIGESTS = """
import hashlib
import numpy as np
from algorithm_cases import candidates_of
from conv_cases import conv_program
from assay import ops

rng = np.random.default_rng(0)
x, w = (rng.standard_normal(shape, np.float32) for shape in {shapes})
x[0, 5, 5, 5] = np.inf
op = ops.Conv(x.shape[1:3], (1, 1), (1, 1), (1, 1), {groups})
graph, signature, args = conv_program(op, x, w, None, True)
for config, compiled in candidates_of({algorithm!r}, graph, signature):
    print(config, hashlib.sha256(compiled.call(*args)[0].tobytes()).hexdigest())
"""


def digests(threads, algorithm, shapes, groups=1):
    """Of each candidate's result, from a process with so many threads."""
    script = _DIGESTS.format(algorithm=algorithm, shapes=shapes, groups=groups)
    env = os.environ | {"ASSAY_NUM_THREADS": str(threads)}
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=env,
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0 and done.stdout, done.stderr
    return done.stdout


def assembly_for(target, algorithm, graph, signature):
    """Of each candidate. It needs no CPU that runs the target."""
    program = group_stages(build_stages(graph, signature, {}), {})
    for distinct in find_distinct(program, {})[1]:
        machine = Machine(TARGETS[target], 4, distinct.fixed, fixed=distinct.fixed)
        for config in candidates(distinct.kernel, machine):
            if config.algorithm == algorithm:
                phases = schedule(distinct.kernel, machine, config)
                yield assembly(module_text([phases[-1].function], machine.target), machine.target)
