from dataclasses import dataclass

import numpy as np
import pytest
from control_support import agrees, assert_same, growth, raises_here, slope

import assay

RNG = np.random.default_rng(0)
CUBE, ROWS, X = RNG.normal(size=(3, 4, 5)), RNG.normal(size=(4, 3)), RNG.normal(size=3)


@dataclass
class Affine:
    w: np.ndarray
    b: np.ndarray

    def __call__(self, x):
        return x @ self.w + self.b


@pytest.mark.parametrize(("axis", "out"), [(0, 0), (1, -1), (-1, 1), (2, 2)])
def test_axes(mode, axis, out):
    expected = np.stack([part.T @ part for part in np.moveaxis(CUBE, axis, 0)], out)
    assert_same(mode(assay.vmap(lambda a: a.T @ a, axis, out))(CUBE), expected)


def test_trees_and_prefixes(mode):
    def function(layer, parts, power, *, shift):
        y = layer(parts["x"]) ** power * parts["gains"][1] + shift
        return {"y": y, "pair": (y[0], 2.0), "same": parts["gains"][0] * 2, "none": None}

    in_axes = (Affine(1, None), {"gains": (None, 0), "x": 0}, None)
    out_axes = {"y": 1, "pair": 0, "same": None, "none": 0}
    found = mode(assay.vmap(function, in_axes, out_axes))(
        Affine(CUBE, CUBE[0, 0]), {"x": ROWS, "gains": [X, ROWS[:, 0]]}, 2, shift=ROWS[:, 1]
    )
    y = (np.einsum("bi,ibo->ob", ROWS, CUBE) + CUBE[0, 0, :, None]) ** 2 * ROWS[:, 0] + ROWS[:, 1]
    assert_same(found, {"y": y, "pair": (y[0], np.full(4, 2.0)), "same": X * 2, "none": None})


def test_nested(mode):
    distances = assay.vmap(assay.vmap(lambda a, b: np.abs(a - b).sum(), (None, 0)), (0, None))
    assert_same(mode(distances)(ROWS, CUBE[:, 0].T), np.abs(ROWS[:, None] - CUBE[:, 0].T).sum(-1))


def test_any_batch_size_after_two_compiles():
    function = assay.jit(assay.vmap(lambda row, w: row[row.argmax()] * w, (0, None)), strict=True)
    batches = [RNG.normal(size=(n, 3)) for n in (2, 5, 1, 0, 33)]
    assert growth("compiles", function, *((rows, X) for rows in batches)) == 2
    for rows in batches:
        assert_same((function(rows, X), function.__wrapped__(rows, X)), (np.outer(rows.max(1), X),) * 2)


def test_control_flow_differs_between_elements():
    def program(flow, rows):
        def one(row):
            count, row = flow.while_loop(
                lambda s: s[1] @ s[1] > 0.1, lambda s: (s[0] + 1, s[1] / 2), (0, row)
            )
            row = flow.cond(row[0] > 0, np.exp, np.negative, row)
            return flow.scan(lambda c, x: (c + x, c * count), np.float64(0), row)[1]

        return flow.vmap(one)(rows)

    agrees(program, (ROWS,), (ROWS[:2] * 9,))


def test_updating_a_row_updates_the_argument():
    def program(flow, rows):
        def one(row):
            row[1:] += row[0]
            return row * 2

        return flow.vmap(one)(rows.T)

    agrees(program, (ROWS,))


def test_grad_of_vmap(mode):
    def loss(w):
        return assay.vmap(lambda row: np.tanh(row @ w) * w)(ROWS).sum()

    assert_same(mode(assay.grad(loss))(X), slope(loss, X))


def test_what_cannot_be_traced_runs_in_a_loop():
    seen = []

    def function(row, scale):
        seen.append(row[0])
        return (row * scale if row[0] > 0 else -row), scale

    found = assay.vmap(function, (0, None), (1, None))(ROWS, 2.0)
    assert_same((found, seen), ((np.where(ROWS[:, 0] > 0, 2 * ROWS.T, -ROWS.T), 2.0), list(ROWS[:, 0])))
    slopes = assay.vmap(assay.grad(lambda x: x * x if x > 0 else -x))(X)
    assert_same(slopes, np.where(X > 0, 2 * X, -1))


def test_each_element_draws_its_own_numbers():
    rng = np.random.default_rng(0)
    noisy = assay.vmap(lambda row: row + rng.random(3))
    with pytest.warns(assay.AssayWarning, match="host call"):
        found = np.array([noisy(ROWS), assay.jit(noisy)(ROWS)])
    assert_same(found, ROWS + np.random.default_rng(0).random((2, 4, 3)))


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x: assay.vmap(np.add)(x, x.T), ValueError, "argument 0 is 4, but axis 0 of argument 1 is 3"),
        (assay.vmap(np.sin, 2), ValueError, "axis 2 of argument 0, which has 2 axes"),
        (lambda x: assay.vmap(np.add)(x, 1.0), ValueError, "None passes it whole"),
        (assay.vmap(np.sin, (0, 0)), ValueError, "in_axes has 2 items"),
        (assay.vmap(np.sin, None), ValueError, "no argument is mapped"),
        (assay.vmap(np.sin, ((0, 0),)), ValueError, "in_axes has a tuple of 2"),
        (assay.vmap(np.sin, 0.5), TypeError, "ints and None"),
        (assay.vmap(np.sin, 0, 2), ValueError, "out_axes names axis 2"),
        (assay.vmap(np.sin, 0, None), ValueError, "not the same for all elements"),
        (assay.vmap(lambda row: row[row > 0.2]), ValueError, "size"),
    ],
)
def test_mistakes(mode, function, kind, words):
    with raises_here(kind, words):
        mode(lambda x: function(x))(ROWS)
