"""Matmuls leave a counted loop where that is safe, and the results stay those of a Python loop."""

import numpy as np
import pytest

import assay
from assay.interpret import interpret
from assay.ir.regions import all_nodes
from assay.ir.verify import Verifier
from assay.ops import Loop, Matmul
from assay.passes.move_out_of_loops import move_out_of_loops, summed_outside
from assay.passes.remove_dead_code import remove_dead_code
from assay.tracing.arrays import Trace
from assay.transforms.expand_markers import without_markers

RNG = np.random.default_rng(0)
XS, W, U = (RNG.uniform(-1, 1, shape) for shape in ((5, 3, 6), (6, 6), (6, 6)))
START = RNG.uniform(-1, 1, (3, 6))


def recurrent(xs, start, w, u):
    return assay.scan(lambda h, x: (np.tanh(np.sin(x) @ w + h @ u),) * 2, start, xs, reverse=True)


def in_halves(xs, start, w, u):
    def step(h, x):
        return np.tanh(x + np.concatenate([h @ u[:, :3], np.sin(h) @ u[:, 3:]], axis=1) + w[0]), None

    return assay.scan(step, start, xs)[:1]


def gradient_of(function):
    return assay.grad(lambda *args: sum(np.sin(x).sum() for x in function(*args)), (0, 1, 2, 3))


def sum_that_is_read(xs, start, w, u):
    return assay.scan(lambda total, x: (total + x.T @ np.tanh(start + total[0]), None), w, xs)[:1]


def sum_that_is_stacked(xs, start, w, u):
    return assay.scan(lambda total, x: (total + x.T @ x, total), w, xs)


def sum_into_another_part(xs, start, w, u):
    def step(total, x):
        new = total.copy()
        new[:3] = total[3:] + x[:, :3].T @ x
        return new, None

    return assay.scan(step, w, xs)[:1]


def wide_rows(xs, start, w, u):
    wide = np.tile(w, 50)
    return assay.scan(lambda h, x: (h * (x @ wide).mean(), None), start, xs)[:1]


@pytest.mark.parametrize(
    ("function", "left_inside"),
    [
        (recurrent, 1),
        (gradient_of(recurrent), 2),
        (gradient_of(in_halves), 4),
        (sum_that_is_read, 1),
        (sum_that_is_stacked, 1),
        (sum_into_another_part, 1),
        (wide_rows, 1),
    ],
)
def test_what_moves(function, left_inside):
    with Trace() as trace:
        results = function(*(trace.array(x) for x in (XS, START, W, U)))
        graph = remove_dead_code(without_markers(trace.finish(list(results)).graph))
    moved = move_out_of_loops(graph)
    Verifier().verify(moved, set())
    inside = all_nodes(x for node in moved.nodes if isinstance(node.op, Loop) for x in node.op.body.nodes)
    assert sum(isinstance(node.op, Matmul) for node in inside) == left_inside
    for found, expected in zip(*(interpret(x, [XS, START, W, U]) for x in (moved, graph)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(
    ("function", "products"), [(gradient_of(recurrent), 2), (sum_that_is_read, 0), (sum_that_is_stacked, 0)]
)
def test_the_cost_model_is_told_of_the_sums_that_really_move(function, products):
    with Trace() as trace:
        results = function(*(trace.array(x) for x in (XS, START, W, U)))
        graph = remove_dead_code(without_markers(trace.finish(list(results)).graph))
    assert sum(isinstance(x.op, Matmul) for node in graph.nodes for x in summed_outside(node)) == products


def test_any_length_and_batch():
    function = gradient_of(recurrent)
    jitted = assay.jit(function, strict=True)
    for length, batch in ((5, 3), (4, 2), (0, 2), (1, 3)):
        args = XS[:length, :batch].copy(), START[:batch], W, U
        for found, expected in zip(jitted(*args), function(*args), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13)
