"""The program check on gathers, scatters, searches and orderings."""

import math
import tracemalloc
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
)
from test_program_rounding import DIRECTIONS, WHOLE, X, graph_of, ulps_off

import assay
from assay import ops
from assay.check.faults import CheckError
from assay.check.program import evaluator
from assay.check.program.boxes import key_of
from assay.check.program.examination import Examination
from assay.check.program.replay import Call, Listening
from assay.check.program.unrolling import Unrolling
from assay.interpret import interpret
from assay.ir.signature import Signature
from assay.ops import FUNCTIONS

pytestmark = pytest.mark.usefixtures("script_folder")


def verdict_of(graph, args, run):
    """On a build whose call is `run`."""
    outcome = Examination(Call(graph, Signature.plain(graph), args, {}), Listening(), run)
    assert "the reference raised" not in outcome.tally.verdict()
    return "wrong" if outcome.finding else outcome.tally.verdict()


def verdicts_with_another_exp(function, *args):
    """On right builds whose `exp` is an ULP off. Some must differ from the reference."""

    def outcome():
        try:
            return [(x.shape, x.tobytes()) for x in interpret(graph, args)]
        except assay.AssayError as problem:
            return str(problem)

    graph, verdicts, outcomes = graph_of(function, *args), [], []
    for direction in DIRECTIONS.values():

        def run(*args, direction=direction):
            with pytest.MonkeyPatch.context() as patch:
                patch.setitem(
                    FUNCTIONS, "exp", replace(FUNCTIONS["exp"], reference=ulps_off(np.exp, direction))
                )
                outcomes.append(outcome())
                return interpret(graph, args)

        verdicts.append(verdict_of(graph, args, run))
    assert any(other != outcome() for other in outcomes)
    return verdicts


def again(x):
    return np.exp(np.log(x))


def combined(ufunc, size, positions, values):
    result = np.ones(size, values.dtype)
    ufunc.at(result, positions, values)
    return result


def assigned(x):
    result = np.zeros_like(x)
    result[again(x).astype(int) - 1] = x
    return result


CLOSE = (1 + np.random.default_rng(1).integers(0, 400, 2000) * 2.0**-23).astype(np.float32)
NEAR_TIES = {
    "argsort": (lambda x: x[np.argsort(np.exp(x))], CLOSE),
    "top_k": (lambda x: assay.nn.top_k(np.exp(x), 20)[1], CLOSE),
    "sort": (lambda x: np.diff(np.sort(np.exp(x))), CLOSE),
    "searchsorted": (lambda x: np.searchsorted(x, again(x)), WHOLE),
    "table": (lambda x: np.searchsorted(again(x), x, "right"), WHOLE),
    "histogram": (lambda x: np.histogram(again(x), 1999, (1, 2000))[0], WHOLE),
    "row": (lambda x: np.outer(x, x[:5])[again(x).astype(int) - 1], WHOLE),
    "bincount": (lambda x: np.bincount(again(x).astype(int) * 37 % 100, np.cos(x), 100), WHOLE),
    "length": (lambda x: np.bincount(again(x).astype(int)), WHOLE[:64]),
    "argmax": (lambda x: np.bincount(np.stack([again(x), x]).argmax(0), minlength=2), WHOLE),
    "max": (lambda x: combined(np.maximum, 2001, again(x).astype(int), x), WHOLE),
    "product": (lambda x: combined(np.multiply, 3, x.astype(int) % 3, np.exp(np.sin(x))), WHOLE),
    "set": (assigned, WHOLE[1:] - 1),
    "mask": (lambda x: x[again(x) >= x], WHOLE),
    "masked sum": (lambda x: x[again(x) >= x].sum(), WHOLE),
    "unique": (lambda x: np.unique(np.exp(x)), CLOSE),
    "error": (lambda x: x[again(x[-1]).astype(int)], WHOLE[:64]),
    "index in the message": (lambda x: x[again(x[-1]).astype(int) + 5], WHOLE[:64]),
}


