"""Reads at positions that come from data, and tests of such data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from assay.onnx.ops.common import np
from assay.ops import Gather
from assay.tracing.arrays.operands import broadcast_dims, spread
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array


def require_all(condition: Any, problem: str) -> None:
    """In each run."""
    active().require(condition.all().read(), ValueError, problem)


def picked(x: Any, indices: Sequence[Any]) -> Any:
    """With an index for each of the leading axes. They broadcast, and are clipped."""
    dims = broadcast_dims([index.dims for index in indices])
    values = (active().broadcast(spread(index.astype(np.int64).read(), dims), dims) for index in indices)
    return new_array(active().add(Gather(), x.read(), *values))


def looked_up(table: Any, positions: Any, name: str) -> Any:
    """Rows of a table. A negative position is an error too."""
    rows = picked(table, [positions])
    require_all((positions >= 0) & (positions < table.shape[0]), f"one of the {name} lies outside its table")
    return rows
