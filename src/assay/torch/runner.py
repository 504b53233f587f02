"""Runs a graph of ATen ops as compiled segments, with steps in PyTorch between them where there must be.

Most graphs are one segment. Each position keeps the steps that have been made for it, and tries them in turn.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from torch import fx

from assay.check.faults import CheckError
from assay.errors import InternalError, Location, error, is_meant, warn
from assay.locks import ProcessLock
from assay.runtime.footprint import old_objects_set_aside, shrink
from assay.torch.cuts import is_large_backward
from assay.torch.eager import eager_function
from assay.torch.frozen import Freezer
from assay.torch.ops.table import InPython
from assay.torch.options import Options
from assay.torch.plan import Plan
from assay.torch.recording import trace_segment
from assay.torch.segment import EagerStep, Owner, Segment, Step
from assay.torch.sources import location_of, title_of
from assay.tracing.arrays.state import NoLowering

VARIANT_LIMIT = 64


Inputs = dict[Step, tuple[list[Any], dict[int, Any]]]


class _Taken(threading.local):
    steps: list[tuple[Runner, Step | None]] | None = None
    inputs: Inputs | None = None


_taken = _Taken()


@contextlib.contextmanager
def steps_taken(inputs: Inputs | None = None) -> Iterator[list[tuple[Runner, Step | None]]]:
    """Collects the steps that this thread runs, and a None at the end of each graph.

    `inputs` gets the values that each step was last given.
    """
    outer, _taken.steps, _taken.inputs = (_taken.steps, _taken.inputs), [], inputs
    try:
        yield _taken.steps
    finally:
        _taken.steps, _taken.inputs = outer


class Runner:
    def __init__(self, plan: Plan, name: str, options: Options, freezer: Freezer) -> None:
        self.name, self._plan, self._options, self._freezer = name, plan, options, freezer
        self._boxed_call = True  # AOTAutograd then hands over its list of inputs, so each can be freed early
        self._length = len(plan.work)
        self._outputs = eager_function(plan, 0, 0, plan.outputs)
        # Each tuple is replaced and never changed, so that calls read it without the lock.
        self._steps: dict[int, tuple[Step, ...]] = {}
        self._told: set[str] = set()
        self._distrusted: dict[int, str] = {}  # the positions of wrongly lowered work, each with the reason
        self._lock = ProcessLock()

    def __call__(self, inputs: list[Any]) -> list[Any]:
        args, position, taken = inputs.copy(), 0, _taken.steps
        inputs.clear()
        made: dict[int, Any] = {}
        while position < self._length:
            steps = self._steps.get(position, ())
            for step in steps:
                if step.run(args, made):
                    break
            else:
                step = self._other_step(position, args, made, steps)
            if taken is not None:
                taken.append((self, step))
                if _taken.inputs is not None:
                    _taken.inputs[step] = args.copy(), made.copy()
            if (position := step.end) < self._length:
                step.release(args, made)
        if taken is not None:
            taken.append((self, None))
        return self._outputs(args, made)

    def _other_step(
        self, position: int, args: list[Any], made: dict[int, Any], tried: tuple[Step, ...]
    ) -> Step:
        """Runs a step that another thread has made meanwhile, or else a new one."""
        with self._lock(), old_objects_set_aside():
            steps = self._steps.get(position, ())
            for step in steps:
                if step not in tried and step.run(args, made):
                    return step
            for step in steps:
                if step.guard and step.guard.is_stale():
                    self._drop(step)
            step = self._new_step(position, args, made)
            self._steps[position] = (*self._steps.get(position, ()), step)
            # Under the lock, so that threads don't each check it.
            if isinstance(step, Segment) and not step.run(args, made):
                raise InternalError(f"{self.name} does not fit the inputs that it was compiled for")
        if not isinstance(step, Segment):
            step.run(args, made)
        elif step.end == self._length and is_large_backward(self._plan):
            shrink(collect=True)  # compiling and checking are over, and the next step is the peak
        return step

    def _drop(self, step: Step) -> None:
        """It takes no lock, as the collector may call it. A step that stays by a race is harmless."""
        self._steps[step.start] = tuple(x for x in self._steps.get(step.start, ()) if x is not step)

    def _distrust(self, culprit: fx.Node, problem: str) -> None:
        """From now on, all work with this op in it runs in PyTorch. It may be called under the lock."""
        plan, location = self._plan, location_of(culprit)
        reason = f"the translation of {title_of(culprit)} at {location} failed its check: {problem}"
        found = {
            position: reason
            for position, node in enumerate(plan.work)
            if any(x.target is culprit.target for x in (node, *plan.views_under(node.all_input_nodes)))
        }
        is_new = not found.keys() <= self._distrusted.keys()
        self._distrusted = found | self._distrusted
        for step in [x for steps in list(self._steps.values()) for x in steps if isinstance(x, Segment)]:
            if any(step.start <= position < step.end for position in found):
                self._drop(step)
        if is_new or self._options.strict:
            self._tell_of_fault(reason, location)

    def _tell_of_fault(self, reason: str, location: Location) -> None:
        message = f"{self.name}: {reason}. This is a fault in Assay: please report it."
        if self._options.strict:
            raise CheckError(f"{message} Without the option strict, that op would run in PyTorch.")
        warn(f"{message} This call gives eager's answer, and that op now runs as a host call.", location)

    def _new_step(self, position: int, args: list[Any], made: dict[int, Any]) -> Step:
        plan = self._plan
        if len(self._steps.get(position, ())) >= VARIANT_LIMIT:
            return self._host_step(position, self._length, f"it has been compiled {VARIANT_LIMIT} times")
        if reason := self._distrusted.get(position):
            if self._options.strict:
                self._tell_of_fault(reason, location_of(plan.work[position]))
            return EagerStep(plan, position, position + 1, reason)
        stop = min((place for place in self._distrusted if place > position), default=self._length)
        try:
            traced = trace_segment(plan, position, stop, args, made, self._freezer)
        except InPython:
            return EagerStep(plan, position, position + 1, None)
        except NoLowering as cause:
            return self._host_step(position, position + 1, str(cause))
        try:
            return Segment(
                plan, traced, Owner(self.name, self._options, self._freezer, self._drop, self._distrust)
            )
        except Exception as fault:
            if self._options.strict or is_meant(fault):
                raise
            problem = f"the compiler failed with {type(fault).__name__}: {fault}"
            return self._host_step(
                position, traced.end, f"{problem}. This is a fault in Assay: please report it"
            )

    def _host_step(self, start: int, end: int, reason: str) -> Step:
        node = self._plan.work[start]
        what = title_of(node) + f" and {end - start - 1} more ops" * (end > start + 1)
        message, location = f"{self.name} runs {what} as a host call, in PyTorch: {reason}", location_of(node)
        if self._options.strict:
            raise error(RuntimeError, f"{message}; the option strict forbids that", location)
        if message not in self._told:
            self._told.add(message)
            warn(f"{message} (at {location})", location)
        return EagerStep(self._plan, start, end, reason)
