"""A batch norm with fixed statistics, as a part of the layer before it."""

from __future__ import annotations

from typing import Any

import numpy as np


def affine(scale: Any, bias: Any, mean: Any, variance: Any, *, eps: float) -> tuple[Any, Any]:
    """The factor and the shift that it comes to."""
    factor = scale / np.sqrt(variance + eps)
    return factor, bias - mean * factor


def scaled_filters(filters: Any, factor: Any, transposed_groups: int | None = None) -> Any:
    """Those of each output channel are multiplied by its factor, in the factor's dtype."""
    if transposed_groups is None:
        return filters * factor.reshape(-1, *[1] * (filters.ndim - 1))
    grouped = filters.reshape(transposed_groups, len(filters) // transposed_groups, filters.shape[1], -1)
    return (grouped * factor.reshape(transposed_groups, 1, -1, 1)).reshape(filters.shape)
