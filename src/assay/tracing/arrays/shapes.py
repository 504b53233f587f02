"""Views that rearrange axes, and the copies that NumPy makes where it can't give a view."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, U8, DType
from assay.ir.graph import TensorType
from assay.ir.size import Shape, dense_strides, divide_exactly, product
from assay.ops import Bitcast, Broadcast, Reshape, Transpose
from assay.ops.restride import reshaped_strides
from assay.tracing.arrays.arguments import as_axes, as_axis, as_dims, new_shape
from assay.tracing.arrays.broadcasting import stretches_to
from assay.tracing.arrays.found_sizes import require_equal
from assay.tracing.arrays.host_function import HostFunction
from assay.tracing.arrays.layout import Equal, copy_layout, is_contiguous, order_letter, resolved_order
from assay.tracing.arrays.operands import as_array, element_type
from assay.tracing.arrays.sizes import FOUND, mentions
from assay.tracing.arrays.state import active, refuse
from assay.tracing.arrays.table import call, implements
from assay.tracing.arrays.traced_array import TracedArray, new_array


def unknown_aliasing(title: str) -> Callable[[], object]:
    """The remedy for a copy that may be a view in NumPy, when no condition can tell."""
    return lambda: refuse(
        f"the result of {title} may or may not be a view, and it or its source is then updated or returned; "
        "a `.copy()` would settle it"
    )


def view_or_copy(
    x: TracedArray, dims: Shape, view_strides: Callable[[Equal], Shape | None], title: str
) -> TracedArray:
    """`x` in the shape `dims`: a view if `view_strides` gives strides, else a C-ordered copy.

    `view_strides` compares sizes with the function that it is given, so it can be asked what holds
    always, what holds for the example, and to add the conditions for the example's answer.
    """
    trace = active()
    sizes = trace.sizes
    involved = sizes.resolve_all((*x.dims, *x.element_strides(), *dims))
    can_tell = x.storage.is_sure and not any(mentions(dim, FOUND) for dim in involved)
    strides = view_strides(sizes.always_equal)
    if strides is None and can_tell and view_strides(sizes.would_be_equal) is not None:
        strides = view_strides(sizes.equal)
    if strides is not None:
        return x.derive(Reshape(dims), dims, strides)
    copy = new_array(trace.reshape(x.read(), dims), None, x.storage.is_sure)
    if not can_tell:
        copy.storage.may_be(x.storage, unknown_aliasing(title))
    elif not all(isinstance(dim, int) for dim in involved):
        copy.storage.may_be(x.storage, lambda: view_strides(sizes.equal))
    return copy


def reshaped(x: TracedArray, dims: Shape) -> TracedArray:
    # The closure must not hold `x`: whether its storage is still alive decides whether a doubt matters.
    old, strides, is_sure = x.dims, x.element_strides(), x.storage.is_sure
    if x.view_strides is None and x.storage.order is None and is_sure:
        return x.derive(Reshape(dims), dims, dense_strides(dims))
    return view_or_copy(
        x, dims, lambda equal: reshaped_strides(old, strides, dims, equal, is_sure), "reshape"
    )


def contiguous(x: TracedArray, dims: Shape, title: str) -> TracedArray:
    """`x` in the shape `dims` and in C order: a view only if it is in C order already."""
    old, strides, is_sure = x.dims, x.element_strides(), x.storage.is_sure

    def view_strides(equal: Equal) -> Shape | None:
        return dense_strides(dims) if is_sure and is_contiguous(old, strides, equal) else None

    result = view_or_copy(x, dims, view_strides, title)
    result.storage.is_sure = True
    return result


def with_unit_axes(x: TracedArray, dims: Shape, kept: list[int | None]) -> TracedArray:
    """A view with axes of size 1 added and removed. `kept` has the old axis of each new one."""
    strides = x.element_strides()
    return x.derive(Reshape(dims), dims, tuple(0 if axis is None else strides[axis] for axis in kept))


def _like(x: TracedArray, result: TracedArray) -> TracedArray:
    """The methods of a NumPy scalar give a scalar where those of an array give a 0-d array."""
    return x if x.is_scalar and not result.dims else result


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> TracedArray:
    x, sizes = as_array(a), active().sizes
    if copy is not None and not copy:
        refuse("reshape with copy=False is not traced")
    wanted = as_dims(shape)
    unknown = [
        axis for axis, dim in enumerate(wanted) if not mentions(dim, FOUND) and not sizes.at_least(dim, 0)
    ]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    dims, count = list(wanted), sizes.resolve(product(x.dims))
    problem = f"cannot reshape array of size {sizes.typical(count)} into shape {sizes.show(wanted)}"
    for axis in unknown:
        rest = sizes.resolve(product(dims[:axis] + dims[axis + 1 :]))
        active().require_size(rest, 1, ValueError, problem)
        exact = divide_exactly(count, rest)
        dims[axis] = count // rest if exact is None else exact
    mismatch = ValueError, "cannot reshape array of size {} into shape {}", count, tuple(wanted)
    require_equal(product(dims), count, mismatch)
    order = resolved_order(x, order_letter(order, "C"))
    if order == "K":
        raise ValueError("order 'K' is not permitted for reshaping")
    source, target = (transposed(x), dims[::-1]) if order == "F" else (x, dims)
    result = reshaped(new_array(source.read()) if copy else source, sizes.resolve_all(target))
    return _like(x, transposed(result) if order == "F" else result)


@implements(np.ndarray.reshape)
def reshape_method(
    x: TracedArray, first: Any, /, *rest: Any, order: Any = "C", copy: Any = None
) -> TracedArray:
    return reshape(x, (first, *rest) if rest else first, order, copy=copy)


def _in_reading_order(x: TracedArray, order: Any) -> TracedArray:
    order = resolved_order(x, order_letter(order, "C"))
    if order != "K":
        return transposed(x) if order == "F" else x
    axes, is_sure = copy_layout(x)
    if not is_sure or any(s == 0 and d != 1 for s, d in zip(x.element_strides(), x.dims, strict=True)):
        refuse("order='K' depends on a memory layout that is not known")
    return transposed(x, axes or tuple(range(x.ndim)))


@implements(np.ravel, np.ndarray.ravel)
def ravel(a: Any, order: Any = "C") -> TracedArray:
    x = as_array(a)
    return contiguous(_in_reading_order(x, order), (product(x.dims),), "ravel")


@implements(np.ndarray.flatten)
def flatten(a: Any, order: Any = "C") -> TracedArray:
    x = as_array(a)
    return new_array(active().reshape(_in_reading_order(x, order).read(), (product(x.dims),)))


@implements(np.squeeze, np.ndarray.squeeze)
def squeeze(a: Any, axis: Any = None) -> TracedArray:
    x, sizes = as_array(a), active().sizes
    if axis is None or (not x.dims and axis in (0, -1)):
        if any(mentions(dim, FOUND) for dim in x.dims):
            refuse("the rank of squeeze's result depends on the data")
        dropped = tuple(axis for axis, dim in enumerate(x.dims) if sizes.equal(dim, 1))
    else:
        dropped = as_axes(axis, x.ndim)
        if not all(sizes.equal(x.dims[axis], 1) for axis in dropped):
            raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    kept = [axis for axis in range(x.ndim) if axis not in dropped]
    return with_unit_axes(x, tuple(x.dims[axis] for axis in kept), [*kept]) if dropped else x


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> TracedArray:
    x = as_array(a)
    rank = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added, old = as_axes(axis, rank), iter(range(x.ndim))
    kept = [None if position in added else next(old) for position in range(rank)]
    return with_unit_axes(x, tuple(1 if axis is None else x.dims[axis] for axis in kept), kept)


def transposed(x: TracedArray, axes: tuple[int, ...] | None = None) -> TracedArray:
    axes = tuple(reversed(range(x.ndim))) if axes is None else axes
    strides = x.element_strides()
    return _like(
        x, x.derive(Transpose(axes), tuple(x.dims[a] for a in axes), tuple(strides[a] for a in axes))
    )


@implements(np.transpose, np.ndarray.T)
def transpose(a: Any, axes: Any = None) -> TracedArray:
    x = as_array(a)
    if (
        axes is not None
        and (len(axes) if isinstance(axes, list | tuple | np.ndarray | range) else 1) != x.ndim
    ):
        raise ValueError("axes don't match array")
    return transposed(x, None if axes is None else as_axes(axes, x.ndim))


@implements(np.ndarray.transpose)
def transpose_method(x: TracedArray, /, *axes: Any) -> TracedArray:
    return transpose(x, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> TracedArray:
    x = as_array(a)
    axes, first, second = list(range(x.ndim)), as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    axes[first], axes[second] = second, first
    return transposed(x, tuple(axes))


@implements(np.matrix_transpose, np.linalg.matrix_transpose, np.ndarray.mT)
def matrix_transpose(x: Any, /) -> TracedArray:
    if as_array(x).ndim < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> TracedArray:
    x = as_array(a)
    source, destination = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(source) != len(destination):
        raise ValueError("`source` and `destination` arguments must have the same number of elements")
    axes = [axis for axis in range(x.ndim) if axis not in source]
    for place, axis in sorted(zip(destination, source, strict=True)):
        axes.insert(place, axis)
    return transposed(x, tuple(axes))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> TracedArray:
    x, dims, sizes = as_array(array), new_shape(shape), active().sizes
    if not stretches_to(x.dims, dims):
        raise ValueError(
            f"operands could not be broadcast together: {sizes.show(x.dims)} to {sizes.show(dims)}"
        )
    added = len(dims) - x.ndim
    own = tuple(
        1 if old == 1 else new for old, new in zip(sizes.resolve_all(x.dims), dims[added:], strict=True)
    )
    strides = tuple(0 if dim == 1 else stride for dim, stride in zip(own, x.element_strides(), strict=True))
    result = x.derive(Reshape(own), own, strides).derive(Broadcast(dims), dims, (0,) * added + strides)
    result.is_read_only = True
    return result


def _at_least(function: Any, added_axes: dict[int, tuple[int, ...]]) -> Callable[..., Any]:
    @implements(function)
    def lowering(*arrays: Any) -> Any:
        given = map(as_array, arrays)
        results = tuple(expand_dims(x, added_axes[x.ndim]) if x.ndim in added_axes else x for x in given)
        return results[0] if len(results) == 1 else results

    return lowering


atleast_1d = _at_least(np.atleast_1d, {0: (0,)})
atleast_2d = _at_least(np.atleast_2d, {0: (0, 1), 1: (0,)})
atleast_3d = _at_least(np.atleast_3d, {0: (0, 1, 2), 1: (0, 2), 2: (2,)})


@implements(np.ndarray.view)
def view(x: TracedArray, dtype: Any = None) -> TracedArray:
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray) and (dtype is not np.ndarray or x.is_scalar):
        refuse("it views an array as another class")
    element = x.element if dtype is None or dtype is np.ndarray else element_type(dtype)
    if element is x.element:
        return _like(x, x.derive(None, x.dims, x.element_strides()))
    if x.element is BOOL and element.size == 1:  # the bytes of a bool array are 0 and 1
        copy = new_array(
            active().convert(active().convert(x.read(), U8), element), *copy_layout(x), is_scalar=x.is_scalar
        )
        copy.storage.may_be(x.storage, unknown_aliasing("view"))
        return copy
    if element.size != x.element.size or element is BOOL or "c" in (element.kind, x.element.kind):
        return _view_on_host(x, element)
    result = x.derive(Bitcast(element), x.dims, x.element_strides())
    result.element = element
    return new_array(result.read(), is_scalar=True) if x.is_scalar else result


def _view_on_host(x: TracedArray, element: DType) -> TracedArray:
    sizes, dtype = active().sizes, element.numpy
    is_dense = x.storage.is_sure and is_contiguous(x.dims, x.element_strides(), sizes.always_equal)
    if (
        not (x.dims and is_dense)
        or element is BOOL
        or not sizes.equal(x.dims[-1] * x.itemsize % element.size, 0)
    ):
        refuse(f"it views this {x.dtype} array as {dtype}")
    result = TensorType(element, (*x.dims[:-1], x.dims[-1] * x.itemsize // element.size))
    function = HostFunction(
        lambda data: np.ascontiguousarray(data).view(dtype), [x], {}, "numpy.ndarray.view"
    )
    copy = new_array(function.add_pure([result], "the dtypes differ in width or kind", may_raise=False)[0])
    copy.storage.may_be(x.storage, unknown_aliasing("view"))
    return copy


@implements(np.real, np.ndarray.real)
def real(val: Any) -> Any:
    if not isinstance(val, np.ndarray | np.generic | list | tuple):
        return val.real
    return _complex_part(np.real, val) if as_array(val).element.kind == "c" else as_array(val)


@implements(np.imag, np.ndarray.imag)
def imag(val: Any) -> Any:
    if not isinstance(val, np.ndarray | np.generic | list | tuple):
        return val.imag
    x = as_array(val)
    if x.element.kind == "c":
        return _complex_part(np.imag, x)
    trace = active()
    zeros = new_array(
        trace.broadcast(trace.literal(0, x.element), x.dims), None, False, is_scalar=x.is_scalar
    )
    zeros.is_read_only = not x.is_scalar
    return zeros


def _complex_part(function: Any, x: Any) -> Any:
    from assay.tracing.arrays.host import call_on_host

    return call_on_host(function, (x,), {}, "complex numbers are not compiled")


@implements(np.ndarray.conj, np.ndarray.conjugate)
def conjugate(x: TracedArray) -> TracedArray:
    return call(np.ufunc.__call__, np.conjugate, x) if x.element.kind == "c" else x


implements(np.shape)(lambda a: as_array(a).shape)
implements(np.ndim)(lambda a: as_array(a).ndim)


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    x = as_array(a)
    return x.size if axis is None else x.shape[operator.index(axis)]


def one_axis(a: Any, axis: Any) -> tuple[TracedArray, int]:
    """For a function that works along one axis, or else on the flattened array."""
    x = as_array(a)
    x = flatten(x) if axis is None or not x.dims else x
    return x, 0 if axis is None else as_axis(axis, x.ndim)
