"""Makes the long loops of a large kernel take their length at run time.

The very code that will run can then be checked whole at a small size, in bounded time and memory. Outer loops
go first: their length matters least to the schedule.
"""

from __future__ import annotations

from typing import TypeAlias

from assay.ir.size import Dim, Symbol, estimate
from assay.kernels.attention import take_apart
from assay.kernels.chain import Link, links_of
from assay.kernels.convolution import Geometry, geometry
from assay.kernels.expr import (
    SHORT,
    Element,
    Hints,
    Ranked,
    Scattered,
    extent,
    points,
)
from assay.kernels.kernel import Kernel
from assay.kernels.reference_work import CHECKED_WORK, work_at
from assay.kernels.stage import Stage

_TRIED_LENGTH = 8
_LONGEST_FIXED_ROW = 32  # of a sort
_LONGEST_FIXED_SIDE = 128  # of an image, along its last direction
_LONGEST_FIXED_IN_CHAIN = 2, 2 * SHORT, _LONGEST_FIXED_SIDE  # images, rows and columns
_LONGEST_FIXED_BATCH, _LONGEST_FIXED_LENGTH = 2, 32  # of attention

# The new extent of each loosened axis, and the real value of each new symbol.
Loosened: TypeAlias = tuple[dict[Symbol, Dim], dict[Symbol, int]]


def loosen(kernel: Kernel, hints: Hints) -> Loosened:
    if links := links_of(kernel):
        return _loosen_chain(links)
    if parts := geometry(kernel.stages[0]):
        is_small = work_at(kernel, lambda axis: points([axis], hints)) <= CHECKED_WORK / 4
        return ({}, {}) if is_small else _loosen_convolution(parts, hints)
    if kernel.stages[0].attention:
        return _loosen_attention(kernel.stages[0])
    if isinstance(kernel.stages[0].value, Ranked):
        return _loosen_ordering(kernel.stages[0])
    return _loosen_until_small(kernel, hints)


def _loosen_until_small(kernel: Kernel, hints: Hints) -> Loosened:
    loose: dict[Symbol, Dim] = {}
    fixed = {}

    def length_of(axis: Symbol) -> int:
        size = estimate(extent(axis), hints)
        return min(size, _TRIED_LENGTH) if axis in loose or not isinstance(axis.extent, int) else size

    work = work_at(kernel, length_of)
    for least_gain in (1.5, 1):  # at first, pass over the loops that would save little
        for number, axes in enumerate(_equal_axes(kernel) if work > CHECKED_WORK else ()):
            size = extent(axes[-1])
            if work > CHECKED_WORK and isinstance(size, int) and size > 2 * SHORT and axes[0] not in loose:
                before = dict(loose)
                symbol = Symbol(f"_n{number}_{size}")
                loose |= {axis: extent(axis) - size + symbol.dim for axis in axes}  # halos stay
                if (smaller := work_at(kernel, length_of)) * least_gain <= work:
                    work, fixed[symbol] = smaller, size
                else:
                    loose = before
    return loose, fixed


def _loosen_convolution(parts: Geometry, hints: Hints) -> Loosened:
    """The batch and the height. The input shrinks with the result, so that its far border stays in reach."""
    loose: dict[Symbol, Dim] = {}
    fixed: dict[Symbol, int] = {}

    def free(axis: Symbol, longest_fixed: int, source: Symbol | None = None, step: int = 0) -> None:
        if isinstance(size := extent(axis), int) and size > longest_fixed:
            symbol = Symbol(f"_n{len(fixed)}_{size}")
            loose[axis], fixed[symbol] = symbol.dim, size
            if source:
                loose[source] = extent(source) + (symbol.dim - size) * step

    if parts.is_weight_gradient(hints):
        # Its channel is the batch of the layer, its taps are the pixels, and its result has all the weights.
        free(parts.channel, 2)
        for way in parts.directions:
            free(way.tap, 2 * SHORT, way.source, way.dilation)
        if points(parts.stage.axes, hints) > CHECKED_WORK / 16:
            for axis in (*parts.batch, *parts.outputs):
                free(axis, 2 * SHORT)
        return loose, fixed
    for axis in parts.batch:
        free(axis, 2 if axis == parts.batch[0] else 2 * SHORT)
    for way in parts.directions:
        if way.position:
            longest_fixed = _LONGEST_FIXED_SIDE if way is parts.directions[-1] else 2 * SHORT
            free(way.position, longest_fixed, way.source, way.stride)
    return loose, fixed


def _loosen_chain(links: list[Link]) -> Loosened:
    """Each input shrinks with the last result, so that its far border stays in reach."""
    loose: dict[Symbol, Dim] = {}
    fixed: dict[Symbol, int] = {}
    for axes, longest in zip(
        zip(*(link[1:] for link in links), strict=True), _LONGEST_FIXED_IN_CHAIN, strict=True
    ):
        if axes[-1] is None or not isinstance(size := extent(axes[-1]), int) or size <= longest:
            continue
        symbol = Symbol(f"_n{len(fixed)}_{size}")
        fixed[symbol], change = size, symbol.dim - size
        for link, axis in zip(reversed(links), reversed(axes), strict=True):
            loose[axis] = extent(axis) + change
            if way := link.direction(axis):
                change = change * way.stride
                loose[way.source] = extent(way.source) + change
    return loose, fixed


def _loosen_attention(stage: Stage) -> Loosened:
    """The head sizes shape the code, so they stay. The lengths and the batch only count its turns."""
    parts = take_apart(stage)
    loose: dict[Symbol, Dim] = {}
    fixed = {}
    for number, axis in enumerate((parts.query, parts.key, *parts.batch)):
        longest = _LONGEST_FIXED_BATCH if axis in parts.batch else _LONGEST_FIXED_LENGTH
        if isinstance(size := extent(axis), int) and size > longest:
            symbol = Symbol(f"_n{number}_{size}")
            loose[axis], fixed[symbol] = symbol.dim, size
    return loose, fixed


def _loosen_ordering(stage: Stage) -> Loosened:
    """The number of rows steers nothing, and must not keep the check from trying a long row."""
    assert isinstance(stage.value, Ranked)
    along = {*stage.value.over, *stage.value.operands[0].axes}
    loose: dict[Symbol, Dim] = {}
    fixed = {}
    for number, axis in enumerate(stage.all_axes):
        longest = _LONGEST_FIXED_ROW if axis in along else 2 * SHORT
        if isinstance(size := extent(axis), int) and size > longest:
            symbol = Symbol(f"_n{'' if axis in along else number}_{size}")
            loose[axis], fixed[symbol] = symbol.dim, size
    return loose, fixed


def _equal_axes(kernel: Kernel) -> list[list[Symbol]]:
    """Axes that keep one length: the rows of all stages, and others of one size, outermost first."""
    first = kernel.stages[0]
    if first.contraction:
        a, b = first.contraction.body.args
        # Only if both sides are one matrix does the schedule rely on a square result.
        if not (isinstance(a, Element) and isinstance(b, Element) and a.buffer is b.buffer):
            *outer, innermost = first.axes or [None]
            return [[axis] for axis in (*outer, *first.all_axes[len(first.axes) :], innermost) if axis]
    groups: dict[object, list[Symbol]] = {}
    if isinstance(first.value, Scattered):  # the number of bins matters less than the length of a row
        groups = {axis.extent: [] for axis in (*first.axes[:1], *first.value.over)}
    for stage in kernel.stages:
        for level, axis in enumerate(stage.all_axes):
            is_row = level < kernel.depth and not first.contraction
            groups.setdefault((level,) if is_row else axis.extent, []).append(axis)
    return list(groups.values())
