"""The functions of `scipy.special` that are no ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from assay.tracing.arrays.found_sizes import is_found
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.table import implements


def _floats(given: Any) -> Any:
    x = as_array(given)
    is_plain = x.element.is_float and not x.element.is_half and x.dims and not is_found(*x.dims)
    if not is_plain or not all(active().sizes.at_least(dim, 1) for dim in x.dims):
        raise NoLowering("it has a lowering only for float32 and float64 arrays that are not empty")
    return x


def _finite(greatest: Any) -> Any:
    return np.where(np.isfinite(greatest), greatest, 0)


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = _floats(x)
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _floats(x)
    shifted = x - _finite(x.max(axis, keepdims=True))
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@implements("scipy.special.logsumexp")
def logsumexp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = _floats(a)
    greatest = a.max(axis, keepdims=True)
    shifted, is_greatest = a - _finite(greatest), a == greatest
    # The sum less 1 keeps the digits of terms that are far below the greatest.
    rest = np.where(is_greatest, np.expm1(shifted), np.exp(shifted)).sum(axis, keepdims=True)
    result = np.log1p(rest + (is_greatest.sum(axis, a.dtype, keepdims=True) - 1)) + _finite(greatest)
    return result if keepdims else result.squeeze(axis)[()]
