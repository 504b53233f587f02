"""`assay run`: runs an ONNX model, times it, and compares it with ONNX Runtime."""

from __future__ import annotations

import argparse
import importlib
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from assay.cli import models
from assay.counters import stats
from assay.errors import error
from assay.ir.graph import Array
from assay.report.table import time_text

_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-9}  # by the bytes of a float


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run an ONNX model, and print its outputs' shapes and the percentiles of its latency."
    )
    parser.epilog = (
        "The exit status is 0 on success, 1 if --compare finds a difference, and 2 if it can't run."
    )
    models.add_options(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FILE.npz", help="write the outputs to this file")
    add("--runs", type=models.at_least(1), metavar="N", help="time N runs (default: a second of them)")
    models.add_tune_option(parser)
    add("--compare", action="store_true", help="compare the outputs and the latency with ONNX Runtime's")
    add(
        "--tolerance",
        type=models.positive,
        metavar="T",
        help="for --compare: the difference allowed, as a share of an output's largest value "
        "(default: 1e-4 for float32, 1e-2 for float16, 1e-9 for float64)",
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from assay.cli import tensors

    if options.output:
        files = (x for text in options.input for x in (text, text.partition("=")[2]))
        tensors.check_destination(options.output, ".npz", *files)
    peer = _onnxruntime() if options.compare else None
    start = time.perf_counter()
    session = models.open_session(options, tune=options.tune)
    load_seconds = time.perf_counter() - start
    feed, inputs = models.feed_for(session, options)
    names = [x.name for x in session.get_outputs()]

    def arrays_of(results: Sequence[Any]) -> dict[str, Array]:
        return dict(pair for item in zip(names, results, strict=True) for pair in tensors.flattened(*item))

    with models.waiting("compiling and checking", shown=not options.tune):
        start, before = time.perf_counter(), stats()
        outputs = arrays_of(session.run(None, feed))
        first_seconds, after = time.perf_counter() - start, stats()
    if options.output:
        tensors.write_arrays(options.output, outputs)
    with models.waiting("timing"):
        seconds = models.latency(lambda: session.run(None, feed), options.runs)
    findings = {
        "model": options.model,
        "inputs": inputs,
        "outputs": [models.described(*pair) for pair in outputs.items()],
        "load_seconds": load_seconds,
        "first_run_seconds": first_seconds,
        **{name: after[name] - before[name] for name in ("compiles", "host_calls")},
        "latency_seconds": seconds,
    }
    if peer:  # after Assay's timing, since its threads go on spinning
        with models.waiting("running ONNX Runtime"):
            results, times = _run_peer(peer, options, feed)
        expected = arrays_of(results)
        rows = [
            _compared(name, outputs.get(name), expected.get(name), options.tolerance)
            for name in outputs | expected
        ]
        agrees = all(row["problem"] is None for row in rows)
        findings["compare"] = {
            "version": peer.__version__,
            "agrees": agrees,
            "outputs": rows,
            "latency_seconds": times,
        }
    if options.json:
        models.print_json(findings)
    else:
        models.print_facts(_facts(findings))
    return 1 if peer and not agrees else 0


def _onnxruntime() -> Any:
    try:
        return importlib.import_module("onnxruntime")
    except ImportError:
        raise error(ImportError, "--compare needs ONNX Runtime: pip install onnxruntime") from None


def _run_peer(
    peer: Any, options: argparse.Namespace, feed: Mapping[str, Array]
) -> tuple[list[Any], dict[str, Any]]:
    settings = peer.SessionOptions()
    settings.intra_op_num_threads = min(options.threads, os.cpu_count() or 1)  # it would start them all
    settings.log_severity_level = 4
    try:
        session = peer.InferenceSession(options.model, settings, ["CPUExecutionProvider"])
        return session.run(None, feed), models.latency(lambda: session.run(None, feed), options.runs)
    except Exception as cause:
        raise error(RuntimeError, f"ONNX Runtime can't run this model, so --compare can't: {cause}") from None


def _compared(
    name: str, got: Array | None, expected: Array | None, tolerance: float | None
) -> dict[str, Any]:
    def row(problem: str | None, difference: float | None = None) -> dict[str, Any]:
        return {"name": name, "problem": problem, "difference": difference}

    if got is None or expected is None:
        return row("only one of the two gives it")
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return row(f"it is {got.dtype} {list(got.shape)}, against {expected.dtype} {list(expected.shape)}")
    if got.dtype.kind not in "fc":
        wrong = int(np.count_nonzero(got != expected))
        return row(f"{wrong:,} of {got.size:,} elements differ") if wrong else row(None, 0.0)
    finite = np.isfinite(got) & np.isfinite(expected)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return row("its NaNs or infinities differ")
    ours, theirs = (x[finite].astype(np.result_type(x, np.float64)) for x in (got, expected))
    scale = max(np.abs(x).max(initial=0) for x in (ours, theirs))
    difference = float(np.abs(ours / scale - theirs / scale).max()) if scale else 0.0
    allowed = tolerance or _TOLERANCES[got.real.dtype.itemsize]
    return row(None if difference <= allowed else f"over the tolerance of {allowed:g}", difference)


def _facts(findings: dict[str, Any]) -> list[tuple[str, str]]:
    made = "compiling included" if findings["compiles"] else "with nothing to compile"
    facts = [
        *models.array_lines("input", findings["inputs"]),
        *models.array_lines("output", findings["outputs"]),
        ("load", time_text(findings["load_seconds"])),
        ("first run", f"{time_text(findings['first_run_seconds'])}, {made}"),
        ("host calls", str(findings["host_calls"])),
        ("latency", _percentiles(ours := findings["latency_seconds"])),
    ]
    if peer := findings.get("compare"):
        title, ratio = f"ONNX Runtime {peer['version']}", peer["latency_seconds"]["p50"] / ours["p50"]
        facts += [
            (title, _percentiles(peer["latency_seconds"])),
            (title, f"Assay is {ratio:.2f} times as fast"),
        ]
        for row in peer["outputs"]:
            size = "" if row["difference"] is None else f", by {row['difference']:.1e} of its largest value"
            verdict = (
                f"DIFFERS{size}: {row['problem']}" if row["problem"] else f"agrees{size.replace('by', 'to')}"
            )
            facts.append((title, f"{row['name']} {verdict}"))
    return facts


def _percentiles(seconds: dict[str, Any]) -> str:
    ranks = ", ".join(f"{name} {time_text(seconds[name])}" for name in ("p50", "p90", "p99"))
    return f"{ranks}, in {seconds['runs']:,} runs"
