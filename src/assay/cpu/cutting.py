"""Cutting an axis into blocks."""

from __future__ import annotations

import math

from assay.ir.size import Dim, Symbol


def even_share(total: int, most: int) -> int:
    """The size of the equal blocks, each at most `most`, that cover `total` in as few as can be."""
    return math.ceil(total / math.ceil(total / most)) if total else 1


def round_up(count: int, multiple: int) -> int:
    return multiple * math.ceil(count / multiple)


def block_length(whole: Dim, block: int, tail: Symbol) -> Dim:
    """A constant if all the blocks of an axis have one length, and else the symbol `tail`."""
    return min(whole, block) if isinstance(whole, int) and (whole % block == 0 or whole < block) else tail.dim
