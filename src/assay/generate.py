"""Machine code for each distinct kernel: the first candidate that passes its check, or else its reference.

The formula gives the order of the candidates. A denylist, remembered faults and the tuner may change it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeAlias

from assay.cache.notes import GENERATED_FAULTS, Notes
from assay.check.build import REFERENCE, CandidateSummary
from assay.check.faults import Fault, Finding, Outcome, Setback
from assay.dump import Dump
from assay.errors import Location
from assay.gpu_target import GpuTarget
from assay.ir.graph import Node, Value
from assay.ir.size import estimate
from assay.kernels.distinct import Distinct, Use
from assay.kernels.expr import Buffer
from assay.kernels.steps import Program, Step, map_blocks
from assay.llvm import machine as llvm
from assay.llvm import module
from assay.llvm.background import Background
from assay.llvm.listing import Listing
from assay.loops.code import Function
from assay.loops.launches import Implementation
from assay.loops.phase import Machine, Phase
from assay.ops import Reduce
from assay.schedules import Config, candidates, disqualified, op_of, schedule
from assay.target import Target

if TYPE_CHECKING:
    from assay.check.kernel import Runner
    from assay.check.kernel.on_device import OnDevice
    from assay.devices.device import Device
    from assay.tuning.handover import Handover
    from assay.tuning.selection import Selection
    from assay.tuning.terms import Terms

# Each module has a fixed cost, but one for all kernels would need memory in proportion to the program, and
# leave LLVM nothing to work beside.
_MODULES, _LEAST_IN_MODULE, _MOST_IN_MODULE = 6, 5, 32

Chooser: TypeAlias = "Callable[[Sequence[Config]], Config]"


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
    rejected: list[tuple[Config, Finding, str]] = field(default_factory=list)  # with the LLVM text
    module: int = 0  # which of the objects has its functions
    listing: Listing | None = None  # on a GPU

    def __post_init__(self) -> None:
        self._names = list(dict.fromkeys(map(str, self.untried)))

    def take_next_candidate(self) -> None:
        self.config = self.untried.pop(0) if self.untried else None
        self.phases = schedule(self.distinct.kernel, self.machine, self.config) if self.config else ()
        name = self.distinct.name + (f"_retry{len(self.rejected)}" if self.rejected else "")
        for number, function in enumerate(self.functions):
            function.name = f"{name}_{number}" if number else name
        target = self.machine.target
        self.listing = (
            Listing.of(self.functions, target) if self.phases and isinstance(target, GpuTarget) else None
        )

    @property
    def functions(self) -> list[Function]:
        """Phases may share one."""
        return list(dict.fromkeys(phase.function for phase in self.phases))

    def reject(self, finding: Finding, text: str) -> None:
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
        from assay.check.kernel.reference import StandIn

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


def generate(
    kernels: Mapping[Distinct, Sequence[Node]],
    machine: Machine,
    dump: Dump,
    notes: Notes,
    *,
    check: bool,
    avoid: Collection[str],
    terms: Terms | None,
    choose: Chooser | None,
    device: Device | None = None,
) -> tuple[list[Generated], list[bytes]]:
    """What runs each kernel, and the object code. The kernels named in `avoid` get no code."""
    results = []
    for distinct, nodes in kernels.items():
        hints = {**machine.hints, **distinct.typical, **distinct.fixed}
        own = replace(machine, hints=hints, fixed=distinct.fixed)
        configs = [] if distinct.name in avoid else candidates(distinct.kernel, own)
        if choose and configs:
            configs.insert(0, configs.pop(configs.index(choose(configs))))
        results.append(Generated(distinct, own, configs, nodes, is_tuning=bool(terms and terms.limits)))
    tunable = [(result, op) for result in results if result.untried and (op := op_of(result.distinct.kernel))]
    if tunable and (terms or notes.read(GENERATED_FAULTS)):
        results += _select(tunable, terms, notes, device)
    objects: list[bytes] = []
    unsettled = results
    while unsettled:
        unsettled = _compile_round(unsettled, objects, dump, check, device)
    for result in results:
        if result.handover:
            result.outcome = Outcome("passed", "on seeded data, at the sizes that it was tuned for")
        elif result.config is None:
            result.outcome = Outcome("replaced", "its NumPy reference runs in its place")
    return results, objects


def _select(
    tunable: Sequence[tuple[Generated, str]], terms: Terms | None, notes: Notes, device: Device | None
) -> Iterator[Generated]:
    """Puts each kernel's candidates in order. Gives the epilogues of those that a user's function wins."""
    with llvm.LOCK:  # a fork waits for it, so no child finds the tuner half imported
        from assay.tuning.problem import Problem
        from assay.tuning.selection import Selection

    for number, (result, op) in enumerate(tunable, 1):
        problem = Problem(op, result.title, result.distinct, result.machine, device.name if device else None)
        result.selection = Selection(problem, result.untried, terms, notes)
        result.selection.tune(f"Tuning {number}/{len(tunable)}: {problem.title}")
        result.untried = result.selection.order
        if result.handover and (epilogue := result.handover.epilogue):
            yield Generated(
                epilogue, result.machine, candidates(epilogue.kernel, result.machine), result.nodes
            )


def with_handovers(program: Program, generated: Sequence[Generated]) -> Program:
    """The program with a call of a user's function, and its epilogue, for each kernel that one has won."""
    handovers = {code.distinct: code.handover for code in generated}

    def steps(step: Step) -> list[Step]:
        handover = handovers[step.distinct] if isinstance(step, Use) else None
        return handover.steps(step) if handover else [step]

    if not any(handovers.values()):
        return program
    return replace(
        program, steps=map_blocks(program.steps, lambda block: [s for x in block for s in steps(x)])
    )


