"""`assay.bincount`, on plain arrays and in a trace."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from assay.ir.dtypes import U64, DType, from_numpy
from assay.ir.graph import Array
from assay.ir.size import product
from assay.tracing.arrays.arguments import as_size
from assay.tracing.arrays.counting import counted
from assay.tracing.arrays.found_sizes import require_same_shape
from assay.tracing.arrays.keys import index_array
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import active, current_trace, located, original, user_location
from assay.tracing.arrays.table import call, implements
from assay.tracing.arrays.traceable import traceable
from assay.tracing.arrays.traced_array import TracedArray, new_array

_NEGATIVE_BIN = "bincount: x must have no negative elements"
_NEGATIVE_LENGTH = "bincount: {} must not be negative"
_MISMATCH = (
    "bincount: the weights have the shape {}, but x has the shape {}; give one weight for each element"
)


@traceable
def bincount(
    x: Any,
    weights: Any = None,
    minlength: int | None = None,
    maxlength: int | None = None,
    dtype: Any = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Array:
    """Counts how often each integer occurs in `x`, or sums the `weights` of its occurrences.

    The result has `max(x) + 1` bins, but at least `minlength` and at most `maxlength`; values from
    `maxlength` on are skipped. Its dtype is that of the weights, or else `dtype`, by default int32. With
    `axis=-1` each row is counted by itself; with None or 0, all of `x` together. `binary_output` gives 1 in
    place of each count that is not 0.
    """
    arguments = x, weights, minlength, maxlength, dtype, axis, binary_output
    if current_trace() is not None:
        return call(bincount, *arguments)
    try:
        return _plain(*arguments)
    except (TypeError, ValueError) as cause:
        raise located(cause, user_location()) from None


def _result_type(x: Any, weights: Any, dtype: Any, axis: Any, binary_output: Any) -> DType:
    """Also checks all that the two forms can check alike."""
    if x.dtype.kind not in "iu":
        raise TypeError(f"bincount: x must hold integers, not {x.dtype}; `.astype(np.int32)` converts it")
    if axis not in (None, 0, -1) or (axis == -1 and not x.ndim):
        raise ValueError(
            f"bincount: axis must be None or 0, or -1 to count each row; got {axis} for a {x.ndim}-d x"
        )
    wanted = None if dtype is None else np.dtype(original(dtype))
    if weights is not None:
        if binary_output:
            raise ValueError("bincount: weights and binary_output exclude each other; leave one of them out")
        if wanted is not None and wanted != weights.dtype:
            raise TypeError(
                f"bincount: dtype={wanted} conflicts with the weights, which are {weights.dtype} and decide "
                f"the result's dtype; leave dtype out, or pass weights.astype('{wanted}')"
            )
        wanted = weights.dtype
    element = from_numpy(np.dtype(np.int32) if wanted is None else wanted)
    if element is None or element.kind not in "iuf":
        raise TypeError(f"bincount: it sums in an integer or float dtype, not in {wanted}")
    return element


def _plain(x: Any, weights: Any, least: Any, most: Any, dtype: Any, axis: Any, binary_output: Any) -> Array:
    bins = np.asarray(x, np.int64 if not isinstance(x, np.ndarray) and not np.size(x) else None)
    terms = None if weights is None else np.asarray(weights)
    element = _result_type(bins, terms, dtype, axis, binary_output)
    if terms is not None and terms.shape != bins.shape:
        raise ValueError(_MISMATCH.format(terms.shape, bins.shape))
    for name, limit in (("minlength", least), ("maxlength", most)):
        if limit is not None and operator.index(limit) < 0:
            raise ValueError(_NEGATIVE_LENGTH.format(name))
    if bins.size and bins.min() < 0:
        raise ValueError(f"{_NEGATIVE_BIN}, and it has {bins.min()}")
    length = max(int(bins.max()) + 1 if bins.size else 0, operator.index(least or 0))
    length = length if most is None else min(length, operator.index(most))
    rows = bins.shape[:-1] if axis == -1 else ()
    table = np.zeros((*rows, length), np.float64 if element.is_float else element.numpy)
    kept = bins < length
    starts = np.arange(math.prod(rows)).reshape((*rows, 1) if rows else ()) * length
    places = (bins.astype(np.int64) + starts)[kept]
    if binary_output:
        table.reshape(-1)[places] = 1
    else:
        np.add.at(
            table.reshape(-1),
            places,
            np.ones((), table.dtype) if terms is None else terms[kept].astype(table.dtype),
        )
    return table.astype(element.numpy, copy=False)


@implements(bincount)
def _traced(
    x: Any, weights: Any, least: Any, most: Any, dtype: Any, axis: Any, binary_output: Any
) -> TracedArray:
    trace, given = active(), index_array(x)
    array = None if weights is None else as_array(weights)
    element = _result_type(given, array, dtype, axis, binary_output)
    dims = given.dims if axis == -1 else (product(given.dims),)
    bins, terms = trace.reshape(given.read(), dims), trace.literal(1, element)
    if array is not None:
        require_same_shape(array.dims, given.dims, (ValueError, _MISMATCH, array.dims, given.dims))
        terms = trace.reshape(array.read(), dims)
    least = 0 if least is None else as_size(least, _NEGATIVE_LENGTH.format("minlength"))
    most = None if most is None else as_size(most, _NEGATIVE_LENGTH.format("maxlength"))
    if bins.dtype is U64:  # so that it stays large as an int64
        bins = trace.apply("minimum", bins, 2**62)
    return new_array(counted(bins, terms, least, most, _NEGATIVE_BIN, "max" if binary_output else "sum"))
