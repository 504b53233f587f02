"""Finds the pass or kernel that is to blame for a finding."""

from __future__ import annotations

import bisect
import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from assay.check.build import Avoid, Build
from assay.check.program.boxes import key_of
from assay.check.program.bundles import error_text
from assay.check.program.cells import Cell
from assay.check.program.differences import Doubted, Tally
from assay.check.program.examination import Moment, ProgramFinding, Stop, failed_node, heard, moment_of
from assay.check.program.judging import compare
from assay.check.program.replay import Call, Listening, Site, site_of
from assay.check.program.sampling import choose_windows
from assay.check.program.unrolling import BASE_WORK, OnDemand, Unrolling
from assay.errors import Location
from assay.ir.graph import Array, Graph
from assay.ops import HostCall

_MOST_LINES = 64
_MOST_KERNEL_TRIALS = 20  # each is a build; a fault that takes more to place is not one of a few kernels


class Culprit(NamedTuple):
    subject: str
    location: Location | None
    remedy: str


class Mended(NamedTuple):
    avoid: Avoid
    build: Build
    culprits: list[Culprit]


def without_compiler(build: Build, avoid: Avoid) -> Avoid:
    optional = build.graphs[:-1] if avoid.fusion else build.graphs  # that last pass is what turns fusion off
    return replace(avoid, passes=avoid.passes | {name for name, _ in optional}, fusion=True)


def whole_compiler(finding: ProgramFinding) -> Culprit:
    return Culprit("the compiled code", finding.location, "From now on every op runs as NumPy, unoptimised.")


