"""The program check, against faults that are planted where no other check can see them."""

import re
import runpy
import threading
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from warning_records import recorded

import assay
import assay.programs.making
from assay.check.faults import CheckError
from assay.check.program import evaluator, replay
from assay.compile import compile_graph
from assay.ir.graph import rewrite
from assay.ir.text import parse_graph
from assay.loops import elementwise
from assay.ops import Constant, Elementwise, Require
from assay.passes.fusion import pipeline

pytestmark = pytest.mark.usefixtures("script_folder")

RARE = 1234.5  # no seeded input of the kernel check holds it


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def plant_pass(monkeypatch, rule, name="planted"):
    def graph_pass(graph):
        return rewrite(graph, rule)

    graph_pass.__name__ = name
    first, *rest = assay.programs.making.GRAPH_PASSES
    monkeypatch.setattr(assay.programs.making, "GRAPH_PASSES", (first, graph_pass, *rest))


def swapping(old, new):
    def rule(builder, node, inputs):
        return builder.add(Elementwise(new), *inputs) if node.op == Elementwise(old) else None

    return rule


def scaling(function, factor):
    def rule(builder, node, inputs):
        if node.op.label == function:
            value = builder.add(node.op, *inputs)
            return builder.add(
                Elementwise("multiply"), value, builder.add(Constant.scalar(factor, value.dtype))
            )

    return rule


def plant_kernels(monkeypatch, *functions):
    """Makes the generated code of these functions give 0 where the first operand is `RARE`."""
    right = elementwise.compute

    def wrong(b, node, operands):
        result, name = right(b, node, operands), getattr(node.op, "function", None)
        return b.select(operands[0].eq(RARE), 0.0, result) if name in functions else result

    monkeypatch.setattr(elementwise, "compute", wrong)


def faults_of(function, *args):
    """The result of a call, and its warnings of failed checks."""
    with recorded() as caught:
        result = function(*args)
    failed = [w for w in caught if "failed its check" in str(w.message)]
    assert all(w.category is assay.AssayWarning for w in failed)
    return result, [str(w.message) for w in failed]


def line_of(function, offset):
    return f"{function.__code__.co_filename}:{function.__code__.co_firstlineno + offset} "


def script_of(message):
    return Path(re.search(r"the script (\S+\.py)", message)[1])


def status_of(script):
    try:
        runpy.run_path(str(script))
    except SystemExit as exit:
        return exit.code
    return 0


def test_a_wrong_rewrite_is_named_and_worked_round(monkeypatch, programs):
    def program(x, y):
        doubled = 2 * x
        gap = doubled - y
        return np.tanh(gap)

    plant_pass(monkeypatch, swapping("subtract", "add"))
    fast, x, y = assay.jit(program), normal(3, 20), normal(20)
    result, (message,) = faults_of(fast, x, y)
    np.testing.assert_allclose(result, program(x, y), atol=1e-6)
    assert f"the pass planted at {line_of(program, 2)}" in message and "index (0, 0)" in message
    assert f"where {np.tanh(np.float64(2 * x[0, 0] - y[0])).astype(np.float32)!s} is right" in message
    assert programs[0].verdict == "failed, whole: 60 elements; at fault: the pass planted"
    again, later = faults_of(fast, x + 1, y)
    np.testing.assert_allclose(again, program(x + 1, y), atol=1e-6)
    assert not later and programs[0].build.kernels


@pytest.mark.parametrize("factor", [0, 1.001])
@pytest.mark.parametrize(
    ("spoiled", "program", "shape"),
    [
        ("exp", lambda x: np.exp(x - 40), (50,)),
        ("sum", lambda x: x.sum(axis=0), (300, 40)),
        ("matmul", lambda x: np.maximum(x @ x.T, 0), (40, 600)),
        ("sum", lambda x: (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True), (3000, 700)),
        ("multiply", lambda x: np.floor(x * 3).sum(), (100_000,)),
    ],
)
def test_zeros_and_slightly_wrong_constants_are_caught(monkeypatch, spoiled, program, shape, factor):
    plant_pass(monkeypatch, scaling(spoiled, factor))
    with pytest.raises(CheckError, match="the pass planted"):
        assay.jit(program, strict=True)(normal(*shape) + 2)


def test_sums_of_whole_numbers_must_be_exact(monkeypatch):
    def one_more(builder, node, inputs):
        if node.op.label == "sum":
            total = builder.add(node.op, *inputs)
            return builder.add(Elementwise("add"), total, builder.add(Constant.scalar(1, total.dtype)))

    plant_pass(monkeypatch, one_more)
    with pytest.raises(CheckError):
        assay.jit(lambda x: x.sum(), strict=True)(np.rint(10 * normal(500_000)))


