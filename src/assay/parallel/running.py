"""`assay.parallel.jit`: a training step, split over the ranks of a job."""

from __future__ import annotations

import functools
import inspect
import operator
import threading
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from assay import config
from assay.errors import error, warn
from assay.ir.graph import Array
from assay.locks import cached_property
from assay.parallel.plan import Plan
from assay.parallel.sharded import ShardedArray, gather
from assay.parallel.split_call import SplitCall
from assay.parallel.step_tracing import StepAttempt, argument_names, without_jit
from assay.parallel.world import world
from assay.tracing.arrays import current_trace
from assay.tracing.arrays.examples import lazy_example
from assay.tracing.control.trees import flatten
from assay.tracing.dispatch import Site, make_jitted
from assay.tracing.explain import Planned
from assay.tracing.guards import MISS
from assay.tracing.history import History
from assay.tracing.jitted import definition_of, name_of
from assay.tracing.limits import VALUE_LIMIT, VARIANT_LIMIT


def jit(
    fn: Callable[..., Any], *, plan: Plan | None = None, state: Any = (), batch: Any = ()
) -> Callable[..., Any]:
    """Compile `fn` so that each rank of an `mpiexec` job runs its share. Every rank makes the same calls.

    `state` names the arguments that `fn` returns anew, first and in order, and `batch` those whose axis 0 is
    the batch. The state comes back sharded, for the next call or for `gather`; other results are whole.
    Without a `plan`, the first call measures the ranks and searches for one. One process alone needs no MPI,
    and runs `fn` as `assay.jit` does.
    """
    if not callable(fn):
        raise error(TypeError, f"parallel.jit: expected a function, not {type(fn).__name__}")
    if plan is not None and not isinstance(plan, Plan):
        advice = "search gives one, and Plan.load reads one"
        raise error(TypeError, f"parallel.jit: plan must be a Plan, not {type(plan).__name__}; {advice}")
    ranks, names = world(), (argument_names("state", state), argument_names("batch", batch))
    _check_names(fn, *names)
    if plan is not None:
        plan.require_devices(ranks.size)
    return (_Alone if ranks.size == 1 else _OnRanks)(fn, plan, *names)


def _check_names(fn: Callable[..., Any], state: tuple[str, ...], batch: tuple[str, ...]) -> None:
    try:
        parameters = inspect.signature(fn).parameters
    except (TypeError, ValueError):
        return
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in (*state, *batch):
        if name in state and name in batch:
            raise error(ValueError, f"parallel.jit: {name!r} is both state and batch")
        if name not in parameters and not takes_any:
            problem = f"{name!r} is not a parameter of {name_of(fn)}({', '.join(parameters)})"
            raise error(ValueError, f"parallel.jit: {problem}")


class _Function(Planned):
    def __init__(
        self, fn: Callable[..., Any], plan: Plan | None, state: tuple[str, ...], batch: tuple[str, ...]
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._function, self._options = without_jit(fn)
        self._name, self._names = name_of(fn), (state, batch)
        self._unused_plan = plan  # it is for the first call
        self._plan = plan

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _trace(self, args: Any, kwargs: Any, history: History | None = None) -> StepAttempt:
        return StepAttempt(self._function, self._options, args, kwargs, *self._names, history)


class _Alone(_Function):
    @cached_property
    def _jitted(self) -> Callable[..., Any]:
        return make_jitted(self._function, self._options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._unused_plan is not None:
            self._unused_plan.assignment(self._trace(args, kwargs).step)  # refuses another graph
            self._unused_plan = None
        return self._jitted(*args, **kwargs)


class _OnRanks(_Function):
    """The trace and its guards see a whole array in place of each sharded one, which takes no memory."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        if (device := self._options.device) != "cpu":
            problem = f"{self._name} is jitted for device={device!r}, but several ranks run on CPUs only"
            raise error(ValueError, f"parallel.jit: {problem}")
        self._variants: list[Callable[..., Any]] = []  # newest first
        self._history, self._traces = History(), 0
        self._stand_ins: dict[tuple[Any, ...], Array] = {}
        self._sharded: dict[int, ShardedArray] = {}
        self._warned: set[Site] = set()
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_trace() is not None:
            return self._function(*args, **kwargs)
        if config.disabled():
            return self._function(*gather(args), **gather(kwargs))
        with self._lock:
            try:
                seen: dict[int, Array] = {}
                show = functools.partial(_replaced, change=functools.partial(self._stand_in, seen))
                result = self._run(tuple(map(show, args)), {name: show(x) for name, x in kwargs.items()})
                return _replaced(result, lambda x: self._sharded.get(id(x), x))
            finally:
                self._sharded.clear()

    def _stand_in(self, seen: dict[int, Array], x: Any) -> Any:
        if type(x) is ShardedArray and id(x) not in seen:
            if (key := (len(seen), x.shape, x.dtype)) not in self._stand_ins:
                self._stand_ins[key] = lazy_example(x.shape, x.dtype, functools.partial(self._whole, key))
            seen[id(x)] = self._stand_ins[key]
            self._sharded[id(seen[id(x)])] = x
        return seen.get(id(x), x)

    def _whole(self, key: tuple[Any, ...]) -> Any:
        return gather(self._sharded[id(self._stand_ins[key])])

    def _run(self, args: Any, kwargs: Any) -> Any:
        for variant in self._variants:
            if (result := variant(*args, **kwargs)) is not MISS:
                return result
        with world().together(f"traces {self._name}"):
            attempt = self._trace(args, kwargs, self._history)
            self._history = attempt.history.of_ints()
            call = SplitCall(
                attempt.step, attempt.signature, self._name, self._options, self._sharded, self._warned
            )
            if self._unused_plan is not None:
                call.follow(self._unused_plan)
                self._unused_plan = None
        self._traces += 1
        if self._traces == VALUE_LIMIT + 1:
            problem = (
                f"{self._name} has been planned and compiled {self._traces} times, once for each new size"
            )
            advice = "Keep the shapes steady, and pass an index that changes as a NumPy integer"
            warn(f"{problem} or value that steers it. {advice}", definition_of(self._function))
        self._variants = [attempt.variant_calling(call), *self._variants[: VARIANT_LIMIT - 1]]
        if (result := self._variants[0](*args, **kwargs)) is MISS:
            raise error(RuntimeError, f"what {self._name} reads has changed while it was being compiled")
        self._plan = call.plan
        return result


def _replaced(tree: Any, change: Callable[[Any], Any]) -> Any:
    """The same object, if no leaf changes."""
    kind = type(tree)
    if kind is ShardedArray or kind is np.ndarray:
        return change(tree)
    if kind in (list, tuple, dict):  # as below, in a fraction of the time
        old = tree.values() if kind is dict else tree
        new = [_replaced(x, change) for x in old]
        if all(map(operator.is_, old, new)):
            return tree
        return dict(zip(tree, new, strict=True)) if kind is dict else kind(new)
    structure, old = flatten(tree)
    new = [*map(change, old)]
    return tree if all(map(operator.is_, old, new)) else structure.build(new, real=True)
