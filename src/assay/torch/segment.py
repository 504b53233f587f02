"""The steps that a graph runs as: compiled programs, and single nodes in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import fx

from assay.compile import Compiled, compile_graph
from assay.counters import count
from assay.ir.graph import Graph, count_uses
from assay.ir.signature import Signature
from assay.llvm.machine import LOCK
from assay.torch.eager import eager_function
from assay.torch.frozen import Freezer, Guard
from assay.torch.options import Options
from assay.torch.plan import Plan
from assay.torch.recording import Run, Traced
from assay.torch.threads import share_pool


class Step:
    run: Run
    guard: Guard | None = None

    def __init__(self, plan: Plan, start: int, end: int) -> None:
        self.start, self.end = start, end
        spent = plan.spent(start, end)
        self._spent_args = [plan.inputs[x] for x in spent if x in plan.inputs]
        self._spent_made = [plan.number[x] for x in spent if x not in plan.inputs]

    def release(self, args: list[Any], made: dict[int, Any]) -> None:
        """Lets go of what no later step needs."""
        for place in self._spent_args:
            args[place] = None
        for number in self._spent_made:
            del made[number]


class EagerStep(Step):
    """`reason` says why it is a host call. Without one it is mere book-keeping, such as `item`."""

    def __init__(self, plan: Plan, start: int, end: int, reason: str | None) -> None:
        super().__init__(plan, start, end)
        self.node, self.reason = plan.work[start], reason
        results = plan.passed_on(start, end)
        numbers, work = [plan.number[x] for x in results], eager_function(plan, start, end, results)

        def run(args: list[Any], made: dict[int, Any]) -> bool:
            if reason:
                count("host_calls")
            made.update(zip(numbers, work(args, made), strict=True))
            return True

        self.run = run


class Owner(NamedTuple):
    """What a segment needs of its runner."""

    name: str
    options: Options
    freezer: Freezer
    gone: Callable[[Step], object]  # hears when a frozen tensor is deleted
    distrust: Callable[[fx.Node, str], object]  # hears of a wrong lowering, and of what is wrong


class Segment(Step):
    """`verdict` is that of the latest translation check."""

    def __init__(self, plan: Plan, traced: Traced, owner: Owner) -> None:
        share_pool()
        super().__init__(plan, traced.start, traced.end)
        options = owner.options
        self.compiled: Compiled = compile_graph(
            traced.recipe.graph,
            _with_fresh_results(traced.recipe.graph, traced.recipe.signature),
            owner.name,
            check=options.check,
            strict=options.strict,
            tune=options.tune,
            threads=torch.get_num_threads(),
            device="cpu" if traced.card is None else f"cuda:{traced.card}",
        )
        self.guard = Guard(traced.held, lambda: owner.gone(self)) if traced.held else None
        self.verdict: str | None = None
        self._plan, self._owner, self._traced = plan, owner, traced._replace(held={})
        self._is_due = options.check != "off"
        self._use(self.compiled.call)
        if self.compiled.checked:
            self.compiled.checked.settled = self._use

    def run_with(self, args: list[Any], made: dict[int, Any], call: Callable[..., Any]) -> None:
        """Hands the program's arguments to `call` in its place."""
        with torch.no_grad(), torch.random.fork_rng(devices=[]):  # it may draw numbers
            self._traced.bind(call)(args.copy(), made.copy())

    def _use(self, call: Any) -> None:
        self._unchecked = self._traced.bind(call)
        self._choose()

    def _choose(self) -> None:
        run, guard = self._checked if self._is_due else self._unchecked, self.guard
        self.run = (lambda args, made: guard(args) and run(args, made)) if guard else run

    def _checked(self, args: list[Any], made: dict[int, Any]) -> bool:
        with LOCK:  # a fork waits for it, so no child finds the check half imported
            from assay.torch.check import Trial

        owner, trial = self._owner, Trial(self._plan, self.start, self.end, self._unchecked, args, made)
        if not trial.fit:
            return False
        trial.judge(owner.freezer)
        # The error's traceback holds the trial, and so the inputs.
        self.verdict, error, trial.error = trial.verdict, trial.error, None
        try:
            if trial.culprit:
                trial.undo()
                owner.distrust(*trial.culprit)
                trial.answer_as_eager()
            elif error:
                raise error
        finally:
            del error
        self._is_due = owner.options.check == "always" or trial.culprit is not None
        self._choose()
        if self._traced.card is not None and not self._is_due:
            from assay.torch.cards import card

            card(self._traced.card).trim()  # PyTorch can't use what the checks have left in the pool
        return True


def _with_fresh_results(graph: Graph, signature: Signature) -> Signature:
    """PyTorch allocates the user's results. An input that is overwritten unread is copied by `Trial`."""
    used = count_uses(graph)
    results = (
        replace(x, is_fresh=x.into is not None and graph.inputs[x.into] not in used)
        for x in signature.results
    )
    return replace(signature, results=tuple(results))
