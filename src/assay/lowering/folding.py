"""A batch norm with fixed statistics, as a part of the layer before it."""

from __future__ import annotations

from typing import Any

import numpy as np


def affine(scale: Any, bias: Any, mean: Any, variance: Any, *, eps: float) -> tuple[Any, Any]:
    """The factor and the shift that it comes to."""
    factor = scale / np.sqrt(variance + eps)
    return factor, bias - mean * factor


def scaled_filters(filters: Any, factor: Any, transposed_groups: int | None = None, dtype: Any = None) -> Any:
    """Those of each output channel are multiplied by its factor, in the factor's dtype.

    With a `dtype` each product is rounded to that at once, which spares a wide copy.
    """
    if transposed_groups is None:
        grouped, factors = filters, factor.reshape(-1, *[1] * (filters.ndim - 1))
    else:
        grouped = filters.reshape(transposed_groups, len(filters) // transposed_groups, filters.shape[1], -1)
        factors = factor.reshape(transposed_groups, 1, -1, 1)
    result = np.empty(grouped.shape, dtype or np.result_type(filters, factor))
    return np.multiply(grouped, factors, out=result).reshape(filters.shape)
