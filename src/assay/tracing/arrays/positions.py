"""From the user's indices and slices to positions on an axis: negative ones wrap, and the rest must fit."""

from __future__ import annotations

import operator
from typing import Any, TypeAlias

from assay.ir.dtypes import I64, U64
from assay.ir.graph import Value
from assay.ir.size import Dim, ceil_divide
from assay.ops import Elementwise, Reduce
from assay.tracing.arrays.arguments import as_dim, integer_from_data, run_time_integer
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.found_sizes import (
    failure,
    found_size,
    is_found,
    representative,
    require,
    size_as_value,
)
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.value_ranges import bounded, bounds, lies_within

Window: TypeAlias = tuple[Dim, Dim, int]  # start, count and step

_FAR = 2**60  # beyond any axis, and still an int64


def signed(index: Value) -> Value:
    """NumPy casts an array of indices to int64, so a uint64 from 2**63 on is negative."""
    return active().convert(index, I64) if index.dtype is U64 or not index.dtype.is_integer else index


def extreme(kind: str, index: Value) -> Value:
    """The "min" or "max" as an int64, reduced in the indices' dtype. Of none, that dtype's far end."""
    trace = active()
    axes = tuple(range(len(index.shape)))
    return trace.convert(trace.shared(Reduce(kind, axes), index) if axes else index, I64)


def wrapped(index: Value, size: Dim) -> Value:
    """Integers as int64 positions, of which negative ones have counted from the end."""
    trace, index = active(), signed(index)
    wide = trace.convert(index, I64)
    if trace.sizes.always_at_least(bounds(index)[0], 0):
        return wide
    return trace.apply(
        "where", trace.apply("less", wide, 0), trace.apply("add", wide, size_as_value(size)), wide
    )


def check(index: Value, size: Dim, axis: int, uses: Dim = 1) -> None:
    """An index that is out of range raises, unless the number of `uses` is 0.

    It must come before a scatter. A gather clips, so it goes first, and one pass over the indices does both.
    """
    trace, index = active(), signed(index)
    count, key = index.type.count, ("checked", representative(index), size)
    if count == 0 or uses == 0 or key in trace.memo or lies_within(index, -size, size - 1):
        return
    may_be_none = uses != count and not trace.sizes.always_at_least(uses, 1)
    _require_within(index, size, axis, uses if may_be_none else None)
    if not may_be_none:
        trace.memo[key] = True


def _require_within(index: Value, size: Dim, axis: int, uses: Dim | None) -> None:
    trace = active()
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    if uses is None and not is_found(size) and trace.values.dependence(index) == NOTHING:
        (known,) = trace.values.evaluate([index])
        for end in (int(known.min()), int(known.max())):
            if not trace.sizes.at_least(size, max(end + 1, -end)):
                raise failure((IndexError, message, end, size))
        return
    fits, culprit = _fit_and_culprit(index, size)
    if uses is None and not trace.sizes.always_at_least(index.type.count, 1):
        uses = index.type.count
    if uses is not None:
        fits = trace.apply("bitwise_or", fits, trace.apply("equal", size_as_value(uses), 0))
    require(fits, (IndexError, message, culprit, size))


def _fit_and_culprit(index: Value, size: Dim) -> tuple[Value, Value]:
    trace = active()
    apply, limit = trace.apply, size_as_value(size)
    if trace.sizes.always_at_least(bounds(index)[0], 0):
        high = extreme("max", index)
        return apply("less", high, limit), high
    if index.dtype is I64:
        # The shift wraps round and takes -size to the least int64, so one reduction tests both ends.
        shift = apply("add", limit, -(2**63))
        worst = extreme("max", apply("add", index, shift))
        return apply("less", worst, apply("add", shift, limit)), apply("subtract", worst, shift)
    high, low = extreme("max", index), extreme("min", index)
    is_below = apply("less", high, limit)
    fits = apply("bitwise_and", is_below, apply("greater_equal", low, apply("negative", limit)))
    return fits, apply("where", is_below, low, high)


def position_value(item: Any, size: Dim, axis: int) -> Value:
    """One integer as a 0-d position."""
    trace, index = active(), run_time_integer(item)
    if index is None:
        dim = as_dim(item)
        if not is_found(dim, size):
            return trace.size_value(position(item, size, axis))
        index = trace.size_value(max(-_FAR, min(dim, _FAR)) if isinstance(dim, int) else dim)
    if index.dtype is U64 and not lies_within(index, 0, 2**63 - 1):
        problem = "Python int too large to convert to C long"
        trace.require(trace.apply("less", index, 2**63), OverflowError, problem)
    check(index, size, axis)
    return wrapped(index, size)


