"""Medians and quantiles, read from sorted rows. NaN sorts last, so skipping it only shortens a row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from assay.ir.size import Shape, product
from assay.ops import Sort
from assay.tracing.arrays.arguments import as_axes, comparable, require_all, require_elements
from assay.tracing.arrays.axes import size_scalar
from assay.tracing.arrays.broadcasting import deliver
from assay.tracing.arrays.found_sizes import is_found
from assay.tracing.arrays.layout import is_plain
from assay.tracing.arrays.nan_reductions import may_hold_nan
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.taking import taken_from_rows
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import is_python_number

# From a fractional place in a sorted row to the one that the method reads.
_METHODS: dict[str, Any] = {
    "linear": lambda place: place,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
}


class _Rows:
    """An array with the reduced axes joined into a last one, and sorted along it."""

    def __init__(self, x: TracedArray, axis: Any, keepdims: Any, skips_nan: bool) -> None:
        trace = active()
        axes = tuple(range(x.ndim)) if axis is None else as_axes(axis, x.ndim)
        kept = [a for a in range(x.ndim) if a not in axes]
        self.x, self.size = x, product(x.dims[a] for a in axes)
        self.outer = tuple(x.dims[a] for a in kept)
        self.dims = tuple(1 if a in axes else dim for a, dim in enumerate(x.dims)) if keepdims else self.outer
        rows = trace.reshape(trace.transpose(x.read(), (*kept, *axes)), (*self.outer, self.size))
        self.sorted = trace.shared(Sort(), rows)
        self.count: Any = size_scalar(self.size)[None]
        if skips_nan and may_hold_nan(x):
            self.count = np.sum(~np.isnan(new_array(rows)), axis=-1, keepdims=True)  # type: ignore[call-overload]

    def at(self, places: Any) -> Any:
        """For each row, its elements at some places, which are clipped to the row."""
        wanted = active().broadcast(places.astype(np.int64).read(), (*self.outer, places.dims[-1]))
        return new_array(taken_from_rows(self.sorted, wanted))

    def result(self, values: Any, leading: Shape, out: Any) -> TracedArray:
        """The values of each row, with their axis first and in the shape `leading`."""
        if may_hold_nan(values):
            values = np.where((self.count == 0) | np.isnan(self.at(self.count - 1)), math.nan, values)
        value = active().reshape(as_array(np.moveaxis(values, -1, 0)).read(), (*leading, *self.dims))
        return deliver(new_array(value, None, is_plain(self.x) and not leading, is_scalar=True), out)


def _between(rows: _Rows, place: Any, dtype: np.dtype[Any]) -> Any:
    """Measured from the nearer element, so that the ends are exact."""
    below = np.floor(place)
    low, high = rows.at(below), rows.at(np.minimum(below.astype(np.int64) + 1, rows.count - 1))
    share, gap = place - below, high - low
    from_low, from_high = low + gap * share.astype(dtype), high - gap * (1 - share).astype(dtype)
    return np.where(share >= 0.5, from_high, from_low)


def _define(function: Any, whole: int, skips_nan: bool) -> None:
    @implements(function)
    def quantile(
        a: Any, q: Any, axis: Any = None, out: Any = None, *, method: Any = "linear", keepdims: Any = False
    ) -> TracedArray:
        x, given = comparable(a), comparable(q)
        if (
            method not in _METHODS
            or x.dtype.kind not in "iuf"
            or given.dtype.kind not in "iuf"
            or given.ndim > 1
        ):
            raise NoLowering(UNSUPPORTED)
        # How `q` promotes differs between NumPy's versions, so NumPy is asked.
        sample = q.__class__() if is_python_number(q) else np.zeros((1,) * given.ndim, given.dtype)
        dtype = function(np.zeros(2, x.dtype), sample, method=method).dtype
        rows = _Rows(x, axis, keepdims, skips_nan)
        if not (skips_nan and is_found(rows.size) and dtype == x.dtype and may_hold_nan(x)):
            if skips_nan and is_found(rows.size):  # the dtype would depend on whether it is empty
                raise NoLowering("a size depends on the data")
            require_elements(rows.size, IndexError, "index -1 is out of bounds for axis 0 with size 0")
        shares = given.ravel() / whole if whole != 1 else given.ravel()
        problem = f"{'Quantiles' if whole == 1 else 'Percentiles'} must be in the range [0, {whole}]"
        require_all((shares >= 0) & (shares <= 1), ValueError, problem)
        is_fractional = shares.dtype.kind == "f"
        last = (rows.count - 1).astype(shares.dtype if is_fractional else float)
        # The minimum keeps the product from fusing with a later difference, which would round otherwise.
        place = _METHODS[method](np.minimum(last * shares, last))
        interpolates = method == "midpoint" or (method == "linear" and is_fractional)
        values = _between(rows, place, dtype) if interpolates else rows.at(place)
        return rows.result(values.astype(dtype), given.dims, out)


_define(np.quantile, 1, False)
_define(np.percentile, 100, False)
_define(np.nanquantile, 1, True)
_define(np.nanpercentile, 100, True)


def _define_median(function: Any, skips_nan: bool) -> None:
    @implements(function)
    def median(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> TracedArray:
        x = comparable(a)
        if x.element.name == "bf16":  # to NumPy it is no float, so NaN gets no care
            raise NoLowering(UNSUPPORTED)
        rows, dtype = _Rows(x, axis, keepdims, skips_nan), x.dtype if may_hold_nan(x) else np.float64
        wide = np.promote_types(dtype, np.float32)
        low, high = (rows.at(place >> 1).astype(wide) for place in (rows.count - 1, rows.count))
        middle = np.where(rows.count & 1, low, (low + high) / 2) + 0  # NumPy's mean starts from 0.0
        return rows.result(middle.astype(dtype), (), out)


_define_median(np.median, False)
_define_median(np.nanmedian, True)
