"""Finite differences and Python loops, against which transformed graphs are compared."""

import itertools

import numpy as np

from assay.interpret import interpret
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.size import Symbol, evaluate
from assay.ir.verify import Verifier
from assay.transforms.expand_markers import without_markers
from assay.transforms.grad import differentiate
from assay.transforms.vmap import batch

SIZES = {Symbol("n"): 4, Symbol("m"): 3, Symbol("zero"): 0, Symbol("many"): 3}


def floats(values):
    return [position for position, x in enumerate(values) if x.dtype.is_float]


def gradient_graph(graph, wanted=None, flowing=None):
    """Takes the inputs and a gradient for each flowing output. Gives the wanted inputs' gradients."""
    builder = GraphBuilder()
    inputs = [builder.input(x.type) for x in graph.inputs]
    flowing = floats(graph.outputs) if flowing is None else flowing
    given = {position: builder.input(graph.outputs[position].type) for position in flowing}
    _, pull_back = differentiate(builder, graph, inputs, floats(inputs) if wanted is None else wanted)
    return builder.finish(pull_back([given.get(position) for position in range(len(graph.outputs))]))


def batched_graph(graph, is_batched, size):
    builder = GraphBuilder()
    inputs = [
        builder.input(TensorType(x.dtype, (size, *x.shape)) if flag else x.type)
        for x, flag in zip(graph.inputs, is_batched, strict=True)
    ]
    return builder.finish(batch(builder, graph, inputs, is_batched, size))


def run(graph, *arrays, sizes=SIZES):
    plain = without_markers(graph)
    Verifier().verify(plain, sizes)
    return interpret(plain, arrays, sizes)


def sample(values, rng, low=-1.0, high=1.0, sizes=SIZES):
    """Integers are small, and some are no index of a short axis."""
    arrays = []
    for x in values:
        shape = [evaluate(dim, sizes) for dim in x.shape]
        data = rng.uniform(low, high, shape) if x.dtype.is_float else rng.integers(-1, 5, shape)
        arrays.append(np.asarray(data > 1 if x.dtype.kind == "b" else data).astype(x.dtype.numpy))
    return arrays


def check_gradient(graph, arrays, rng, order=2, sizes=SIZES, **choices):
    """Compares with central differences along a random direction in each input."""
    wanted = choices.get("wanted", floats(graph.inputs))
    flowing = choices.get("flowing", floats(graph.outputs))
    weights = sample([graph.outputs[position] for position in flowing], rng, sizes=sizes)
    backward, plain = gradient_graph(graph, wanted, flowing), without_markers(graph)

    def loss(position, change):
        moved = [x + change if i == position else x for i, x in enumerate(arrays)]
        outputs = interpret(plain, moved, sizes)
        return sum(np.sum(outputs[i] * weight) for i, weight in zip(flowing, weights, strict=True))

    for position, g in zip(wanted, run(backward, *arrays, *weights, sizes=sizes), strict=True):
        assert g.shape == arrays[position].shape
        step = 1e-6 * rng.uniform(-1, 1, g.shape)
        expected = (loss(position, step) - loss(position, -step)) / 2
        room = 1e-6 * np.abs(g * step).sum() + 1e-12 * (1 + abs(loss(position, 0)))
        assert abs(np.sum(g * step) - expected) <= room, f"input {position}, {order - 1} orders to go"
    if order > 1:
        check_gradient(backward, [*arrays, *weights], rng, order - 1, sizes)


def check_batching(graph, elements, masks=None, sizes=SIZES):
    """`elements` has the inputs of each element. Where an input is not batched, all use the first's."""
    count = len(graph.inputs)
    if masks is None:
        masks = itertools.product([False, True], repeat=count)
        if count > 3:
            masks = [[True] * count, *np.eye(count, dtype=bool).tolist()]
    plain = without_markers(graph)
    for size, mask in zip(itertools.cycle([len(elements), Symbol("many").dim]), masks):
        rows = [[(row if flag else elements[0])[i] for i, flag in enumerate(mask)] for row in elements]
        expected = zip(*(interpret(plain, row, sizes) for row in rows), strict=True)
        stacks = [np.stack([row[i] for row in rows]) if flag else rows[0][i] for i, flag in enumerate(mask)]
        got = run(batched_graph(graph, mask, size), *stacks, sizes={**sizes, Symbol("many"): len(elements)})
        for x, y in zip(got, expected, strict=True):
            np.testing.assert_allclose(x, np.stack(y), rtol=1e-10, atol=1e-12, strict=True, err_msg=str(mask))
