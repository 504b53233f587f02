"""Machine code for each distinct kernel: the first candidate that passes its check, or else its reference."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from assay.check.build import CandidateSummary
from assay.check.faults import Finding, Outcome
from assay.cpu.launches import Implementation
from assay.cpu.schedule import Config, candidates, schedule
from assay.cpu.task import Machine, Phase
from assay.dump import Dump
from assay.kernels.distinct import Distinct
from assay.llvm import machine as llvm
from assay.llvm import module

REFERENCE = "NumPy reference"
# One module for all kernels would need memory in proportion to the program.
_KERNELS_IN_MODULE = 32

Chooser = Callable[[Sequence[Config]], Config]


@dataclass
class Generated:
    distinct: Distinct
    machine: Machine
    untried: list[Config]
    config: Config | None = None  # None if the reference runs
    phases: Sequence[Phase] = ()
    outcome: Outcome = field(default_factory=lambda: Outcome("unchecked", "checks are off"))
    rejected: list[tuple[Config, Finding, str]] = field(default_factory=list)  # with the LLVM text

    def take_next_candidate(self) -> None:
        self.config = self.untried.pop(0) if self.untried else None
        self.phases = schedule(self.distinct.kernel, self.machine, self.config) if self.config else ()
        name = self.distinct.name + (f"_retry{len(self.rejected)}" if self.rejected else "")
        for number, phase in enumerate(self.phases):
            phase.function.name = f"{name}_{number}" if number else name

    @property
    def implementation(self) -> Implementation:
        if self.config:
            return self.phases
        from assay.check.kernel.reference import StandIn

        return StandIn(self.distinct.kernel, self.distinct.buffers, self.distinct.kernel.sizes)

    @property
    def chosen(self) -> str:
        return str(self.config) if self.config else REFERENCE

    @property
    def candidates(self) -> tuple[CandidateSummary, ...]:
        return (
            *(CandidateSummary(str(c), found.status, str(found.mismatch)) for c, found, _ in self.rejected),
            CandidateSummary(self.chosen, "ok", self.chosen),
            *(CandidateSummary(str(c), "not_tried", "an earlier candidate was taken") for c in self.untried),
        )


def generate(
    kernels: Sequence[Distinct],
    machine: Machine,
    dump: Dump,
    *,
    check: bool,
    avoid: Collection[str],
    choose: Chooser | None,
) -> tuple[list[Generated], list[bytes]]:
    """What runs each kernel, and the object code. The kernels named in `avoid` get no code."""
    results = []
    for distinct in kernels:
        own = replace(machine, hints={**machine.hints, **distinct.fixed}, fixed=distinct.fixed)
        configs = [] if distinct.name in avoid else candidates(distinct.kernel, own)
        if choose and configs:
            configs.insert(0, configs.pop(configs.index(choose(configs))))
        results.append(Generated(distinct, own, configs))
    objects: list[bytes] = []
    for start in range(0, len(results), _KERNELS_IN_MODULE):
        batch = results[start : start + _KERNELS_IN_MODULE]
        while batch:
            batch = _compile_batch(batch, objects, dump, check)
    for result in results:
        if result.config is None:
            result.outcome = Outcome("replaced", "its NumPy reference runs in its place")
    return results, objects


def _compile_batch(
    batch: Sequence[Generated], objects: list[bytes], dump: Dump, check: bool
) -> list[Generated]:
    """Compiles the next candidate of each kernel. Gives the kernels for which that failed its check."""
    for result in batch:
        result.take_next_candidate()
    batch = [result for result in batch if result.config]
    if not batch:
        return []
    target = batch[0].machine.target
    functions = [phase.function for result in batch for phase in result.phases]
    text = module.module_text(functions, target)
    dump.write(
        "kernels.txt",
        lambda: "".join(f"{r.distinct.name}: {r.config}\n{r.distinct.kernel.text}\n\n" for r in batch),
    )
    dump.write("kernels.ll", lambda: text)
    objects.append(llvm.object_code(text, target))
    dump.write("kernels.s", lambda: llvm.assembly(text, target))
    if not check:
        return []
    from assay.check.kernel import check_kernel, run_here  # the checks load on first use

    run = partial(run_here, llvm.Library(objects[-1:], [function.name for function in functions]).__getitem__)
    for result in batch:
        distinct = result.distinct
        result.outcome = check_kernel(
            distinct.kernel, result.phases, target, run, result.machine.hints, distinct.fixed
        )
        if result.config and result.outcome.finding:
            result.rejected.append((result.config, result.outcome.finding, text))
    return [result for result in batch if result.outcome.finding]
