"""Sorts and their kin in the reference's arithmetic."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from assay.check.kernel.bounds import Bounded
from assay.ir.graph import Array
from assay.ir.size import Symbol, evaluate, product
from assay.kernels.expr import Lookup, extent
from assay.ops import Argsort, Nonzero, Sort, TopK


def is_defined(node: Lookup, sizes: Mapping[Symbol, int]) -> bool:
    """Whether a row has as many elements as the op needs for its results."""
    results, length = (
        evaluate(product(map(extent, axes)), sizes) for axes in (node.operands[0].axes, node.over)
    )
    return node.kind == "nonzero" or (results <= length if node.kind == "top_k" else results == length)


def rank(node: Lookup, body: Bounded, ranks: Array, shape: tuple[int, ...]) -> Bounded:
    """`shape` is that of the node's own axis, which leads the body's, and then of the stage's loops."""
    rows = np.moveaxis(np.broadcast_to(body.value, shape[:1] + body.value.shape[1:]), 0, -1)
    count = int(ranks.max()) + 1
    op = {"sort": Sort(), "argsort": Argsort(), "top_k": TopK(count), "nonzero": Nonzero(count)}[node.kind]
    return Bounded(np.take_along_axis(op.reference(rows), ranks[..., None], -1)[..., 0])
