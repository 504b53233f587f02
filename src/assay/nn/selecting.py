"""The greatest elements of each row."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from assay.ir.graph import Array
from assay.ops import TopK
from assay.tracing.arrays import current_trace, traceable
from assay.tracing.arrays.arguments import as_size
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import active, located, user_location
from assay.tracing.arrays.table import call, implements
from assay.tracing.arrays.taking import taken_from_rows
from assay.tracing.arrays.traced_array import TracedArray, new_array

_NEGATIVE = "top_k: k must not be negative"
_TOO_MANY = "top_k: k is larger than the last axis of x; ask for at most x.shape[-1] elements"


@traceable
def top_k(x: Any, k: int) -> tuple[Array, Array]:
    """The `k` greatest elements along the last axis, greatest first, and their indices as int64.

    Of equal elements the earlier comes first. NaN is the greatest number.
    """
    if current_trace() is not None:
        return call(top_k, x, k)
    try:
        x, k = _checked(np.asarray(x)), operator.index(k)
        if not 0 <= k <= x.shape[-1]:
            raise ValueError(_NEGATIVE if k < 0 else _TOO_MANY)
    except (TypeError, ValueError) as cause:
        raise located(cause, user_location()) from None
    indices = np.ascontiguousarray(TopK(k).reference(x))
    return np.take_along_axis(x, indices, -1), indices


def _checked(x: Any) -> Any:
    if not x.ndim:
        raise ValueError("top_k: x must have an axis to choose along")
    if x.dtype.kind not in "biuf" and x.dtype.name != "bfloat16":
        raise TypeError(f"top_k: x must hold real numbers, not {x.dtype}")
    return x


@implements(top_k)
def _traced(x: Any, k: Any) -> tuple[TracedArray, TracedArray]:
    trace, rows, count = active(), _checked(as_array(x)).read(), as_size(k, _NEGATIVE)
    trace.require_size(rows.shape[-1], count, ValueError, _TOO_MANY)
    indices = trace.add(TopK(count), rows)
    return new_array(taken_from_rows(rows, indices)), new_array(indices)
