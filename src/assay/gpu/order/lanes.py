"""Sets of a warp's threads, as the bits of an integer that is as wide as the warp."""

from __future__ import annotations

from assay.ir.dtypes import UNSIGNED
from assay.loops.code import Value
from assay.loops.gpu_builder import GpuBuilder


def lane_of(b: GpuBuilder) -> Value:
    return b.thread() & b.target.warp - 1


def lanes_where(b: GpuBuilder, flag: Value) -> Value:
    return b.ballot(flag).to(UNSIGNED[b.target.warp // 8])


def count_earlier(b: GpuBuilder, lanes: Value) -> Value:
    """How many of them come before this thread."""
    return b.unary("ones", lanes & (b.constant(1, lanes.dtype) << lane_of(b).to(lanes.dtype)) - 1)
