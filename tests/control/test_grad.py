import functools
import math
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from control_support import assert_same, growth, raises_here, slope

import assay

X = np.array([1.0, -2.0, 3.0, 0.5])
Layer = namedtuple("Layer", "w b")
SCALE = 2.0


@dataclass
class Model:
    w: np.ndarray
    name: str = "model"

    def loss(self, x):
        return np.sum(self.w * x**2)


def scaled(x):
    return SCALE * np.sum(x**2)


SCALED_GRADIENT = assay.grad(scaled)


@pytest.mark.parametrize("n", [1, 17, 64])
def test_gradient_of_an_untaken_branch(mode, n):
    gradient = mode(assay.grad(lambda x: np.where(x > 0, np.sqrt(x), 2 * x).sum()))
    assert_same(gradient(np.full(n, -4.0)), np.full(n, 2.0), 0)


@pytest.mark.parametrize("n", [1, 17, 64])
def test_second_derivative_where_the_first_is_zero(mode, n):
    first = assay.grad(lambda x: (np.sin(x) ** 2).sum())
    assert_same(mode(assay.grad(lambda x: first(x).sum()))(np.zeros(n)), np.full(n, 2.0), 0)


@pytest.mark.parametrize("n", [1, 4, 17, 64])
def test_gradient_through_an_overwrite(mode, n):
    def function(x):
        y = x.copy()
        y[1:3] = 7
        return y.sum()

    assert_same(mode(assay.grad(function))(np.ones(n)), np.array([1.0, 0, 0, *[1] * n][:n]), 0)


def test_python_floats(mode):
    assert_same(mode(assay.grad(np.sin))(0.5), np.cos(0.5))
    assert_same(
        mode(assay.grad(assay.grad(lambda x: x**3 + x**0.5 + math.exp(x))))(4.0), 24 - 1 / 32 + np.exp(4)
    )
    small = X.astype(np.float32)
    assert_same(
        mode(assay.value_and_grad(lambda s: (s * small).sum()))(2.0), (np.float32(5), np.float64(2.5))
    )
    assert_same(mode(assay.value_and_grad(lambda x: 3.0))(X), (3.0, np.zeros(4)))


def test_gradients_are_like_their_arguments(mode):
    def function(tree, k, scale):
        return (tree["layers"][0].w.sum() * tree["layers"][0].b + tree["model"].loss(k)) * scale

    tree = {
        "layers": [Layer(np.ones((2, 3), np.float16).T, np.float32(3))],
        "model": Model(X),
        "unused": (np.array(1.0), None, 2.0),
    }
    expected = {
        "layers": [Layer(np.full((3, 2), 6, np.float16), np.float32(12))],
        "model": Model(np.full(4, 18.0)),
        "unused": (np.array(0.0), None, np.float64(0)),
    }
    assert_same(mode(assay.grad(function))(tree, 3, scale=2.0), expected)
    assert_same(mode(assay.grad(function, (-1, 0)))(tree, 3, 2.0), (np.float64(18 + 22.5), expected))


def test_aux(mode):
    def function(x, label):
        y = x * x
        return y.sum(), {"y": y, "part": y[1:], "best": y.argmax(), "label": label, "top": float(y.max())}

    aux = function(X, "a")[1]
    assert_same(mode(assay.grad(function, has_aux=True))(X, "a"), (2 * X, aux))
    assert_same(mode(assay.value_and_grad(function, has_aux=True))(X, "a"), ((X @ X, aux), 2 * X))


def test_a_new_attribute_of_a_namespace_is_seen(mode):
    gradient, params = mode(assay.grad(lambda p: p.w @ p.w)), SimpleNamespace(w=X)
    assert_same(vars(gradient(params)), {"w": 2 * X})
    params.b = 1.0
    assert_same(vars(gradient(params)), {"w": 2 * X, "b": np.float64(0)})


def test_results_are_the_callers_own(mode):
    one, other = mode(assay.grad(lambda a, b: (a + b).sum(), (0, 1)))(X, X)
    one += 1
    assert_same((one, other), (np.full(4, 2.0), np.ones(4)))


