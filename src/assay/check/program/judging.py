"""The comparison rule of the program check: a difference is a fault unless rounding explains it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from assay.check.program.boxes import key_of, volume
from assay.check.program.bundles import Bundle, Failure
from assay.check.program.cells import Cell, OverBudget, Readable, Request
from assay.check.program.differences import Doubted, Tally, WrongElement, cheap_tolerance, differs
from assay.check.program.evaluator import Evaluator
from assay.check.program.layers import Layers, three_layers, unsure
from assay.check.program.loops import Segment
from assay.check.program.networks import LastSums, count_layers, judge_network
from assay.check.program.noise import APPETITE, NoisyRun
from assay.check.program.plans import Plan
from assay.check.program.sampling import choose_windows, requests_of
from assay.check.program.slack import SAME_BITS
from assay.check.program.ties import distance

_RUNS, _CONFIRMING_RUNS = 6, 30
_NOISY_WORK = 500_000  # a noisy run takes some twenty times the reference's work
_DEAR_WORK = 40e6  # past it, only gross differences are worth noisy runs
_CONFIRMING_WORK = 300e6
_DEEP_LAYERS, _DEEP_WORK = 12, 4e6  # a network with more of both gets rough runs in place of noisy ones
_MOST_ROUGH_OPS = 20_000  # in loops: however small an op is, its noise takes Python some time
_HALF_AGREE = "half of the digits agree, and tracing the rest to rounding would take too long"


def compare(
    cells: Sequence[Cell], arrays: Sequence[Readable], evaluator: Evaluator, work: float, tally: Tally
) -> WrongElement | None:
    """Holds arrays against the cells that they should equal. What is too dear is left out and noted."""
    boxes, plan = choose_windows(cells, evaluator, work)
    sums = evaluator.onlooker = LastSums(plan) if _is_deep(plan) else None
    try:
        requests = requests_of(cells, boxes)
        values = evaluator.read(requests, plan)
    except OverBudget as problem:
        if len(cells) > 1:
            return _compare_singly(cells, arrays, evaluator, work, tally)
        tally.total += math.prod(cells[0].shape)
        tally.gaps.append(str(problem))
        return None
    finally:
        evaluator.onlooker = None
    evaluator.keep(requests, values)
    tally.total += sum(math.prod(cell.shape) for cell in cells)
    tally.compared += sum(volume(box) for _, box in requests)
    positions = [position for position, its_boxes in enumerate(boxes) for _ in its_boxes]
    doubted = []
    with np.errstate(all="ignore"):
        for position, (cell, box), (expected,) in zip(positions, requests, values, strict=True):
            got = np.asarray(arrays[position][key_of(box)])
            if cell.slack != SAME_BITS and (got == expected).all():
                continue
            mask = differs(
                got, expected, None if cell.slack == SAME_BITS else cheap_tolerance(cell, expected)
            )
            if mask.any():
                doubted.append(Doubted(position, cell, box, got, expected, mask))
                if cell.slack == SAME_BITS:
                    return doubted[-1].first_wrong()
        try:
            counts = [sum(map(volume, its)) for its in boxes]
            return _judge(doubted, counts, evaluator, tally, sums) if doubted else None
        except Failure:
            tally.gaps.append("a near tie decides an error")
            return None
        except OverBudget as problem:
            tally.gaps.append(f"a difference was not traced to rounding, because {problem}")
            return None


def _compare_singly(
    cells: Sequence[Cell], arrays: Sequence[Readable], evaluator: Evaluator, work: float, tally: Tally
) -> WrongElement | None:
    """A network's arrays go from shallow to deep, and end at one that is too dear: each has a long plan."""
    is_spent = False
    for position in sorted(range(len(cells)), key=lambda at: max(cells[at].layers + 1, _DEEP_LAYERS)):
        cell, compared = cells[position], tally.compared
        if is_spent:
            tally.total += math.prod(cell.shape)
        elif wrong := compare([cell], [arrays[position]], evaluator, work / len(cells), tally):
            return replace(wrong, position=position)
        else:
            is_spent = cell.layers >= _DEEP_LAYERS and tally.compared == compared
    return None


