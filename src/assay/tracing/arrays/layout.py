"""NumPy's rules for the memory order of new arrays, and for when a reshape is a view."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from assay.ir.size import Dim, Shape, dense_strides, evaluate, symbols
from assay.tracing.arrays.sizes import STRIDE, mentions
from assay.tracing.arrays.state import active, refuse
from assay.tracing.arrays.storage import Order
from assay.tracing.arrays.traced_array import TracedArray

Layout: TypeAlias = tuple[Order | None, bool]  # the order (None for C), and whether NumPy's is known to be it
Equal: TypeAlias = Callable[[Dim, Dim], bool]

C_LAYOUT: Layout = (None, True)


def is_plain(array: TracedArray) -> bool:
    """A quick test for what most arrays are: in C order, or without two axes to order."""
    storage = array.storage
    return len(array.dims) < 2 or (array.view_strides is None and storage.order is None and storage.is_sure)


def _magnitudes(array: TracedArray) -> list[int | None]:
    """Each axis's stride at sizes so large that no two tie by chance; None for an axis of size 1."""
    sizes = active().sizes
    result: list[int | None] = []
    for dim, stride in zip(sizes.resolve_all(array.dims), array.element_strides(), strict=True):
        values = {s: sizes.hints[s] if s.name[0] == STRIDE else 1 << 20 for s in symbols(stride)}
        result.append(None if dim == 1 else abs(evaluate(stride, values)))
    return result


def _is_sure(array: TracedArray) -> bool:
    if sum(dim != 1 for dim in array.dims) < 2:
        return True
    return array.storage.is_sure and not any(mentions(s, STRIDE) for s in array.element_strides())


def common_layout(arrays: Sequence[TracedArray], rank: int) -> Layout:
    """The layout of an elementwise result: the order that the operands agree on, and else C order."""
    if all(map(is_plain, arrays)):
        return C_LAYOUT
    rows = [[0] * (rank - x.ndim) + [stride or 0 for stride in _magnitudes(x)] for x in arrays]
    # An operand has no say on an axis along which it is broadcast.
    axes = _sorted_axes(
        reversed(range(rank)), [[stride or None for stride in row] for row in rows], operator.lt
    )
    # Where operands disagree, NumPy's answer also depends on whether it reuses a large temporary.
    ranked = [[row[axis] for axis in axes if row[axis]] for row in rows]
    agree = all(strides == sorted(strides) for strides in ranked)
    return axes[::-1], agree and all(map(_is_sure, arrays))


def joined_layout(arrays: Sequence[TracedArray]) -> Layout:
    """The layout of a concatenation."""
    if all(map(is_plain, arrays)):
        return C_LAYOUT
    order = _sorted_axes(range(arrays[0].ndim), list(map(_magnitudes, arrays)), operator.gt)
    # A part whose size turns out to be 1 loses its say on that axis.
    is_static = all(isinstance(dim, int) for x in arrays for dim in x.dims)
    is_settled = is_static or all(copy_layout(x)[0] in (None, tuple(range(x.ndim))) for x in arrays)
    return order, is_settled and all(map(_is_sure, arrays))


def _sorted_axes(
    axes: Iterable[int], rows: list[list[int | None]], precedes: Callable[[Any, Any], bool]
) -> Order:
    """NumPy's insertion sort: an axis passes another if all the rows of strides that have both say so."""
    order: list[int] = []
    for axis in axes:
        place = len(order)
        for earlier in reversed(range(len(order))):
            pairs = [(row[axis], row[order[earlier]]) for row in rows]
            votes = [precedes(*pair) for pair in pairs if None not in pair]
            if not all(votes):
                break
            place = earlier if votes else place
        order.insert(place, axis)
    return tuple(order)


def copy_layout(array: TracedArray, order: Any = "K") -> Layout:
    """The layout of a copy, or of an array made like this one."""
    order = order_letter(order, "K")
    if order in "CF" or is_plain(array):
        return named_layout("F" if order == "F" else "C", array.ndim)
    if order == "A":
        return named_layout(resolved_order(array, order), array.ndim)
    strides = _magnitudes(array)
    # An axis of size 1 may go anywhere, so it stays where it is.
    moving = iter(
        sorted((a for a, s in enumerate(strides) if s is not None), key=lambda a: -(strides[a] or 0))
    )
    return tuple(a if s is None else next(moving) for a, s in enumerate(strides)), _is_sure(array)


def image_order(strides: Sequence[int | None]) -> Order | None:
    """Channels last, if axis 1 is denser than the spatial axes after it. A stride of None has no say."""
    channels, space = strides[1], [stride for stride in strides[2:] if stride]
    return (0, *range(2, len(strides)), 1) if channels and space and channels < min(space) else None


def image_layout(array: TracedArray) -> Layout:
    """The layout of a convolution or a pool of this array."""
    return image_order(_magnitudes(array)), _is_sure(array)


def named_layout(order: Any, rank: int) -> Layout:
    letter = order_letter(order, "C")
    if letter not in "CF":
        raise ValueError("only 'C' or 'F' order is permitted")
    return (tuple(reversed(range(rank))), True) if letter == "F" else C_LAYOUT


def order_letter(order: Any, default: str) -> str:
    if order is None:
        return default
    if not isinstance(order, str):
        raise TypeError(f"order must be str, not {type(order).__name__}")
    if order.upper() not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    return order.upper()


def resolved_order(array: TracedArray, order: str) -> str:
    """ "C" or "F" for any of those and "A", which means "F" for an array that is only F-contiguous."""
    if order != "A":
        return order
    if is_plain(array):
        return "C"
    if not array.storage.is_sure:
        refuse("order='A' depends on a memory layout that is not known")
    dims, strides, equal = array.dims, array.element_strides(), active().sizes.equal
    fortran = is_contiguous(dims[::-1], strides[::-1], equal) and not is_contiguous(dims, strides, equal)
    return "F" if fortran else "C"


def without_axes(layout: Layout, axes: Sequence[int]) -> Layout:
    order, is_sure = layout
    if order is None:
        return layout
    return tuple(axis - sum(a < axis for a in axes) for axis in order if axis not in axes), is_sure


def is_contiguous(dims: Shape, strides: Shape, equal: Equal = operator.eq) -> bool:
    pairs = zip(dims, strides, dense_strides(dims), strict=True)
    return 0 in dims or all(
        stride == dense or equal(dim, 1) or equal(stride, dense) for dim, stride, dense in pairs
    )
