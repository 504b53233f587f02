from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from control_support import agrees, assert_same, growth, raises_here

import assay

X = np.array([1.0, -2.0, 3.0, 0.5], np.float32)
ROWS = np.arange(12, dtype=np.float32).reshape(4, 3) / 7
Pair = namedtuple("Pair", "count total")


@dataclass(frozen=True)
class Body:
    position: np.ndarray
    speed: np.ndarray
    name: str = "ball"

    def moved(self, push):
        return Body(self.position + self.speed, self.speed + push)


def test_cond_takes_either_branch():
    agrees(lambda flow, x: flow.cond(x.sum() > 0, np.exp, lambda y: y, x), (X,), (-X,), (X[:3],), (-X[:1],))


def test_cond_on_trees_and_closures():
    def program(flow, x, parts):
        return flow.cond(
            x[0] > 0,
            lambda p: {"a": p["a"] * x, "b": (Pair(1, x.sum()), None), "c": "same"},
            lambda p: {"c": "same", "b": (Pair(2, x.max()), None), "a": p["a"]},
            parts,
        )

    agrees(program, (X, {"a": X + 1}), (-X, {"a": X + 1}))


def test_a_python_number_takes_the_dtype_of_the_other_branch(mode):
    function = mode(lambda x: assay.cond(x[0] > 0, lambda: 0, lambda: x.sum()))
    assert_same([function(X), function(-X)], [np.float32(0), -X.sum()])


def test_an_untaken_branch_does_not_raise(mode):
    @mode
    def function(x, table, index, divisor):
        first = assay.cond(x[0] > 0, lambda: table[index] + table[7], lambda: x[0])
        return first, assay.cond(x[0] > 0, lambda: x * (1 / divisor), lambda: x)

    assert_same(function(-X, X, np.array(9), 0.0), (-X[0], -X))
    with pytest.raises(IndexError):
        function(X, X, np.array(1), 0.0)
    with pytest.raises(ZeroDivisionError):
        function(X, ROWS.ravel(), np.array(1), 0.0)
    assert_same(function(X, np.ones(9, np.float32), np.array(1), 0.5), (np.float32(2), X * 2))


def test_a_host_call_in_an_untaken_branch():
    @assay.jit
    def inverse(a):
        return assay.cond(np.linalg.det(a) != 0, np.linalg.inv, np.zeros_like, a)

    with pytest.warns(assay.AssayWarning):
        assert_same([inverse(np.ones((2, 2))), inverse(np.eye(2) * 2)], [np.zeros((2, 2)), np.eye(2) / 2])


def test_while_loop():
    def root(flow, a):
        def improve(state):
            return state[0] + 1, (state[1] + a / state[1]) / 2

        return flow.while_loop(lambda s: np.abs(s[1] ** 2 - a).max() > 1e-9, improve, (0, np.ones_like(a)))

    agrees(root, (np.array([2.0, 900.0]),), (np.ones(2),), (np.array([3.0, 4.0, 1e4]),))


def test_python_numbers_in_the_state_stay_weak():
    def program(flow, x, small, n):
        def body(state):
            i, rate, is_odd, y, z = state
            y = y * rate + (is_odd + (i > 1)) * 0.5 + 0.9**i + i / 2 - min(i, 2) + abs(-i) // 2
            return i + 1, rate * 0.5, i % 2 == 0, y, z + i**2 + (i >> 1 & 1) + int(rate * 9)

        return flow.while_loop(lambda state: state[0] < n, body, (0, 1.0, False, x, small))

    agrees(program, *((X, np.arange(3, dtype=np.int16), n) for n in (5, 0, 7, np.int32(3))))


def test_a_python_int_that_outgrows_64_bits_raises():
    @assay.jit(strict=True)
    def factorial(n):
        return assay.while_loop(lambda s: s[0] <= n, lambda s: (s[0] + 1, s[1] * s[0]), (1, 1))[1]

    assert factorial(20) == 2432902008176640000
    with raises_here(OverflowError, "over 64 bits"):
        factorial(21)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(reverse):
    def program(flow, h, xs):
        return flow.scan(lambda c, x: (np.tanh(c + x), c.sum() * x), h, xs, reverse=reverse)

    agrees(program, (X[:3], ROWS), (X[:3], ROWS[:2]), (X, ROWS.T), (X[:3], ROWS[:1]))


def test_scan_without_rows():
    def program(flow, n):
        return flow.scan(lambda c, _: ((c[1], c[0] + c[1]), c[0]), (0, 1), length=n)

    agrees(program, (10,), (3,), (30,))


def test_a_length_that_comes_from_data():
    def program(flow, x):
        def step(total, n):
            return flow.scan(lambda c, _: (c * x, None), total, length=n)[0], None

        return flow.scan(step, x, (x > 0) + 1)

    agrees(program, (X,), (-X,))


def test_scan_on_trees(mode):
    def step(body, row):
        return body.moved(row["push"] * row["by"][0]), Pair(1, body.position.sum())

    found = mode(lambda *args: assay.scan(step, *args))(Body(X[:3], X[1:]), {"push": ROWS, "by": [X]})
    body, totals = Body(X[:3], X[1:]), []
    for push, by in zip(ROWS, X, strict=True):
        totals.append(body.position.sum())
        body = body.moved(push * by)
    assert_same(found, (body, Pair(np.ones(4, np.int64), np.array(totals))))


@pytest.mark.parametrize("length", [0, 1, 2, 4])
def test_a_python_number_takes_the_dtype_that_the_body_gives(mode, length):
    xs = X[:length]
    found = mode(lambda xs: assay.scan(lambda c, x: (c + x, (c, np.ones(2, np.int8))), 0.0, xs))(xs)
    assert_same(found, (xs.sum(), (np.cumsum(xs) - xs, np.ones((length, 2), np.int8))))
    count = mode(lambda n: assay.while_loop(lambda c: c < n, lambda c: c + np.float32(1), 0))
    assert_same(count(length), np.float32(length))


