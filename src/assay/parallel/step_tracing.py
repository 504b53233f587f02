"""Traces a function into a `Step`, and finds which of its results renew its state."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from types import MethodType
from typing import Any

from assay.errors import error
from assay.ir.graph import Value
from assay.ir.signature import Signature
from assay.parallel.step import Step
from assay.tracing.arrays import Trace
from assay.tracing.arrays.traced_array import TracedArray
from assay.tracing.attempt import Attempt, Failure
from assay.tracing.control.trees import Mismatch, flatten
from assay.tracing.history import History
from assay.tracing.jitted import Jitted, Options


def argument_names(option: str, given: Any) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else given
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        raise error(
            TypeError, f"{option} must be the name of an argument, or a tuple of names, not {given!r}"
        )
    if len(set(names)) < len(names):
        raise error(ValueError, f"{option} names an argument twice: {given!r}")
    return tuple(names)


class _StepTrace(Trace):
    """Unbounded, since no plain Python could take the place of a long trace. Plans are for static sizes."""

    passes_sizes = False


class StepAttempt(Attempt):
    """Traces a call and makes its `step`, but compiles nothing. Each piece of new state is an output."""

    trace_class = _StepTrace
    step: Step
    signature: Signature

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        state: tuple[str, ...],
        batch: tuple[str, ...],
        history: History | None = None,
    ) -> None:
        self._state, self._batch = state, batch
        self._mistake: str | None = None
        super().__init__(function, options, history or History(), args, kwargs)
        if self._mistake:
            raise error(ValueError, f"{self._name}: {self._mistake}", self._definition)
        if self.failure and self.failure.raised and self.failure.deliberate:
            raise self.failure.raised
        if self.failure:
            problem = f"{self._name} can't be split, as it can't be traced: {self.failure.reason}"
            raise error(ValueError, problem, self.failure.location) from self.failure.raised

    def _weigh_host_calls(self) -> None:
        """No plain Python could take the place of a split step."""

    def _returned(self, names: list[str], arguments: list[Any], result: Any) -> Any:
        trace, given = self._reader.trace, dict(zip(names, arguments, strict=True))
        for name in (*self._state, *self._batch):
            if name not in given or (name in self._state and name in self._batch):
                problem = (
                    "is both state and batch" if name in given else f"is not among the arguments {names}"
                )
                self._mistake = f"{name!r} {problem}"
                return None
        leaves = {name: flatten(given[name]) for name in (*self._state, *self._batch)}
        self._inputs = {id(x.traced): x.initial for x in trace.array_inputs.values()}
        self._batched: list[Value] = []
        for name in self._batch:
            for path, leaf in zip(leaves[name][0].paths(), leaves[name][1], strict=True):
                if id(leaf) not in self._inputs or not leaf.dims:
                    self._mistake = f"the batch argument {name}{path} must be an array with an axis"
                    return None
                self._batched.append(self._inputs[id(leaf)])
        self._renewals: dict[Value, Any] = {}
        if not self._state:
            return self._apart(result)
        if len(self._state) == 1:
            try:
                leaves[self._state[0]][0].match(result)
                return self._renew(self._state[0], *leaves[self._state[0]], result)
            except Mismatch:
                pass
        if type(result) not in (tuple, list) or len(result) < len(self._state):
            self._mistake = f"it must return the new {', '.join(self._state)} first, with the same structure"
            return None
        new = [self._renew(name, *leaves[name], x) for name, x in zip(self._state, result, strict=False)]
        rest = [*map(self._apart, result[len(new) :])]
        return type(result)([*new, *rest])

    def _apart(self, result: Any) -> Any:
        """With a copy of each array that shares an argument's memory, which may be sharded."""
        tree, leaves = flatten(result)
        shared = [type(x) is TracedArray and bool(x.storage.source) and bool(x.dims) for x in leaves]
        pairs = zip(leaves, shared, strict=True)
        return tree.build(x.copy() if is_shared else x for x, is_shared in pairs) if any(shared) else result

    def _renew(self, name: str, tree: Any, old: list[Any], returned: Any) -> Any:
        try:
            new = tree.match(returned)
        except Mismatch as mismatch:
            path, before, after = mismatch.args
            self._mistake = f"the state {name}{path} enters as {before} but leaves as {after}"
            return None
        for k, path in enumerate(tree.paths()):
            value = self._inputs.get(id(old[k]))
            if value is None:  # a number, which every device has
                continue
            if type(new[k]) is not TracedArray or new[k].read().type != value.type:
                after = new[k].read().type if type(new[k]) is TracedArray else "no array made in the step"
                self._mistake = f"the state {name}{path} enters as {value.type} but leaves as {after}"
            elif value in self._renewals:
                self._mistake = f"the state {name}{path} is the same array as another part of the state"
            elif new[k] is old[k] or not value.shape:
                self._renewals[value] = None if value.shape else new[k]
            else:  # a copy is never a view of an argument or of another result
                self._renewals[value] = new[k] = new[k].copy()
        return tree.build(new)

    def _compile(self) -> Failure | None:
        if self._mistake:
            return None
        recipe, labels = self._recipe, self._reader.input_labels()
        places = {value: k for k, value in enumerate(self._reader.trace.builder.inputs)}
        numbers = [re.fullmatch(r"_t_in(\d+)", source) for source in recipe.arguments[: len(places)]]
        names = [labels[int(found[1])] if found else "" for found in numbers]
        step = Step.of(recipe.graph, recipe.signature, [places[x] for x in self._batched], names)
        sources = dict(zip(map(id, self._results.leaves), recipe.leaves, strict=True))
        renewed = dict(step.renewed)
        for value, leaf in self._renewals.items():
            if leaf is None:
                renewed.setdefault(places[value], None)
            elif found := re.fullmatch(r"_t_out\[(\d+)\]", sources[id(leaf)]):
                renewed[places[value]] = int(found[1])
        self.step, self.signature = replace(step, renewed=renewed), recipe.signature
        return None


def without_jit(fn: Callable[..., Any]) -> tuple[Callable[..., Any], Options]:
    if isinstance(fn, MethodType) and isinstance(fn.__func__, Jitted):
        return MethodType(fn.__func__.__wrapped__, fn.__self__), fn.__func__._options
    return (fn.__wrapped__, fn._options) if isinstance(fn, Jitted) else (fn, Options())


def trace_step(fn: Callable[..., Any], args: tuple[Any, ...], state: Any, batch: Any) -> Step:
    if not callable(fn):
        raise error(TypeError, f"expected a function, not {type(fn).__name__}")
    names = argument_names("state", state), argument_names("batch", batch)
    return StepAttempt(*without_jit(fn), args, {}, *names).step
