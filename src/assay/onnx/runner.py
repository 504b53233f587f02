"""Runs a graph as compiled segments, with host steps between them where there must be.

A segment ends before a node that has no lowering, or that needs the value of computed data, such as a shape.
Most models are one segment. Each position keeps the steps that have been made for it, and tries them in turn.
If none fits, one comes from the store, and only then from the model.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import pickle
import threading
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from assay.errors import InternalError, Location, error, warn
from assay.llvm.machine import LOCK
from assay.locks import ProcessLock
from assay.onnx.history import History
from assay.onnx.lone_node import HostStep, LoneNode, NoNodes
from assay.onnx.model import Graph
from assay.onnx.origin import Origin, Part, Resident
from assay.onnx.plan import Plan
from assay.onnx.reference import run_reference
from assay.onnx.segment import Segment, Shell
from assay.onnx.settings import Settings
from assay.onnx.shelf import VARIANT_LIMIT, Shelf, new_mark
from assay.onnx.values import map_tensors
from assay.programs.parcel import Parcel
from assay.programs.pickling import UNPICKLABLE
from assay.tracing.arrays.state import NoLowering

Step: TypeAlias = Segment | HostStep | NoNodes

_clock = itertools.count(1)


class _Taken(threading.local):
    steps: list[Segment | HostStep] | None = None
    inputs: dict[Step, dict[str, Any]] | None = None


_taken = _Taken()


@contextlib.contextmanager
def steps_taken(inputs: dict[Step, dict[str, Any]] | None = None) -> Iterator[list[Segment | HostStep]]:
    """Collects the steps that this thread runs and, in `inputs`, the values that each was last given."""
    outer, _taken.steps, _taken.inputs = (_taken.steps, _taken.inputs), [], inputs
    try:
        yield _taken.steps
    finally:
        _taken.steps, _taken.inputs = outer


class Runner:
    def __init__(
        self,
        origin: Origin | Resident,
        part: Part,
        outputs: tuple[str, ...],
        settings: Settings,
        history: History | None = None,
    ) -> None:
        self.settings = settings
        self.fed: frozenset[str] = frozenset()  # of an inner graph, the free names that vary
        self._origin, self._part, self._outputs = origin, part, outputs
        self._history = history or History()
        # Each tuple is replaced and never changed, so that runs read it without the lock.
        self._steps: dict[int, tuple[Step, ...]] = {}
        self._inner: dict[tuple[int, str], Runner] = {}
        self._graphs: weakref.WeakKeyDictionary[Graph, Runner] = weakref.WeakKeyDictionary()
        self._constants: dict[str, Any] = {}
        self._told: set[str] = set()
        self._lock = ProcessLock()

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        """The outputs, which the caller owns. Arrays in the feed are aligned and in C order."""
        given = dict(feed)
        step = self._step(0, given)
        while (live := step.live) is not None:
            given = {name: x for name, x in given.items() if name in live}
            step = self._step(step.end, given)
        results: list[Any] = []
        for name in self._outputs:
            if name in given and name not in feed:
                results.append(given.pop(name))
            elif (first := self._outputs.index(name)) < len(results):
                results.append(map_tensors(_copy, results[first]))
            else:
                results.append(map_tensors(_copy, feed[name] if name in feed else self.constant(name)))
        return results

    def inner(self, graph: Graph) -> Runner:
        """For a graph of a host step's node, or one that takes nothing from outside.

        Feed it its inputs and the names in its `fed`.
        """
        if graph not in self._graphs:
            part = Part(graph.outputs, frozenset())
            # A copy, since an entry that held its own key would never go.
            resident = Resident(replace(graph))
            self._graphs.setdefault(graph, Runner(resident, part, graph.outputs, self.settings))
        return self._graphs[graph]

    def adopt_graphs(self, lone: LoneNode) -> None:
        for attribute, graph in lone.node.attributes.items():
            if isinstance(graph, Graph):
                if (place := (lone.end - 1, attribute)) not in self._inner:
                    part = self._part._replace(path=(*self._part.path, place))
                    self._inner[place] = Runner(self._origin, part, graph.outputs, self.settings)
                    self._inner[place].fed = frozenset(graph.free).intersection(lone.varying)
                self._graphs[graph] = self._inner[place]

    def constant(self, name: str) -> Any:
        """The real value of a frozen name, for a host step or an output. Nobody may write to it."""
        if name not in self._constants:
            shelf = Shelf(self._origin.identity, self._part, name, self.settings)
            if (parcel := shelf.parcel("constant")) is None:
                plan = self._origin.plan(self._part)
                parcel = Parcel.of(plan.frozen_value(name, {}, lambda tensor: tensor(), run_reference))
                shelf.put("constant", parcel)
            self._constants[name] = parcel.open()
        return self._constants[name]

    def _step(self, position: int, given: dict[str, Any]) -> Step:
        """Runs a step that starts at this position."""
        steps = self._steps.get(position, ())
        for step in steps:
            if step.run(given):
                break
        else:
            step = self._other_step(position, given, steps)
        step.last_run = next(_clock)
        if _taken.steps is not None and not isinstance(step, NoNodes):
            _taken.steps.append(step)
            if _taken.inputs is not None:
                _taken.inputs[step] = dict(given)
        return step

    def _other_step(self, position: int, given: dict[str, Any], tried: tuple[Step, ...]) -> Step:
        while True:
            with self._lock():
                steps = self._steps.get(position, ())
                if not (untried := [step for step in steps if step not in tried]):
                    # A new segment makes its first run under the lock, so that threads don't each check it.
                    if isinstance(step := self._added(position, given), Segment):
                        return step
                    untried = [step]
            for step in untried:
                if step.run(given):
                    return step
            tried = (*steps, *untried)

    def _added(self, position: int, given: dict[str, Any]) -> Step:
        """A step that fits. If it is a segment, it has run."""
        for name, value in given.items():
            if type(value) is np.ndarray:
                self._history.note_shape(name, value.shape)
        shelf, seen = Shelf(self._origin.identity, self._part, position, self.settings), set[str]()
        if step := self._stored(position, given, shelf, seen):
            return step
        with shelf.building():  # another process may have just built it
            return self._stored(position, given, shelf, seen) or self._built(position, given, shelf)

    def _stored(self, position: int, given: dict[str, Any], shelf: Shelf, seen: set[str]) -> Step | None:
        seen.update(step.mark for step in self._steps.get(position, ()))
        records = {mark: pickle.loads(data) for mark, data in shelf.steps().items() if mark not in seen}
        seen.update(records)
        # Code for fixed sizes is the fastest.
        for mark, record in sorted(records.items(), key=lambda x: getattr(x[1], "generality", math.inf)):
            if not record.may_fit(given):
                continue
            if not isinstance(record, Shell):
                step = HostStep(record, mark, self) if isinstance(record, LoneNode) else record
                return self._keep(position, step)
            if (segment := Segment.stored(record, mark, shelf)) is None:
                shelf.remove(mark)
                continue
            self._origin.note_leftovers(garbage=False)
            if self._keep(position, segment).run(given):
                return segment
        return None

    def _built(self, position: int, given: dict[str, Any], shelf: Shelf) -> Step:
        plan = self._origin.plan(self._part)
        if not plan.nodes:
            shelf.add(NoNodes.mark, pickle.dumps(NoNodes()))
            return self._keep(position, NoNodes())
        with LOCK:  # a fork waits for it, so no child finds the lowerings half imported
            from assay.onnx.ops.table import table
            from assay.onnx.recording import trace_segment

            table()
        node = plan.nodes[position]
        try:
            traced = trace_segment(plan, position, given, self._history)
        except NoLowering as cause:
            reason = str(cause)
        else:
            shell = Shell.of(traced, _live(plan, traced.end))
            freed = functools.partial(self._origin.note_leftovers, garbage=True)
            segment = Segment.built(shell, traced.recipe, self.settings, shelf, freed)
            if not self._keep(position, segment).run(given):
                raise error(InternalError, "a segment does not fit what it was traced on", node.location)
            return segment
        varying = {name: given[name] for name in node.reads if name not in plan.frozen}
        lone = LoneNode.of(node, position + 1, _live(plan, position + 1), reason, varying)
        step = HostStep(lone, new_mark(), self).detached()
        # A host call needs the onnx package anyway, and its reason may be one that only this process has.
        if step.node.proto is None:
            with contextlib.suppress(*UNPICKLABLE):
                shelf.add(step.mark, pickle.dumps(step.lone))
        return self._keep(position, step)

    def _keep(self, position: int, new: Step) -> Step:
        """Past the limit, the step that has waited longest for a run is dropped."""
        if isinstance(new, HostStep) and new.host_call:
            self._announce(new.node.title, new.host_call, new.node.location)
        for call in new.compiled.build.host_calls if isinstance(new, Segment) and new.compiled else ():
            if not call.name.startswith("numpy.random."):  # no compiled code could make a draw
                self._announce(call.name, call.reason, call.location)
        steps, new.last_run = [*self._steps.get(position, ()), new], next(_clock)
        if len(steps) > VARIANT_LIMIT:
            steps.remove(min(steps, key=lambda step: step.last_run))
        self._steps[position] = tuple(sorted(steps, key=lambda step: not isinstance(step, Segment)))
        return new

    def _announce(self, title: str, reason: str, location: Location | None) -> None:
        message = f"{self.settings.name} runs {title} as a host call, outside compiled code: {reason}"
        if self.settings.strict:
            raise error(RuntimeError, f"{message}; strict=True forbids that", location)
        if message not in self._told:
            self._told.add(message)
            warn(f"{message} (at {location})", location)


def _live(plan: Plan, position: int) -> frozenset[str] | None:
    if position == len(plan.nodes):
        return None
    later = plan.nodes[position:]
    read = {*plan.outputs, *(name for node in later for name in node.reads)}
    return frozenset(read.difference(plan.frozen, *(node.outputs for node in later)))


def _copy(item: Any) -> Any:
    return item.copy()
