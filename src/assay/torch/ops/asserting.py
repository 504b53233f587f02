"""Assertions, which raise from compiled code."""

from __future__ import annotations

from typing import Any

from assay.torch.ops.common import Lowering, aten, np
from assay.torch.ops.table import InPython, lowers
from assay.tracing.arrays import is_traced
from assay.tracing.arrays.state import active


@lowers(aten._assert_scalar)
def _assert(node: Lowering, condition: Any, assert_msg: str) -> None:
    if is_traced(condition):
        active().require(np.asarray(condition).astype(bool).reshape(()).read(), RuntimeError, assert_msg)
    elif not condition:
        raise InPython("it fails")


@lowers(aten.sym_constrain_range, aten.sym_constrain_range_for_size)
def _in_range(node: Lowering, size: Any, min: int | None = None, max: int | None = None) -> None:
    if min is None and node.op is aten.sym_constrain_range_for_size.default:
        min = 0
    for holds in (min is None or size >= min, max is None or size <= max):
        _assert(node, holds, f"Invalid value range: it must be between [{min}, {max}].")
