"""Attention in the reference's arithmetic."""

from __future__ import annotations

import numpy as np

from assay.check.kernel.bounds import Arithmetic, Bounded
from assay.ir.dtypes import DType


def attend(
    scores: Bounded, values: Bounded, shape: tuple[int, ...], dtype: DType, arithmetic: Arithmetic
) -> Bounded:
    """Both broadcast to `shape`, whose first axis is the keys."""
    weights = np.exp(scores.value - scores.value.max(axis=0, initial=-np.inf))
    return Bounded(np.einsum("k...,k...->...", weights / weights.sum(axis=0), values.value))
