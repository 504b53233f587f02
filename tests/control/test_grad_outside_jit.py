"""Outside `jit`, `grad` takes Python's own control flow and side effects."""

import math

import numpy as np
import pytest
from control_support import assert_same, growth, raises_here, slope

import assay

X = np.array([1.1, -2.0, 3.0, 0.5])
CALLS = 0


@pytest.fixture(params=["pure", "logging"])
def gradient_of(request):
    """`grad`, also of a twin with a side effect, which must then happen once a call."""

    def logging_gradient(function):
        def logged(x):
            log.append(None)
            return function(x)

        def gradient(x):
            log.clear()
            result = assay.grad(logged)(x)
            assert len(log) == 1
            return result

        log = []
        return gradient

    return assay.grad if request.param == "pure" else logging_gradient


def branches(x):
    total = 0.0
    for value in x:
        total = total + (value**2 if value > 0 else max(value, x[0], -1.5))
    return total * x[int(x.argmax())]


def iterates(x):
    root = np.ones_like(x)
    while np.abs(root * root - x * x).max() > 1e-12:
        root = (root + x * x / root) / 2
    return root.sum()


def converges(x):
    y = x
    while not np.allclose(y, 0, atol=0.1):
        y = y / 2
    return y @ y


def looks_at_a_size(x):
    positive = x[x > 0]
    return positive.sum() / len(positive) + (x[0] if positive.size > 2 else x[1])


def fills_a_new_array(x):
    out = np.ones(3)
    out[1:] *= x[:2]
    return out.prod()


def indexes_real_arrays(x):
    return X[x.argmax()] * (X[x > 0].sum() * x).sum() + [x[0], x[1] ** 2][(x[0] > 0).astype(int)]


def uses_control_flow(x):
    def step(c, value):
        return (c * value if value > 0 else c + value), assay.cond(c > 0, np.sin, np.cos, c)

    last, ys = assay.scan(step, 1.0, x)
    last = assay.while_loop(lambda y: abs(y) > 0.3, lambda y: y / 2, last)
    last += assay.scan(step, 0.5, x[x > 0])[0]
    return last + assay.vmap(lambda y: y * y if y > 0 else y)(ys).sum()


def differentiates(x):
    return assay.grad(branches)(x) @ x


@assay.jit(strict=True)
def cube(x):
    return x**3


def calls_a_jitted_method(x):
    return {"f": cube}["f"](x).sum() * cube(X).sum()


@pytest.mark.parametrize(
    "function",
    [
        branches,
        iterates,
        converges,
        looks_at_a_size,
        fills_a_new_array,
        indexes_real_arrays,
        uses_control_flow,
        differentiates,
        calls_a_jitted_method,
    ],
)
def test_python_control_flow(gradient_of, function):
    for x in (X, -X):
        assert_same(gradient_of(function)(x), slope(function, x))


def test_a_python_float_steers_python(gradient_of):
    gradient = gradient_of(lambda x: max(x, 0) ** 2 if x < 5 else -x)
    assert [gradient(x) for x in (3.0, 6.0)] == [6, -1]


def _filled(x):
    out = np.zeros(2)
    out[0] = np.sum([x[0], np.float64(x[1])]) * math.sin(x[2])
    return out + np.array([x[3], 1.0])


def prints_and_fills(x):
    loss = _filled(x).prod()
    print(f"{loss:.3f}", x, float(assay.stop_gradient(loss)) > 9)
    return loss


def test_print_happens_once(capsys):
    found = assay.grad(prints_and_fills)(X)
    assert capsys.readouterr().out == f"{_filled(X).prod():.3f} {X} False\n"
    assert_same(found, slope(prints_and_fills, X))


def test_state_changes_once(monkeypatch):
    class Norm:
        mean = np.zeros(4)

        def __call__(self, x):
            global CALLS
            CALLS += 1
            self.mean = 0.5 * self.mean + assay.stop_gradient(x)
            return self.mean @ x

    monkeypatch.setitem(globals(), "CALLS", 0)
    gradient = assay.grad(Norm())
    assert_same([gradient(X), gradient(X), CALLS], [X, 1.5 * X, 2])


def test_a_buffer_that_is_refilled_and_random_draws():
    buffer, rng = np.empty(4), np.random.default_rng(0)

    def loss(x):
        total = 0.0
        for _ in range(3):
            rng.random(out=buffer)
            total += buffer @ x * (1 if rng.random() > 0.5 else -1)
        return total

    draws = np.random.default_rng(0).random((3, 5))
    assert_same(assay.grad(loss)(X), np.where(draws[:, 4] > 0.5, 1, -1) @ draws[:, :4])


def test_a_training_loop_compiles_nothing_and_sees_new_data():
    target, w = np.zeros(4), X

    def train(w):
        target[:] += 1
        assert_same(assay.grad(lambda w: ((w - target) ** 2).sum())(w), 2 * (w - target))

    assert growth("compiles", train, (w,), (w * 2,), (w * 3,)) == 0


def test_under_a_fallback_and_when_disabled(monkeypatch):
    with pytest.warns(assay.AssayWarning, match="plain Python"):
        assert_same(assay.jit(assay.grad(branches))(X), slope(branches, X))
    monkeypatch.setenv("ASSAY_DISABLE", "1")
    assert_same(assay.jit(assay.grad(branches), strict=True)(X), slope(branches, X))


def test_a_custom_gradient_may_call_any_code():
    from scipy.linalg import solve_triangular

    a, seen = np.tri(4) + np.eye(4), []

    @assay.custom_gradient
    def solve(b):
        def backward(g):
            seen.append(g)
            return solve_triangular(a.T, g) if g.any() else None

        return solve_triangular(a, b, lower=True), backward

    assert_same(assay.grad(lambda x: solve(x) @ X if solve(x).any() else 0.0)(X), np.linalg.solve(a.T, X))
    assert_same(seen, [X])


class Holder:
    def __init__(self):
        self.array = np.zeros(4)

    def store(self, x):
        self.array[0] = x[0]
        return self.array.sum()

    def add(self, x):
        self.array += x
        return self.array.sum()


def _foreign(x):
    from scipy.linalg import norm

    return norm(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: float(x[0]) * 2,
        lambda x: math.atan(x[0]),
        lambda x: sum(x.tolist()),
        lambda x: complex(x[0]).real,
        _foreign,
        Holder().store,
        Holder().add,
    ],
)
def test_a_gradient_is_never_lost_in_silence(function):
    def with_effect(x):
        print(end="")
        return function(x)

    with raises_here(TypeError, "which have no gradient.*stop_gradient"):
        assay.grad(with_effect)(X)


def test_the_users_own_errors_come_through():
    with pytest.raises(KeyError, match="missing"):
        assay.grad(lambda x: {}["missing"])(X)
    with raises_here(IndexError, "out of bounds"):
        assay.grad(lambda x: x[np.array([1, 9])].sum())(X)