def _judge(
    doubted: list[Doubted], compared: Sequence[int], evaluator: Evaluator, tally: Tally, sums: LastSums | None
) -> WrongElement | None:
    plan = _plan_of(doubted)
    allowance = 3 * plan.work + 100e6
    if _has_long_loop(plan):
        if _is_recurrent_network(plan):  # any turn may hold a tie, so rough runs only clear
            with contextlib.suppress(Failure, OverBudget):
                judge_network(doubted, allowance, evaluator.spare_bytes, tally, sums)
            doubted = [each for each in doubted if each.open.any()]
        judged, left = _judge_loops(_worst(doubted), evaluator, allowance, tally)
    else:
        judged = doubted if plan.element_work <= _NOISY_WORK else _worst(doubted)
        is_deep = _is_deep(plan)
        is_dear = plan.element_work > _DEAR_WORK and (is_deep or _plan_of(judged).element_work > _DEAR_WORK)
        if is_deep or (is_dear and count_layers(plan) > 1):
            if wrong := judge_network(doubted, allowance, evaluator.spare_bytes, tally, sums):
                return wrong
            doubted = [each for each in doubted if each.open.any()]
            judged = _worst(doubted)
        if is_dear:
            gross = [each for each in judged if each.is_gross()]
            tally.gaps += [_HALF_AGREE] * (len(gross) < len(judged))
            judged = gross
        left = _still_out(judged, allowance)
    if left:
        return left[0].first_wrong()
    for position, count in enumerate(compared):
        differing = sum(int(each.differing.sum()) for each in doubted if each.position == position)
        rerun = sum(int(each.differing.sum()) for each in judged if each.position == position)
        unjudged = sum(int(each.unjudged.sum()) for each in judged if each.position == position)
        tally.differing += differing
        tally.rerun += rerun
        tally.unjudged += unjudged
        tally.mostly_unjudged |= unjudged > 0 and 2 * unjudged * differing >= rerun * count
    return None


def _still_out(doubted: list[Doubted], allowance: float) -> list[Doubted]:
    if not (left := _run_noisily(doubted, range(_RUNS), allowance)):
        return []
    # Six runs can all be small by chance. One element is enough for an alarm, and is quick to confirm.
    confirming = range(_RUNS, _RUNS + _CONFIRMING_RUNS)
    first = left[0].element(int(left[0].open.argmax()))
    return _run_noisily([first], confirming, allowance) or _run_noisily(left, confirming, allowance)


def _judge_loops(
    elements: list[Doubted], evaluator: Evaluator, allowance: float, tally: Tally
) -> tuple[list[Doubted], list[Doubted]]:
    """Those that were held against noisy runs, and those that are still out.

    Noise in only the first and last turns is cheap. It is too little to convict, but may be enough to clear.
    """
    known = evaluator.remembered(_is_long)
    primed = Evaluator(0)
    primed.keep(*known)
    plans = {each: primed.plan([(each.cell, each.box)], until=_reached_long_loop) for each in elements}
    late = [each for each, plan in plans.items() if plan.known or _has_long_loop(plan)]
    early = [each for each in elements if each not in late]
    if left := _still_out(early, allowance):
        return early, left
    cheap = [each for each in late if not _is_dear(plans[each])]
    _run_noisily(cheap, range(2), allowance, known)
    gross = [each for each in late if each.open.any() and each.is_gross()]
    left = _still_out(gross, allowance)
    judged = [each for each in elements if not each.open.any()]
    tally.untraced += len(elements) - len(judged)
    if {each.position for each in judged} != {each.position for each in elements} and not left:
        tally.gaps.append(_HALF_AGREE)
        tally.untraced = 0
    return judged, left


def _is_long(cell: Cell) -> bool:
    return isinstance(cell.op, Bundle) and cell.op.is_long


def _has_long_loop(plan: Plan) -> bool:
    return any(_is_long(step.cell) for step in plan.steps)


