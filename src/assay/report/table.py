"""A tuned kernel's candidates as a table."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

_WIDE_ENOUGH = 10_000  # no row is wrapped, so that each can be searched for


def candidate_table(candidates: Sequence[Any], chosen: str) -> list[str]:
    from rich.console import Console
    from rich.table import Column, Table

    numbers = Column("time", justify="right"), Column("scratch bytes", justify="right")
    table = Table("", "candidate", "status", *numbers, "message", box=None, pad_edge=False)
    for row in candidates:
        scratch = "" if row.scratch_bytes is None else f"{row.scratch_bytes:,}"
        cells = "*" * (row.name == chosen), row.name, row.status, time_text(row.seconds), scratch, row.message
        table.add_row(*map(printable, cells))
    file = io.StringIO()
    plain: dict[str, Any] = dict.fromkeys(("markup", "highlight", "emoji", "force_jupyter"), False)
    Console(file=file, width=_WIDE_ENOUGH, color_system=None, **plain).print(table)
    return [f"  {line.rstrip()}" for line in file.getvalue().splitlines()]


def printable(text: str) -> str:
    """Names, paths and messages must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def time_text(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (1.0, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.2f} {unit}"
