"""New arrays, copies and casts."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, F32, F64, I32, I64, U64, DType
from assay.ir.graph import Value
from assay.ir.size import Shape, ceil_divide
from assay.ops import Iota, Reduce
from assay.tracing.arrays.examples import DATA
from assay.tracing.arrays.found_sizes import found_size, is_found
from assay.tracing.arrays.layout import (
    Layout,
    copy_layout,
    is_plain,
    named_layout,
    order_letter,
    resolved_order,
)
from assay.tracing.arrays.operands import (
    as_array,
    as_dim,
    assigned_value,
    broadcast_dims,
    common_type,
    dims_of,
    element_type,
    frozen,
    new_shape,
    numpy_type,
    operand,
    output_array,
    require_cast,
    run_time_integer,
    spread,
    store,
    stretches_to,
    truth,
    value_of,
)
from assay.tracing.arrays.shapes import atleast_1d, contiguous, expand_dims, transposed
from assay.tracing.arrays.state import NoLowering, active, is_traced
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import compute, concrete, is_python_number, settled

_GUESSED_LENGTH = 256  # of a range whose bounds come from data; it steers only the schedules


def _filled(dims: Shape, fill: Any, dtype: DType, layout: Layout) -> TracedArray:
    result = new_array(active().broadcast(active().literal(0, dtype), dims), *layout)
    if type(fill) is not int or fill:
        copyto(result, fill, "unsafe")
    return result


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> TracedArray:
    dims = new_shape(shape)
    element = as_array(fill_value).element if dtype is None else element_type(dtype)
    return _filled(dims, fill_value, element, named_layout(order, len(dims)))


@implements(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
) -> TracedArray:
    x = as_array(a)
    dims = x.dims if shape is None else new_shape(shape)
    layout = copy_layout(x, order)
    if len(dims) != x.ndim or shape is not None:
        letter = order_letter(order, "K")
        same_rank = len(dims) == x.ndim and letter == "K"
        layout = (
            (layout[0], layout[0] is None and 1 not in x.dims)
            if same_rank
            else named_layout("C" if letter == "K" else resolved_order(x, letter), len(dims))
        )
    return _filled(dims, fill_value, x.element if dtype is None else element_type(dtype), layout)


def _define_filled(plain: Any, like: Any, number: int) -> None:
    @implements(plain)
    def make(shape: Any, dtype: Any = None, order: Any = "C") -> TracedArray:
        return full(shape, number, float if dtype is None else dtype, order)

    @implements(like)
    def make_like(
        a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
    ) -> TracedArray:
        return full_like(a, number, dtype, order, subok, shape)


_define_filled(np.zeros, np.zeros_like, 0)
_define_filled(np.ones, np.ones_like, 1)
_define_filled(np.empty, np.empty_like, 0)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    trace, target, source = active(), output_array(dst), operand(src)
    if casting != "unsafe":  # NumPy's rules for Python numbers are best asked of NumPy
        sample = np.zeros((), source.dtype) if type(source) is TracedArray else source.__class__()
        np.copyto(np.empty((), target.dtype), sample, casting)
    if not isinstance(source, int) and type(source) is not TracedArray and target.element.is_integer:
        source = as_array(source)  # a float that is out of range does not raise here
    value = value_of(source, target.element)
    if where is not True:
        mask = as_array(where)
        if mask.element.kind != "b" or not (
            stretches_to(mask.dims, target.dims) and stretches_to(value.shape, target.dims)
        ):
            raise NoLowering("it has no lowering with these arguments")
        value = trace.apply(
            "where", spread(truth(mask), target.dims), spread(value, target.dims), target.read()
        )
    store(target, value)


@implements(np.ndarray.fill)
def fill(x: TracedArray, value: Any, /) -> None:
    item = assigned_value(as_array(value)[()] if isinstance(value, np.ndarray) else value, x.element)
    if item.shape:
        raise ValueError("setting an array element with a sequence.")
    if not x.is_scalar:
        x.write(item)


def _cast(x: TracedArray, dtype: DType, order: Any, copy: Any) -> TracedArray:
    letter = order_letter(order, "K")
    if copy or dtype is not x.element or x.is_scalar:
        return new_array(active().convert(x.read(), dtype), *copy_layout(x, letter))
    if letter == "K":
        return x
    is_fortran = resolved_order(x, letter) == "F"
    source = transposed(x) if is_fortran else x
    result = contiguous(source, source.dims, "a conversion to contiguous order")
    return x if result.storage is x.storage else transposed(result) if is_fortran else result


@implements(np.ndarray.astype)
def astype_method(
    x: TracedArray,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: Any = True,
) -> TracedArray:
    element = element_type(dtype)
    if casting == "same_value":
        raise NoLowering("it has no lowering with these arguments")
    require_cast(x, element, casting)
    result = _cast(x, element, order, copy)
    return new_array(result.read(), is_scalar=True) if x.is_scalar else result


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: Any = True) -> TracedArray:
    return astype_method(as_array(x), dtype, copy=copy)


@implements(np.ndarray.copy)
def copy_method(x: TracedArray, order: Any = "C") -> TracedArray:
    return new_array(x.read(), *copy_layout(x, order or "C"), is_scalar=x.is_scalar)


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> TracedArray:
    return array(a, order=order)


@implements(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: bool = False, ndmin: Any = 0
) -> TracedArray:
    element = None if dtype is None else element_type(dtype)
    if element is not None and is_python_number(object):
        x = new_array(value_of(object, element))
    else:
        x = as_array(object, element)
    is_array = isinstance(object, np.ndarray)
    result = _cast(x, element or x.element, None if order == "A" and not copy else order, copy)
    if copy is not None and not copy and (result is not x or not is_array):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    missing = operator.index(ndmin) - result.ndim
    return expand_dims(result, tuple(range(missing))) if missing > 0 else result


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> TracedArray:
    return array(a, dtype, copy=copy, order=order)


implements(np.ascontiguousarray)(lambda a, dtype=None: atleast_1d(asarray(a, dtype, "C")))
implements(np.asfortranarray)(lambda a, dtype=None: atleast_1d(asarray(a, dtype, "F")))


def scalar_of_type(kind: type, value: Any) -> TracedArray:
    """`np.float32(value)` and the like."""
    result = asarray(value, kind)
    return result if result.dims else new_array(result.read(), is_scalar=True)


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
        raise NoLowering("it has no lowering with these arguments")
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
