"""Comparisons of sizes that are known only at launch. A size is a polynomial, so each is a division."""

from __future__ import annotations

from assay.ir.size import Dim


def is_below(size: Dim, limit: int) -> Dim:
    """1 or 0."""
    return 1 // (size // limit + 1)


def at_most(size: Dim, limit: Dim) -> Dim:
    """The lesser of the two. The limit is positive."""
    return limit + 1 // (size // limit + 1) * (size - limit)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
