"""Attention in the reference's arithmetic."""

from __future__ import annotations

import math

import numpy as np

from assay.check.floats import format_of
from assay.check.kernel.bounded_sums import sum_of_products
from assay.check.kernel.bounds import SLACK, Bounded, wide
from assay.ir.dtypes import BOOL
from assay.kernels.expr import Apply, Attended, Reduction, postorder

_MOST_DOUBT = 1 / 4  # in the sum of a row's weights, for the bound to hold


def attend_bounded(node: Attended, scores: Bounded, values: Bounded, shape: tuple[int, ...]) -> Bounded:
    """Both broadcast to `shape`, whose first axis is the keys."""
    (roundoff, tiny, largest), count = format_of(node.dtype), shape[0]
    s, v = (_along_keys(wide(x.value), shape) for x in (scores, values))
    below = s - s.max(axis=0, initial=-np.inf)
    weights = np.exp(below)
    total = weights.sum(axis=0)
    weights /= total
    is_zeroed = np.isnan(total) & (node.kind == "zeroed_softmax")
    weights = np.where(is_zeroed, 0.0, weights)

    # A weight errs by its score's error, by the rounding of its distance from the maximum, and by an exp
    # and a rescaling. A kernel may also flush it, if it is subnormal.
    error = 0.0 if scores.error is None else scores.error
    if scores.error is not None and not _compares_scores(node):
        error = np.where(s == -np.inf, 0.0, error)  # an added -inf hides any score
    shift = SLACK * (error + roundoff * (4 - np.maximum(below, -1 / roundoff)))
    highest = np.exp(below + shift) / total
    doubt = np.maximum(highest - weights, weights * shift) / SLACK + tiny / roundoff

    is_finite = np.isfinite(v)
    sizes = np.where(is_finite, np.abs(v), 0.0)
    if is_finite.all():
        result = sum_of_products(weights, v)
    else:  # a BLAS may skip the zeros of one side, and with them the NaN of 0 * inf
        result = np.einsum("k...,k...->...", np.where(weights > tiny / 2, weights, 0 * weights), v)
    sums = roundoff * (2 + (min(count, 128) + count / 32) / 8)
    share = doubt + sums * weights
    bound = sum_of_products(share, sizes) + share.sum(axis=0) * np.abs(result) + (count + 1) * tiny
    is_known = (SLACK * doubt.sum(axis=0) < _MOST_DOUBT) & (np.abs(result) + SLACK * bound < largest)
    bound = np.where(is_known, bound, np.inf)

    # What is not finite must be just that, unless a doubtful score or an underflow decides it.
    is_sure = np.all(np.broadcast_to(error, s.shape) < math.inf, axis=0) & (~np.isfinite(result) | is_zeroed)
    if np.isinf(v).any():
        may_vanish = (highest > tiny / 8) & (weights - SLACK * (highest - weights) < 8 * tiny)
        is_sure = is_sure & (sum_of_products(wide(may_vanish), wide(np.isinf(v))) == 0)
    return Bounded(result.astype(node.dtype.numpy), np.where(is_sure, 0.0, bound))


def _along_keys(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    x = x.reshape((1,) * (len(shape) - x.ndim) + x.shape)
    return np.broadcast_to(x, (shape[0], *x.shape[1:]))


def _compares_scores(node: Attended) -> bool:
    """Whether a near tie among computed floats may decide what is masked."""
    tests = (part for part in postorder(node.body) if isinstance(part, Apply) and part.dtype is BOOL)
    operands = (arg for test in tests for arg in test.args if arg.dtype.is_float)
    return any(isinstance(arg, Apply | Reduction) for arg in operands)
