"""`assay explain`: an ONNX model's kernels and host calls, with the time of each kernel."""

from __future__ import annotations

import argparse
from collections import defaultdict
from pathlib import Path

from assay.cli import models
from assay.report import Report
from assay.report.report import Kernel, ending, heading, tally
from assay.report.table import plain_table, printable, time_text

_GPU_COLUMNS = {"registers": "registers", "spilled": "spilled_bytes", "shared": "shared_bytes"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Compile an ONNX model, and list its kernels, the slowest first, and its host calls. Each kernel is "
        "timed within whole runs."
    )
    parser.epilog = "The exit status is 0 on success, and 2 if the model can't run."
    models.add_options(parser)
    models.add_tune_option(parser)
    parser.add_argument(
        "--all", action="store_true", help="list each use in order, with its nodes and checks"
    )
    parser.add_argument(
        "--device",
        default="cpu",
        help="cpu, cuda, or gpu-sim:TARGET for the registers and shared memory on a GPU that is not here",
    )
    parser.add_argument(
        "--html",
        nargs="?",
        const="",
        type=_page_name,
        metavar="FILE.html",
        help="also write the report as a page (default: the model's name with .html, in this folder)",
    )
    parser.set_defaults(run=run)


def _page_name(text: str) -> str:
    """So that `--html model.onnx other.onnx` overwrites no model."""
    if text and not text.lower().endswith(".html"):
        raise argparse.ArgumentTypeError(f"expected a name that ends in .html, not {text!r}")
    return text


def run(options: argparse.Namespace) -> int:
    session = models.open_session(options, tune=options.tune, device=options.device)
    feed, inputs = models.feed_for(session, options)
    with models.waiting("compiling, checking and timing", shown=not options.tune):
        # The simulator's times say nothing about a GPU's.
        report = session.explain(feed, timed=not options.device.startswith("gpu-sim"))
    page = None if options.html is None else options.html or f"{Path(options.model).stem}.html"
    if page:
        with models.waiting("writing the page"):
            report.save(page)
    if options.json:
        models.print_json({"inputs": inputs, **report.to_dict()})
        return 0
    models.print_facts(models.array_lines("input", inputs))
    print(report if options.all or report.fallback else "\n".join(_summary(report)))
    if page:
        print(f"\nwrote {printable(page)}")
    return 0


def _summary(report: Report) -> list[str]:
    uses: dict[tuple[str, str], list[Kernel]] = defaultdict(list)
    for kernel in report.kernels:
        uses[kernel.name, kernel.chosen].append(kernel)
    times = {key: sum(kernel.seconds or 0 for kernel in group) for key, group in uses.items()}
    total, rows = sum(times.values()), []
    on_gpu = any(kernel.functions for kernel in report.kernels)
    for key in sorted(uses, key=lambda key: -times[key]):
        first, seconds = uses[key][0], times[key]
        cost = (time_text(seconds), f"{seconds / total:.1%}") if seconds else ("", "")
        usage = _usage(first) if on_gpu else []
        rows.append((first.name, str(len(uses[key])), *cost, *usage, first.verdict, tally(first.ops)))
    titles = "kernel", "uses", "time", "share", *(_GPU_COLUMNS if on_gpu else ())
    table = plain_table((*titles, "check", "ops"), rows, right=range(1, len(titles)))
    in_all = ["", f"the kernels take {time_text(total)} in all"] if total or not on_gpu else []
    return [*heading(report), "", *table, *in_all, *ending(report)]


def _usage(kernel: Kernel) -> list[str]:
    """The most that any of its functions takes."""
    columns = ([getattr(usage, name) for usage in kernel.functions] for name in _GPU_COLUMNS.values())
    return [f"{max(column):,}" if column and None not in column else "" for column in columns]
