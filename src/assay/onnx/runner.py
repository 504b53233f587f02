"""Runs a graph as compiled segments, with host steps between them where there must be.

A segment ends before a node that has no lowering, or that needs the value of computed data, such as a shape.
Most models are one segment. Each position keeps the steps that have been made for it, and tries them in turn.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from assay.counters import count
from assay.errors import error, warn
from assay.onnx.history import History
from assay.onnx.host_steps import way_to_run
from assay.onnx.model import Graph, Node
from assay.onnx.plan import Plan
from assay.onnx.reference import run_reference
from assay.onnx.segment import Segment, Settings, trace_segment
from assay.onnx.values import map_tensors
from assay.tracing.arrays.state import NoLowering

VARIANT_LIMIT = 64  # segments at one position; past it, the oldest is dropped


class _Taken(threading.local):
    steps: list[Segment | HostStep] | None = None


_taken = _Taken()


@contextlib.contextmanager
def steps_taken() -> Iterator[list[Segment | HostStep]]:
    """Collects the steps that this thread runs."""
    _taken.steps = []
    try:
        yield _taken.steps
    finally:
        _taken.steps = None


class HostStep:
    """It serves operands of the kinds that it first met, since others may well have a lowering."""

    def __init__(self, runner: Runner, position: int, reason: str, given: Mapping[str, Any]) -> None:
        self.node, self.end = runner.plan.nodes[position], position + 1
        self._runner = runner
        self._varying = [name for name in self.node.reads if name not in runner.plan.frozen]
        self._kinds = self._kinds_in(given)
        self._run, self.host_call = way_to_run(self.node, reason, runner)

    def _kinds_in(self, given: Mapping[str, Any]) -> list[Any]:
        return [
            (x.dtype.kind in "OUS" or x.dtype, x.ndim, x.size == 0) if type(x) is np.ndarray else type(x)
            for x in map(given.get, self._varying)
        ]

    def run(self, given: dict[str, Any]) -> bool:
        if self._kinds_in(given) != self._kinds:
            return False
        if self.host_call:
            count("host_calls")
        results = self._run(_Operands(self._runner, {name: given[name] for name in self._varying}))
        given.update(zip(self.node.outputs, results, strict=False))
        return True


class _Operands(dict[str, Any]):
    """Constants are read only if they are asked for."""

    def __init__(self, runner: Runner, varying: Mapping[str, Any]) -> None:
        super().__init__(varying)
        self._runner = runner

    def __missing__(self, name: str) -> Any:
        return self._runner.constant(name)


class Runner:
    def __init__(self, plan: Plan, settings: Settings, history: History | None = None) -> None:
        self.plan, self.settings = plan, settings
        self._history = history or History()
        # Each tuple is replaced and never changed, so that runs read it without the lock.
        self._steps: dict[int, tuple[Segment | HostStep, ...]] = {}
        self._inner: dict[Graph, Runner] = {}
        self._constants: dict[tuple[Plan, str], Any] = {}
        self._told: set[object] = set()
        # By process, because after a fork the parent's lock may be held by a thread that no longer exists.
        self._locks: dict[int, threading.RLock] = {}

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        """The plan's outputs, which the caller owns. Arrays in the feed are aligned and in C order."""
        plan, given, position = self.plan, dict(feed), 0
        while position < len(plan.nodes):
            position = self._step(position, given)
            if position < len(plan.nodes):
                given = {name: x for name, x in given.items() if plan.is_read_from(name, position)}
        results = []
        for name in plan.outputs:
            if name in given and name not in feed:
                results.append(made := given.pop(name))
                feed = {**feed, name: made} if plan.outputs.count(name) > 1 else feed
            else:
                results.append(map_tensors(_copy, feed[name] if name in feed else self.constant(name)))
        return results

    def inner(self, graph: Graph) -> Runner:
        """For a graph that one of the nodes holds. Feed it its inputs, and those free names that vary."""
        if graph not in self._inner:
            self._inner.setdefault(graph, Runner(self.plan.inner(graph), self.settings))
        return self._inner[graph]

    def constant(self, wanted: str) -> Any:
        """The real value of a frozen name, for a host step or an output."""
        known, pending = self._constants, [first := (self.plan.owner(wanted), wanted)]
        while pending:
            key = plan, name = pending.pop()
            if key in known:
                continue
            if not isinstance(source := plan.frozen[name], Node):
                known[key] = source()
                continue
            reads = {read: (plan.owner(read), read) for read in source.reads}
            if missing := [read for read in reads.values() if read not in known]:
                pending += [key, *missing]
            else:
                results = run_reference(source, {read: known[place] for read, place in reads.items()})
                known.update({(plan, x): y for x, y in zip(source.outputs, results, strict=True)})
        return known[first]

    def _step(self, position: int, given: dict[str, Any]) -> int:
        """Runs a step that starts at this position, and gives the position after it."""
        tried: tuple[Segment | HostStep, ...] = ()
        for _ in range(VARIANT_LIMIT):  # other threads may add steps meanwhile, which need not fit
            steps = self._steps.get(position, ())
            for step in steps:
                if step not in tried and step.run(given):
                    if _taken.steps is not None:
                        _taken.steps.append(step)
                    return step.end
            tried = steps
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                if steps is self._steps.get(position, ()):
                    new = self._new_step(position, given)
                    self._steps[position] = tuple(
                        sorted((*steps[1 - VARIANT_LIMIT :], new), key=lambda x: type(x) is HostStep)
                    )
        raise error(RuntimeError, f"{self.settings.name}: no step fits", self.plan.nodes[position].location)

    def _new_step(self, position: int, given: Mapping[str, Any]) -> Segment | HostStep:
        for name, value in given.items():
            if type(value) is np.ndarray:
                self._history.note_shape(name, value.shape)
        try:
            traced = trace_segment(self.plan, position, given, self._history)
        except NoLowering as cause:
            step = HostStep(self, position, str(cause), given)
            if step.host_call:
                self._announce(step.node.title, step.host_call, step.node.location)
            return step
        segment = Segment(traced, self.settings)
        for call in segment.compiled.build.host_calls if segment.compiled else ():
            self._announce(call.name, call.reason, call.location)
        return segment

    def _announce(self, title: str, reason: str, location: Any) -> None:
        message = f"{self.settings.name} runs {title} as a host call, outside compiled code: {reason}"
        if self.settings.strict:
            raise error(RuntimeError, f"{message}; strict=True forbids that", location)
        if message not in self._told:
            self._told.add(message)
            warn(f"{message} (at {location})", location)


def _copy(item: Any) -> Any:
    return item.copy()