def test_one_array_as_an_argument_and_in_the_closure(mode):
    assert_same(mode(lambda x: assay.grad(lambda y: x @ y)(x))(X), X)
    # The inner derivative must not take the outer variable for its own.
    assert mode(assay.grad(lambda x: x * assay.grad(lambda y: x + y)(x)))(3.0) == 1


def test_only_the_differentiated_argument_is_a_copy(mode):
    def function(x, running):
        x *= x
        running[1:] += x[1:]
        return running.sum()

    x, running = X.copy(), np.ones(4)
    assert_same(mode(assay.grad(function))(x, running), 2 * X * [0, 1, 1, 1])
    assert_same((x, running), (X, 1 + X * X * [0, 1, 1, 1]))


def test_every_way_to_reach_a_transformed_function(monkeypatch):
    @assay.jit(strict=True)
    def function(x, given, model):
        inner = assay.grad(assay.jit(scaled))(x)
        return (
            SCALED_GRADIENT(x),
            given(x),
            inner,
            assay.grad(model.loss)(x),
            assay.grad(Model.loss)(model, x).w,
        )

    for scale in (2.0, 5.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        model = Model(X * scale)
        found = function(X, assay.grad(functools.partial(scaled)), model)
        assert_same(found, (2 * scale * X, 2 * scale * X, 2 * scale * X, 2 * model.w * X, X * X))
        assert_same(assay.grad(assay.jit(scaled))(X), 2 * scale * X)
    assert growth("traces", function, (X, assay.grad(functools.partial(scaled)), Model(X))) == 0
    assert_same(function(X, assay.value_and_grad(functools.partial(scaled)), model)[1], (scaled(X), 10 * X))
    assert SCALED_GRADIENT.__name__ == "scaled"


def through_scan_and_cond(x):
    def step(c, value):
        c = assay.cond(value > 0, lambda: np.sin(c) * value, lambda: c + x.mean())
        return c, c * c

    last, ys = assay.cond(x[0] > 0, lambda: assay.scan(step, 1.0, x, reverse=True), lambda: (x[0], x * x))
    return last + ys @ x


def through_while(x):
    def body(state):
        i, out = state
        out[i] = np.tanh(out[i - 1]) * x[i]
        return i + 1, out

    return assay.while_loop(lambda state: state[0] < len(x), body, (0, np.ones_like(x)))[1].sum()


def through_a_closed_over_update(x):
    total = np.ones(len(x))
    assay.scan(lambda c, value: (c, np.multiply(total, np.cos(x * value), out=total)), None, x)
    return total.sum()


def through_new_arrays(x):
    grid = np.zeros((2, len(x)))
    grid[0], grid[1, ::2] = np.asarray(x), np.array([x[0], x[-1]]).prod()
    return (grid.T @ grid).sum() + x[x > 0].sum() ** 2 + float(x[1]) * math.sin(x[0])


@pytest.mark.parametrize(
    "function", [through_scan_and_cond, through_while, through_a_closed_over_update, through_new_arrays]
)
def test_against_finite_differences(mode, function):
    gradient = mode(assay.grad(function))
    for x in (X, -X, X[:3], np.linspace(1, -2, 6)):
        assert_same(gradient(x), slope(function, x))


def test_second_derivatives_through_control_flow(mode):
    def along(x):
        return assay.grad(through_scan_and_cond)(x) @ X

    assert_same(mode(assay.grad(along))(X), slope(along, X))


def test_grad_inside_a_loop(mode):
    def descend(x):
        return assay.scan(lambda y, _: (y - 0.1 * SCALED_GRADIENT(y), None), x, length=3)[0]

    assert_same(mode(descend)(X), X * 0.6**3)


def test_stop_gradient(mode):
    def function(x):
        held = assay.stop_gradient({"x": x, "first": float(x[0])})
        return (x * held["x"]).sum() * held["first"]

    assert_same(mode(assay.value_and_grad(function))(X), (X @ X, X))
    assert_same(mode(assay.grad(lambda x: assay.grad(function)(x).sum()))(X), np.zeros(4))
    assert_same(mode(function)(X), X @ X)


@assay.custom_gradient
def softplus(x):
    y = np.log1p(np.exp(x))
    return y, lambda g: g * (1 - np.exp(-y))


@assay.custom_gradient
def split(x, gain, count, *, shift):
    def backward(first, second):
        return SCALE * (first + second), None, None

    return (x * gain * count + shift, x[::-1]), backward


def test_custom_gradient(mode):
    total = assay.grad(lambda x: softplus(x).sum())
    logistic = 1 / (1 + np.exp(-X))
    assert_same(mode(softplus)(X), np.logaddexp(0, X))
    assert_same(mode(total)(np.array([0.0, 1000.0])), np.array([0.5, 1.0]))
    assert_same(mode(assay.grad(lambda x: total(x).sum()))(X), logistic * (1 - logistic))
    assert_same(mode(assay.vmap(assay.grad(softplus)))(X), logistic)
    assert_same(mode(assay.grad(lambda x: assay.vmap(softplus)(x).sum()))(X), logistic)
    in_scan = assay.grad(lambda x: assay.scan(lambda c, value: (c + softplus(value), None), 0.0, x)[0])
    assert_same(mode(in_scan)(X), logistic)


def test_custom_gradient_of_several_arguments_and_results(mode, monkeypatch):
    gradient = mode(assay.grad(lambda x, gain: split(x, gain, 3, shift=1.0)[0] @ X, (0, 1)))
    for scale in (2.0, 7.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert_same(gradient(X, 0.5), (scale * X, np.float64(0)))


@assay.custom_gradient
def reversed_copy(x):
    return x[::-1], lambda g: reversed_copy(g)


def test_a_backward_function_may_call_its_own_function(mode):
    first = assay.grad(lambda x: reversed_copy(x) @ x**2)
    assert_same(mode(first)(X), X[::-1] ** 2 + 2 * X * X[::-1])
    assert_same(mode(assay.grad(lambda x: first(x) @ X))(X), slope(lambda x: first(x) @ X, X))


def _with_backward(backward):
    return assay.grad(lambda x: assay.custom_gradient(lambda a, b: (a * b, backward))(x, x).sum())


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (assay.grad(lambda x: x * 2), r"one float, not float64 with shape \(4,\); sum"),
        (assay.grad(lambda x: x.argmax()), "one float, not int64"),
        (assay.grad(lambda x: (x.sum(), x)), "pass has_aux=True"),
        (assay.grad(lambda x: None), "one float, not None"),
        (assay.grad(lambda x: x.sum(), has_aux=True), r"must return \(value, aux\)"),
        (lambda x: assay.grad(np.sum)(x.astype(np.int32)), "argument 0, which is int32"),
        (lambda x: assay.grad(np.sin)(1), "which is a Python int; make it a float"),
        (lambda x: assay.grad(len)({"n": 3, "x": x}), r"argument 0\['n'\]"),
        (assay.grad(np.sum, 1), "argnums names argument 1"),
        (lambda x: assay.grad(np.sum, 0.0), "argnums must be an int"),
        (lambda x: assay.grad(x), "must be a function"),
        (_with_backward(lambda g: g), "one gradient for each of the 2 arguments"),
        (_with_backward(lambda g: (g, g[1:])), r"gradient of argument\[1\] is float64 with shape \(3,\)"),
        (assay.custom_gradient(lambda x: x), r"must return \(result, backward"),
        (
            assay.grad(lambda x: assay.custom_gradient(lambda y: (x @ y, lambda g: g * y))(x)),
            "not one of its",
        ),
        (assay.grad(lambda x: np.linalg.svdvals(np.outer(x, x)).sum()), "svdvals"),
    ],
)
def test_mistakes(mode, function, words):
    with raises_here(TypeError, words):
        mode(lambda x: function(x))(X)


def test_a_value_that_escapes(mode):
    def function(x):
        kept = []

        def loss(y):
            kept.append(y * 2)
            return y.sum()

        return assay.grad(loss)(x) + kept[0]

    with raises_here(RuntimeError, "used after the function given to assay.grad"):
        mode(function)(X)
