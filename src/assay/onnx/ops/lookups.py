"""Reads at positions that come from data."""

from __future__ import annotations

from typing import Any

from assay.lowering.sampling import picked
from assay.tracing.arrays.arguments import require_all


def looked_up(table: Any, positions: Any, name: str) -> Any:
    """Rows of a table. A negative position is an error too."""
    rows = picked(table, [positions])
    is_inside = (positions >= 0) & (positions < table.shape[0])
    require_all(is_inside, ValueError, f"one of the {name} lies outside its table")
    return rows
