"""Tables, times and sizes as plain text."""

from __future__ import annotations

import io
from collections.abc import Collection, Sequence
from typing import Any

_WIDE_ENOUGH = 10_000  # no row is wrapped, so that each can be searched for


def candidate_table(candidates: Sequence[Any], chosen: str) -> list[str]:
    rows = []
    for row in candidates:
        scratch = "" if row.scratch_bytes is None else f"{row.scratch_bytes:,}"
        rows.append(
            ("*" * (row.name == chosen), row.name, row.status, time_text(row.seconds), scratch, row.message)
        )
    heading = "", "candidate", "status", "time", "scratch bytes", "message"
    return [f"  {line}" for line in plain_table(heading, rows, right=(3, 4))]


def plain_table(heading: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[int]) -> list[str]:
    """`right` has the numbers of the columns that are aligned to the right."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(title, justify="right" if n in right else "left") for n, title in enumerate(heading))
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    file = io.StringIO()
    plain: dict[str, Any] = dict.fromkeys(("markup", "highlight", "emoji", "force_jupyter"), False)
    Console(file=file, width=_WIDE_ENOUGH, color_system=None, **plain).print(table)
    return [line.rstrip() for line in file.getvalue().splitlines()]


def printable(text: str) -> str:
    """Names, paths and messages must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def time_text(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (1.0, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.2f} {unit}"


def bytes_text(size: float) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} B"
