"""Branches, loops, errors, host calls and sizes that depend on data, inside one native call."""

import gc

import numpy as np
import pytest

import assay
from assay.compile import compile_graph
from assay.interpret import interpret
from assay.ir.text import parse_graph

COLLATZ = """
def main(x: i64[n], limit: i64):
    def test(x: i64[n], steps: i64, limit: i64):
        more = elementwise(steps, limit, function='less')
        return more
    def body(x: i64[n], steps: i64, limit: i64):
        one = constant(value=i64(1))
        total = reduce(x, kind='sum', axes=(0,))
        low = elementwise(total, one, function='bitwise_and')
        odd = convert(low, dtype=bool)
        def grow(x: i64[n]):
            back = slice(x, starts=(n - 1,), shape=(n,), steps=(-1,))
            y = scan(back, kind='sum', axis=0)
            return y
        def keep(x: i64[n]):
            return x
        y = cond(odd, x, if_true=grow, if_false=keep)
        z = elementwise(y, steps, function='add')
        count = elementwise(steps, one, function='add')
        return z, count
    zero = constant(value=i64(0))
    y, steps = while_loop(x, zero, limit, test=test, body=body)
    return y, steps
"""


@pytest.mark.parametrize("limit", [0, 1, 9])
def test_a_branch_inside_a_loop(limit):
    graph = parse_graph(COLLATZ)
    call, before = compile_graph(graph).call, assay.stats()["host_calls"]
    for length in (1, 7, 100_001):
        args = [np.arange(length) % 5 + 1, np.array(limit)]
        for result, expected in zip(call(*args), interpret(graph, args), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)
    assert assay.stats()["host_calls"] == before


def test_a_loop_may_swap_its_state():
    graph = parse_graph("""
def main(a: i64, b: i64):
    def test(a: i64, b: i64):
        more = convert(b, dtype=bool)
        return more
    def body(a: i64, b: i64):
        rest = elementwise(a, b, function='remainder')
        return b, rest
    x, y = while_loop(a, b, test=test, body=body)
    return x""")
    assert compile_graph(graph).call(np.array(1071), np.array(462)) == (21,)


def test_slice_bounds_from_data_and_errors_from_compiled_code():
    call = compile_graph(
        parse_graph("""
def main(x: f32[n], start: i64):
    length = size_value(size=n)
    inside = elementwise(start, length, function='less_equal')
    require(inside, raises='IndexError', message='start is past the end')
    define_size(start, symbol='k')
    rest = slice(x, starts=(k,), shape=(n - k,), steps=(1,))
    running = scan(rest, kind='sum', axis=0)
    back = slice(running, starts=(n - k - 1,), shape=(n - k,), steps=(-1,))
    both = elementwise(running, back, function='add')
    return both""")
    ).call
    x = np.arange(50, dtype=np.float32)
    for start in (0, 13, 50):
        running = x[start:].cumsum()
        np.testing.assert_array_equal(call(x, np.array(start))[0], running + running[::-1], strict=True)
    with pytest.raises(IndexError, match="start is past the end") as caught:
        call(x, np.array(51))
    assert isinstance(caught.value, assay.AssayError)


HOST = """
def main(x: f64[n]):
    y = elementwise(x, x, function='add')
    z = host_call(y, function=python('f'), title='f', results=(f64[k],), new_sizes=('k',))
    w = elementwise(z, function='negative')
    return w"""


def test_a_host_call_defines_a_size():
    call = compile_graph(parse_graph(HOST, {"f": lambda y: [y[y > 4]]})).call
    for length in (0, 3, 200_000):
        x = np.arange(float(length))
        np.testing.assert_array_equal(call(x)[0], -2 * x[x > 2], strict=True)


def test_what_a_host_function_keeps_outlives_the_call():
    kept = []
    call = compile_graph(parse_graph(HOST, {"f": lambda y: kept.append(y) or [y]})).call
    call(np.full(10**6, 1.0))
    call(np.full(10**6, 2.0))
    del call
    gc.collect()
    assert [(y.min(), y.max(), y.flags.writeable) for y in kept] == [(2, 2, False), (4, 4, False)]


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (lambda y: 1 // 0, ZeroDivisionError, "by zero"),
        (lambda y: [y.astype(np.int8)], RuntimeError, "f gave"),
    ],
)
def test_a_failing_host_call_raises(function, kind, message):
    with pytest.raises(kind, match=message):
        compile_graph(parse_graph(HOST, {"f": function})).call(np.ones(3))


def test_an_empty_result_may_wait_for_a_size():
    jitted = assay.jit(lambda x: x[x[:, 0] > 0][:, :0] + 1, strict=True)
    assert jitted(np.array([[1.0, 2], [-1, 2], [3, 4]])).shape == (2, 0)
