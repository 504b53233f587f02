"""Runs a build once, with the reference in step beside it.

The inputs of a host call are compared before it is made. So no effect happens with inputs seen to be wrong.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from assay.check.program.bundles import error_text
from assay.check.program.cells import Cell, OverBudget, Readable
from assay.check.program.differences import Tally, WrongElement
from assay.check.program.judging import compare, may_pass, may_waver
from assay.check.program.replay import Call, Listening, Site, site_of
from assay.check.program.saved import cut_at_results, for_other_runs
from assay.check.program.unrolling import BASE_WORK, Event, OnDemand, Unrolling
from assay.errors import AssayError, Location
from assay.ir.graph import Array, Graph, Node
from assay.ir.regions import all_nodes
from assay.ops import NativeCall, Require


@dataclass(frozen=True)
class Moment:
    """A host call, an error or, with neither, the return."""

    site: Site | None = None
    turn: int = 0  # how often the site was called before
    error: str | None = None

    def __str__(self) -> str:
        if self.site:
            return f"calls {self.site.op.title}"
        return f"raises {self.error}" if self.error else "returns"


@dataclass(frozen=True)
class ProgramFinding:
    """Either the code did something other than `due`, or an array that it gave then was wrong."""

    due: Moment
    done: Moment
    location: Location | None
    shapes: tuple[tuple[int, ...], ...]  # that the arrays should have
    wrong: WrongElement | None = None

    def is_absent(self, moment: Moment, arrays: Sequence[Readable]) -> bool:
        """Whether another run, stopped at `moment`, has this right."""
        if moment != self.due or tuple(x.shape for x in arrays) != self.shapes:
            return False
        return self.wrong is None or self.wrong.is_right_in(arrays[self.wrong.position])


class Stop(BaseException):
    """Ends a run from within a host call."""


def moment_of(event: Event, turns: Counter[Site]) -> Moment:
    if event.failure:
        return Moment(error=event.failure.text)
    site = site_of(event.node)
    return Moment(site, turns[site]) if site else Moment()


def failed_node(graph: Graph, problem: Exception) -> Node | None:
    """The requirement or custom op whose error this is, whatever numbers it holds."""
    for node in all_nodes(graph.nodes) if isinstance(problem, AssayError) else ():
        if isinstance(op := node.op, Require | NativeCall):
            blank = op.failure(node.location) if isinstance(op, Require) else op.failure("{0}", node.location)  # type: ignore[arg-type]
            pattern = ".*".join(map(re.escape, re.split(r"\{\d+\}", error_text(blank))))
            if re.fullmatch(pattern, error_text(problem)):
                return node
    return None


def heard(listening: Listening, listener: Any, run: Callable[..., Any], args: Sequence[Any]) -> Any:
    earlier, listening.listener = listening.listener, listener
    try:
        return run(*args)
    finally:
        listening.listener = earlier


def rehearse(call: Call) -> None:
    """Keeps just those parts of the updated arguments that the reference is going to read."""
    unrolling = Unrolling(call.graph, call.inputs, call.sizes)
    # Whatever goes wrong here will do so again in the real run, which records it.
    with contextlib.closing(unrolling), contextlib.suppress(Exception):
        event = unrolling.next_event()
        arrays = [OnDemand(unrolling, cell) for cell in event.cells]
        compare(event.cells, arrays, unrolling.evaluator, _work_for(call.graph, event), Tally())
    for pieces in call.pieces:
        pieces.source = None


def _work_for(graph: Graph, event: Event) -> float:
    return (
        BASE_WORK if event.node is None else BASE_WORK / sum(map(bool, map(site_of, all_nodes(graph.nodes))))
    )


class Examination:
    """Ends with a `finding`, or else with the call's `results` or the `error` that it rightly raised."""

    def __init__(self, call: Call, listening: Listening, run: Callable[..., Any], judge: bool = True) -> None:
        self.tally = Tally()
        self.finding: ProgramFinding | None = None
        self.results: Any = None
        self.error: Exception | None = None
        self._call = call
        self._unrolling = Unrolling(call.graph, call.inputs, call.sizes) if judge else None
        self._answer: Sequence[Readable] | None = None
        self._turns: Counter[Site] = Counter()
        self._skipped: set[Site] = set()
        self._host_work: float | None = None
        self._in_host_call = False
        try:
            self.results = heard(listening, self._host_call, run, call.args)
        except Stop:
            pass
        except Exception as problem:
            self.error = problem
            if not self._in_host_call and (node := failed_node(call.graph, problem)):
                self._reach(Moment(error=error_text(problem)), (), node.location)
        else:
            if self.results is not NotImplemented:
                self._reach(Moment(), call.outputs(self.results), None)
        finally:
            self._close()

    def _host_call(self, site: Site, arrays: Sequence[Array]) -> Sequence[Any]:
        turn, tally = self._turns[site], self.tally
        if site in self._skipped:
            return site.run_unheard(arrays)
        missed = tally.total - tally.compared
        self._reach(Moment(site, turn), arrays, site.location)
        if self.finding:
            raise Stop
        self._turns[site] += 1
        answer = self._call.answers.get((site, turn))
        if answer and (site.op.effect or (answer.is_sure and answer.is_kept)):
            self._answer = answer.results
            return answer.results
        self._in_host_call = True
        results = site.run_unheard(arrays)
        self._in_host_call = False
        is_sure = missed == tally.total - tally.compared and not tally.gaps
        self._answer = self._call.record(site, turn, results, is_sure).results
        return results

    def _reach(self, done: Moment, arrays: Sequence[Array], location: Location | None) -> None:
        """Brings the reference to its next event, which should be what the code has just done."""
        if self._unrolling is None:
            return
        try:
            self.finding = self._compare(self._unrolling, done, arrays, location)
        except OverBudget as problem:
            self._give_up(str(problem))
        except Exception as problem:  # the user's call has not failed, so it must not raise
            self._give_up(f"the reference raised {error_text(problem)}")

    def _give_up(self, reason: str) -> None:
        self.tally.gaps.append(reason)
        self._close()

    def _close(self) -> None:
        if self._unrolling is not None:
            self._unrolling.close()
        self._unrolling = self._answer = None

    def _compare(
        self, unrolling: Unrolling, done: Moment, arrays: Sequence[Array], location: Location | None
    ) -> ProgramFinding | None:
        unrolling.evaluator.spare_bytes = self._call.spare_bytes
        event = unrolling.next_event(self._answer)
        while (site := site_of(event.node)) and site is not done.site and not site.op.effect:
            self._skipped.add(site)
            event = unrolling.next_event()
        due, shapes = moment_of(event, self._turns), tuple(cell.shape for cell in event.cells)
        steering = unrolling.choices
        if due != done or shapes != tuple(x.shape for x in arrays):
            if done.error and unrolling.may_miss_errors:
                raise OverBudget("the error comes from code that is too dear to follow")
            source = event.failure or event.node
            finding = ProgramFinding(due, done, source.location if source else location, shapes)
            steering = steering + unrolling.requirements
        else:
            if event.node and self._host_work is None:
                self._host_work = _work_for(self._call.graph, event)
            work = self._host_work if event.node and self._host_work else BASE_WORK
            cut = None if event.node or event.failure else cut_at_results(unrolling, event.cells, arrays)
            cells = cut or event.cells
            wrong = compare(cells, arrays, unrolling.evaluator, work, self.tally)
            if wrong is None:
                return None
            wrong = for_other_runs(wrong) if cut else wrong
            finding = ProgramFinding(due, done, _line_of(cells[wrong.position]) or location, shapes, wrong)
        if not may_waver(steering) and not may_pass(unrolling.failing):
            return finding
        self._give_up("a near tie decides a branch, a size or an error")
        return None


def _line_of(cell: Cell) -> Location | None:
    while cell.location is None and cell.inputs:
        cell = cell.inputs[-1]
    return cell.location