def _is_deep(plan: Plan) -> bool:
    return plan.element_work > _DEEP_WORK and count_layers(plan) >= _DEEP_LAYERS


def _is_recurrent_network(plan: Plan) -> bool:
    segments = [cell.op for cell in plan.boxes if isinstance(cell.op, Segment)]
    return _is_deep(plan) and sum(x.count * x.turns.ops for x in segments) <= _MOST_ROUGH_OPS


def _is_dear(plan: Plan) -> bool:
    return plan.element_work > _DEAR_WORK or _has_long_loop(plan)


def _reached_long_loop(plan: Plan) -> bool:
    return _is_long(plan.steps[-1].cell)


def _plan_of(doubted: list[Doubted]) -> Plan:
    return Evaluator(0).plan([(each.cell, each.open_box()) for each in doubted])


def _worst(doubted: list[Doubted]) -> list[Doubted]:
    """Of each array: the first, middle and last differences, and the largest, absolute and relative."""
    picked = []
    for position in dict.fromkeys(each.position for each in doubted):
        windows = [each for each in doubted if each.position == position]
        flats = [np.flatnonzero(each.open) for each in windows]
        got = np.concatenate([each.got[each.open] for each in windows])
        expected = np.concatenate([each.expected[each.open] for each in windows])
        error = distance(got, expected)
        relative = error / distance(expected, np.zeros_like(expected))
        chosen = {0, len(error) // 2, len(error) - 1}
        for measure in (error, relative):
            chosen.update(np.argpartition(measure, -min(2, len(error)))[-2:].tolist())
        starts = np.cumsum([0, *map(len, flats)])
        for number in sorted(chosen):
            which = int(np.searchsorted(starts, number, "right")) - 1
            picked.append(windows[which].element(flats[which][number - starts[which]]))
    return picked


def _run_noisily(
    doubted: list[Doubted],
    runs: range,
    allowance: float,
    known: tuple[Sequence[Request], Sequence[Layers]] = ((), ()),
) -> list[Doubted]:
    """Those that are still out after the runs. The tolerance only grows, so it stops once all are in."""
    spent = 0.0
    for run in runs if doubted else ():
        requests = [(each.cell, each.open_box()) for each in doubted]
        with contextlib.closing(Evaluator(allowance, NoisyRun(run), APPETITE)) as evaluator:
            evaluator.keep(*known)
            plan = evaluator.plan(requests)
            for each, (_, box), value in zip(doubted, requests, evaluator.read(requests, plan), strict=True):
                each.widen(box, *three_layers(value))
            spent += allowance - evaluator.allowance + _noise_in_loops(plan)
        doubted = [each for each in doubted if each.open.any()]
        if not doubted or (spent > _CONFIRMING_WORK and run + 1 >= runs.start + _RUNS):
            break
    return doubted


def _noise_in_loops(plan: Plan) -> float:
    return 10 * sum(step.cell.op.work for step in plan.steps if isinstance(step.cell.op, Bundle))


def _noisy_readings(cells: Sequence[Cell]) -> Iterator[list[Layers] | Failure]:
    requests = [(cell, cell.box) for cell in cells if cell.slack != SAME_BITS]
    plan = Evaluator(0).plan(requests)
    is_dear = _noise_in_loops(plan) * _CONFIRMING_RUNS > _CONFIRMING_WORK
    for run in range((2 * _RUNS if is_dear else _RUNS + _CONFIRMING_RUNS) if requests else 0):
        with contextlib.closing(Evaluator(3 * plan.work + 100e6, NoisyRun(run), APPETITE)) as evaluator:
            try:
                yield evaluator.read(requests)
            except Failure as failure:
                yield failure


def may_waver(cells: Sequence[Cell]) -> bool:
    """Whether rounding could change one of these conditions or sizes."""
    return any(isinstance(read, Failure) or any(map(unsure, read)) for read in _noisy_readings(cells))


def may_pass(failing: Sequence[Cell]) -> bool:
    """Whether rounding could change the error of this loop or custom op."""
    return any(not (isinstance(read, Failure) and read.is_sure) for read in _noisy_readings(failing))