def _compile_round(
    results: Sequence[Generated], objects: list[bytes], dump: Dump, check: bool, device: Device | None
) -> list[Generated]:
    """Compiles the next candidate of each kernel. Gives the kernels for which that failed its check.

    While LLVM works on the modules, this thread writes the later ones and then checks the earlier ones.
    """
    # Kernels with one config call the same helpers, of which each module has a copy.
    results = sorted(results, key=lambda result: str(result.untried[:1] and result.untried[0]))
    size = min(max(len(results) // _MODULES, _LEAST_IN_MODULE), _MOST_IN_MODULE)
    batches = (_written(results[start : start + size], dump) for start in range(0, len(results), size))
    failed: list[Generated] = []
    runners = []  # freeing a library would wait for LLVM's lock
    compiled = partial(_compiled_for, device) if device else _compiled
    with Background(is_worthwhile=len(results) > size) as background:
        begun = [(batch, background.begin(partial(compiled, batch, check))) for batch in batches if batch]
        for batch, result in begun:
            code, runner = result()
            for kernel in batch.kernels:
                kernel.module = len(objects)
            objects.append(code)
            runners.append(runner)
            failed += _check(batch, runner()) if check else []
    return failed


def _compiled(batch: _Module, link: bool) -> tuple[bytes, Callable[[], Runner | OnDevice]]:
    """The object code and, if it is to be linked, what gives the check a way to run it."""
    code, names = llvm.object_code(batch.text, batch.target), [function.name for function in batch.functions]
    library = llvm.Library([code], names) if link else None
    addresses = {name: library[name] for name in names} if library else {}
    return code, partial(_runner_here, library, addresses)


def _runner_here(library: llvm.Library | None, addresses: Mapping[str, int]) -> Runner:
    from assay.check.kernel import run_here  # the checks load on first use

    return partial(run_here, addresses.__getitem__)


def _compiled_for(
    device: Device, batch: _Module, link: bool
) -> tuple[bytes, Callable[[], Runner | OnDevice]]:
    code = device.compile(batch.functions)

    def runner() -> OnDevice:
        from assay.check.kernel.on_device import OnDevice

        return OnDevice(device, code, batch.functions)

    return code, runner


@dataclass
class _Module:
    kernels: Sequence[Generated]
    target: Target
    functions: Sequence[Function]

    @cached_property
    def text(self) -> str:
        return module.module_text(self.functions, self.target)


def _written(batch: Sequence[Generated], dump: Dump) -> _Module | None:
    for result in batch:
        result.take_next_candidate()
    batch = [result for result in batch if result.config]
    if not batch:
        return None
    target = batch[0].machine.target
    written = _Module(batch, target, [function for result in batch for function in result.functions])
    if not target.is_gpu:  # a device takes the loop IR itself
        _ = written.text  # made now, so that the second thread has only LLVM's work
    dump.write(
        "kernels.txt",
        lambda: "".join(f"{r.distinct.name}: {r.config}\n{r.distinct.kernel.text}\n\n" for r in batch),
    )
    dump.write("kernels.ll", lambda: written.text)
    if isinstance(target, GpuTarget) and dump.is_wanted:
        listing = Listing.of(written.functions, target)
        dump.write("kernels.ptx" if target.is_nvidia else "kernels.s", lambda: listing.assembly)
        if not target.is_nvidia:
            dump.write("kernels.hsaco", lambda: listing.code)
        dump.write("resources.txt", lambda: "".join(f"{usage}\n" for usage in listing.usage))
    else:
        dump.write("kernels.s", lambda: llvm.assembly(written.text, target))
    return written


def _check(batch: _Module, run: Runner | OnDevice) -> list[Generated]:
    from assay.check.kernel import check_kernel

    for result in batch.kernels:
        distinct = result.distinct
        result.outcome = check_kernel(
            distinct.kernel, result.phases, batch.target, run, result.machine.hints, distinct.fixed
        )
        if result.outcome.finding:
            result.reject(result.outcome.finding, batch.text)
    return [result for result in batch.kernels if result.outcome.finding]
