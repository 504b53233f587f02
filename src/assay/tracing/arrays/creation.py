"""New arrays, copies and casts."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from assay.ir.dtypes import DType
from assay.ir.size import Shape
from assay.tracing.arrays.arguments import new_shape
from assay.tracing.arrays.broadcasting import output_array, spread, store, stretches_to
from assay.tracing.arrays.layout import Layout, copy_layout, named_layout, order_letter, resolved_order
from assay.tracing.arrays.operands import (
    as_array,
    assigned_value,
    element_type,
    operand,
    require_cast,
    truth,
    value_of,
)
from assay.tracing.arrays.shapes import atleast_1d, contiguous, expand_dims, transposed
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import is_python_number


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
            raise NoLowering(UNSUPPORTED)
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
        raise NoLowering(UNSUPPORTED)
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
