"""Each status, brought about for real."""

import ctypes
import dataclasses
import itertools
import os
import re
import sys
import threading
import time

import numpy as np
import pytest
from tuning_helpers import A, B, by_name, keep_candidates, kernel_of, product, right
from warning_records import recorded

import assay
from assay.check.summaries import STATUSES
from assay.tuning import add_candidate

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")


def raises(out, a, b):
    raise RuntimeError("no handle")


def hoards(out, a, b):
    np.ones(3 << 20, np.uint8)
    right(out, a, b)


def overruns(out, a, b):
    right(out, a, b)
    ctypes.memset(out.ctypes.data + out.nbytes, 0, 4)


def underruns(out, a, b):
    right(out, a, b)
    ctypes.memset(out.ctypes.data - 1, 0, 1)


def changes_input(out, a, b):
    right(out, a, b)
    b[3, 4] += 1


def stops_the_clock(out, a, b):
    right(out, a, b)
    time.perf_counter = lambda: 1.0


def remembers_its_first_answer():
    answers = []

    def candidate(out, a, b):
        answers.append(a @ b)
        out[...] = answers[0]

    return candidate


def holding(thing):
    return lambda out, a, b: (thing, right(out, a, b))


SCATTERED = 1, 3, 10, 30
CASES = {
    "right": (right, "ok", "passed its check"),
    "banned": (right, "denylisted", "no good"),
    "declines": (lambda out, a, b: NotImplemented, "disqualified", "NotImplemented"),
    "hoards": (hoards, "scratch_limit", "ASSAY_TUNE_SCRATCH allows 1,048,576"),
    "raises": (raises, "launch_error", "RuntimeError: no handle"),
    "quits": (lambda out, a, b: sys.exit(3), "launch_error", "SystemExit: 3"),
    "takes two": (lambda a, b: a @ b, "launch_error", "TypeError"),
    "holds a lock": (holding(threading.Lock()), "launch_error", "can't be pickled"),
    "stops the clock": (stops_the_clock, "invalid_timing", "no positive time"),
    "relu": (lambda out, a, b: np.maximum(a @ b, 0, out=out), "wrong_result", "as after a ReLU"),
    "zeros": (lambda out, a, b: out.fill(0), "wrong_result", "holds 0.0"),
    "returns": (lambda out, a, b: a @ b, "wrong_result", "must fill `out`"),
    "adds": (lambda out, a, b: np.add(out, a @ b, out=out), "wrong_result", "is right"),
    "drops a term": (lambda out, a, b: right(out, a[:, 1:], b[1:]), "wrong_result", "is right"),
    "halves": (lambda out, a, b: right(out, a.astype("f2").astype("f4"), b), "wrong_result", "is right"),
    "remembers": (remembers_its_first_answer(), "wrong_result", "is right"),
    "overruns": (overruns, "redzone_modified", "after `out`"),
    "underruns": (underruns, "redzone_modified", "before `out`"),
    "erratic": (right, "invalid_timing", "never settled"),
    "changes": (changes_input, "redzone_modified", "changed its input `b`"),
    "segfaults": (lambda out, a, b: ctypes.string_at(0), "crashed", "SIGSEGV"),
    "exits": (lambda out, a, b: os._exit(0), "crashed", "exited with status 0"),
}


def test_every_candidate_ends_with_its_status(monkeypatch, deny, tuning_clock):
    keep_candidates(monkeypatch, lambda own: [own[0], dataclasses.replace(own[0], rows=0)])
    monkeypatch.setenv("ASSAY_TUNE_SCRATCH", "1M")
    tuning_clock.set("erratic", *(0.001 * x for x in SCATTERED))
    deny('algorithm = "banned"')
    for name, (function, *_) in CASES.items():
        add_candidate("matmul", name, function)
    tuned = assay.jit(product, tune=True, strict=True)
    report = assay.explain(tuned, A, B)
    default, impossible, *others = report.kernels[0].candidates
    assert (default.status, report.kernels[0].chosen) == ("ok", default.name) and default.seconds > 0
    assert impossible.status == "compile_error" and "ZeroDivisionError" in impossible.message
    assert {c.name: c.status for c in others} == {name: case[1] for name, case in CASES.items()}
    for candidate in others:
        assert CASES[candidate.name][2] in candidate.message
        assert (candidate.seconds is not None) == (candidate.status == "ok")
        (row,) = (line for line in str(report).splitlines() if f"  {candidate.name}   " in line)
        assert candidate.status in row and candidate.message in row
    assert by_name(report.kernels[0])["hoards"].scratch_bytes >= 3 << 20
    assert report.to_dict()["kernels"][0]["candidates"][0]["seconds"] == default.seconds
    assert {c.status for c in (impossible, *others)} == set(STATUSES) - {"timed_out"}
    np.testing.assert_allclose(tuned(A, B), A @ B, atol=1e-4)


def test_an_endless_loop_times_out_and_the_others_go_on(monkeypatch, tuning_clock):
    def spins(out, a, b):
        sum(itertools.repeat(0))  # it never lets go of the GIL

    keep_candidates(monkeypatch, lambda own: own[:1])
    monkeypatch.setenv("ASSAY_TUNE_TIMEOUT", "0.2")
    tuning_clock.hanging.add("spins")
    add_candidate("matmul", "spins", spins)
    add_candidate("matmul", "right", right)
    default, spun, last = kernel_of().candidates
    assert (default.status, spun.status, last.status) == ("ok", "timed_out", "ok")
    assert "after 0.2 s" in spun.message
    assert kernel_of().tuning == "stored"


