"""The comparison rule for a deep network, whose every result depends on nearly all of its work.

Noisy runs would take too long. But its errors are well mixed, so the elements of one rough run stand in for
the many runs that one element would need, and give a tolerance for the whole array.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence

import numpy as np

from assay.check.floats import format_of
from assay.check.program.boxes import Box, volume
from assay.check.program.cells import Cell, Request
from assay.check.program.differences import Doubted, Tally, WrongElement, cheap_tolerance
from assay.check.program.evaluator import Evaluator
from assay.check.program.layers import Layers
from assay.check.program.loops import Segment
from assay.check.program.plans import Plan
from assay.check.program.rough import RoughRun
from assay.check.program.ties import REACH, computable, distance, is_inexact
from assay.ir.graph import Array
from assay.ops import Conv, Matmul, Reduce

# Roundings of an element and of its array's median. Noisy runs grant about as much to a single matmul.
_PLAIN_UNITS = 1024
# Seeds and loudness. One of a loud pair crosses whatever tie lies near, since they go in opposite ways.
_RUNS = ((0, 1), (1, 16), (1, -16), (2, 16), (2, -16))
_SPREAD = 16  # a deviation so many times the larger ones vouches only for its own element
_LOOSEST = 1 / 8  # a wider tolerance would hide most faults
_FEW = 1 / 8  # the share of the arrays that may be so loose, in a verdict that names them
_LARGEST_LAST_SUM = 4096  # elements
_NO_DIGITS = "rounding alone moves its results too far for small faults to show"


def count_layers(plan: Plan) -> int:
    ops = (cell.op for cell in plan.boxes)
    return sum(op.layers if isinstance(op, Segment) else isinstance(op, Matmul | Conv) for op in ops)


class LastSums:
    """Looks on as the reference runs, and keeps rough values of the small sums that feed no layer.

    Such is a bias's gradient. Where that is 0 but for rounding, the noise of its own sum explains most of a
    difference. That is less than a rough run would grant, and saves the run.
    """

    def __init__(self, plan: Plan) -> None:
        feeding: set[Cell] = set()
        for cell in (step.cell for step in reversed(plan.steps)):
            if cell in feeding or isinstance(cell.op, Matmul | Conv):
                feeding.update(cell.inputs)
        self._feeding = feeding
        self._known: dict[Request, Layers] = {}

    def __call__(self, cell: Cell, box: Box, inputs: Sequence[Layers]) -> None:
        is_sum = isinstance(cell.op, Reduce) and cell.op.kind == "sum" and cell.dtype.is_float
        if cell.op and is_sum and volume(box) <= _LARGEST_LAST_SUM and cell not in self._feeding:
            self._known[cell, box] = RoughRun(*_RUNS[0])(cell.op, inputs, cell.number)

    def clear(self, arrays: Sequence[_Array], allowance: float) -> None:
        sums = {cell for cell, _ in self._known}
        left = [array for array in arrays if array.is_open()]
        requests = [(each.cell, each.box) for array in left for each in array.windows]
        if left and _ends_in(requests, sums):  # or else a whole run is due anyway
            with contextlib.closing(Evaluator(allowance, RoughRun(*_RUNS[0]))) as evaluator:
                evaluator.keep(list(self._known), list(self._known.values()))
                if not count_layers(plan := evaluator.plan(requests)):
                    values = iter(evaluator.read(requests, plan))
                    for array in left:
                        array.widen([next(values)[0] for _ in array.windows])


def _ends_in(requests: Sequence[Request], sums: Collection[Cell]) -> bool:
    """Whether every way from a layer to these cells goes through one of the sums."""
    pending = [cell for cell, _ in requests]
    seen = set(pending)
    while pending:
        if isinstance((cell := pending.pop()).op, Matmul | Conv):
            return False
        if cell not in sums:
            pending += (new := set(cell.inputs) - seen)
            seen |= new
    return True


def judge_network(
    doubted: Sequence[Doubted], allowance: float, spare_bytes: int, tally: Tally, sums: LastSums | None
) -> WrongElement | None:
    """Clears what rounding explains. What it can neither clear nor convict is left open."""
    positions = dict.fromkeys(each.position for each in doubted)
    arrays = [_Array([each for each in doubted if each.position == position]) for position in positions]
    try:
        is_telling = _clear(arrays, allowance, spare_bytes, sums)
    finally:  # what is cleared stays so, however this ends
        _record(arrays, tally)
    return next(filter(None, (array.far_out() for array in arrays)), None) if is_telling else None


def _clear(arrays: Sequence[_Array], allowance: float, spare_bytes: int, sums: LastSums | None) -> bool:
    """Gives whether the noisy runs can also convict."""
    is_telling = True
    if sums:
        sums.clear(arrays, allowance)
    for seed, loudness in _RUNS:
        if not (left := [array for array in arrays if array.is_open()]):
            break
        run = RoughRun(seed, loudness)
        with contextlib.closing(Evaluator(allowance, run)) as evaluator:
            evaluator.spare_bytes = spare_bytes
            values = iter(evaluator.read([(each.cell, each.box) for array in left for each in array.windows]))
        for array in left:
            array.widen([next(values)[0] for _ in array.windows])
        is_telling &= run.is_telling
    return is_telling


def _record(arrays: Sequence[_Array], tally: Tally) -> None:
    """Notes how wide the tolerances were."""
    # Some gradients are 0 but for rounding, such as that of attention's key bias.
    cancelled = [array for array in arrays if array.looseness > _LOOSEST]
    cancelled = cancelled if len(cancelled) <= _FEW * len(arrays) else []
    tally.cancelled += len(cancelled)
    for array in arrays:
        if array in cancelled:
            continue
        tally.looseness = max(tally.looseness, array.looseness)
        tally.unjudged += array.unjudged
        tally.mostly_unjudged |= 2 * array.unjudged >= sum(each.got.size for each in array.windows)
    if tally.looseness > _LOOSEST:
        tally.gaps.append(_NO_DIGITS)


class _Array:
    """The windows of one array."""

    def __init__(self, windows: Sequence[Doubted]) -> None:
        self.windows, self.looseness, self.unjudged = windows, 0.0, 0
        self._is_float = is_inexact(windows[0].expected)
        self._widest = 0.0  # tolerance
        self._larger = 0.0
        if not self._is_float:
            return
        # Equal elements say nothing of the scale of errors, and may be a mask's huge numbers.
        sizes = _positive([np.abs(computable(each.expected[each.got != each.expected])) for each in windows])
        self._larger, unit = _quantile(sizes, 0.9), format_of(windows[0].expected.dtype).roundoff
        if windows[0].expected.itemsize > 2:
            shared = _PLAIN_UNITS * unit * _quantile(sizes, 0.5)
            own = [np.nan_to_num(np.abs(each.expected), posinf=0) * (_PLAIN_UNITS * unit) for each in windows]
            self._clear([its + shared for its in own], shared)

    def is_open(self) -> bool:
        return any(each.open.any() for each in self.windows)

    def widen(self, noisy: Sequence[Array]) -> None:
        moves = [distance(each.expected, x) for each, x in zip(self.windows, noisy, strict=True)]
        if not self._is_float:
            self._clear([np.where(move > 0, np.inf, 0.0) for move in moves], 0.0)
            return
        sizes = _positive(moves)
        self._widest = max(self._widest, REACH * max(float(move.max()) for move in moves))
        shared = REACH * min(_quantile(sizes, 1), _SPREAD * _quantile(sizes, 0.9))
        self._clear([REACH * move for move in moves], shared)

    def _clear(self, own: Sequence[Array], shared: float) -> None:
        for each, its in zip(self.windows, own, strict=True):
            allowed = np.maximum(its, shared) + cheap_tolerance(each.cell, each.expected)
            each.tolerance[...] = np.maximum(each.tolerance, allowed)
            cleared = each.open & (distance(each.got, each.expected) <= each.tolerance)
            self.unjudged += int(np.count_nonzero(cleared & np.isinf(each.tolerance)))
            each.open &= ~cleared
        if self._larger:
            self.looseness = max(self.looseness, shared / self._larger)

    def far_out(self) -> WrongElement | None:
        """The worst element, if it is out by more than the noise of any element explains."""
        errors = [np.where(each.open, distance(each.got, each.expected), 0) for each in self.windows]
        error, window = max(zip(errors, self.windows, strict=True), key=lambda pair: pair[0].max())
        if not self._is_float or not error.max() > self._widest:
            return None
        worst = window.element(int(error.argmax()))
        worst.tolerance[...] = np.maximum(worst.tolerance, self._widest)
        return worst.first_wrong()


def _positive(parts: Sequence[Array]) -> Array:
    """Those that are finite and above 0, in order."""
    x = np.concatenate([part.ravel() for part in parts])
    return np.sort(x[(x > 0) & np.isfinite(x)])


def _quantile(ordered: Array, share: float) -> float:
    return float(ordered[round(share * (len(ordered) - 1))]) if len(ordered) else 0.0
