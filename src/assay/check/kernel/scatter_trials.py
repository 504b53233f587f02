"""The further trials of a scatter. As indices, arbitrary numbers would miss most bins, or all of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from assay.check.kernel.data import Sizes, Trial, uniform
from assay.cpu.scatter import LONGEST_TILE
from assay.ir.graph import Array
from assay.ir.size import Symbol, evaluate
from assay.kernels.expr import Buffer, Element, Hints, extent, postorder
from assay.kernels.scatter_layout import lay_out
from assay.kernels.stage import Stage

_FEW, _ROW = 5, 21  # a row should have a whole vector and a tail


def scatter_trials(
    stage: Stage,
    hints: Hints,
    even: Sizes,
    grown: Callable[[Sequence[Symbol], int, int], Sizes],
    settings: Sequence[Sizes],
) -> Iterator[Trial]:
    """`grown` gives sizes at which some axes pass one length if they can, and the others have a second.

    `settings` are values for the phases' choices.
    """
    layout = lay_out(stage, hints)
    node, tiled = layout.node, [layout.tiled] if layout.tiled else []
    # With as many bins as updates each update shows, even in a maximum. With few, their order does.
    others = _ROW if layout.row else _FEW
    sparse = grown([*tiled, *node.over[:1]], 2 * LONGEST_TILE, others)
    crowded = grown(tiled, 4 * LONGEST_TILE, others)
    usual = {"sum": "whole", "prod": "positive"}.get(node.kind, "signed")

    def case(sizes: Sizes, positions: Callable[[int, int], Array], data: str = usual) -> Trial:
        """`positions` gives an index's numbers, from the number of its bins and a seed."""
        contents: dict[Buffer, Array] = {}
        for axis, index in layout.indices.items():
            reads = [x for x in postorder(index) if isinstance(x, Element) and x.dtype.kind != "b"]
            for read in reads:
                numbers = positions(evaluate(extent(axis), sizes), len(contents))
                # A scalar beside an array is an offset or a scale: 1 keeps the positions in range.
                is_scale = not read.axes and any(other.axes for other in reads)
                contents[read.buffer] = np.array([1] if is_scale else numbers, np.int64).astype(
                    read.dtype.numpy
                )
        return Trial(sizes, data, contents=contents)

    def spread(bins: int, seed: int) -> Array:
        margin = 1 + bins // 16  # past both ends
        return np.floor(uniform(seed)[0] * (bins + 2 * margin)) - margin

    def runs(bins: int, seed: int) -> Array:
        """All in the last bin but one or two, so that some tiles only seem to hold one index."""
        steps = evaluate(extent(tiled[0]), crowded) if tiled else 1
        return np.array([0, *[bins - 1] * (steps // 2 + 1)])

    is_from_floats = any(x.dtype.is_float for index in layout.indices.values() for x in postorder(index))
    for setting in settings:
        yield case(sparse | setting, spread)
        if crowded != sparse:
            yield case(crowded | setting, spread)
        if is_from_floats:  # their large values may leave an index in doubt, and with it every bin
            yield Trial(sparse | setting, "whole")
    for setting in settings[:2]:
        yield case(crowded | setting, runs)
    yield case(even, spread, "edges" if node.dtype.is_float else usual)
    yield case(even, lambda bins, seed: np.array([-1]))
    yield case(even, lambda bins, seed: np.array([bins - 1]))
    yield case(even, lambda bins, seed: np.array([bins]))
