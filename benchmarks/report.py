"""Shows results as tables and as JSON."""

import json
from dataclasses import asdict
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.results import CHECK_MODES, Machine, Result, summarize
from benchmarks.rows import BROADCAST_ROWS, ROWS

Tables = dict[str, list[Result]]


def print_report(tables: Tables, machine: Machine, versions: dict[str, str]) -> None:
    console = Console(width=190, markup=False, highlight=False)
    for title, results in tables.items():
        console.print(make_table(title, results, machine, list(versions)))
        console.print(summary_line(results))
        for result in results:
            for engine, error in result.errors.items():
                console.print(f"{result.row} failed on {engine}: {error}")
        console.print()
    console.print(f"{machine.cpu}, {machine.cores} cores")
    console.print(
        f"float32 FMA peak ({machine.target}) {machine.fma_peak / 1e9:.0f} GFLOP/s; "
        f"memory bandwidth {machine.bandwidth / 1e9:.1f} GB/s, which a row that stays in cache can exceed"
    )
    for engine, version in versions.items():
        console.print(f"{engine} {version}")


def make_table(title: str, results: list[Result], machine: Machine, engines: list[str]) -> Table:
    table = Table("row", title=title.capitalize(), title_justify="left", box=box.MARKDOWN)
    first_call = ["cold first call s", "with checks", "warm, extra ms", "peak MB", "with checks"]
    for heading in [*(f"{engine} ms" for engine in engines), "ratio", *first_call, "share"]:
        table.add_column(heading, justify="right")
    for result in results:
        limit = "FMA" if ROWS[result.row].flops else "mem"
        table.add_row(
            result.row,
            *(
                cell(result.seconds.get(engine), "{:#.3g}", 1e3, "failed").removesuffix(".")
                for engine in engines
            ),
            cell(result.ratio(), "{:.2f}"),
            *(cell(result.first_call_seconds.get(check), "{:.2f}") for check in CHECK_MODES),
            cell(result.warm_extra_seconds, "{:.1f}", 1e3),
            *(cell(result.peak_bytes.get(check), "{:.1f}", 1e-6) for check in CHECK_MODES),
            cell(result.share(machine), "{:.0%} " + limit),
        )
    return table


def cell(value: float | None, template: str, scale: float = 1.0, missing: str = "-") -> str:
    return missing if value is None else template.format(value * scale)


def summary_line(results: list[Result]) -> str:
    summary = summarize(results)
    if summary is None:
        return "No ratio: it needs Assay and a peer."
    parts = [f"geometric mean {summary.geometric_mean:.2f} ({summary.rows} of {len(results)} rows)"]
    if summary.without_broadcast_rows:
        parts.append(f"without {' and '.join(BROADCAST_ROWS)} {summary.without_broadcast_rows:.2f}")
    parts.append(f"lowest {summary.lowest_row} {summary.lowest_ratio:.2f}")
    return "Fastest peer over Assay: " + "; ".join(parts)


def save_json(path: Path, tables: Tables, machine: Machine, versions: dict[str, str]) -> None:
    document = {"machine": asdict(machine), "versions": versions, "tables": {}}
    for title, results in tables.items():
        summary = summarize(results)
        document["tables"][title] = {
            "rows": [asdict(r) | {"ratio": r.ratio(), "share": r.share(machine)} for r in results],
            "summary": summary and asdict(summary),
        }
    path.write_text(json.dumps(document, indent=2) + "\n")
