"""`assay tune`: times the candidates of an ONNX model's kernels, and keeps the fastest in the cache."""

from __future__ import annotations

import argparse
import os
import statistics
from functools import partial
from pathlib import Path

from assay.cache import store
from assay.cli import models
from assay.errors import error
from assay.report.report import Kernel, tally
from assay.report.table import plain_table, time_text

_ROUNDS = 4


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Check and time the candidates of each matmul, convolution, attention and reduction in an ONNX "
        "model, at these sizes. The results go to the cache, where InferenceSession(..., tune=True) and "
        "`assay run --tune` find them."
    )
    parser.epilog = (
        "The exit status is 0 on success, 1 if a kernel has no good candidate, and 2 if it can't run."
    )
    models.add_options(parser)
    add = parser.add_argument
    add(
        "--budget",
        type=models.positive,
        metavar="SECONDS",
        help="for each kernel (default: ASSAY_TUNE_BUDGET)",
    )
    add("--export", type=Path, metavar="FILE.json", help="write the cache's results for `assay cache import`")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from assay.cli.tensors import check_destination
    from assay.tuning import export_results

    if options.export:
        check_destination(options.export, ".json")
    if not store().is_usable():
        raise error(RuntimeError, "the cache is off, so the results would be lost; see `assay cache info`")
    if options.budget:
        os.environ["ASSAY_TUNE_BUDGET"] = f"{options.budget:f}"
    sessions = {
        "default": models.open_session(options, tune=False),
        "tuned": models.open_session(options, tune=True),
    }
    feed, inputs = models.feed_for(sessions["default"], options)
    with models.waiting("compiling and checking"):
        sessions["default"].run(None, feed)
    report = sessions["tuned"].explain(feed)
    kernels = list({(x.name, x.chosen): x for x in report.kernels if x.tuning}.values())
    if options.export:
        export_results(options.export)
    medians: dict[str, list[float]] = {name: [] for name in sessions}
    with models.waiting("timing"):
        for _ in range(_ROUNDS):
            for name, session in sessions.items():
                medians[name].append(
                    models.latency(partial(session.run, None, feed), seconds=1 / _ROUNDS)["p50"]
                )
    seconds = {name: statistics.median(times) for name, times in medians.items()}
    if options.json:
        rows = [kernel._to_dict() for kernel in kernels]
        models.print_json(
            {"model": options.model, "inputs": inputs, "kernels": rows, "latency_seconds": seconds}
        )
    else:
        heading = "kernel", "candidates", "passed", "best", "chosen", "ops"
        lines = (
            plain_table(heading, [*map(_row, kernels)], right=(1, 2, 3)) if kernels else ["nothing to tune"]
        )
        print(*lines, "", sep="\n")
        models.print_facts(
            [*models.array_lines("input", inputs), *((x, time_text(t)) for x, t in seconds.items())]
        )
    return int(any(kernel.verdict == "replaced" for kernel in kernels))


def _row(kernel: Kernel) -> tuple[str, ...]:
    passed = sum(x.status == "ok" for x in kernel.candidates)
    best = next((x.seconds for x in kernel.candidates if x.name == kernel.chosen), None)
    return (
        kernel.name,
        str(len(kernel.candidates)),
        str(passed),
        time_text(best),
        kernel.chosen,
        tally(kernel.ops),
    )
