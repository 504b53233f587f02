"""The program check on long loops and custom ops."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest
from test_program import (
    faults_of,
    line_of,
    normal,
    plant_pass,
    scaling,
    script_of,
    status_of,
    swapping,
)
from test_program_lookups import again, verdict_of, verdicts_with_another_exp
from test_program_rounding import WHOLE

import assay
from assay import ops
from assay.check.faults import CheckError
from assay.check.program import loops
from assay.compile import compile_graph
from assay.interpret import interpret
from assay.ir.text import parse_graph
from assay.ops.native import C_FUNCTION, NativeFunction

pytestmark = pytest.mark.usefixtures("script_folder")


def rnn(xs, w, h):
    def step(h, x):
        mixed = h @ w + x
        h = np.tanh(mixed)
        return h, h

    return assay.scan(step, h, xs)


def rnn_arguments(length, width=8):
    return normal(length, width), normal(width, width) / width, normal(width)


def gradient(xs, w, h):
    return assay.grad(lambda w: (rnn(xs, w, h)[1] ** 2).mean())(w)


def decay(x, count):
    return assay.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, np.tanh(s[1]) / 2 + x), (0, x))[1]


def nested(xs, w, h):
    def row(h, x):
        inner = assay.scan(lambda c, y: (np.tanh(c + y), c), h[0], x, reverse=True)[1]
        return assay.cond(x[0] > 0, lambda: inner @ w, lambda: h - inner), inner

    return assay.scan(row, h, xs, reverse=True)


LOOPS = {
    "short": (rnn, rnn_arguments(20)),
    "long": (rnn, rnn_arguments(10_000)),
    "large body": (rnn, (normal(3, 3000, 200), normal(200, 200) / 200, normal(3000, 200))),
    "last state": (lambda *args: rnn(*args)[0], rnn_arguments(6000)),
    "gradient": (gradient, rnn_arguments(30)),
    "while": (decay, (normal(5), np.array(700))),
    "nested": (nested, rnn_arguments(12)),
}


SLOW = ("large body", "last state", "gradient", "while")


@pytest.mark.parametrize("case", [pytest.param(x, marks=[pytest.mark.full] * (x in SLOW)) for x in LOOPS])
def test_a_right_loop_passes_and_a_wrong_rewrite_is_mended(monkeypatch, programs, case):
    function, args = LOOPS[case]
    right = assay.jit(function, strict=True)(*args)
    assert programs[-1].verdict.startswith("passed") or case == "large body"
    plant_pass(monkeypatch, scaling("tanh", 1.02))
    result, (message,) = faults_of(assay.jit(function), *args)
    assert "the pass planted" in message
    np.testing.assert_equal(result, right)
    if case in ("short", "long"):
        assert line_of(rnn, 3) in message


def test_the_gradient_of_a_recurrent_network_is_traced_to_rounding(monkeypatch, programs):
    """Its elements cancel, so the noise of the first and last turns alone does not explain them."""
    args = normal(40, 32, 64), normal(64, 64) / 8, normal(32, 64)
    assay.jit(gradient, strict=True)(*args)
    assert programs[0].verdict.startswith("passed") and "deep network" in programs[0].verdict
    plant_pass(monkeypatch, scaling("tanh", 1.001))
    with pytest.raises(CheckError, match="the pass planted"):
        assay.jit(gradient, strict=True)(*args)


def test_a_loop_too_long_to_follow_is_checked_by_its_first_rows(monkeypatch, programs):
    args = rnn_arguments(500_000, 4)
    assay.jit(lambda *args: rnn(*args)[1], strict=True)(*args)
    assay.jit(rnn, strict=True)(*args)
    assert programs[0].verdict.startswith("passed, sampled")
    assert programs[1].verdict.startswith("inconclusive") and "runs too often" in programs[1].verdict
    plant_pass(monkeypatch, scaling("tanh", 1.001))
    with pytest.raises(CheckError, match="the pass planted"):
        assay.jit(rnn, strict=True)(*args)


def test_an_endless_looking_while_is_given_up(monkeypatch, programs):
    monkeypatch.setattr(loops, "_MOST_WORK", 1e7)
    assay.jit(decay, strict=True)(normal(5), np.array(1_000_000))
    assert programs[0].verdict == "skipped: a loop runs too often to be followed"


def test_integers_in_a_long_loop_must_match(monkeypatch):
    def program(xs):
        return assay.scan(lambda c, x: (np.maximum(c, x) - 1, None), xs[0], xs)[0]

    plant_pass(monkeypatch, swapping("subtract", "add"))
    xs = np.arange(10_000) + 10**12
    result, (message,) = faults_of(assay.jit(program), xs)
    assert result == xs[-1] - 1 and status_of(script_of(message)) == 1


def chaos(length):
    return lambda x: assay.scan(lambda c, _: (3.9 * again(c) * (1 - c), c), x, length=length)


def to_convergence(x):
    def step(state):
        return state[0] + 1, (state[1] + np.exp(-state[1])) / 2, state[1]

    return assay.while_loop(lambda s: (s[0] < 60) & (abs(s[1] - s[2]).max() > 0), step, (0, x, x + 1))[:2]


def crossings(xs):
    return assay.scan(lambda c, x: (c + (again(x) >= x), None), 0, xs)[0]


START = np.float32([0.2, 0.3, 0.7])
WAVERING = {
    "chaos": (chaos(100), START),
    "long chaos": (
        lambda x: assay.scan(lambda c, _: (c * np.exp(3 - 3 * c), None), x, length=5000)[0],
        START,
    ),
    "drift": (lambda xs: assay.scan(lambda c, x: (c * np.exp(x), None), xs[0], xs)[0], WHOLE[:500] * 1e-7),
    "trip count": (to_convergence, START),
    "crossings": (crossings, WHOLE[:300]),
    "branch": (
        lambda xs: assay.scan(
            lambda c, x: (assay.cond(again(x) < x, lambda: c + x, lambda: c), c), xs[0], xs
        ),
        WHOLE[:50],
    ),
    "error": (
        lambda xs: assay.scan(lambda c, x: (c + xs[again(x).astype(int)], None), xs[0], xs)[0],
        WHOLE[:64],
    ),
}


@pytest.mark.parametrize("case", WAVERING)
@pytest.mark.halved
def test_rounding_in_a_loop_is_no_fault(case):
    assert "wrong" not in verdicts_with_another_exp(*WAVERING[case])


def test_each_turn_finds_its_own_index(programs):
    def lookup(table, ids):
        return assay.scan(lambda h, i: (h * 0.9 + table[i], h.sum()), table[0], ids)

    def fill(x):
        def step(state):
            i, x = state[0], state[1].copy()
            x[i] = x[i - 1] + 1
            return i + 1, x

        return assay.while_loop(lambda state: state[0] < len(x), step, (1, x))[1]

    assay.jit(lookup, strict=True)(normal(9, 3), np.arange(300) * 7 % 9)
    assay.jit(fill, strict=True)(np.zeros(50, int))
    assert [program.verdict.startswith("passed, whole") for program in programs] == [True, True]


def test_an_error_in_a_late_turn_is_compared(monkeypatch):
    def program(table, ids):
        return assay.scan(lambda h, i: (h + table[i], None), table[0], ids)[0]

    table, ids = normal(9, 3), np.where(np.arange(3000) == 2500, 44, 1)
    with pytest.raises(IndexError, match="index 44 "):
        assay.jit(program, strict=True)(table, ids)
    plant_pass(monkeypatch, lambda builder, node, inputs: () if isinstance(node.op, ops.Require) else None)
    with (
        pytest.warns(assay.AssayWarning, match=r"planted .* returns, where the reference raises IndexError"),
        pytest.raises(IndexError, match="index 44 "),
    ):
        assay.jit(program)(table, ids)


@C_FUNCTION
def _floor_and_total(buffers, sizes, stream):
    """Fails with 3 if the first number is below 1."""
    x, floors, total = (
        np.ctypeslib.as_array(ctypes.cast(buffers[n], ctypes.POINTER(ctypes.c_float)), (count,))
        for n, count in enumerate((sizes[0], sizes[0], 1))
    )
    floors[:], total[:] = np.floor(x), x.sum()
    return 3 * int(x[0] < 1)


def custom(before, after="return y, total"):
    function = NativeFunction(ctypes.cast(_floor_and_total, ctypes.c_void_p).value)
    text = f"""
