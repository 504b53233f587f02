"""`ufunc.at`, in which every update counts, however often an index is repeated."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, DType
from assay.ir.graph import Value
from assay.ir.size import Dim
from assay.ops import Gather, Loop, Scatter
from assay.tracing.arrays.broadcasting import stretches_to
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.keys import basic_view, is_index_array, parse
from assay.tracing.arrays.operands import as_array, element_type, integer_range, value_of
from assay.tracing.arrays.picking import Picked
from assay.tracing.arrays.regions import Region
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import is_python_number
from assay.tracing.arrays.ufuncs import call_ufunc, loop_types
from assay.tracing.arrays.value_ranges import lies_within

_KINDS: dict[np.ufunc, str] = {
    **{np.add: "sum", np.subtract: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
}
_BOOL_KINDS: dict[np.ufunc, str] = {
    **dict.fromkeys((np.add, np.maximum, np.logical_or, np.bitwise_or), "max"),
    **dict.fromkeys((np.multiply, np.minimum, np.logical_and, np.bitwise_and), "min"),
}
_SLOWDOWN = 64  # about how many elements are converted in the time that a loop takes for one update
_MISFIT = "array is not broadcastable to correct shape"


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    if b is None or not isinstance(a, np.ndarray) or (ufunc.nin, ufunc.nout, ufunc.signature) != (2, 1, None):
        raise NoLowering("it has no lowering")
    trace, x, terms = active(), as_array(a), _terms(ufunc, a, b)
    x.require_writable()
    parts = parse(x, indices)
    if not any(is_index_array(item) for item, _ in parts):  # nothing is repeated
        view = basic_view(x, parts)
        if not stretches_to(terms.dims, view.dims):
            raise ValueError(_MISFIT)
        call_ufunc(ufunc, view, terms, out=view, casting="unsafe")
        return
    loop = element_type(loop_types(ufunc, (x.dtype, terms.dtype, None), None, "unsafe")[-1])
    if "c" in (x.element.kind, terms.element.kind):
        raise NoLowering("complex numbers are not compiled")
    picked = Picked(x, parts)
    updates = picked.updates(terms.read(), (ValueError, _MISFIT))
    base, places = picked.base(), picked.indices()
    kind = (_BOOL_KINDS if loop is BOOL else _KINDS).get(ufunc)
    dtype = kind and _working_type(kind, base, terms.read(), updates.type.count, loop)
    if not kind or not dtype:
        picked.write(_one_by_one(ufunc, base, updates, places))
        return
    updates = trace.convert(updates, dtype)
    updates = trace.apply("negative", updates) if ufunc is np.subtract else updates
    picked.write(
        trace.convert(trace.add(Scatter(kind), trace.convert(base, dtype), updates, *places), x.element)
    )


def _terms(ufunc: np.ufunc, a: Any, b: Any) -> TracedArray:
    if not is_python_number(b) or isinstance(b, bool) or not _has_weak_numbers():
        return as_array(b)
    dtype = loop_types(ufunc, (a.dtype, (b.__class__.__name__,), None), None, "unsafe")[1]
    return new_array(value_of(b, element_type(dtype)))


@functools.cache
def _has_weak_numbers() -> bool:
    """Whether a Python number takes the array's dtype, as in a call. That depends on NumPy's version."""
    try:
        np.add.at(np.zeros(1, np.uint8), 0, -1)
    except OverflowError:
        return True
    return False


def _working_type(kind: str, base: Value, terms: Value, count: Dim, loop: DType) -> DType | None:
    """NumPy computes in `loop` and casts back after each update. A scatter casts only before or after all.

    None if that would give another result, or would convert a large array for a few updates.
    """
    own, is_extreme, typical = base.dtype, kind in ("max", "min"), active().sizes.typical
    if loop is own:
        return own
    if own.is_integer and loop.is_integer:  # sums and products wrap round alike
        return own if not is_extreme or lies_within(terms, *integer_range(own)) else None
    if not own.is_float or not loop.is_float:
        return None
    if is_extreme or _are_exact(terms, own):
        return own
    return loop if typical(base.type.count) <= _SLOWDOWN * typical(count) else None


def _one_by_one(ufunc: np.ufunc, base: Value, updates: Value, places: list[Value]) -> Value:
    trace, count = active(), places[0].type.count
    stacks = [trace.reshape(x, (count, *x.shape[len(places[0].shape) :])) for x in (updates, *places)]
    with Region("ufunc.at") as turn:
        state = turn.input(base)
        term, *place = (turn.input(stack, is_stack=True) for stack in stacks)
        result = call_ufunc(ufunc, new_array(trace.add(Gather(), state, *place)), new_array(term))
        turn.output(trace.add(Scatter("set"), state, trace.convert(result.read(), base.dtype), *place))
    return trace.add(Loop(turn.graph([]), count, 1, len(stacks)), base, *stacks)


def _are_exact(terms: Value, dtype: DType) -> bool:
    """Whether they are constants that a narrower float holds."""
    values = active().values
    if values.dependence(terms) != NOTHING:
        return False
    (known,) = values.evaluate([terms])
    with np.errstate(all="ignore"):
        return bool((known.astype(dtype.numpy) == known).all())
