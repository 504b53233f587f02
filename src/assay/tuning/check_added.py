"""The check of a user's function: signed data between guard zones, within a contraction's error bound."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from assay.check.faults import Mismatch
from assay.check.kernel.bounded_sums import bounded_sum
from assay.check.kernel.bounds import Bounded, agrees, wide
from assay.check.kernel.grid import Grid
from assay.check.kernel.memory import POISON, shown
from assay.check.kernel.trials import can_run
from assay.ir.graph import Array
from assay.ir.size import Symbol, symbols
from assay.kernels.expr import extent
from assay.tuning.handover import Handover
from assay.tuning.memory import RealBuffer, numbers
from assay.tuning.verdict import Verdict, describe_exception

_MOST_COMPARED = 1 << 22  # elements at once
_OTHER_LENGTH = 13
_LARGE = 2**12  # each product is then far past where a saturating activation would clip


def check_added(handover: Handover, sizes: Mapping[Symbol, int], *, thorough: bool) -> Verdict:
    """`thorough` adds a call on extreme numbers, whose memory is measured, and one at other sizes."""
    verdict = _trial(handover, sizes, 0)
    if verdict.status != "ok" or not thorough:
        return verdict
    verdict = _trial(handover, sizes, 1, measure=True, extreme=True)  # the first may have imported modules
    distinct = handover.distinct
    varying = {s for axis in distinct.kernel.stages[0].all_axes for s in symbols(extent(axis))} - {
        *distinct.fixed
    }
    other = {s: min(size - 1, _OTHER_LENGTH) if s in varying else size for s, size in sizes.items()}
    if verdict.status == "ok" and varying and min(other.values()) >= 0 and can_run(distinct.kernel, other):
        second = _trial(handover, other, 2)
        if second.status not in ("ok", "disqualified"):
            return second._replace(message=f"at other sizes, {second.message}")
    return verdict


def _trial(
    handover: Handover, sizes: Mapping[Symbol, int], seed: int, measure: bool = False, extreme: bool = False
) -> Verdict:
    op = handover.op
    views, buffers = (op.out, *op.inputs), []
    for view in views:
        grid = Grid.whole(sizes, [axis for axis in view.loops if axis in view.element.axes])
        if 0 in grid.shape:
            return Verdict("ok", "it has nothing to do")
        buffers.append(RealBuffer(view.element.dtype, [(view.element, grid)]))
    dtype = op.out.element.dtype
    buffers[0].inside.view(np.uint8)[:] = POISON
    for number, buffer in enumerate(buffers[1:]):
        data = numbers(dtype, 2 * seed + number, signed=True)
        buffer.fill(data * _LARGE if extreme and dtype.is_float else data)
    if extreme and dtype.is_float:
        buffers[1].inside[0] = np.nan
    before = [buffer.checksum() for buffer in buffers[1:]]
    addresses = [buffer.address for buffer in buffers]
    out, a, b, attributes = op.arguments(addresses, sizes)
    try:
        returned, scratch = _call(lambda: handover.function(out, a, b, **attributes), measure)
    except (Exception, SystemExit) as cause:
        return Verdict("launch_error", f"it raised {describe_exception(cause)}")
    names = ("out", "x", "w") if op.directions else ("out", "a", "b")
    for name, buffer in zip(names, buffers, strict=True):
        if side := buffer.breach():
            return Verdict("redzone_modified", f"it wrote to the memory {side} `{name}`", scratch)
    for name, buffer, checksum in zip(names[1:], buffers[1:], before, strict=True):
        if buffer.checksum() != checksum:
            return Verdict("redzone_modified", f"it changed its input `{name}`", scratch)
    if returned is NotImplemented:
        return Verdict("disqualified", "it returned NotImplemented for this problem")
    out, a, b, attributes = op.arguments(addresses, sizes)  # it may have changed the array objects
    if mismatch := _mismatch(handover, out, a, b, attributes):
        hint = (
            "; it must fill `out`, not return a result"
            if "nothing new" in mismatch and returned is not None
            else ""
        )
        return Verdict("wrong_result", mismatch + hint, scratch)
    return Verdict("ok", f"passed its check of {out.size:,} results", scratch)


def _call(function: Callable[[], Any], measure: bool) -> tuple[Any, int | None]:
    if not measure:
        return function(), None
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _mismatch(handover: Handover, out: Array, a: Array, b: Array, attributes: dict[str, Any]) -> str | None:
    op, dtype = handover.op, handover.op.out.element.dtype
    depth = b[0].size if op.directions else a.shape[-1]
    shares_b = bool(op.directions) or out.ndim == 2  # else the first axis is a batch
    step = max(_MOST_COMPARED // max(out[0].size, a[0].size, 0 if shares_b else b[0].size), 1)
    for start in range(0, len(out), step):
        got, left = out[start : start + step], a[start : start + step]
        right = b if shares_b else b[start : start + step]
        if dtype.is_float:
            left, right = wide(left), wide(right)
            total = op.reference(got.shape, left, right, attributes).astype(dtype.numpy)
            magnitude = op.reference(got.shape, np.nan_to_num(np.abs(left)), np.abs(right), attributes)
            # A user's sum may be one long chain, or be transformed as Winograd's is.
            chain = min(max(depth, 512 if op.directions else 0), 512 if dtype.size < 8 else 1 << 62)
            expected = bounded_sum(total, dtype, magnitude, depth, chain, False, None)
        else:
            expected = Bounded(op.reference(got.shape, left, right, attributes))
        with np.errstate(all="ignore"):
            wrong = ~agrees(got, expected, dtype)
        if wrong.any():
            index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            is_clamped = not got[wrong].any() and (expected.value[wrong] < 0).all()
            mismatch = Mismatch(
                (index[0] + start, *index[1:]),
                shown(got[index]),
                expected.value[index],
                "on seeded data, `out`",
                "only the negative results, as after a ReLU" if is_clamped else None,
            )
            return str(mismatch)
    return None
