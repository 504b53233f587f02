"""The order in memory of a stored value's axes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from assay.ir.size import Shape, Symbol, estimate, substitute
from assay.kernels.expr import Convolution, Element, Hints, Pick, Reduction, points, postorder
from assay.kernels.stage import Stage, stride


def order_of_reads(stage: Stage, index: Shape, hints: Hints) -> list[int] | None:
    """Lay a value out like the arrays that it is made from, so that no stage has to transpose."""
    axes = {position: a for a in stage.axes for position, i in enumerate(index) if i == a.dim}
    if isinstance(stage.contraction, Convolution):  # the channels go last, where the vectors are
        channels = stage.contraction.body.args[1].axes
        return sorted(range(len(index)), key=lambda position: axes.get(position) in channels)
    if stage.contraction and (order := _order_of_product(stage.contraction, axes, len(index), hints)):
        return order
    orders = [
        sorted(
            range(len(index)),
            key=lambda p: -_spread(read, own[axes[p]], hints) if p in axes else 0,
        )
        for read, own in _moving_axes(stage).items()
        if len(axes) > 1 and own.keys() >= set(axes.values())
    ]
    return min(orders, default=None)


def _spread(read: Element, axis: Symbol, hints: Hints) -> int:
    """The stride, or its average if some steps stay in place, as along heads that repeat."""
    if step := stride(read.offset, axis, hints):
        return step
    steps = points([axis], hints) - 1
    first = substitute(read.offset, dict.fromkeys(read.axes - {axis}, 0))
    return estimate(substitute(first, {axis: steps}) - read.start, hints) // max(steps, 1)


def order_of_pieces(
    stages: Sequence[Stage], shapes: Sequence[Shape], axis: int, hints: Hints
) -> list[int] | None:
    """For a concatenation: the order that suits most of it. A stage has a loop for each size but 1."""
    votes: Counter[tuple[int, ...]] = Counter()
    for stage, shape in zip(stages, shapes, strict=True):
        loops = iter(stage.axes)
        index = tuple(0 if size == 1 else next(loops).dim for size in shape)
        # A flat piece, as in a stack, does not show where the axis belongs.
        order = None if shape[axis] == 1 else order_of_reads(stage, index, hints)
        long = (at for at in order or range(len(shape)) if at == axis or shape[at] != 1)
        votes[tuple(long)] += estimate(shape[axis], hints)
    ((winner, _),) = votes.most_common(1)
    rest = [at for at in range(len(shapes[0])) if at not in winner]
    return None if list(winner) == sorted(winner) else [*rest, *winner]


def _order_of_product(
    product: Reduction, axes: Mapping[int, Symbol], rank: int, hints: Hints
) -> list[int] | None:
    """For a product by a constant: its rows and then its columns, however views have split or turned them."""
    reads = [node for node in postorder(product.body) if isinstance(node, Element)]
    rows, columns = sorted((reads[0], reads[-1]), key=lambda x: x.buffer.frozen)  # they may be one
    if len(axes) < 3 or rows.buffer.frozen or not columns.buffer.frozen:
        return None

    def key(position: int) -> tuple[bool, int]:
        if position not in axes:
            return False, 0
        is_column = axes[position] not in rows.axes
        return is_column, -stride((columns if is_column else rows).offset, axes[position], hints)

    return sorted(range(rank), key=key)


def _moving_axes(stage: Stage) -> dict[Element, dict[Symbol, Symbol]]:
    """For each read, the loops that move it, each with the axis that stands for it in the offset."""
    found = {read: {axis: axis for axis in read.axes} for read in stage.reads}
    for pick in stage.expressions:
        if isinstance(pick, Pick) and pick.body in found:
            for picked, operand in zip(pick.over, pick.operands, strict=True):
                # An index that follows one loop, as a pool's does, walks its axis in order.
                if len(steering := operand.axes.intersection(stage.axes)) == 1:
                    found[pick.body].setdefault(next(iter(steering)), picked)
    return found