def test_nested_control_flow():
    def program(flow, x, xs):
        def step(total, row):
            halved = flow.while_loop(lambda r: r.max() > 0.3, lambda r: r / 2, row)
            return flow.cond(row[0] > 0.5, lambda: total + halved, lambda: total - x[:3]), halved

        return flow.cond(x[0] > 0, lambda: flow.scan(step, np.zeros(3, x.dtype), xs), lambda: (x[1:], xs))

    agrees(program, (X, ROWS), (-X, ROWS), (X, ROWS[:3]), (X, ROWS[1:3]))


def test_sizes_that_are_found_equal_inside_a_region():
    def program(flow, a, b, xs):
        return flow.scan(lambda c, x: (flow.cond(x > 0, lambda: c + b, lambda: b * 2), c * b), a, xs)

    agrees(program, *((np.ones(n), np.arange(n) / 3, X[:m]) for n, m in ((2, 4), (3, 3), (5, 2), (1, 4))))


def test_sizes_from_data_inside_a_region():
    agrees(lambda flow, xs: flow.scan(lambda c, x: (c + x[x > 0.5].sum(), None), 0.0, xs), (ROWS,), (-ROWS,))


def test_values_from_outside_never_go_stale():
    settings = {"gain": 2.0, "shift": X.copy(), "fixed": assay.constant(X)}

    def function(x):
        def step(c, _):
            return c * settings["gain"] + settings["shift"] + settings["fixed"], None

        return assay.scan(step, x, length=2)[0] + settings["fixed"] + settings["shift"]

    fast = assay.jit(function, strict=True)
    assert_same(fast(X), function(X))
    settings["gain"] = 3.0
    settings["shift"] += 1
    assert_same(fast(X), function(X))


def test_one_native_call_for_any_trip_count_and_length():
    @assay.jit(strict=True)
    def function(xs, limit):
        total, ys = assay.scan(lambda c, x: (assay.cond(x > 1, np.add, np.subtract, c, x), c), 0.0, xs)
        return assay.while_loop(lambda y: y < limit, lambda y: y * 2 + 1, np.abs(total)), ys

    calls = [(np.arange(float(n)), 10.0**n) for n in (3, 4, 9, 1, 0, 40)]
    assert growth("compiles", function, *calls[:2]) == 2
    assert [growth(name, function, *calls) for name in ("traces", "host_calls", "fallbacks")] == [0, 0, 0]
    for args in calls:
        assert_same(function(*args), function.__wrapped__(*args))
    report = assay.explain(function, *calls[0])
    assert report.kernels and not report.host_calls and not report.fallback


def test_an_index_out_of_range_in_a_loop(mode):
    total = mode(lambda x, n: assay.scan(lambda c, i: (c + x[i], None), 0.0, range(n))[0])
    assert total(X, 4) == X.sum()
    with pytest.raises(IndexError):
        total(X, 5)


def test_plain_control_flow_gets_real_arrays():
    seen = []
    assay.scan(lambda c, x: (assay.cond(x > 0, seen.append, seen.append, type(x)), None), None, X)
    assert seen == [np.float32] * 4


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x: assay.scan(lambda c, r: (c[1:], r), x, x), TypeError, r"shape \(4,\).*shape \(3,\)"),
        (lambda x: assay.scan(lambda c, r: (c + x, r), 0.0, x), TypeError, "starts as a Python float"),
        (lambda x: assay.scan(lambda c, r: ((c, c), r), x, x), TypeError, "comes back as a tuple of 2"),
        (lambda x: assay.scan(lambda c, r: c, x, x), TypeError, "must return a pair"),
        (lambda x: assay.scan(lambda c, r: (c, r), x, (x, x[1:])), ValueError, r"len\(xs\[1\]\) is 3"),
        (lambda x: assay.scan(lambda c, r: (c, r), x, x, length=2), ValueError, "length is 2"),
        (lambda x: assay.scan(lambda c, r: (c, r), x, length=-1), ValueError, "not be negative"),
        (lambda x: assay.scan(lambda c, r: (c, r), x), TypeError, "give the number of steps"),
        (lambda x: assay.scan(lambda c, r: (c, r), x, [1.0, 2.0]), TypeError, "no axis to scan"),
        (lambda x: assay.scan(lambda c, r: (c, r), {"f": len}, x), TypeError, r"carry\['f'\] is a"),
        (
            lambda x: assay.while_loop(
                lambda s: s["a"][0] < 2, lambda s: {"a": s["a"] + np.ones(4)}, {"a": x}
            ),
            TypeError,
            r"state\['a'\] must keep its type.*float32.*float64",
        ),
        (lambda x: assay.while_loop(lambda s: s > 0, np.negative, x), TypeError, "must be one bool"),
        (lambda x: assay.cond(x > 0, np.exp, np.sin, x), TypeError, "must be one bool"),
        (lambda x: assay.cond(x[0] > 0, x, np.sin), TypeError, "if_true must be a function"),
    ],
)
def test_mistakes(mode, function, kind, words):
    with raises_here(kind, words):
        mode(function)(X)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda x: x[1:], r"shape \(4,\) if true, and float32 with shape \(3,\) if false"),
        (lambda x: x > 0, "float32.*bool"),
        (lambda x: (x, x), "a tuple of 2 if false"),
    ],
)
def test_branches_that_differ(other, words, strict):
    with raises_here(TypeError, words):
        assay.jit(lambda x: assay.cond(x[0] > 0, np.exp, other, x), strict=strict)(X)