@pytest.mark.parametrize("memory", [evaluator.WORKING_BYTES, 1 << 19], ids=["whole", "in chunks"])
@pytest.mark.parametrize("case", NEAR_TIES)
def test_near_ties_are_no_fault(monkeypatch, case, memory):
    monkeypatch.setattr(evaluator, "WORKING_BYTES", memory)
    assert "wrong" not in verdicts_with_another_exp(*NEAR_TIES[case])


def verdict_on(answer, function, *args):
    return verdict_of(graph_of(function, *args), args, lambda *args: [answer])


def test_a_near_tie_excuses_only_what_it_can_reach():
    x = np.float32([5, 1, 1 + 2**-23, 3, 4])

    def order(x):
        return np.argsort(np.exp(x))

    assert verdict_on(np.array([2, 1, 3, 4, 0]), order, x).startswith("passed")
    assert verdict_on(np.array([2, 1, 4, 3, 0]), order, x) == "wrong"

    def counts(x):
        return np.histogram(again(x), 10, (0, 2000))[0]

    right = counts(WHOLE)
    assert verdict_on(right + np.array([1, -1, *[0] * 8]), counts, WHOLE).startswith("passed")
    assert verdict_on(right + np.array([60, -60, *[0] * 8]), counts, WHOLE) == "wrong"


def test_a_scatter_may_add_in_any_order_and_give_either_zero():
    def total(i, x):
        return combined(np.add, 2, i, x)

    i, x = np.zeros(200_000, int), np.full(200_000, 0.1, np.float32)
    assert abs(total(i, x)[0] - 20_001) > 20
    for first in (total(i, x)[0], 20_001):
        assert verdict_on(np.float32([first, 1]), total, i, x).startswith("passed")
    assert verdict_on(np.float32([19_000, 1]), total, i, x) == "wrong"
    assert verdict_on(np.float32([X[:99].sum() + 1, 1]), total, i[:100], X[:100]) == "wrong"
    for sign in (1, -1):
        zeros, answer = np.float32([0, -0.0]), np.float32([sign * np.inf])
        assert verdict_on(answer, lambda i, x: 1 / combined(np.minimum, 1, i, x), i[:2], zeros) != "wrong"


