"""Padding in which a negative width cuts. Widths are a (before, after) pair for each axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from assay.tracing.arrays.indexing import along


def after_cuts(x: Any, widths: Sequence[Sequence[Any]]) -> Any:
    """What the negative widths leave."""
    for axis, (before, after) in enumerate(widths):
        if before < 0 or after < 0:
            x = along(x, axis, -before if before < 0 else None, after if after < 0 else None)
    return x


def added_widths(widths: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    """With 0 for the negative ones, as `np.pad` takes them."""
    return [tuple(0 if width < 0 else width for width in pair) for pair in widths]