def test_moved_zeros_keep_their_sign(monkeypatch):
    plant_pass(monkeypatch, swapping("negative", "absolute"))
    with pytest.raises(CheckError, match=r"holds 0\.0 at index 1, where -0\.0 is right"):
        assay.jit(lambda x: -x, strict=True)(np.array([-1.0, 0.0]))


def test_kernels_that_only_the_data_exposes_are_found(monkeypatch, programs):
    def program(x, y):
        good = np.sin(x).sum(axis=0)
        first = np.sqrt(x) @ y
        return good, first @ y + np.cbrt(x).max()

    plant_kernels(monkeypatch, "sqrt", "cbrt")
    x, y = np.abs(normal(24, 32)), normal(32, 32)
    x[0, 5] = RARE
    results, (message,) = faults_of(assay.jit(program), x, y)
    for got, expected in zip(results, program(x, y), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-3)
    subjects = re.findall(r"kernel\d+ \((.*?)\)", message)
    assert len(subjects) == 2 and "sqrt" in " ".join(subjects) and "cbrt" in " ".join(subjects)
    assert "result 1 holds" in message and line_of(program, 2) in message


def test_the_last_element_of_a_large_result_is_seen(monkeypatch, programs):
    plant_kernels(monkeypatch, "sqrt")
    x = np.full((1501, 2003), 4, np.float32)
    x[-1, -2:] = RARE
    result, (message,) = faults_of(assay.jit(lambda x: np.sqrt(x)), x)
    np.testing.assert_array_equal(result, np.sqrt(x))
    assert "index (1500, 2001)" in message and "only the tail" in message
    assert programs[0].verdict.startswith("failed, sampled")


def test_always_checks_later_calls_too(monkeypatch):
    plant_kernels(monkeypatch, "sqrt")
    always, first = (assay.jit(lambda x: np.sqrt(x), check=check) for check in ("always", "first"))
    rare = np.full(9, RARE)
    assert [faults_of(fast, np.ones(9))[1] for fast in (always, first)] == [[], []]
    assert not first(rare).any()
    result, told = faults_of(always, rare)
    assert len(told) == 1 and not faults_of(always, rare)[1]
    np.testing.assert_array_equal(result, np.sqrt(rare))


def test_a_fault_in_fusion_turns_it_off(monkeypatch):
    build_stages = pipeline.build_stages
    monkeypatch.setattr(
        pipeline,
        "build_stages",
        lambda graph, *rest: build_stages(rewrite(graph, swapping("maximum", "minimum")), *rest),
    )
    x = normal(7)
    result, (message,) = faults_of(assay.jit(lambda x: np.maximum(x, 0) + 1), x)
    np.testing.assert_array_equal(result, np.maximum(x, 0) + 1)
    assert "fusion at" in message


def test_two_wrong_passes_give_one_warning(monkeypatch):
    plant_pass(monkeypatch, swapping("subtract", "add"), "one")
    plant_pass(monkeypatch, swapping("maximum", "minimum"), "two")
    x = np.arange(9)
    result, (message,) = faults_of(assay.jit(lambda x: (x - 3, np.maximum(x, 4))), x)
    np.testing.assert_array_equal(result, (x - 3, np.maximum(x, 4)))
    assert "the pass one" in message and "the pass two" in message


def noisy_step(state, rng):
    state += rng.normal(size=state.shape)
    state[1:] = np.unwrap(state[1:] - state[:-1])
    return rng.normal(state - 1, 0.5)


def test_draws_and_updates_happen_once(monkeypatch):
    plant_pass(monkeypatch, swapping("subtract", "add"))
    fast = assay.jit(noisy_step)
    (ours, our_rng), (theirs, their_rng) = ((normal(12, dtype=float), np.random.default_rng(1)) for _ in "ab")
    for told in (1, 0):
        result, messages = faults_of(fast, ours, our_rng)
        np.testing.assert_array_equal(result, noisy_step(theirs, their_rng))
        np.testing.assert_array_equal(ours, theirs)
        assert [("input 0 of numpy.unwrap" in message) for message in messages] == [True] * told


def test_a_symbolic_size_is_checked_and_reproduced(monkeypatch):
    def symbolic_only(builder, node, inputs):
        if inputs and not isinstance(inputs[0].type.count, int):
            return swapping("subtract", "add")(builder, node, inputs)

    def program(x):
        x[1:] -= x[:-1] * len(x)
        return x[x > 0].sum()

    plant_pass(monkeypatch, symbolic_only)
    fast = assay.jit(program)
    assert not faults_of(fast, normal(10)[::2])[1]
    ours, theirs = normal(14)[::2], normal(14)[::2]
    result, (message,) = faults_of(fast, ours)
    np.testing.assert_allclose([result, *ours], [program(theirs), *theirs], rtol=1e-5)
    assert status_of(script_of(message)) == 1