@pytest.mark.parametrize(("challenger", "wins"), [(0.2, True), (0.9, False), (2, False)])
def test_a_busy_machine_blames_nobody_and_a_large_gain_still_wins(
    monkeypatch, tuning_clock, challenger, wins
):
    keep_candidates(monkeypatch, lambda own: own[:1])
    default = kernel_of(tune=False).chosen
    add_candidate("matmul", "mine", right)
    tuning_clock.set(default, *(0.001 * x for x in SCATTERED))
    tuning_clock.set("mine", *(0.001 * x * challenger for x in SCATTERED))
    kernel = kernel_of()
    assert all(c.status == "ok" and "on a busy machine" in c.message for c in kernel.candidates)
    assert [c.seconds for c in kernel.candidates] == pytest.approx([0.001, 0.001 * challenger])
    assert kernel.chosen == ("mine" if wins else default)


def test_the_budget_spares_the_default_and_blames_nobody(monkeypatch):
    keep_candidates(monkeypatch, lambda own: own[:3])
    monkeypatch.setenv("ASSAY_TUNE_BUDGET", "0")
    kernel = kernel_of()
    assert [c.status for c in kernel.candidates] == ["ok", "timed_out", "timed_out"]
    assert "left no room" in kernel.candidates[1].message and kernel.candidates[0].seconds
    assert kernel_of().tuning == "stored"
    monkeypatch.setenv("ASSAY_TUNE_BUDGET", "60")
    assert [c.status for c in kernel_of().candidates] == ["ok"] * 3


def test_a_far_slower_candidate_does_not_hold_up_the_tuning(monkeypatch, tuning_clock):
    keep_candidates(monkeypatch, lambda own: [own[0], own[-1]])
    monkeypatch.setenv("ASSAY_TUNE_BUDGET", "6")
    tuning_clock.set(kernel_of(tune=False).candidates[1].name, 100.0)
    default, scalar = kernel_of().candidates
    assert tuning_clock.monotonic() < 2
    assert (default.status, scalar.status) == ("ok", "timed_out") and "left no room" in scalar.message


def spoiled(config, change):
    """A config whose LLVM text is changed in the worker, as by a fault in a schedule."""

    class Spoiled(type(config)):
        def __setstate__(self, state):
            from assay.llvm.module import module_text
            from assay.tuning import bench

            def once(*args):
                bench.module_text = module_text
                return change(module_text(*args))

            vars(self).update(state)
            bench.module_text = once

    return Spoiled(**vars(config))


def test_faults_in_generated_code_are_remembered_by_untuned_compiles(monkeypatch):
    unknown = 'define void @unknown() {\n  call void asm "no_such_instruction", ""()\n  ret void\n}\n'
    changes = [
        lambda text: re.sub(r"  (store <|call void @llvm.masked.store).*", "", text),
        lambda text: f"{text}\n{unknown}",
        lambda text: f"{text}\nthis is not LLVM\n",
    ]
    with monkeypatch.context() as patch:
        keep_candidates(patch, lambda own: [*(spoiled(*x) for x in zip(own, changes, strict=False)), own[3]])
        tuned = kernel_of()
    assert [c.status for c in tuned.candidates] == ["wrong_result", "crashed", "compile_error", "ok"]
    assert "as it was compiled" in tuned.candidates[1].message and "LLVM ERROR" in tuned.candidates[1].message
    untuned = kernel_of(tune=False)
    assert [c.status for c in untuned.candidates[:4]] == ["wrong_result", "crashed", "ok", "not_tried"]
    assert "remembered" in untuned.candidates[0].message
    assert kernel_of(product, A[:20], B, tune=False).candidates[0].status == "ok"


@pytest.mark.parametrize("tune", [False, True])
def test_when_all_fail_each_has_a_line_and_the_reference_answers(deny, tune):
    deny('op = "matmul"\nalgorithm = ["tile", "rows"]')
    add_candidate("matmul", "raises", raises)
    b = B[:, :10].copy()
    with recorded() as caught:
        result, kernel = assay.jit(product, tune=tune)(A, b), kernel_of(product, A, b, tune=tune)
    np.testing.assert_allclose(result, A @ b, atol=1e-4)
    with pytest.raises(assay.AssayError) as raised:
        assay.jit(product, tune=tune, strict=True)(A, b)
    *failed, reference = kernel.candidates
    assert len(caught) == 2 and reference.name == kernel.chosen == "NumPy reference"
    assert len(failed) >= 6 + tune
    for text in (str(caught[0].message), str(raised.value)):
        assert "matmul of float32 (24, 24) and float32 (24, 10)" in text and "tuning_helpers.py" in text
        assert all(f"  {c.name}: {c.status}: {c.message}" in text.splitlines() for c in failed)


def test_without_a_worker_the_default_runs(tmp_path, monkeypatch):
    from assay.tuning.worker import the_worker

    with the_worker() as worker:
        worker.stop()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    with pytest.warns(assay.AssayWarning, match="can't be tuned, because .*missing did not start"):
        kernel = kernel_of()
    assert [c.status for c in kernel.candidates[:2]] == ["ok", "launch_error"]
    assert worker._output.closed and worker._connection.closed and worker._lifeline.closed
