"""Evenly spaced numbers: `np.arange` and `np.linspace`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, F32, F64, I32, I64, U64, DType
from assay.ir.graph import Value
from assay.ir.size import ceil_divide
from assay.ops import Iota, Reduce
from assay.tracing.arrays.arguments import as_dim, run_time_integer
from assay.tracing.arrays.broadcasting import broadcast_dims, spread
from assay.tracing.arrays.examples import DATA
from assay.tracing.arrays.found_sizes import found_size, is_found
from assay.tracing.arrays.layout import is_plain
from assay.tracing.arrays.operands import (
    common_type,
    dims_of,
    element_type,
    frozen,
    numpy_type,
    operand,
    value_of,
)
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active, is_traced
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import compute, concrete, is_python_number, settled

_GUESSED_LENGTH = 256  # of a range whose bounds come from data; it steers only the schedules


def _folded(function: Callable[..., Any], *args: Any, **kwargs: Any) -> TracedArray:
    return frozen(function(*concrete(args), **concrete(kwargs)))


@implements(np.arange)
def arange(*args: Any, dtype: Any = None, **named: Any) -> TracedArray:
    if len(args) == 4 and dtype is None:
        dtype, args = args[3], args[:3]
    element = None if dtype is None else element_type(dtype)
    names = ("stop",) if len(args) == 1 and "stop" not in named else ("start", "stop", "step")
    given = {"start": 0, "stop": None, "step": 1, **dict(zip(names, args, strict=False)), **named}
    if len(args) <= 3 and len(given) == 3 and named.keys().isdisjoint(names[: len(args)]):
        start, stop, step = bounds = [settled(bound) for bound in given.values()]
        if _has_bounds_from_data(start, stop, step) and element in (None, I64, F64):
            return new_array(
                active().convert(_found_range(start, stop, operator.index(step)), element or I64)
            )
        if all(x.__class__ in (int, np.int64) for x in bounds):
            if (result := _integer_range(start, stop, operator.index(step), element or I64)) is not None:
                return new_array(result)
        elif element in (None, F64) and all(map(is_python_number, bounds)) and any(map(is_traced, bounds)):
            return new_array(_float_range(start, stop, step))
    return _folded(np.arange, *args, **named, dtype=numpy_type(element))


def _has_bounds_from_data(start: Any, stop: Any, step: Any) -> bool:
    """Whether these are integers whose range has a length that only the call can tell."""
    trace, counts_up = active(), all(type(x) is int and x == n for x, n in ((start, 0), (step, 1)))
    # In a narrower dtype NumPy's `stop - start` could wrap round.
    kinds = (int, np.int64, *[np.int8, np.int16, np.int32, np.uint8, np.uint16, np.uint32] * counts_up)
    if (
        not all(x.__class__ in kinds for x in (start, stop, step))
        or not 0 < abs(operator.index(step)) < 2**31
    ):
        return False
    if any(type(x) is int and abs(x) >= 2**63 for x in (start, stop)):
        return False
    values = [value for x in (start, stop) if (value := run_time_integer(x)) is not None]
    if values:
        return any(trace.values.dependence(value) == DATA for value in values)
    span = as_dim(stop) - as_dim(start)
    return is_found(span) and not (counts_up and trace.sizes.always_at_least(span, 0))


def _found_range(start: Any, stop: Any, step: int) -> Value:
    trace = active()
    apply, first, end = trace.apply, value_of(operand(start), I64), value_of(operand(stop), I64)
    low, high = (first, end) if step > 0 else (end, first)
    span = apply("where", apply("less", low, high), apply("subtract", high, low), 0)
    fits = apply("less", trace.convert(span, U64), 2**59)
    trace.require(fits, ValueError, "array is too big; the bounds of arange are too far apart")
    count = ceil_divide(found_size(span, _GUESSED_LENGTH), abs(step))
    return apply("add", apply("multiply", trace.shared(Iota(count)), step), first)


def _integer_range(start: Any, stop: Any, step: int, dtype: DType) -> Value | None:
    trace = active()
    first, end = as_dim(start), as_dim(stop)
    counts_up = first == 0 and step == 1
    is_small = all(abs(trace.sizes.typical(dim)) < 2**31 for dim in (first, end, step))
    if not (step and is_small and (dtype in (I32, I64, F64) or (counts_up and dtype is F32))):
        return None
    span = end - first if step > 0 else first - end
    if is_found(span) and not counts_up:
        return None
    value = trace.shared(
        Iota(trace.sizes.resolve(ceil_divide(span, abs(step))) if trace.sizes.at_least(span, 0) else 0)
    )
    value = value if step == 1 else trace.apply("multiply", value, step)
    return trace.convert(value if first == 0 else trace.apply("add", value, trace.size_value(first)), dtype)


def _float_range(start: Any, stop: Any, step: Any) -> Value:
    """As NumPy fills it: with the difference of the first two elements as the step."""
    trace = active()
    count = compute(max, compute(math.ceil, (stop - start) / step), 0)
    index = trace.convert(trace.shared(Iota(as_dim(count))), F64)
    first, second = value_of(start, F64), value_of(start + step, F64)
    offset = trace.apply("multiply", index, trace.apply("subtract", second, first))
    # A selection between the product and the sum also keeps them from fusing, which would round otherwise.
    offset = trace.apply("where", trace.apply("equal", index, 0), -0.0, offset)
    return trace.apply("where", trace.apply("equal", index, 1), second, trace.apply("add", first, offset))


@implements(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None) -> TracedArray:
    trace, ends, count = active(), [operand(start), operand(stop)], as_dim(num)
    element = None if dtype is None else element_type(dtype)
    if isinstance(count, int) and not any(is_traced(settled(x)) for x in (start, stop)):
        return _folded(np.linspace, start, stop, count, endpoint, dtype=numpy_type(element))
    computed = common_type([*ends, 1.0])
    if computed not in (F32, F64) or (element and not element.is_float):
        raise NoLowering(UNSUPPORTED)
    if not trace.sizes.at_least(count, 2):
        raise NoLowering("it has no lowering for fewer than two points")
    first, last = (value_of(x, computed) for x in ends)
    position, parts = trace.shared(Iota(count)), trace.size_value(count - 1 if endpoint else count, computed)
    inner = broadcast_dims([dims_of(x) for x in ends])
    span = trace.apply("subtract", spread(last, inner), spread(first, inner))
    step = trace.apply("divide", span, parts)
    is_tiny = trace.apply("equal", step, 0)
    if inner:  # one such step changes the formula for all
        is_tiny = trace.convert(
            trace.add(Reduce("sum", tuple(range(len(inner)))), trace.convert(is_tiny, I64)), BOOL
        )
    dims = (count, *inner)
    position = trace.reshape(position, (count, *[1] * len(inner)))
    position, first, last, span, step = (spread(x, dims) for x in (position, first, last, span, step))
    index = trace.convert(position, computed)
    if_tiny = trace.apply("multiply", trace.apply("divide", index, parts), span)  # the step has underflowed
    offset = trace.apply("where", is_tiny, if_tiny, trace.apply("multiply", index, step))
    value = trace.apply("add", offset, first)
    if endpoint:
        value = trace.apply("where", trace.apply("equal", position, trace.size_value(count - 1)), last, value)
    is_sure = all(is_plain(x) for x in ends if type(x) is TracedArray)
    return new_array(trace.convert(value, element or computed), None, is_sure)
