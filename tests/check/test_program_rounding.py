"""The program check must accept whatever compiled code may do, and compute its windows rightly."""

import math
from dataclasses import replace

import numpy as np
import pytest

import assay
import assay.tracing.attempt
from assay.check.program import evaluator, judging
from assay.check.program.boxes import key_of
from assay.check.program.differences import Tally
from assay.check.program.judging import compare
from assay.check.program.noise import NoisyRun
from assay.check.program.unrolling import BASE_WORK, Unrolling
from assay.interpret import interpret
from assay.ir.text import parse_graph
from assay.ops import FUNCTIONS, Scan

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=4000).astype(np.float32)
WHOLE = np.arange(1, 2001, dtype=np.float32)


def graph_of(function, *args):
    graphs, compile_graph = [], assay.tracing.attempt.compile_graph

    def noting(graph, *rest, **options):
        graphs.append(graph)
        return compile_graph(parse_graph("def main():\n return"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assay.tracing.attempt, "compile_graph", noting)
        assay.explain(function, *args)
    return graphs[0]


def verdict_on(answer, function, *args):
    unrolling, tally = Unrolling(graph_of(function, *args), args, {}), Tally()
    cells = unrolling.next_event().cells
    answer = np.asarray(answer).astype(cells[0].dtype.numpy)
    return "wrong" if compare(cells, [answer], unrolling.evaluator, BASE_WORK, tally) else tally.verdict()


def wide(x):
    return x.astype(np.float64)


def ulps_off(function, direction):
    def reference(x):
        right = function(x.astype(np.longdouble)).astype(x.dtype)
        return np.nextafter(right, np.asarray(direction(x) * np.inf, x.dtype))

    return reference


DIRECTIONS = {
    "up": lambda x: 1,
    "down": lambda x: -1,
    "by value": lambda x: np.where(x > 0, 1, -1),
    "by place": lambda x: np.where(np.arange(x.size).reshape(x.shape) % 3, 1, -1),
}
DOWNSTREAM = {
    "floor": (lambda x: np.floor(np.exp(np.log(x))), WHOLE),
    "count": (lambda x: (np.exp(np.log(x)) >= x).sum(), WHOLE),
    "equal": (lambda x: np.exp(np.log(x)) == x, WHOLE),
    "all": (lambda x: np.all(np.exp(np.log(x)) >= x), WHOLE[:40]),
    "hash": (lambda x: (np.exp(np.log(x)).astype(np.int32) * 40503 ^ 977) % 1009, WHOLE),
    "remainder": (lambda x: np.exp(np.log(x)) % 1, WHOLE),
    "argmax": (lambda x: np.exp(x).argmax(), np.full(500, 0.3, np.float32)),
    "bias": (lambda x: (np.exp(x) - 1).sum(), np.full(100_000, 1e-4, np.float32)),
    "signed bias": (lambda x: (np.sign(x) * (np.exp(x) - 1 - x)).sum(), np.sign(X) * np.float32(1e-3)),
    "neighbours": (lambda x: np.diff(np.exp(x)), 1 + WHOLE * np.float32(1e-8)),
    "pole": (lambda x: 1 / (np.exp(np.log(x)) - x), WHOLE),
    "domain": (lambda x: np.arccos(np.exp(x) * np.exp(-x)), X),
    "narrowing": (lambda x: (np.exp(np.log(x)) + 0.5).astype(np.float16) - 1000, WHOLE),
    "underflow": (lambda x: np.exp(x) * 1e30, X - 100),
    "chaos": (lambda x: np.sin(np.exp(x * 10)), wide(X)),
    "bits": (lambda x: np.exp(x).view(np.int32) & 3, X),
}


@pytest.mark.parametrize("case", DOWNSTREAM)
def test_maths_may_be_off_by_an_ulp(monkeypatch, case):
    function, x = DOWNSTREAM[case]
    graph, answers = graph_of(function, x), []
    for direction in DIRECTIONS.values():
        with monkeypatch.context() as patch:
            patch.setitem(FUNCTIONS, "exp", replace(FUNCTIONS["exp"], reference=ulps_off(np.exp, direction)))
            answers += interpret(graph, [x])
    assert any(not np.array_equal(answer, interpret(graph, [x])[0], equal_nan=True) for answer in answers)
    assert "wrong" not in [verdict_on(answer, function, x) for answer in answers]


def test_a_product_may_be_fused():
    big, square = np.full(3, 3e38, np.float32), X * X
    assert verdict_on(big, lambda x, y: x * 2 - y, big, big.copy()) != "wrong"
    assert verdict_on(wide(X) ** 2 - square, lambda x, y: x * x - y, X, square).startswith("inconclusive")
    assert verdict_on(square * 1e-4, lambda x, y: x * x - y, X, square) == "wrong"


def test_a_sum_may_be_more_accurate_than_numpy():
    x = np.full((400_000, 2), 0.1, np.float32)
    assert abs(x.sum(axis=0)[0] - 40_000) > 10
    assert verdict_on([40_000] * 2, lambda x: x.sum(axis=0), x).startswith("passed")
    assert verdict_on(np.cumsum(wide(x[:, 0])), np.cumsum, x[:, 0].copy()).startswith("passed")
    assert verdict_on([30_000] * 2, lambda x: x.sum(axis=0), x) == "wrong"


def test_a_long_scan_is_read_a_few_times_and_has_noise_only_in_its_windows(monkeypatch):
    x, read, shaken = np.full(2_000_000, 0.1, np.float32), [], []
    reference, shake = Scan.reference, NoisyRun._shake
    monkeypatch.setattr(Scan, "reference", lambda op, x: read.append(x.size) or reference(op, x))
    monkeypatch.setattr(
        NoisyRun, "_shake", lambda run, x, *rest: shaken.append(x.size) or shake(run, x, *rest)
    )
    assert verdict_on(np.cumsum(wide(x)), np.cumsum, x).startswith("passed")
    assert sum(read) < 4 * x.size and 0 < sum(shaken) < x.size / 4


@pytest.mark.full
def test_a_long_scan_that_drifts_is_wrong():
    x = np.full(2_000_000, 0.1, np.float32)
    assert verdict_on(np.cumsum(wide(x)) * np.linspace(1, 2, x.size), np.cumsum, x) == "wrong"


def test_a_sum_may_take_another_order():
    x = np.array([1e8, 1.5, -1e8, 1.5], np.float32)
    assert verdict_on(math.fsum(x), np.sum, x).startswith("inconclusive")
    assert verdict_on(3e38, np.sum, np.array([3e38, 3e38, -3e38], np.float32)) != "wrong"
    assert verdict_on(1e30, np.prod, np.array([1e30, 1e30, 1e-30], np.float32)) != "wrong"
    assert verdict_on(X[:-1].sum(), np.sum, X) == "wrong"


def test_dear_noisy_runs_are_kept_for_gross_differences(monkeypatch):
    monkeypatch.setattr(judging, "_DEAR_WORK", 0)
    assert "would take too long" in verdict_on(WHOLE.sum() * 1.0001, np.sum, WHOLE)
    assert verdict_on(WHOLE.sum() * 1.001, np.sum, WHOLE) == "wrong"


def test_what_is_unspecified_may_be_anything():
    x = np.array([1e30, np.nan, 2.5], np.float32)
    assert verdict_on([7, 7, 2], lambda x: x.astype(np.int32), x) != "wrong"
    assert verdict_on([7, 7, 3], lambda x: x.astype(np.int32), x) == "wrong"
    assert verdict_on([1, -1, 1], lambda x: np.copysign(np.ones_like(x), x * 2), x) != "wrong"
    for sign in (1, -1):
        assert verdict_on([sign * np.inf], lambda x: 1 / np.maximum(x, -x), np.zeros(1)) != "wrong"


def rewritten(x):
    x = x + 1
    before = x[::-1]
    mixed = before * 2
    x[1::2, ::-3] = x[::2, 1::3, ::-1] * 3
    x[2] += x[1]
    x.reshape(30, 28)[4:20:5, 3:] = 7
    x.T[3, :, 1:] = x.T[2, :, :-1]
    return x - mixed


@pytest.mark.parametrize(
    "function",
    [
        rewritten,
        lambda x: (x + 1).transpose(2, 0, 1).reshape(21, 1, 8, 5)[::-2, :, 1:],
        lambda x: np.concatenate([x[:, :5] * 2, x[:, :0], x[:, ::-1]], axis=1) + np.arange(7),
        lambda x: (x * 2).sum(axis=(0, 2))[:, None] - x.max(axis=0) + x.min(),
        lambda x: (x % 5).argmax(axis=1) + (x * x).argmin(),
        lambda x: np.cumsum(np.cumsum(x, axis=0), axis=1)[::-1],
        lambda x: (x + 1) @ x.transpose(0, 2, 1) + (x.reshape(10, 84) @ x.reshape(84, 10))[:, :1, None],
        lambda x: x + (x[1:] + x[:-1]).reshape(-1)[100:107],
    ],
)
@pytest.mark.parametrize("memory", [8000, 20_000, 1 << 20])
def test_any_box_in_any_memory_matches_the_whole(monkeypatch, function, memory):
    monkeypatch.setattr(evaluator, "WORKING_BYTES", memory)
    x = RANDOM.integers(-99, 99, (10, 12, 7))
    graph, whole = graph_of(function, x), function(x)
    for _ in range(6):
        unrolling = Unrolling(graph, [x], {})
        (cell,), unrolling.evaluator.allowance = unrolling.next_event().cells, math.inf
        boxes = [
            tuple(tuple(sorted(RANDOM.choice(n + 1, 2, replace=False).tolist())) for n in cell.shape)
            for _ in range(2)
        ]
        for box, (got,) in zip(boxes, unrolling.evaluator.read([(cell, b) for b in boxes]), strict=True):
            np.testing.assert_array_equal(got, whole[key_of(box)], strict=True)


def test_a_deep_graph_needs_no_recursion():
    steps = "".join(f" x = elementwise(x, x, function='{name}')\n" for name in ["add", "maximum"] * 1500)
    unrolling = Unrolling(parse_graph(f"def main(x: i8[2]):\n{steps} return x"), [np.ones(2, np.int8)], {})
    assert unrolling.whole(unrolling.next_event().cells)[0].tolist() == [0, 0]
