"""The translation check: a segment's call against its ATen nodes in eager PyTorch.

The program check starts from the lowered graph, so it can't see a wrong lowering. This verdict is not cached.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from assay.check.faults import CheckError
from assay.errors import InternalError
from assay.torch.check.blaming import Culprit, Search, kind_of
from assay.torch.check.comparing import Differences
from assay.torch.check.reference import Occasion, Reference, written_by
from assay.torch.check.unspecified import is_opaque
from assay.torch.frozen import Freezer
from assay.torch.ops.drawing import draws_made
from assay.torch.plan import Plan, meta
from assay.torch.recording import Run
from assay.torch.sources import title_of

_WORK_IF_SLIGHT, _WORK_IF_GROSS = 100e6, 1e9  # in the program check's unit, which is about a nanosecond


class Trial:
    """Calls a segment once. If the inputs `fit`, `judge` then gives a `verdict`, and perhaps a `culprit`.

    The `error` that the call has raised, if any, is kept for the caller to raise.
    """

    def __init__(
        self, plan: Plan, start: int, end: int, run: Run, args: list[Any], made: dict[int, Any]
    ) -> None:
        self.culprit: Culprit | None = None
        self.error: Exception | None = None
        self.fit, self.verdict = True, ""
        self._args, self._made = args, made
        self._written = {x for node in plan.work[start:end] for x in written_by(node)}
        before = args.copy()
        for place in map(plan.inputs.__getitem__, self._written):
            before[place] = args[place].detach().clone()
        with draws_made() as draws:
            self._occasion = Occasion(plan, start, end, before, made.copy(), draws)
            try:
                self.fit = run(args, made)
            except CheckError:
                self.undo()
                raise
            except (InternalError, MemoryError, Warning):
                raise
            except Exception as problem:
                self.error = problem

    def judge(self, freezer: Freezer) -> None:
        try:
            with torch.no_grad(), np.errstate(all="ignore"):
                self.verdict = self._judge(freezer)
        except Exception as problem:  # the user's call has not failed, so it must not raise
            self.verdict = f"skipped: the check raised {kind_of(problem)}: {problem}"

    def _judge(self, freezer: Freezer) -> str:
        plan, start, end, *_, draws = self._occasion
        if any(node.graph is not plan.module.graph for node in draws):
            return "skipped: it draws random numbers in a branch or a loop"
        found, refusal = self._compared()
        if refusal and isinstance(self.error, refusal[0]):
            return f"passed: both raise {refusal[0].__name__}"
        has_error = refusal is not None or self.error is not None
        agreement = f"{found.compared:,} element{'s' * (found.compared != 1)}"
        if not has_error and found.is_rounding:
            return f"passed: {agreement}, equal but for rounding"
        is_slight = not has_error and found.is_slight(self._coarsest_unit())
        work = math.inf if has_error else _WORK_IF_SLIGHT if is_slight else _WORK_IF_GROSS
        search = Search(self._occasion, freezer, found.worst, work)
        if culprit := search.culprit():
            self.culprit = culprit
            return f"failed: {title_of(culprit.node)} is wrongly translated: {culprit.problem}"
        singly = f"{search.tried} of its {end - start} ops were tried alone, and agree"
        if has_error:
            what = (
                f"PyTorch raises {refusal[0].__name__}: {refusal[1]}" if refusal else "PyTorch raises nothing"
            )
            return f"inconclusive: {what}; {singly}"
        if is_slight and not found.unequal:
            return f"passed: {agreement}, within {found.largest:.0e} of their size; {singly}"
        gaps = [f"floats differ by {found.largest:.0e} of their size"] * bool(found.largest)
        gaps += [f"integers or flags differ in {found.unequal:,} of the elements"] * bool(found.unequal)
        return (
            f"inconclusive: {' and '.join(gaps) or 'shapes differ'}, as rounding or a tie may cause; {singly}"
        )

    def _compared(self) -> tuple[Differences, tuple[type[Exception], str] | None]:
        """Each result is compared as soon as it is made, so eager's need not all be in memory."""
        plan, start, end, *_ = self._occasion
        found, reference = Differences(), Reference(self._occasion)
        seen = set() if self.error else {*plan.passed_on(start, end), *self._written}
        for node in reference.work():
            try:
                results = reference.run(node, *reference.arguments(node))
            except Exception as problem:
                return found, (type(problem), str(problem))
            for x, value in results.items():
                if x in seen and not is_opaque(x):
                    found.add(plan.real(x, self._args, self._made), value)
        return found, None

    def _coarsest_unit(self) -> float:
        plan, start, end, *_ = self._occasion
        fakes = [meta(x) for node in plan.work[start:end] for x in plan.results(node)]
        dtypes = {x.dtype for x in fakes if isinstance(x, torch.Tensor) and x.is_floating_point()}
        return max((torch.finfo(dtype).eps / 2 for dtype in dtypes), default=0.0)

    @torch.no_grad()
    def undo(self) -> None:
        plan, _, _, before, made, _ = self._occasion
        for place in map(plan.inputs.__getitem__, self._written):
            self._args[place].data.copy_(before[place])
        self._made.clear()
        self._made.update(made)

    @torch.no_grad()
    def answer_as_eager(self) -> None:
        """After `undo`. It raises what eager raises."""
        plan, start, end, *_ = self._occasion
        reference, wanted = Reference(self._occasion), set(plan.passed_on(start, end))
        for node in reference.work():
            for x, value in reference.run(node, *reference.arguments(node)).items():
                if x in self._written:
                    self._args[plan.inputs[x]].data.copy_(value)
                elif x in wanted:
                    self._made[plan.number[x]] = value
