"""The reductions that skip NaN. Each replaces it by a neutral number, which fuses with the reduction."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from assay.tracing.arrays.arguments import ABSENT, comparable, is_sequence, require_all
from assay.tracing.arrays.broadcasting import deliver
from assay.tracing.arrays.means import either_ddof
from assay.tracing.arrays.operands import assigned_value
from assay.tracing.arrays.reductions import reduce
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering
from assay.tracing.arrays.table import call, implements
from assay.tracing.arrays.traced_array import new_array


def may_hold_nan(x: Any) -> bool:
    """To NumPy bfloat16 is no float, so its NaNs get no care."""
    return x.dtype.kind == "f"


def _replaced(a: Any, number: float) -> Any:
    x: Any = comparable(a)
    return np.where(np.isnan(x), number, x) if may_hold_nan(x) else x


def _define_plain(function: Any, plain: Any, neutral: int) -> None:
    implements(function)(lambda a, *args, **kwargs: call(plain, _replaced(a, neutral), *args, **kwargs))


_define_plain(np.nansum, np.sum, 0)
_define_plain(np.nanprod, np.prod, 1)
_define_plain(np.nancumsum, np.cumsum, 0)
_define_plain(np.nancumprod, np.cumprod, 1)


def _define_extremes(function: Any, search: Any, ufunc: np.ufunc, lenient: np.ufunc, neutral: float) -> None:
    @implements(function)
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ABSENT,
        where: Any = True,
    ) -> Any:
        x: Any = comparable(a)
        if not x.element.is_float:
            return reduce(ufunc, x, axis, None, out, keepdims, initial, where)
        if initial is None or is_sequence(initial):
            raise NoLowering(UNSUPPORTED)
        number, is_number = x.dtype.type, ~np.isnan(x)
        start = ABSENT if initial is ABSENT else neutral
        best = reduce(
            ufunc, np.where(is_number, x, number(neutral)), axis, None, None, keepdims, start, where
        )
        exists = reduce(np.logical_or, is_number, axis, keepdims=keepdims, where=where)
        result: Any = np.where(exists, best, number(math.nan))[()]  # type: ignore[call-overload]
        if initial is not ABSENT:
            result = lenient(new_array(assigned_value(initial, x.element)), result)
        return deliver(result, out)

    @implements(search)
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x: Any = comparable(a)
        result = call(np.argmax if neutral < 0 else np.argmin, _replaced(x, neutral), axis, keepdims=keepdims)
        if may_hold_nan(x):
            require_all(np.any(~np.isnan(x), axis), ValueError, "All-NaN slice encountered")
        return deliver(result, out)


_define_extremes(np.nanmax, np.nanargmax, np.maximum, np.fmax, -math.inf)
_define_extremes(np.nanmin, np.nanargmin, np.minimum, np.fmin, math.inf)


def _sum_and_count(terms: Any, x: Any, axis: Any, dtype: Any, keepdims: Any, where: Any) -> tuple[Any, Any]:
    """Of the terms in whose place `x` has a number."""
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise NoLowering(UNSUPPORTED)
    is_number = ~np.isnan(x)
    total = reduce(np.add, np.where(is_number, terms, 0), axis, dtype, keepdims=keepdims, where=where)
    return total, reduce(np.add, is_number, axis, keepdims=keepdims, where=where)


@implements(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    x = comparable(a)
    if not may_hold_nan(x):
        return call(np.mean, x, axis, dtype, out, keepdims, where=where)
    total, count = _sum_and_count(x, x, axis, dtype, keepdims, where)
    return deliver((total / count).astype(total.dtype), out)


def _define_spread(function: Any, plain: Any) -> None:
    @implements(function)
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = ABSENT,
    ) -> Any:
        x: Any = comparable(a)
        ddof = either_ddof(ddof, correction)
        if not may_hold_nan(x):
            return call(plain, x, axis, dtype, out, ddof, keepdims, where=where, mean=mean)
        centre = nanmean(x, axis, dtype, keepdims=True, where=where) if mean is None else mean
        deviations = np.subtract(x, centre, out=np.empty_like(x), casting="unsafe")
        total, count = _sum_and_count(deviations * deviations, x, axis, dtype, keepdims, where)
        freedom = count - ddof
        result: Any = np.where(freedom <= 0, math.nan, (total / freedom).astype(total.dtype))[()]
        return deliver(result if plain is np.var else np.sqrt(result), out)


_define_spread(np.nanvar, np.var)
_define_spread(np.nanstd, np.std)
