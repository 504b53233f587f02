"""Reads at positions that come from data, and tests of such data."""

from __future__ import annotations

from typing import Any

from assay.lowering.sampling import picked
from assay.tracing.arrays.state import active


def require_all(condition: Any, problem: str) -> None:
    """In each run."""
    active().require(condition.all().read(), ValueError, problem)


def looked_up(table: Any, positions: Any, name: str) -> Any:
    """Rows of a table. A negative position is an error too."""
    rows = picked(table, [positions])
    require_all((positions >= 0) & (positions < table.shape[0]), f"one of the {name} lies outside its table")
    return rows
