"""Makes the long loops of a large kernel take their length at run time.

The very code that will run can then be checked whole at a small size, in bounded time and memory. Outer loops
go first: their length matters least to the schedule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from assay.ir.size import Dim, Symbol, estimate, evaluate
from assay.kernels.attention import loosen_attention
from assay.kernels.chain import links_of, loosen_chain
from assay.kernels.convolution import Geometry, geometry
from assay.kernels.expr import (
    SHORT,
    Apply,
    Element,
    Hints,
    Lookup,
    Pick,
    Ranked,
    Reduction,
    Scattered,
    extent,
    op_cost,
    points,
)
from assay.kernels.integer import IntegerProduct
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage

CHECKED_WORK = 600_000  # what the reference does in a few milliseconds
_TRIED_LENGTH = 8
_LONGEST_FIXED_ROW = 32  # of a sort
_LONGEST_FIXED_SIDE = 128  # of an image, along its last direction
_PRODUCTS_FOR_EACH_UNIT = 64  # the reference of a contraction is a BLAS
_ELEMENTS_FOR_EACH_UNIT = 4
_UNITS_TO_ORDER = 8  # for each element that is sorted, searched for or scattered
_FROZEN_FOR_EACH_UNIT = 64  # a constant matrix can only be packed if its sizes stay fixed


def reference_work(kernel: Kernel, sizes: Mapping[Symbol, int]) -> float:
    """About how many elements the reference goes through."""
    return _work(kernel, lambda axis: max(evaluate(extent(axis), sizes), 0))


def _work(kernel: Kernel, length_of: Callable[[Symbol], int]) -> float:
    total = 0.0
    for stage in kernel.stages:
        lengths = {axis: length_of(axis) for axis in stage.all_axes}

        def count(axes: Iterable[Symbol]) -> float:
            result = 1.0
            for axis in axes:
                result *= lengths[axis]  # noqa: B023
            return result

        total += count(stage.axes) * (6 if stage.scanned else 2 if stage.combine else 1)
        product = stage.contraction and stage.contraction.body
        terms = product.args if product else ()
        factors = stage.contraction.factors if isinstance(stage.contraction, IntegerProduct) else terms
        for node in stage.expressions:
            if node is product:
                total += count(node.axes) / _PRODUCTS_FOR_EACH_UNIT
            elif node in terms and isinstance(stage.contraction, IntegerProduct):
                continue  # its factors count, as those of any product do
            elif isinstance(node, Element) and node in factors:
                total += count(node.axes) / (
                    _FROZEN_FOR_EACH_UNIT if node.buffer.frozen else _ELEMENTS_FOR_EACH_UNIT
                )
            elif isinstance(node, Reduction) and not node.contraction:
                total += count(node.axes | set(node.over))
            elif isinstance(node, Lookup):
                work = count(node.axes) + count(node.body.axes)
                total += work * (2 if isinstance(node, Pick) else _UNITS_TO_ORDER)
            elif isinstance(node, Apply):
                total += count(node.axes) * (1 if op_cost(node.op) < 4 else 4)
    return total


def loosen(kernel: Kernel, hints: Hints) -> tuple[dict[Symbol, Dim], dict[Symbol, int]]:
    """The new extent of each loosened axis, and the real value of each new symbol."""
    if links := links_of(kernel):
        return loosen_chain(links)
    if parts := geometry(kernel.stages[0]):
        is_small = _work(kernel, lambda axis: points([axis], hints)) <= CHECKED_WORK / 4
        return ({}, {}) if is_small else _loosen_convolution(parts, hints)
    if kernel.stages[0].attention:
        return loosen_attention(kernel.stages[0])
    if isinstance(kernel.stages[0].value, Ranked):
        return _loosen_ordering(kernel.stages[0])
    loose: dict[Symbol, Dim] = {}
    fixed = {}

    def length_of(axis: Symbol) -> int:
        size = estimate(extent(axis), hints)
        return min(size, _TRIED_LENGTH) if axis in loose or not isinstance(axis.extent, int) else size

    work = _work(kernel, length_of)
    for least_gain in (1.5, 1):  # at first, pass over the loops that would save little
        for number, axes in enumerate(_equal_axes(kernel) if work > CHECKED_WORK else ()):
            size = extent(axes[-1])
            if work > CHECKED_WORK and isinstance(size, int) and size > 2 * SHORT and axes[0] not in loose:
                before = dict(loose)
                symbol = Symbol(f"_n{number}_{size}")
                loose |= {axis: extent(axis) - size + symbol.dim for axis in axes}  # halos stay
                if (smaller := _work(kernel, length_of)) * least_gain <= work:
                    work, fixed[symbol] = smaller, size
                else:
                    loose = before
    return loose, fixed


def _loosen_convolution(parts: Geometry, hints: Hints) -> tuple[dict[Symbol, Dim], dict[Symbol, int]]:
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


def _loosen_ordering(stage: Stage) -> tuple[dict[Symbol, Dim], dict[Symbol, int]]:
    """The number of rows steers nothing, and must not keep the check from trying a long row."""
    assert isinstance(stage.value, Ranked)
    along = {*stage.value.over, *stage.value.operands[0].axes}
    loose: dict[Symbol, Dim] = {}
    fixed = {}
    for number, axis in enumerate(stage.all_axes):
        if isinstance(size := extent(axis), int) and size > (
            _LONGEST_FIXED_ROW if axis in along else 2 * SHORT
        ):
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
