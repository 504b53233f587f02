"""The steps that a graph runs as: compiled programs, and single nodes in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from assay.compile import Compiled, compile_graph
from assay.counters import count
from assay.torch.eager import eager_function
from assay.torch.frozen import Guard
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


class Segment(Step):
    def __init__(
        self, plan: Plan, traced: Traced, name: str, options: Options, gone: Callable[[Step], object]
    ) -> None:
        """`gone` hears when a frozen tensor is deleted."""
        share_pool()
        super().__init__(plan, traced.start, traced.end)
        self.compiled: Compiled = compile_graph(
            traced.recipe.graph,
            traced.recipe.signature,
            name,
            check=options.check,
            strict=options.strict,
            tune=options.tune,
            threads=torch.get_num_threads(),
        )
        self.guard = Guard(traced.held, lambda: gone(self)) if traced.held else None
        self._traced = traced._replace(held={})
        self._use(self.compiled.call)
        if self.compiled.checked:
            self.compiled.checked.settled = self._use

    def _use(self, call: Any) -> None:
        run, guard = self._traced.bind(call), self.guard
        self.run = (lambda args, made: guard(args) and run(args, made)) if guard else run