class Search:
    """Each trial runs up to the moment of the finding, with the earlier host calls replayed."""

    def __init__(
        self, call: Call, listening: Listening, finding: ProgramFinding, make_build: Callable[[Avoid], Build]
    ) -> None:
        self._call, self._listening, self._finding = call, listening, finding
        self._make_build = make_build
        self._builds: dict[Avoid, Build | None] = {}  # None for one that shows the fault

    def mend(self, build: Build, avoid: Avoid) -> Mended | None:
        """None if the finding stands even without the compiler, so that the compiler is not its cause."""
        finding = self._finding
        self._builds[avoid] = None
        if culprit := self._first_wrong_pass(build):
            name, location = culprit
            return self._without_pass(name, location, avoid)
        if names := self._wrong_kernels(build, avoid):
            remedy = "From now on NumPy runs in its place."
            kernels = [next(kernel for kernel in build.kernels if kernel.name == name) for name in names]
            lines = [self._line_among(kernel.locations) for kernel in kernels]
            blame = [Culprit(k.title, line, remedy) for k, line in zip(kernels, lines, strict=True)]
            return self._mended(replace(avoid, kernels=avoid.kernels | set(names)), blame)
        fusion = Culprit("fusion", finding.location, "From now on each op runs as NumPy.")
        plan = Culprit("the memory plan", finding.location, "From now on no intermediates share memory.")
        return (
            self._mended(replace(avoid, sharing=True), [plan])
            or self._mended(replace(avoid, fusion=True), [fusion])
            or self._mended(without_compiler(build, avoid), [whole_compiler(finding)])
        )

    def _without_pass(self, name: str, location: Location | None, avoid: Avoid) -> Mended:
        avoid, remedy = replace(avoid, passes=avoid.passes | {name}), "the function is compiled without it"
        try:
            build = self._make_build(avoid)
        except Exception:  # the back end relies on some passes
            avoid, remedy = replace(avoid, fusion=True), "each op runs as NumPy"
            build = self._make_build(avoid)
        return Mended(avoid, build, [Culprit(f"the pass {name}", location, f"From now on {remedy}.")])

    def _line_among(self, locations: Sequence[Location]) -> Location | None:
        line = self._finding.location
        return line if line in locations or not locations else locations[-1]

    def _mended(self, avoid: Avoid, culprits: list[Culprit]) -> Mended | None:
        build = self._right_build(avoid)
        return Mended(avoid, build, culprits) if build else None

    def _wrong_kernels(self, build: Build, avoid: Avoid) -> list[str]:
        def is_cured(names: Sequence[str]) -> bool:
            return bool(self._right_build(replace(avoid, kernels=avoid.kernels | {*names, *found})))

        found: list[str] = []
        suspects = list(dict.fromkeys(k.name for k in build.kernels if k.name not in avoid.kernels))
        if avoid.fusion or not is_cured(suspects):
            return []
        while not is_cured([]):
            if len(self._builds) + len(suspects).bit_length() > _MOST_KERNEL_TRIALS:
                return []
            # The shortest run of suspects whose removal cures it ends with a culprit.
            count = bisect.bisect_left(range(len(suspects)), True, 1, key=lambda n: is_cured(suspects[:n]))
            *suspects, last = suspects[:count]
            found.insert(0, last)
        return found

    def _right_build(self, avoid: Avoid) -> Build | None:
        if avoid not in self._builds:
            build = self._make_build(avoid)
            self._builds[avoid] = build if self._runs_right(build) else None
        return self._builds[avoid]

    def _runs_right(self, build: Build) -> bool:
        call, finding, turns = self._call, self._finding, Counter[Site]()

        def listener(site: Site, arrays: Sequence[Array]) -> Sequence[Any]:
            moment = Moment(site, turns[site])
            turns[site] += 1
            answer = call.answers.get((site, moment.turn))
            if moment == finding.due or (answer is None and site.op.effect):
                raise Stop(finding.is_absent(moment, arrays))
            return answer.results if answer and answer.is_kept else site.run_unheard(arrays)

        try:
            return finding.is_absent(
                Moment(), call.outputs(heard(self._listening, listener, build.call, call.args))
            )
        except Stop as stop:
            return bool(stop.args[0])
        except Exception as problem:
            raised = Moment(error=error_text(problem))
            return failed_node(call.graph, problem) is not None and finding.is_absent(raised, ())
        finally:
            call.restore()

    def _first_wrong_pass(self, build: Build) -> tuple[str, Location | None] | None:
        before = self._call.graph
        with contextlib.suppress(Exception):
            if self._interpret(build.graphs[-1][1])[1]:
                return None
        for name, graph in build.graphs:
            with contextlib.suppress(Exception):  # a graph that is too dear to run is not accused
                after, is_right = self._interpret(graph)
                if not is_right:
                    return name, self._first_changed_line(self._interpret(before)[0], after)
            before = graph
        return None

    def _interpret(self, graph: Graph) -> tuple[Unrolling, bool]:
        call, finding, turns = self._call, self._finding, Counter[Site]()
        unrolling = Unrolling(graph, call.inputs, call.sizes)
        event = unrolling.next_event()
        while event.node and isinstance(event.node.op, HostCall):
            answer = None
            if site := site_of(event.node):
                answer = call.answers.get((site, turns[site]))
                if moment_of(event, turns) == finding.due or (answer is None and site.op.effect):
                    break
                turns[site] += 1
            event = unrolling.next_event(answer.results if answer else None)
        arrays = [OnDemand(unrolling, cell) for cell in event.cells]
        return unrolling, finding.is_absent(moment_of(event, turns), arrays)

    def _first_changed_line(self, before: Unrolling, after: Unrolling) -> Location | None:
        """The first of the user's lines whose last value the pass has changed, or else the finding's."""
        old, new = ({cell.location: cell for cell in each.cells if cell.location} for each in (before, after))
        pairs = {
            cell: new[line]
            for line, cell in old.items()
            if line in new and (new[line].shape, new[line].dtype) == (cell.shape, cell.dtype)
        }

        def is_changed(right: Cell) -> bool:
            arrays = [OnDemand(after, pairs[right])]
            return compare([right], arrays, before.evaluator, BASE_WORK / _MOST_LINES, Tally()) is not None

        def is_far_out(right: Cell) -> bool:
            box = choose_windows([right], before.evaluator, BASE_WORK)[0][0][0]
            got, expected = OnDemand(after, pairs[right])[key_of(box)], OnDemand(before, right)[key_of(box)]
            unequal = np.asarray(got != expected)
            return bool(unequal.any()) and Doubted(0, right, box, got, expected, unequal).is_gross()

        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            if len(pairs) <= _MOST_LINES:
                return next((cell.location for cell in pairs if is_changed(cell)), self._finding.location)
            # A change travels down the longest chain, so the first link that shows it is bisected for.
            chain = [cell for cell in _longest_chain(before.cells) if cell in pairs]
            for each in (before, after):
                each.evaluator.allowance *= 1 + len(chain).bit_length()
            if (first := bisect.bisect_left(chain, True, key=is_far_out)) < len(chain):
                return chain[first].location
        return self._finding.location


def _longest_chain(cells: Sequence[Cell]) -> list[Cell]:
    """Each is an input of the next."""
    lengths: dict[Cell, int] = {}
    for cell in cells:
        lengths[cell] = 1 + max((lengths.get(x, 0) for x in cell.inputs), default=0)
    chain = [max(cells, key=lengths.__getitem__)]
    while chain[-1].inputs:
        chain.append(max(chain[-1].inputs, key=lambda x: lengths.get(x, 0)))
    return chain[::-1]
