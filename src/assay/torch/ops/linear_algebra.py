"""Distances, bilinear forms and small determinants. Factorisations are left to LAPACK."""

from __future__ import annotations

import string
from typing import Any

import numpy

from assay.lowering.stepwise import determinant
from assay.torch.ops.common import Lowering, aten, np, widened
from assay.torch.ops.promotion import is_plain, promoted
from assay.torch.ops.reductions import axes_of, norm
from assay.torch.ops.table import lowers
from assay.tracing.arrays.state import NoLowering

_MOST_PAIRED = 1024  # rows, whose pairs are listed in a constant


@lowers(aten.dist)
def _distance(node: Lowering, a: Any, b: Any, p: Any = 2) -> Any:
    a, b = promoted(node.dtype, a, b)
    gap = widened((a - b).astype(node.dtype))
    return norm(gap, p, axes_of(gap, None))


@lowers(aten._cdist_forward)
def _distances_between(node: Lowering, a: Any, b: Any, p: Any, compute_mode: Any) -> Any:
    gaps = widened(a)[..., :, None, :] - widened(b)[..., None, :, :]
    return norm(gaps, p, (gaps.ndim - 1,))


@lowers(aten._pdist_forward)
def _distances_within(node: Lowering, x: Any, p: Any = 2) -> Any:
    if not is_plain(rows := x.shape[0]) or rows > _MOST_PAIRED:
        raise NoLowering(f"only a fixed number of at most {_MOST_PAIRED} rows is compiled")
    first, second = numpy.triu_indices(rows, 1)
    return norm(widened(x)[first] - widened(x)[second], p, (1,))


@lowers(aten._trilinear)
def _trilinear(node: Lowering, a: Any, b: Any, c: Any, *lists: Any) -> Any:
    """The lists hold the axes that each of the three lacks, and then those that are summed."""
    rank = a.ndim + len(lists[0])
    labels = [
        "".join(string.ascii_letters[axis] for axis in range(rank) if axis not in [x % rank for x in absent])
        for absent in lists[:4]
    ]
    return np.einsum("{},{},{}->{}".format(*labels), widened(a), widened(b), widened(c), optimize=True)


@lowers(aten._linalg_det)
def _determinant(node: Lowering, x: Any) -> Any:
    if node.wants(1) or node.wants(2):
        raise NoLowering("its gradient needs LAPACK's factors")
    return determinant(x), None, None
