"""The command line and the table of a benchmark whose module has `prepare` and `time_prepared`."""

import argparse
import statistics
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import measure
from benchmarks.process import Worker
from benchmarks.report import cell

ROUNDS = 4


def main(
    module: str,
    description: str | None,
    rows: Collection[str],
    engines: Sequence[str],
    groups: Mapping[str, Sequence[str]] | None = None,
) -> int:
    """Each of the `groups` of rows gets a geometric mean. The exit status is 1 if any engine fails a row."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("rows", nargs="*", help=f"default: all of {', '.join(rows)}")
    parser.add_argument("--engines", nargs="+", choices=engines, default=engines)
    parser.add_argument("--seconds", type=float, default=1.0, help="of calls for each engine and row")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in rows]:
        parser.error(f"unknown rows: {', '.join(unknown)}; choose from {', '.join(rows)}")
    with ExitStack() as stack:
        workers = {engine: stack.enter_context(Worker(module)) for engine in options.engines}
        results = [measure.time_row(name, workers, ROUNDS, options.seconds) for name in options.rows or rows]

    extras = dict.fromkeys(title for result in results for title in result.extras)
    table = Table("row", *(f"{engine} ms" for engine in workers), "ratio", *extras, box=box.MARKDOWN)
    for result in results:
        times = (cell(result.seconds.get(engine), "{:.4g}", 1e3, "failed") for engine in workers)
        others = (cell(result.extras.get(title), "{:.4g}") for title in extras)
        table.add_row(result.row, *times, cell(result.ratio(), "{:.2f}"), *others)
    Console(width=200).print(table)
    ratios = {result.row: result.ratio() for result in results}
    for title, names in (groups or {}).items():
        if all(found := [ratios.get(name) for name in names]):
            print(f"{title}: geometric mean {statistics.geometric_mean(found):.2f}, lowest {min(found):.2f}")
    for result in results:
        for engine, error in result.errors.items():
            print(f"{result.row} failed on {engine}: {error}")
    return int(any(result.errors for result in results))