def test_strict_raises_every_time_and_restores_the_arguments(monkeypatch):
    def program(x):
        x -= 1

    plant_pass(monkeypatch, swapping("subtract", "add"))
    fast, x = assay.jit(program, strict=True), np.zeros(5)
    for _ in range(2):
        with pytest.raises(CheckError, match=r"an updated argument holds 1\.0 at index 0, where -1\.0"):
            fast(x)
        assert not x.any()


GUARDED = """
def main(x: f64):
    zero = constant(value=f64(0.0))
    positive = elementwise(x, zero, function='greater')
    require(positive, raises='ValueError', message='not positive')
    return x
"""


def test_a_dropped_error_is_raised(monkeypatch):
    plant_pass(monkeypatch, lambda builder, node, inputs: () if isinstance(node.op, Require) else None)
    call = compile_graph(parse_graph(GUARDED), check="first").call
    with (
        pytest.warns(assay.AssayWarning, match="planted .* returns, where the reference raises ValueError"),
        pytest.raises(ValueError, match="not positive"),
    ):
        call(np.array(-1.0))


def test_a_wrong_error_is_not_raised(monkeypatch):
    plant_pass(monkeypatch, swapping("greater", "less"))
    result, (message,) = faults_of(compile_graph(parse_graph(GUARDED), check="first").call, np.array(2.0))
    assert result == (2.0,) and "raises ValueError: not positive, where the reference returns" in message


def test_after_a_failed_check_the_build_that_is_reported_is_the_one_in_use(monkeypatch):
    plant_kernels(monkeypatch, "subtract")
    graph = parse_graph(
        "def main(x: f32[8], y: f32[8]):\n z = elementwise(x, y, function='subtract')\n return z"
    )
    compiled = compile_graph(graph, check="first")
    assert [kernel.verdict for kernel in compiled.build.kernels] == ["passed"]
    faults_of(compiled.call, np.full(8, RARE, np.float32), normal(8))
    assert [kernel.verdict for kernel in compiled.build.kernels] == ["replaced"]
    assert compiled.verdict.startswith("failed") and not compiled.build.is_sound


def test_calls_that_raise_or_do_not_fit_do_not_count():
    checked, settled = compile_graph(parse_graph(GUARDED), check="first").call, []
    checked.settled = settled.append
    assert checked(np.ones(2)) is checked(1.0) is checked() is NotImplemented
    with pytest.raises(ValueError, match="not positive"):
        checked(np.array(-1.0))
    assert not settled and checked.verdict == "not run yet"
    checked(np.array(1.0))
    assert settled == [checked.build.call] and checked.verdict == "passed, whole: 1 element"


LOOP = """
def main(x: f64[4], limit: f64):
    def test(x: f64[4], limit: f64):
        total = reduce(x, kind='sum', axes=(0,))
        more = elementwise(total, limit, function='less')
        return more
    def body(x: f64[4], limit: f64):
        step = host_call(x, function=python('step'), title='step', results=(f64[4],), effect=True)
        moved = elementwise(x, step, function='add')
        return moved
    last = while_loop(x, limit, test=test, body=body)
    result = elementwise(last, limit, function='subtract')
    return result
"""


def test_effects_in_a_loop_are_replayed_in_order(monkeypatch):
    seen = []

    def step(x):
        seen.append(x[0])
        return [np.full(4, float(len(seen)))]

    plant_pass(monkeypatch, swapping("subtract", "add"))
    call = compile_graph(parse_graph(LOOP, {"step": step}), check="first").call
    (result,), (message,) = faults_of(call, np.zeros(4), np.array(30.0))
    assert seen == [0, 1, 3, 6] and result.tolist() == [-20] * 4 and "the pass planted" in message


def test_the_script_holds_no_data_and_runs_no_text(monkeypatch, tmp_path):
    text = "'''\"\"\"\n{0}\u2028raise SystemExit(7)  # \\"
    graph = parse_graph(f"""
def main(x: f64[3], n: f64):
    secret = constant(value=f64([31337.25, 2.0, 3.0], (3,)))
    fine = elementwise(n, n, function='equal')
    require(fine, raises='ValueError', message={text!r})
    y = host_call(x, function=python('f'), title={text!r}, results=(f64[3],))
    result = elementwise(y, secret, function='subtract')
    return result
""", {"f": lambda x: [x + 1]})  # fmt: skip
    with monkeypatch.context() as planted:
        plant_pass(planted, swapping("subtract", "add"))
        call = compile_graph(graph, name=text, check="first").call
        script = script_of(faults_of(call, np.full(3, 27182.5), np.array(16180.5))[1][0])
        assert not re.search("31337|2718|16180", script.read_text()) and not list(tmp_path.glob("*.npz"))
        assert status_of(script) == 1
    assert status_of(script) == 0


