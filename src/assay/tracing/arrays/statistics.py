"""Weighted means, covariances and correlations."""

from __future__ import annotations

from typing import Any

import numpy as np

from assay.ir.size import product
from assay.tracing.arrays.arguments import as_axes, comparable, require_all
from assay.tracing.arrays.axes import size_scalar
from assay.tracing.arrays.found_sizes import is_found, require_equal
from assay.tracing.arrays.operands import common_type, element_type
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.arrays.traced_scalar import concrete

_ONE_ROW_IS_ONE_VARIABLE = np.lib.NumpyVersion(np.__version__) < "2.2.0"  # even with rowvar=False


def _aligned(weights: Any, x: Any, axes: tuple[int, ...] | None) -> Any:
    """The weights, with an axis for each of the array's."""
    trace = active()
    if weights.ndim == x.ndim == 1 and is_found(*x.dims, *weights.dims):
        problem = TypeError if axes is None else ValueError, "the shapes of a and weights differ"
        require_equal(weights.dims[0], x.dims[0], problem)
        return new_array(trace.reshape(weights.read(), x.dims))
    if trace.sizes.same_shape(weights.dims, x.dims):
        return weights
    if axes is None or not trace.sizes.same_shape(weights.dims, tuple(x.dims[axis] for axis in axes)):
        raise NoLowering(UNSUPPORTED)
    wide = np.expand_dims(weights, tuple(range(len(axes), x.ndim)))
    return np.moveaxis(wide, tuple(range(len(axes))), axes)


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    x: Any = comparable(a)
    axes = None if axis is None else as_axes(axis, x.ndim)
    if weights is None:
        mean = x.mean(axes, keepdims=keepdims)
        active().require_size(product(mean.dims), 1, ZeroDivisionError, "division by zero")
        total = size_scalar(product(x.dims if axes is None else (x.dims[a] for a in axes))).astype(mean.dtype)
    else:
        given = _aligned(comparable(weights), x, axes)
        dtype = np.result_type(x.dtype, given.dtype, *[float] * (x.dtype.kind in "biu"))
        total = given.sum(axes, dtype, keepdims=keepdims)
        require_all(total != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        mean = np.multiply(x, given, dtype=dtype).sum(axes, keepdims=keepdims) / total
    if returned and not active().sizes.same_shape(total.dims, mean.dims):
        total = np.broadcast_to(total, mean.shape).copy()
    return (mean, total) if returned else mean


def _variables(x: Any, rowvar: Any, one_row_is_one_variable: bool) -> Any:
    """A matrix with a row for each variable."""
    if x.ndim > 2:
        raise NoLowering(UNSUPPORTED)
    if x.ndim < 2 or rowvar or (one_row_is_one_variable and active().sizes.equal(x.dims[0], 1)):
        return np.atleast_2d(x)
    return x.T


def _weights(given: Any, name: str, rows: Any) -> Any:
    weights = comparable(given).astype(float)
    if weights.ndim != 1:
        raise NoLowering(UNSUPPORTED)
    if name == "fweights":
        require_all(weights == np.rint(weights), TypeError, "fweights must be integer")
    require_equal(
        weights.dims[0], rows.dims[1], (RuntimeError, f"incompatible numbers of samples and {name}")
    )
    require_all(~(weights < 0), ValueError, f"{name} cannot be negative")
    return new_array(active().reshape(weights.read(), rows.dims[1:]))


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    parts = [_variables(comparable(m), rowvar, _ONE_ROW_IS_ONE_VARIABLE)]
    parts += [] if y is None else [_variables(comparable(y), rowvar, True)]
    dtype = np.promote_types(common_type(parts).numpy, float) if dtype is None else element_type(dtype).numpy
    ddof = int(bias == 0) if ddof is None else concrete(ddof)
    if dtype.kind != "f" or ddof != int(ddof) or not active().sizes.at_least(parts[0].dims[0], 1):
        raise NoLowering(UNSUPPORTED)
    rows: Any = np.concatenate([part.astype(dtype) for part in parts])
    counts = None if fweights is None else _weights(fweights, "fweights", rows)
    trusts = None if aweights is None else _weights(aweights, "aweights", rows)
    weights = counts if trusts is None else trusts if counts is None else counts * trusts
    mean, totals = average(rows, 1, weights, returned=True)
    total = size_scalar(rows.dims[1]) if weights is None else totals[0]
    freedom = total - (ddof if trusts is None or not ddof else ddof * (weights * trusts).sum() / total)
    rows -= mean[:, None]
    result = np.dot(rows, (rows if weights is None else rows * weights).T)
    result *= 1 / np.maximum(freedom, 0.0)
    return result.squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.dims:
        return covariance / covariance
    spreads = np.sqrt(covariance.diagonal())
    return np.clip(covariance / spreads[:, None] / spreads, -1, 1)
