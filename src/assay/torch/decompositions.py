"""The ops that PyTorch rewrites as others before Assay sees a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch._decomp import core_aten_decompositions

from assay.torch.ops.table import OWN_DECOMPOSITIONS, table


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """An op that has a lowering stays whole."""
    lowered, theirs = table(), core_aten_decompositions()
    return {op: rule for op, rule in theirs.items() if op not in lowered} | OWN_DECOMPOSITIONS
