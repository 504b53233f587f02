"""Which constant matrices a matmul streams from memory."""

from __future__ import annotations

# Smaller ones stay in cache while the rows pass, and with a short sum the stores matter more.
_LEAST_DEPTH, _LEAST_COLUMNS = 128, 96


def is_worth_streaming(depth: int, columns: int) -> bool:
    return depth >= _LEAST_DEPTH and columns >= _LEAST_COLUMNS