def main(x: f32[40], z: f32[40]):
    {before}
    y, total = native_call(x, function=python('f'), title='f', digest='', results=(f32[40], f32[()]))
    {after}"""
    return parse_graph(text, {"f": function})


def test_a_custom_op_may_magnify_rounding(monkeypatch):
    graph = custom("x = elementwise(x, function='exp')")
    nudged = replace(ops.FUNCTIONS["exp"], reference=lambda x: np.nextafter(np.exp(x), np.float32(0)))

    def run(*args):
        with monkeypatch.context() as patch:
            patch.setitem(ops.FUNCTIONS, "exp", nudged)
            return interpret(graph, args)

    x = np.log(WHOLE[1:41])
    assert (run(x, x)[0] != interpret(graph, [x, x])[0]).any() and verdict_of(graph, [x, x], run) != "wrong"
    assert verdict_of(graph, [x + 0.01, x], lambda *args: run(x + 0.03, x)) == "wrong"


def test_a_fault_round_a_custom_op_is_mended_and_reproduced(monkeypatch):
    graph = custom(
        "x = elementwise(x, z, function='subtract')", "r = elementwise(y, z, function='subtract'); return r"
    )
    with monkeypatch.context() as planted:
        plant_pass(planted, swapping("subtract", "add"))
        (result,), (message,) = faults_of(
            compile_graph(graph, check="first").call, WHOLE[:40] * 3.5, WHOLE[:40]
        )
        np.testing.assert_array_equal(result, np.floor(WHOLE[:40] * 2.5) - WHOLE[:40])
        assert status_of(script_of(message)) == 1
    assert status_of(script_of(message)) == 0


def test_the_status_of_a_custom_op_is_compared(monkeypatch):
    x, negate = WHOLE[:40], "x = elementwise(x, function='negative')"
    with pytest.raises(RuntimeError, match=r"f failed with status 3$"):
        compile_graph(custom(negate), check="first", strict=True).call(x, x)
    compile_graph(custom(negate, "return z"), check="first", strict=True).call(
        x, x
    )  # unused, so it never runs
    plant_pass(monkeypatch, swapping("negative", "absolute"))
    with pytest.raises(CheckError, match=r"planted .* returns, where the reference raises RuntimeError"):
        compile_graph(custom(negate), check="first", strict=True).call(x, x)
    plant_pass(monkeypatch, swapping("floor", "sin"), "other")
    with pytest.raises(CheckError, match=r"other .* status 3, where the reference returns"):
        compile_graph(custom("x = elementwise(x, function='floor')"), check="first", strict=True).call(x, x)
