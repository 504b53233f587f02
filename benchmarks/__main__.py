"""Times NumPy programs under Assay and its peers. The exit status is 1 if any engine fails a row."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks import measure, report
from benchmarks.engines import ENGINES
from benchmarks.process import Worker, WorkerError
from benchmarks.results import Machine, Result
from benchmarks.rows import ROWS, TABLES

GROUPS = dict(zip(("programs", "others", "gradients"), TABLES.values(), strict=True))
LEAST_PROBES = 3


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = [*GROUPS, *ROWS]
    parser.add_argument("rows", nargs="*", help=f"tables or rows (default: all): {', '.join(names)}")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, help="default: all")
    parser.add_argument("--rounds", type=int, default=4, help="turns that each engine gets on a row")
    parser.add_argument("--seconds", type=float, help="of calls for each engine and row (default: 1)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results to this file")
    parser.add_argument(
        "--quick", action="store_true", help="only Assay, 0.3 s a row, without first call and memory"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in names]:
        parser.error(f"unknown rows: {', '.join(unknown)}; choose from {', '.join(names)}")
    if options.seconds is None:
        options.seconds = 0.3 if options.quick else 1.0
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    options.engines = list(dict.fromkeys(options.engines or (["assay"] if options.quick else ENGINES)))
    chosen = {row.name for name in options.rows or GROUPS for row in GROUPS.get(name) or [ROWS[name]]}
    options.rows = [name for name in ROWS if name in chosen]
    return options


def run(options: argparse.Namespace) -> tuple[dict[str, Result], Machine, dict[str, str]]:
    results = {}
    with ExitStack() as stack:
        probes = stack.enter_context(Worker("benchmarks.probes"))
        machine = Machine(**probes.ask("describe"))
        workers = {engine: stack.enter_context(Worker("benchmarks.timing")) for engine in options.engines}
        versions = {engine: worker.ask("version", engine) for engine, worker in workers.items()}
        for _ in range(LEAST_PROBES - 1):
            measure.probe(machine, probes)
        for number, row in enumerate(options.rows, 1):
            print(f"[{number}/{len(options.rows)}] {row}", file=sys.stderr)
            results[row] = measure.time_row(row, workers, options.rounds, options.seconds)
            measure.probe(machine, probes)
            if "assay" in results[row].seconds and not options.quick:
                measure.add_first_call(results[row])
    return results, machine, versions


def main() -> int:
    options = parse_options()
    try:
        results, machine, versions = run(options)
    except WorkerError as error:
        sys.exit(f"can't run the benchmarks: {error}")
    tables = {
        title: chosen
        for title, rows in TABLES.items()
        if (chosen := [results[row.name] for row in rows if row.name in results])
    }
    report.print_report(tables, machine, versions)
    if options.json:
        report.save_json(options.json, tables, machine, versions)
    return int(any(result.errors for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