def position(item: Any, size: Dim, axis: int) -> Dim:
    """One integer as the start of a view."""
    trace = active()
    if run_time_integer(item) is not None or is_found(index := as_dim(item)):
        return found_size(position_value(item, size, axis), 0)
    problem = IndexError, f"index {{}} is out of bounds for axis {axis} with size {{}}", index, size
    if isinstance(index, int) and abs(index) > _FAR:
        raise failure(problem)
    counts_up = trace.sizes.at_least(index, 0)
    least = index + 1 if counts_up else -index
    if is_found(size) and not trace.sizes.always_at_least(size, least):
        require(trace.apply("greater_equal", size_as_value(size), trace.size_value(least)), problem)
    elif not trace.sizes.at_least(size, least):
        raise failure(problem)
    return index if counts_up else size + index


def window(item: slice, size: Dim) -> Window:
    """A slice, clamped as Python does."""
    step = 1 if item.step is None else operator.index(item.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if abs(step) >= 2**31:
        size = active().sizes.pin(size)
    start, stop = _bound(item.start), _bound(item.stop)
    if not isinstance(start, Value) and not isinstance(stop, Value):
        try:
            return _guarded_window(start, stop, step, size)
        except NoLowering:  # a found size takes part in a comparison
            pass
    return _found_window(start, stop, step, size)


def _bound(given: Any) -> Dim | Value | None:
    if given is None:
        return None
    if not hasattr(given.__class__, "__index__"):
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    if (value := integer_from_data(given)) is not None:
        return active().convert(active().apply("minimum", value, _FAR) if value.dtype is U64 else value, I64)
    dim = as_dim(given)
    return max(-_FAR, min(dim, _FAR)) if isinstance(dim, int) else dim


def _guarded_window(start: Dim | None, stop: Dim | None, step: int, size: Dim) -> Window:
    sizes = active().sizes
    first, last = (0, size) if step > 0 else (-1, size - 1)

    def clamped(given: Dim | None, default: Dim) -> Dim:
        if given is None:
            return default
        if sizes.at_least(given, 0):
            return given if sizes.at_least(last, given) else last
        return given + size if sizes.at_least(given + size, first) else first

    start, stop = clamped(start, first if step > 0 else last), clamped(stop, last if step > 0 else first)
    span = stop - start if step > 0 else start - stop
    count = sizes.resolve(ceil_divide(span, abs(step)) if sizes.at_least(span, 0) else 0)
    return (start if count != 0 else 0), count, (1 if count in (0, 1) else step)


def _found_window(start: Dim | Value | None, stop: Dim | Value | None, step: int, size: Dim) -> Window:
    """The same steps, taken during the call."""
    trace = active()
    apply, length = trace.apply, size_as_value(size)
    width = _distance(start, stop)
    if width is not None and step > 0 and isinstance(start, Value) and lies_within(start, 0, size - width):
        return found_size(start, 0), ceil_divide(width, step), step
    first, last = (trace.literal(0, I64), length) if step > 0 else map(trace.size_value, (-1, size - 1))

    def clamped(given: Dim | Value | None, default: Value) -> Value:
        if given is None:
            return default
        value = given if isinstance(given, Value) else trace.size_value(given)
        from_the_end = apply("maximum", apply("add", value, length), first)
        return apply("where", apply("less", value, 0), from_the_end, apply("minimum", value, last))

    begin, end = clamped(start, first if step > 0 else last), clamped(stop, last if step > 0 else first)
    span = apply("maximum", apply("subtract", *(end, begin)[:: 1 if step > 0 else -1]), 0)
    count = ceil_divide(found_size(span, size if width is None else width), abs(step))
    if start is None and step > 0:
        return 0, count, step
    return found_size(bounded(apply("maximum", begin, 0), 0, size), 0), count, step


def _distance(start: Dim | Value | None, stop: Dim | Value | None) -> int | None:
    """The k of `x[i : i + k]`."""
    if not (isinstance(start, Value) and isinstance(stop, Value) and stop.node):
        return None
    if stop.node.op != Elementwise("add") or representative(stop.node.inputs[0]) is not representative(start):
        return None
    low, high = bounds(stop.node.inputs[1])
    return low if isinstance(low, int) and low == high and 0 <= low <= _FAR else None
