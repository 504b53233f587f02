"""`ufunc.at`, in which every update counts, however often an index is repeated."""

from __future__ import annotations

from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, DType
from assay.ir.graph import Value
from assay.ops import Scatter
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.keys import basic_view, is_index_array, parse
from assay.tracing.arrays.operands import as_array, element_type, integer_range, stretches_to
from assay.tracing.arrays.picking import Picked
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.ufuncs import call_ufunc, loop_types
from assay.tracing.arrays.value_ranges import lies_within

_KINDS: dict[np.ufunc, str] = {
    **{np.add: "sum", np.subtract: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
}
_BOOL_KINDS: dict[np.ufunc, str] = {
    **dict.fromkeys((np.add, np.maximum, np.logical_or, np.bitwise_or), "max"),
    **dict.fromkeys((np.multiply, np.minimum, np.logical_and, np.bitwise_and), "min"),
}
_MISFIT = "array is not broadcastable to correct shape"


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    if b is None or not isinstance(a, np.ndarray) or ufunc not in _KINDS | _BOOL_KINDS:
        raise NoLowering("it has no lowering")
    trace, x, terms = active(), as_array(a), as_array(b)  # a Python number is not weak here
    x.require_writable()
    parts = parse(x, indices)
    if not any(is_index_array(item) for item, _ in parts):  # nothing is repeated
        view = basic_view(x, parts)
        if not stretches_to(terms.dims, view.dims):
            raise ValueError(_MISFIT)
        call_ufunc(ufunc, view, terms, out=view, casting="unsafe")
        return
    loop = element_type(loop_types(ufunc, (x.dtype, terms.dtype, None), None, "unsafe")[-1])
    kind = (_BOOL_KINDS if loop is BOOL else _KINDS).get(ufunc)
    if kind is None or (loop is BOOL and x.element is not BOOL) or loop.kind == "c":
        raise NoLowering("it has no lowering for these dtypes")
    dtype = _working_type(kind, x.element, terms.read(), loop)
    value = trace.convert(terms.read(), dtype)
    picked = Picked(x, parts)
    updates = picked.updates(
        trace.apply("negative", value) if ufunc is np.subtract else value, (ValueError, _MISFIT)
    )
    base, places = picked.base(), picked.indices()
    result = trace.convert(trace.add(Scatter(kind), trace.convert(base, dtype), updates, *places), x.element)
    if dtype.is_float and x.element.is_integer:  # the other elements must not pass through a float
        no, yes = (
            trace.broadcast(trace.literal(flag, BOOL), like.shape)
            for flag, like in enumerate((base, updates))
        )
        result = trace.apply("where", trace.add(Scatter("max"), no, yes, *places), result, base)
    picked.write(result)


def _working_type(kind: str, own: DType, terms: Value, loop: DType) -> DType:
    """NumPy computes in `loop` and casts back after each update. A scatter casts only before or after."""
    is_extreme = kind in ("max", "min")
    if loop is own or loop is BOOL:
        return own
    if own.is_float:
        return own if is_extreme or _are_exact(terms, own) else loop
    if own.is_integer and loop.is_integer and (not is_extreme or lies_within(terms, *integer_range(own))):
        return own
    if own.is_integer and loop.is_float and (is_extreme or terms.dtype.is_integer):
        return loop
    raise NoLowering(f"it would cast from {loop.numpy_name} to {own.numpy_name} after each update")


def _are_exact(terms: Value, dtype: DType) -> bool:
    """Whether they are constants that a narrower float holds."""
    values = active().values
    if values.dependence(terms) != NOTHING:
        return False
    (known,) = values.evaluate([terms])
    with np.errstate(all="ignore"):
        return bool((known.astype(dtype.numpy) == known).all())
