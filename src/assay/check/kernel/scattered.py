"""Scatters in the reference's arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from assay.check.kernel.bounds import Bounded
from assay.kernels.expr import Lookup
from assay.ops import Scatter


def scatter(
    node: Lookup, old: Bounded, operands: Sequence[Bounded], shape: tuple[int, ...], whole_numbers: bool
) -> Bounded:
    """`shape` is that of the node's own axes, which lead those of `old`, and then of the stage's loops."""
    update, *indices = (np.broadcast_to(x.value, shape[len(node.over) :]) for x in operands)
    indices += [
        np.broadcast_to(x, update.shape) for x in np.indices(old.value.shape[len(node.over) :], sparse=True)
    ]
    if not indices:
        return Bounded(Scatter(node.kind).reference(old.value[None], update, np.zeros((), np.int64))[0])
    return Bounded(Scatter(node.kind).reference(old.value, update, *indices))
