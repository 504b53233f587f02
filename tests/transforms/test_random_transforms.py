"""Seeded random graphs with nested regions, under each transform and under their combinations."""

import numpy as np
import pytest
from transform_oracles import batched_graph, check_batching, check_gradient, gradient_graph, run, sample

from assay import ops
from assay.compile import compile_graph
from assay.ir.dtypes import F64
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.text import format_graph
from assay.ops.emitter import Emitter
from assay.transforms.expand_markers import without_markers

SQUARE = TensorType(F64, (3, 3))


class RandomProgram:
    """Every value is a small square matrix, so that any move can follow any other."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.symbols = 0
        self.graph = Emitter(GraphBuilder()).region([SQUARE] * 3, lambda b, *x: self.block(b, x, 2, depth=2))

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def block(self, b, inputs, count, depth):
        values = list(inputs)
        moves = [self.arithmetic, self.product, self.reduce, self.move, self.lookup, self.window]
        moves += [self.cond, self.loop, self.repeat] if depth else []
        for _ in range(self.rng.integers(1, 5)):
            x, y = self.pick(values[-2:]), self.pick(values)
            values.append(b.apply("sin", self.pick(moves)(b, x, y, depth - 1)))
        return [values[-1], *(self.pick(values) for _ in range(count - 1))]

    def index(self, b, x):
        """From 0 to 2. The weights keep equal elements from a tie that a small change would break."""
        scores = b.apply("add", b.reduce("sum", x, [0]), b.add(ops.Constant(self.rng.random(3))))
        return b.add(ops.Reduce("argmax", (0,)), scores)

    def arithmetic(self, b, x, y, depth):
        return b.apply(self.pick(["add", "subtract", "multiply", "logaddexp"]), x, y)

    def product(self, b, x, y, depth):
        return b.add(ops.Matmul(), x, y)

    def reduce(self, b, x, y, depth):
        kind, axis = self.pick(["sum", "prod", "max"]), self.pick([0, 1])
        x = b.apply("add", x, b.add(ops.Constant(self.rng.random((3, 3)))))
        if self.pick([False, True]):
            return b.add(ops.Scan(kind, axis), x)
        return b.apply("multiply", y, b.stretch(b.reduce(kind, x, [axis]), x.shape, [axis]))

    def move(self, b, x, y, depth):
        return b.add(ops.Concatenate(1), b.cut(b.transpose(x, (1, 0)), 1, 2, 2, -2), b.cut(y, 1, 1, 1))

    def lookup(self, b, x, y, depth):
        index = b.apply("subtract", b.add(ops.Constant(self.rng.integers(1, 4, 3))), self.index(b, y))
        return b.scatter(self.pick(["sum", "prod", "set"]), x, b.gather(y, b.flip(index, 0)), index)

    def window(self, b, x, y, depth):
        self.symbols += 1
        define = ops.DefineSize(f"at{self.symbols}")
        b.add_node(define, self.index(b, y))
        at = define.defines[0].dim
        start, count = self.pick([(at, 1), (at, 1), (0, at + 1)])
        return b.add(ops.Update((2 - at, 0), (1, 1)), x, b.cut(y, 0, start, count))

    def region(self, b, inputs, outputs, depth):
        return b.region([SQUARE] * inputs, lambda e, *values: self.block(e, values, outputs, depth))

    def cond(self, b, x, y, depth):
        op = ops.Cond(self.region(b, 2, 2, depth), self.region(b, 2, 2, depth))
        return self.pick(b.add_node(op, b.apply("equal", self.index(b, x), 1), x, y))

    def loop(self, b, x, y, depth):
        rows = b.reshape(b.add(ops.Concatenate(0), x, y), (2, 3, 3))
        op = ops.Loop(self.region(b, 4, 3, depth), 2, 2, 1, self.pick([False, True]))
        first, second, stack = b.add_node(op, x, self.pick([y, b.full(1, SQUARE)]), rows, y)
        return self.pick([first, second, b.reduce("sum", stack, [0])])

    def repeat(self, b, x, y, depth):
        turns = self.index(b, y)
        types = [turns.type, SQUARE, SQUARE]
        test = b.region(types, lambda e, left, *values: [e.apply("greater", left, 0)])
        body = b.region(
            types, lambda e, left, *v: [e.apply("subtract", left, 1), *self.block(e, v, 1, depth)]
        )
        return b.add_node(ops.While(test, body), turns, x, y)[1]


def seeds(quick, full):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(quick, full))]


@pytest.mark.parametrize("seed", seeds(8, 300))
def test_random_program(seed):
    graph, rng = RandomProgram(seed).graph, np.random.default_rng(seed)
    print(format_graph(graph))
    masks = rng.random((2, 5)) < 0.6
    check_gradient(graph, sample(graph.inputs, rng), rng)
    check_batching(graph, [sample(graph.inputs, rng) for _ in range(3)], masks[:, :3])
    backward, batched = gradient_graph(graph), batched_graph(graph, masks[0, :3], 3)
    check_batching(backward, [sample(backward.inputs, rng) for _ in range(3)], masks[:1])
    check_gradient(batched, sample(batched.inputs, rng), rng, order=1)


@pytest.mark.parametrize("seed", seeds(1, 60))
def test_random_program_compiles(seed):
    graph, rng = RandomProgram(seed).graph, np.random.default_rng(seed)
    graph = without_markers(gradient_graph(batched_graph(graph, [True, False, True], 4)))
    arrays = sample(graph.inputs, rng)
    for got, expected in zip(
        compile_graph(graph, strict=True).call(*arrays), run(graph, *arrays), strict=True
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-11, strict=True)
