"""The program check: the user's own inputs through the unoptimised graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from assay.check.build import Avoid, Build
from assay.check.faults import CheckError, Fault, Mismatch, Misstep, announce, lane_pattern
from assay.check.program.culprit import Culprit, Mended, Search, whole_compiler, without_compiler
from assay.check.program.differences import WrongElement
from assay.check.program.examination import Examination, ProgramFinding, rehearse
from assay.check.program.replay import Call, Listening, site_of, with_sites
from assay.check.program.script import program_script
from assay.ir.graph import Graph
from assay.ir.regions import all_nodes
from assay.ir.signature import Signature, bind_sizes
from assay.target import Target

_MOST_ROUNDS = 6


class CheckedProgram:
    """Calls a build, and checks the first call that fits, or every call if `always`.

    `make_build(graph, avoid)` compiles. `settled(call)` is told what to call in place of this object, once
    no more checks are due. `judged(verdict)` hears of each check that finds no fault and, as None, of
    each that does. It holds no lock: threads that make the first call together each check their own.
    """

    def __init__(
        self,
        graph: Graph,
        signature: Signature,
        make_build: Callable[[Graph, Avoid], Build],
        *,
        name: str,
        strict: bool,
        always: bool,
        device: str = "cpu",
    ) -> None:
        self._listening = Listening()
        self._graph, self._signature = with_sites(graph, self._listening), signature
        self._make_build = partial(make_build, self._graph)
        self._name, self._strict, self._always, self._device = name, strict, always, device
        self._current = Mended(Avoid(), self._make_build(Avoid()), [])
        self._is_settled = False
        self._refusal: str | None = None  # what `strict` has raised
        self._told: dict[str, object] = {}
        self.verdict = "not run yet"
        self.settled: Callable[[Callable[..., Any]], None] = lambda call: None
        self.judged: Callable[[str | None], None] = lambda verdict: None

    @property
    def build(self) -> Build:
        return self._current.build

    def __call__(self, *args: Any) -> Any:
        if self._is_settled:
            return self.build.call(*args)
        sizes = bind_sizes(self._graph, self._signature, args)
        if sizes is None:
            return NotImplemented
        if self._refusal is not None:
            raise CheckError(self._refusal)
        call = Call(self._graph, self._signature, args, sizes)
        if call.pieces:
            rehearse(call)
        current = self._current
        outcome = Examination(call, self._listening, current.build.call)
        if outcome.finding is not None:
            self.judged(None)
            outcome = self._recover(call, current, outcome)
        if outcome.error is not None:
            try:
                raise outcome.error
            finally:
                outcome.error = None  # its traceback holds this frame, and so the arguments
        if outcome.results is not NotImplemented:
            if not self._current.culprits:
                self.verdict = outcome.tally.verdict()
                self.judged(self.verdict)
            if not self._always and self._refusal is None:
                self._is_settled = True
                for site in filter(None, map(site_of, all_nodes(self._graph.nodes))):
                    site.is_heard.value = False
                self.settled(self.build.call)
        return outcome.results

    def _recover(self, call: Call, current: Mended, outcome: Examination) -> Examination:
        """Drops one culprit after another, until a run is right."""
        faults: list[Fault] = []
        extent = outcome.tally.extent()
        for round in range(_MOST_ROUNDS + 1):
            if (finding := outcome.finding) is None:
                break
            call.restore()
            if round == _MOST_ROUNDS - 1 or not call.can_repeat:
                avoid = without_compiler(current.build, current.avoid)
                mended: Mended | None = Mended(avoid, self._make_build(avoid), [whole_compiler(finding)])
            else:
                mended = Search(call, self._listening, finding, self._make_build).mend(
                    current.build, current.avoid
                )
            if mended is None or mended.avoid == current.avoid:
                outcome = self._unexplained(call, current.build, outcome)
                break
            target = current.build.target
            faults += [_fault(call, finding, culprit, target, self._device) for culprit in mended.culprits]
            self.verdict = f"failed, {extent}; at fault: {' and '.join(fault.subject for fault in faults)}"
            if self._strict:
                self._refuse(faults)
            current = self._current = mended
            if not call.can_repeat:
                self._warn(faults)
                raise CheckError(f"{self._name}: {_CANNOT_REPEAT}")
            outcome = Examination(call, self._listening, current.build.call)
        self._warn(faults)
        return outcome

    def _unexplained(self, call: Call, build: Build, outcome: Examination) -> Examination:
        """Finishes a call whose finding the compiler can't have caused."""
        if not call.can_repeat:
            raise CheckError(f"{self._name}: {_CANNOT_REPEAT}")
        unjudged = Examination(call, self._listening, build.call, judge=False)
        unjudged.tally = outcome.tally
        unjudged.tally.gaps.append("it differs from the reference, but so does a run without the compiler")
        return unjudged

    def _refuse(self, faults: list[Fault]) -> None:
        try:
            announce(faults, self._name, strict=True)
        except CheckError as refusal:
            self._refusal = str(refusal)
            raise

    def _warn(self, faults: list[Fault]) -> None:
        claim = object()  # `setdefault` is atomic, so only one thread tells of each culprit
        new = [fault for fault in faults if self._told.setdefault(fault.subject, claim) is claim]
        announce(new, self._name, strict=False)


_CANNOT_REPEAT = (
    "this call failed its check and can't be made again, because an updated argument or the result of a host "
    "call was too large to keep a copy of. Updated arguments may now hold wrong values. Later calls are safe"
)


def _fault(call: Call, finding: ProgramFinding, culprit: Culprit, target: Target, device: str) -> Fault:
    script = partial(program_script, call, target, device)
    return Fault(
        culprit.subject, culprit.location, target, _mismatch(call, finding, target), culprit.remedy, script
    )


def _mismatch(call: Call, finding: ProgramFinding, target: Target) -> Mismatch:
    wrong, site = finding.wrong, finding.due.site
    if wrong is None:
        text = f"the compiled code {finding.done}, where the reference {finding.due}"
        if finding.done == finding.due:
            text = f"the compiled code {finding.done} with the wrong shapes, where {finding.shapes} are right"
        return Misstep((), finding.done, finding.due, text)
    if site is not None:
        where = f"input {wrong.position} of {site.op.title}"
    elif (result := call.signature.results[wrong.position]).into is not None and not result.is_fresh:
        where = "an updated argument"
    else:
        where = "the result" if len(finding.shapes) == 1 else f"result {wrong.position}"
    pattern = _pattern(wrong, finding.shapes[wrong.position], target.vector_bytes // wrong.got.itemsize)
    return Mismatch(wrong.index, wrong.got[()], wrong.expected[()], where, pattern)


def _pattern(wrong: WrongElement, shape: tuple[int, ...], lanes: int) -> str | None:
    if not shape or not wrong.wrong.any():
        return None
    # Padding keeps each element in its lane, and the end of a window from passing for the tail.
    (start, stop), lanes = wrong.window[-1], max(lanes, 1)
    padding = [(0, 0)] * (len(shape) - 1) + [
        (min(start, start % lanes + lanes), min(shape[-1] - stop, lanes))
    ]
    return lane_pattern(np.pad(wrong.wrong, padding), lanes, np.pad(np.ones_like(wrong.wrong), padding))