@pytest.mark.parametrize("with_data", [False, True])
def test_the_script_gets_the_data_if_asked(monkeypatch, with_data):
    def program(x):
        x[...] = np.sqrt(x)

    plant_kernels(monkeypatch, "sqrt")
    monkeypatch.setenv("ASSAY_FAULT_DATA", str(int(with_data)))
    _, (message,) = faults_of(assay.jit(program), np.full((3, 5), RARE).T)
    assert status_of(script_of(message)) == with_data


def test_threads_share_one_warning(monkeypatch):
    together, x, results = threading.Barrier(3, timeout=120), normal(4, dtype=float), {}

    def step(x):
        together.wait()
        return [x + 100]

    def run(n):
        results[n] = call(x + n, np.array(50.0))[0]

    plant_pass(monkeypatch, swapping("subtract", "add"))
    call = compile_graph(parse_graph(LOOP, {"step": step}), check="first").call
    threads = [threading.Thread(target=run, args=(n,)) for n in range(3)]
    _, told = faults_of(lambda: ([t.start() for t in threads], [t.join() for t in threads]))
    assert len(told) == 1
    for n in range(3):
        np.testing.assert_allclose(results[n], 2 * (x + n) + 50)


def test_an_argument_too_large_to_keep_is_still_sampled(monkeypatch, programs):
    def program(x):
        x -= 1

    monkeypatch.setattr(replay, "KEPT_BYTES", 1 << 20)
    assay.jit(program)(np.zeros(2_000_000))
    assert programs[0].verdict.startswith("passed, sampled")
    assay.jit(lambda x: np.subtract(x, x.mean(), out=x))(np.ones(2_000_000))
    assert programs[1].verdict == "skipped: an updated argument is too large to keep a copy of"
    plant_pass(monkeypatch, swapping("subtract", "add"))
    fast = assay.jit(program)
    with pytest.warns(assay.AssayWarning), pytest.raises(CheckError, match="may now hold wrong values"):
        fast(np.zeros(2_000_000))
    fast(x := np.zeros(2_000_000))
    assert (x == -1).all()


def many_updates(x):
    x = x.copy()
    for row in range(1, 16):
        x[row] += x[row - 1]
    return x.sum()


@pytest.mark.parametrize(
    ("program", "shape"),
    [
        (lambda x: np.sqrt(((x[:, None] - x[None]) ** 2).sum(axis=2)).sum(), (3000, 6)),  # 216 MB if stored
        (lambda x: (x[:, None] * x[None]).argmax(), (8000,)),
        (many_updates, (400, 10_000)),
    ],
)
def test_memory_is_bounded(programs, program, shape):
    fast, x = assay.jit(program), normal(*shape)
    tracemalloc.start()
    try:
        fast(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert programs[-1].verdict.startswith("passed") and peak < 100 << 20


def test_a_chain_of_large_reductions_uses_spare_memory_or_says_so(monkeypatch, programs):
    def balance(x):
        for axis in (0, 1) * 12:
            x = x / x.sum(axis, keepdims=True)
        return x

    monkeypatch.setattr(evaluator, "WORKING_BYTES", 1 << 20)
    assay.jit(balance)(np.ones((512, 512)))
    monkeypatch.setattr(replay, "KEPT_BYTES", 0)
    assay.jit(balance)(np.ones((512, 512)))
    assert programs[0].verdict.startswith("passed")
    assert programs[1].verdict == "skipped: the reference would take too long"


def test_a_faulty_numpy_is_overruled(monkeypatch, programs):
    exp = assay.ops.FUNCTIONS["exp"]
    checked = compile_graph(
        parse_graph("def main(x: f32[40]):\n y = elementwise(x, function='exp')\n return y"), check="first"
    ).call
    monkeypatch.setitem(assay.ops.FUNCTIONS, "exp", replace(exp, reference=lambda x: np.exp(x) * 1.5))
    (result,), told = faults_of(checked, x := normal(40))
    np.testing.assert_allclose(result, np.exp(x), rtol=1e-6)
    assert not told and checked.verdict == "passed, whole: 40 elements"


def test_explain_tells_how_each_call_so_far_was_checked():
    compiled = assay.jit(lambda x: np.exp(x) + 1, strict=True, check="first")
    small, large = np.ones(9, np.float32), np.ones(5_000_000, np.float32)
    assert assay.explain(compiled, small).program_checks == []
    compiled(small), compiled(large), compiled(small)
    report = assay.explain(compiled, small)
    first, second = report.program_checks
    assert first.startswith("passed, whole") and second.startswith("passed, sampled")
    assert second in str(report)
