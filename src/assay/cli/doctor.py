"""`assay doctor`: what Assay sees of this machine, and the self-test of every maths function."""

from __future__ import annotations

import argparse
import json
import math
import platform
import warnings
from importlib import metadata
from typing import Any

import assay
from assay import config
from assay.cache import catalogue, store
from assay.check.faults import announce
from assay.check.selftest import TESTED_FUNCTIONS, distrust, trusted_target
from assay.check.selftest.trial import Subject, Trial, run_trials
from assay.cli.cache import describe_state
from assay.ir.dtypes import BF16, F16, F32, F64
from assay.llvm.machine import host, llvm_version
from assay.target import Target, cache_sizes, choose_target, runnable_targets

FORMAT_VERSION = 1
_DTYPES = (F16, BF16, F32, F64)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Describe this machine, test every maths function in every float dtype, and print the worst error of "
        "each in ULP (units in the last place). ASSAY_CPU picks another target."
    )
    parser.epilog = "The exit status is 0 if all pass, 1 if one is faulty, and 2 if the test can't run."
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    target = choose_target(host(), config.cpu_name())
    findings = {"format_version": FORMAT_VERSION, **_describe(target)}
    results = [result for function in TESTED_FUNCTIONS for result in _test(target, function)]
    findings |= {"ok": not any(result["fault"] for result in results), "self_test": results}
    if options.json:
        print(json.dumps(findings, indent=2, allow_nan=False))
    else:
        _print_tables(findings)
    return 0 if findings["ok"] else 1


def _describe(target: Target) -> dict[str, Any]:
    return {
        "cpu": host().cpu,
        "triple": host().triple,
        "features": sorted(host().features),
        "target": target.name,
        "runnable_targets": runnable_targets(host()),
        "vector_bytes": target.vector_bytes,
        "cache_bytes": {f"L{level}": size for level, size in sorted(cache_sizes().items())},
        "threads": config.thread_count(),
        "cache": catalogue.state(store()),
        "versions": {
            "Assay": assay.__version__,
            "Python": platform.python_version(),
            "NumPy": metadata.version("numpy"),
            "llvmlite": metadata.version("llvmlite"),
            "LLVM": llvm_version(),
        },
    }


def _test(target: Target, function: str) -> list[dict[str, Any]]:
    subjects = [Subject(function, dtype) for dtype in _DTYPES]
    return [
        {
            "function": function,
            "dtype": subject.dtype.numpy_name,
            "worst_ulp": round(trial.worst_ulp, 4) if math.isfinite(trial.worst_ulp) else None,
            "fault": _fault(target, subject, trial),
        }
        for subject, trial in zip(subjects, run_trials(target, subjects), strict=True)
    ]


def _fault(target: Target, subject: Subject, trial: Trial) -> str | None:
    """In the words of the warning that a program would get, if it would get one."""
    if not trial.failure:
        return None
    distrust(target, subject)
    faults = [] if subject.dtype.is_half else trusted_target(target, {subject: None})[1]
    with warnings.catch_warnings(record=True, action="always") as caught:
        announce(faults, "self-test", strict=False)
    return str(caught[-1].message) if faults else f"self-test: {subject} failed: {trial.failure.mismatch}."


def _print_tables(findings: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False)
    caches = ", ".join(f"{level} {size >> 10} KiB" for level, size in findings["cache_bytes"].items())
    runnable = ", ".join(findings["runnable_targets"])
    facts = Table.grid(padding=(0, 2))
    facts.add_row("CPU", f"{findings['cpu']} ({findings['triple']})")
    facts.add_row("Features", " ".join(findings["features"]) or "unknown")
    facts.add_row(
        "Target", f"{findings['target']}, {8 * findings['vector_bytes']}-bit vectors (runs {runnable})"
    )
    facts.add_row("Caches", caches or "unknown")
    facts.add_row("Threads", str(findings["threads"]))
    facts.add_row("Disk cache", f"{findings['cache']['folder']}: {describe_state(findings['cache'])}")
    facts.add_row("Versions", ", ".join(map(" ".join, findings["versions"].items())))
    console.print(facts, "")

    results = findings["self_test"]
    errors = Table("function", title="Worst error in the self-test, in ULP", title_justify="left", box=None)
    for dtype in _DTYPES:
        errors.add_column(dtype.numpy_name, justify="right")
    for function in TESTED_FUNCTIONS:
        errors.add_row(function, *(_cell(result) for result in results if result["function"] == function))
    console.print(errors, "")
    faults = [result["fault"] for result in results if result["fault"]]
    for fault in faults:
        console.print(fault, style="red", soft_wrap=True)  # so that the script's path stays in one piece
    if faults and findings["cache"]["entries"].get("program"):
        console.print("Programs in the cache may use these functions: run `assay cache clear`.")
    console.print(f"{len(faults)} of {len(results)} failed." if faults else f"All {len(results)} passed.")


def _cell(result: dict[str, Any]) -> str:
    error = math.inf if result["worst_ulp"] is None else result["worst_ulp"]
    return f"FAULT {error:.3g}" if result["fault"] else f"{error:.2f}"