def k_means(x, centres):
    for _ in range(3):
        labels = ((x[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        sums = np.zeros_like(centres)
        np.add.at(sums, labels, x)
        centres = sums / np.bincount(labels, minlength=len(centres))[:, None].astype(x.dtype)
    return centres


def embedding_step(table, ids, targets):
    def loss(table):
        logits = np.tanh(table[ids]).mean(axis=1) @ table.T
        logits = logits - logits.max(axis=1, keepdims=True)
        return (np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(ids)), targets]).mean()

    return table - assay.grad(loss)(table)


def doubled_sums(builder, node, inputs):
    return scaling("scatter_sum", 2)(builder, node, inputs) if inputs and inputs[0].dtype.is_float else None


def other_side(builder, node, inputs):
    if isinstance(node.op, ops.SearchSorted):
        return builder.add(replace(node.op, side="right"), *inputs)


IDS = np.random.default_rng(0).integers(0, 50, (32, 6))
FAULTS = {
    "k-means": (k_means, (normal(2000, 4), normal(5, 4)), doubled_sums),
    "histogram": (lambda x: np.histogram(np.exp(x), 20, (0, 3))[0], (X,), scaling("exp", 1.01)),
    "search": (lambda x: np.searchsorted(x, x[::7]), (WHOLE,), other_side),
    "mask": (lambda x: x[x > np.abs(x).mean()], (X,), scaling("sum", 1.1)),
    "sort": (lambda x: np.sort(np.exp(x))[-9:], (X,), scaling("sort", 1.001)),
    "gradient": (embedding_step, (normal(50, 8), IDS, IDS[:, 0].copy()), scaling("scatter_sum", 1.01)),
}


@pytest.mark.parametrize("case", FAULTS)
@pytest.mark.halved
def test_a_wrong_rewrite_is_found_and_mended(monkeypatch, programs, case):
    function, args, rule = FAULTS[case]
    right = assay.jit(function, strict=True)(*args)
    assert programs[-1].verdict.startswith("passed")
    plant_pass(monkeypatch, rule)
    result, (message,) = faults_of(assay.jit(function), *args)
    assert "the pass planted" in message
    np.testing.assert_array_equal(result, right)


def test_the_script_shows_a_fault_in_a_lookup(monkeypatch):
    def program(x, i):
        ordered = np.sort(x)
        return np.bincount(i, ordered[i])

    with monkeypatch.context() as planted:
        plant_pass(planted, scaling("sort", 2))
        _, (message,) = faults_of(assay.jit(program), normal(50), IDS[0])
        assert line_of(program, 1) in message
        assert status_of(script_of(message)) == 1
    assert status_of(script_of(message)) == 0


def test_an_index_error_is_compared_and_passed_on(monkeypatch):
    x, i = normal(5), np.array([1, 7, 2])
    with pytest.raises(IndexError, match="index 7 "):
        assay.jit(lambda x, i: x[i], strict=True)(x, i)

    def another_number(builder, node, inputs):
        if isinstance(node.op, ops.Require) and len(inputs) > 1:
            return builder.add_node(
                node.op, inputs[0], *(builder.add(ops.Elementwise("negative"), n) for n in inputs[1:])
            )

    plant_pass(monkeypatch, another_number)
    with pytest.raises(
        CheckError, match=r"planted.* index -7 .*where the reference raises IndexError: index 7 "
    ):
        assay.jit(lambda x, i: x[i], strict=True)(x, i)


def with_specials(x):
    x = np.where(x % 11 == 0, np.nan, x % 40 - 20.0)
    return np.where(np.arange(x.size).reshape(x.shape) % 2, x, -x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1)[x[:, :9] % 3, x[:, 9:18] % 4000],
        lambda x: (x.T + 1)[x[0, :50] % 4000],
        lambda x: combined(np.add, (700, 2), x % 700, np.stack([x, -x], axis=2)),
        lambda x: combined(np.maximum, (50, 9), (x % 50, x % 9), x),
        lambda x: np.argsort(with_specials(x), kind="stable"),
        lambda x: np.sort(x * 2),
        lambda x: assay.nn.top_k(with_specials(x), 700)[1],
        lambda x: np.flatnonzero(x % 3),
        lambda x: np.searchsorted(np.sort(x[0, :50]), x),
    ],
)
@pytest.mark.parametrize("memory", [20_000, 1 << 24])
def test_any_box_in_any_memory_matches_the_whole(monkeypatch, function, memory):
    random = np.random.default_rng(0)
    x = random.integers(0, 9999, (3, 4000))
    graph = graph_of(function, x)
    (whole,) = interpret(graph, [x])
    monkeypatch.setattr(evaluator, "WORKING_BYTES", memory)
    unrolling = Unrolling(graph, [x], {})
    unrolling.evaluator.allowance = math.inf
    (cell,) = unrolling.next_event().cells
    for _ in range(3):
        box = tuple(tuple(sorted(random.choice(n + 1, 2, replace=False).tolist())) for n in cell.shape)
        np.testing.assert_array_equal(
            unrolling.evaluator.read([(cell, box)])[0][0], whole[key_of(box)], strict=True
        )


def test_a_long_sort_keeps_the_signs_of_zeros(monkeypatch):
    monkeypatch.setattr(evaluator, "WORKING_BYTES", 1 << 16)
    x = with_specials(np.arange(9000))
    right = ops.Sort().reference(x)
    assert verdict_on(right, np.sort, x).startswith("passed")
    assert verdict_on(np.where(right == 0, 0.0, right), np.sort, x) == "wrong"


@pytest.mark.parametrize(
    ("function", "make", "extent"),
    [
        (lambda x, i: x[i], lambda: (np.zeros(1 << 29, np.float32), IDS << 20), "whole: 192 "),
        (np.searchsorted, lambda: (np.zeros(1 << 29, np.float32), X), "whole: 4,000 "),
        (np.bincount, lambda: (np.arange(10**7) % 1000,), "whole: 1,000 "),
        (np.sort, lambda: (normal(10**7),), "sampled"),
    ],
)
def test_large_lookups_are_checked_in_bounded_memory(programs, function, make, extent):
    fast, args = assay.jit(lambda *args: function(*args), strict=True), make()
    tracemalloc.start()
    try:
        fast(*args)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert programs[-1].verdict.startswith(f"passed, {extent}") and peak < 128 << 20
