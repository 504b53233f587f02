"""One distinct kernel on its way through its candidates, and what `explain` and warnings say of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from assay.check.faults import Fault, KernelFinding, Outcome, Setback
from assay.check.summaries import REFERENCE, CandidateSummary
from assay.errors import InternalError, Location
from assay.ir.graph import Node, Value
from assay.ir.size import estimate
from assay.kernels.distinct import Distinct
from assay.kernels.expr import Buffer
from assay.llvm.listing import Listing
from assay.locks import cached_property
from assay.loops.code import Function
from assay.loops.launches import Implementation
from assay.loops.phase import Machine, Phase
from assay.ops import Reduce
from assay.schedules import Config, disqualified, op_of, schedule
from assay.target import GpuTarget

if TYPE_CHECKING:
    from assay.tuning.handover import Handover
    from assay.tuning.selection import Selection


@dataclass
class Generated:
    distinct: Distinct
    machine: Machine
    untried: list[Config]
    nodes: Sequence[Node] = ()  # of its first use
    is_tuning: bool = False  # the program is, even if this kind of kernel is left out
    selection: Selection | None = None
    config: Config | None = None  # None if the reference or a user's function runs
    phases: Sequence[Phase] = ()
    outcome: Outcome = field(default_factory=lambda: Outcome("unchecked", "checks are off"))
    rejected: list[tuple[Config, KernelFinding, str]] = field(default_factory=list)  # with the LLVM text
    refused: list[CandidateSummary] = field(default_factory=list)  # by the verifier
    module: int = 0  # which of the objects has its functions
    listing: Listing | None = None  # on a GPU

    def __post_init__(self) -> None:
        self._names = list(dict.fromkeys(map(str, self.untried)))

    def take_next_candidate(self) -> None:
        """It passes over those that a GPU's verifier refuses, as for too much shared memory."""
        target = self.machine.target
        while self.untried:
            self.config = self.untried.pop(0)
            self.phases = schedule(self.distinct.kernel, self.machine, self.config)
            name = self.distinct.name + (f"_retry{len(self.rejected)}" if self.rejected else "")
            for number, function in enumerate(self.functions):
                function.name = f"{name}_{number}" if number else name
            try:
                self.listing = Listing.of(self.functions, target) if isinstance(target, GpuTarget) else None
                return
            except InternalError as cause:
                self.refused.append(CandidateSummary(str(self.config), "compile_error", str(cause)))
                if self.selection:
                    self.selection.note(self.refused[-1])
        self.config, self.phases, self.listing = None, (), None

    @property
    def functions(self) -> list[Function]:
        """Phases may share one."""
        return list(dict.fromkeys(phase.function for phase in self.phases))

    def reject(self, finding: KernelFinding, text: str) -> None:
        assert self.config is not None
        self.rejected.append((self.config, finding, text))
        if self.selection:
            self.selection.note(CandidateSummary(str(self.config), finding.status, str(finding.mismatch)))

    @property
    def handover(self) -> Handover | None:
        return self.selection.handover[1] if self.selection and self.selection.handover else None

    @property
    def implementation(self) -> Implementation:
        if self.config or self.handover:
            return self.phases
        from assay.check.kernel.stand_in import StandIn

        return StandIn(self.distinct.kernel, self.distinct.buffers, self.distinct.kernel.sizes)

    @property
    def chosen(self) -> str:
        if self.selection and self.selection.handover:
            return self.selection.handover[0]
        return str(self.config) if self.config else REFERENCE

    @cached_property
    def candidates(self) -> tuple[CandidateSummary, ...]:
        """Every one, the formula's choice first. Of a kernel that the tuner leaves out, those tried."""
        names = self.selection.names if self.selection else self._names
        found = {
            name: CandidateSummary(name, "not_tried", "an earlier candidate was taken") for name in names
        }
        for name, reason in disqualified(self.distinct.kernel, self.machine) if names else ():
            found[name] = CandidateSummary(name, "disqualified", reason)
        found |= {summary.name: summary for summary in self.refused}
        for config, finding, _ in self.rejected:
            found[str(config)] = CandidateSummary(str(config), finding.status, str(finding.mismatch))
        found |= self.selection.summaries if self.selection else {}
        if self.chosen == REFERENCE or not (self.selection and self.selection.tuning):
            found[self.chosen] = CandidateSummary(self.chosen, "ok", self.chosen, None, self._scratch_bytes())
        return tuple(c for c in found.values() if not self.is_tuning or c.status != "not_tried")

    def _scratch_bytes(self) -> int:
        """That of all threads, and the buffers between the phases."""
        hints, total = dict(self.machine.hints), 0
        for phase in self.phases:
            hints |= {symbol: estimate(rule, hints) for symbol, rule in phase.choices.items()}
            threads = 1 if estimate(phase.tasks, hints) == 1 else self.machine.threads
            total += threads * estimate(phase.scratch_bytes, hints)
        used = {item for phase in self.phases for item in phase.operands if isinstance(item, Buffer)}
        return total + sum(estimate(buffer.size, hints) for buffer in used.difference(self.distinct.buffers))

    @property
    def title(self) -> str:
        """The op with the shapes of its operands."""
        op = op_of(self.distinct.kernel)
        main = [node for node in self.nodes if node.op.name == op or isinstance(node.op, Reduce)]
        node = max(main or self.nodes, key=lambda node: node.op.name == op, default=None)

        def shown(value: Value) -> str:
            return f"{value.dtype.numpy_name} {tuple(estimate(d, self.machine.hints) for d in value.shape)}"

        if node is None or not node.inputs:
            return op or "copy"
        return f"{op or node.op.label} of {' and '.join(map(shown, node.inputs))}"

    def faults(self, subject: str, location: Location | None) -> Iterator[Fault | Setback]:
        if self.selection and self.selection.obstacle:
            problem = f"it can't be tuned, because {self.selection.obstacle}"
            yield Setback(f"the tuning of {subject}", location, problem, "The default candidate runs.")
        is_spent = self.chosen == REFERENCE and bool(self._names)
        remedy, more = f"The candidate `{self.config}` passed, and runs in its place.", ""
        if is_spent:
            remedy = "No candidate passed, so NumPy runs in its place."
            more = f"\nThe candidates for {self.title}:" + "".join(f"\n  {c}" for c in self.candidates[:-1])
        if self.rejected:
            _, finding, text = self.rejected[0]
            script = partial(finding.script, text)
            yield Fault(subject, location, self.machine.target, finding.mismatch, remedy, script, more)
        elif is_spent:
            yield Setback(subject, location, "all of its candidates failed", "NumPy runs in its place.", more)
        elif self.refused:
            problem = f"the candidate `{self.refused[0].name}` can't be compiled ({self.refused[0].message})"
            yield Setback(subject, location, problem, f"The candidate `{self.config}` runs in its place.")
