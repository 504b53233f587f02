"""What the worker process does with one problem: it compiles, checks and times the candidates."""

from __future__ import annotations

import ctypes
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from assay.check.kernel import check_kernel, run_here
from assay.check.kernel.memory import aligned_bytes
from assay.check.kernel.on_device import OnDevice
from assay.check.scripts import save_script
from assay.cpu.task import CACHE_LINE
from assay.ir.graph import Array
from assay.ir.size import Symbol, evaluate
from assay.kernels.distinct import Distinct, Use
from assay.kernels.expr import Buffer, Element
from assay.kernels.steps import CallPython, Launch, Program, Step, buffers_used
from assay.llvm import machine as llvm
from assay.llvm.module import module_text
from assay.loops.code import Function
from assay.loops.launches import make_launches
from assay.loops.phase import Phase
from assay.runtime.shared import runtime
from assay.schedules import Config, candidates, schedule
from assay.tuning.check_added import check_added
from assay.tuning.handover import Handover, bare_op
from assay.tuning.memory import RealBuffer, numbers, uses_of
from assay.tuning.problem import Problem
from assay.tuning.verdict import Verdict, describe_exception, over_limit

_PARALLEL_FOR = ctypes.CFUNCTYPE(
    ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64
)
BURST_SECONDS = 0.002
_MOST_CALLS, _MOST_CALLS_IN_PLACE = 200, 4  # repeated updates would leave the range of ordinary numbers
_MOST_PACKED_BYTES = 256 << 20


@dataclass
class Built:
    distinct: Distinct | None  # what the phases run: the kernel, the epilogue of the handover, or nothing
    phases: Sequence[Phase] = ()
    text: str = ""
    loaded: llvm.Library | OnDevice | None = None
    handover: Handover | None = None
    steps: Sequence[Step] = ()  # they own the packed constants


class Bench:
    """A candidate comes as the pickle of a config, or of a user's function."""

    def __init__(self, problem: Problem, sizes: dict[Symbol, int], scratch_limit: int) -> None:
        self.problem, self.sizes, self.scratch_limit = problem, sizes, scratch_limit
        kernel = problem.distinct.kernel
        uses = uses_of(kernel, sizes)
        self.buffers = {b: RealBuffer(b.dtype, uses.get(b, ())) for b in problem.distinct.buffers}
        read = {element.buffer for stage in kernel.stages for element in stage.reads}
        self.updated = read & {stage.target.buffer for stage in kernel.stages} & {*self.buffers}
        self.contents = {
            buffer: numbers(buffer.dtype, seed, signed=problem.op != "reduction")
            for seed, buffer in enumerate(self.buffers)
        }
        for buffer, real in self.buffers.items():
            real.fill(self.contents[buffer])
        self.arena: Array = aligned_bytes(0)  # the candidates take turns with it
        self.built: dict[str, Built] = {}

    def compile(self, name: str, pickled: bytes, is_added: bool) -> Verdict:
        distinct = self.problem.distinct
        try:
            candidate = pickle.loads(pickled)
        except Exception as cause:
            return Verdict("launch_error", f"the worker process can't load it: {describe_exception(cause)}")
        try:
            if is_added:
                op = bare_op(distinct.kernel)
                assert op is not None
                handover = Handover(distinct, op, candidate)
                built = self._generate(handover.epilogue, None) if handover.epilogue else Built(None)
                built.handover = handover
            else:
                built = self._generate(distinct, candidate)
            self.built[name] = built
            return self._within_limit(Verdict("ok", "", self._lay_out(self._steps(built))[1]))
        except Exception as cause:
            return Verdict("compile_error", describe_exception(cause))

    def check(self, name: str) -> Verdict:
        built, distinct, machine = self.built[name], self.problem.distinct, self.problem.machine
        scratch = self._lay_out(self._steps(built))[1]
        if built.handover:
            verdict = check_added(built.handover, self.sizes, thorough=True)
            if verdict.scratch_bytes is not None:
                verdict = verdict._replace(scratch_bytes=verdict.scratch_bytes + scratch)
            return self._within_limit(verdict)
        loaded = built.loaded
        assert loaded is not None
        run = loaded if isinstance(loaded, OnDevice) else partial(run_here, loaded.__getitem__)
        outcome = check_kernel(
            distinct.kernel, built.phases, machine.target, run, machine.hints, distinct.fixed
        )
        if finding := outcome.finding:
            return Verdict(
                finding.status, f"{finding.mismatch}. {save_script(finding.script(built.text))}", scratch
            )
        return Verdict("ok", f"check {outcome.verdict}", scratch)

    def sample(self, name: str) -> float | Verdict:
        """The shortest call of a burst."""
        calls = self._calls(self.built[name])
        for buffer in self.updated:
            self._refill(buffer)
        try:
            times = self._burst(calls, _MOST_CALLS_IN_PLACE if self.updated else _MOST_CALLS)
        except (Exception, SystemExit) as cause:
            return self._failure(cause)
        if self._is_breached():
            return Verdict("redzone_modified", "at the real sizes, it wrote outside its arrays")
        shortest = min((seconds for seconds in times if 0 < seconds < 1e9), default=None)
        return shortest or Verdict("invalid_timing", f"the clock gave no positive time, but {times[-1]:g} s")

    def _refill(self, buffer: Buffer) -> None:
        self.buffers[buffer].fill(self.contents[buffer])

    def _is_breached(self) -> bool:
        return any(real.breach() for real in self.buffers.values())

    def _failure(self, cause: BaseException) -> Verdict:
        return Verdict("launch_error", f"when it was timed, it raised {describe_exception(cause)}")

    def _burst(self, calls: Sequence[Callable[[], Any]], most: int) -> list[float]:
        times: list[float] = []
        while len(times) < most and sum(times) < BURST_SECONDS:
            start = time.perf_counter()
            for call in calls:
                call()
            times.append(time.perf_counter() - start)
        return times

    def _within_limit(self, verdict: Verdict) -> Verdict:
        needed = verdict.scratch_bytes or 0
        if verdict.status != "ok" or needed <= self.scratch_limit:
            return verdict
        return Verdict("scratch_limit", over_limit(needed, self.scratch_limit), needed)

    def _generate(self, distinct: Distinct, config: Config | None) -> Built:
        machine = self.problem.machine
        phases = schedule(distinct.kernel, machine, config or candidates(distinct.kernel, machine)[0])
        functions = list(dict.fromkeys(phase.function for phase in phases))
        for number, function in enumerate(functions):
            function.name = f"candidate_{number}"
        text = module_text(functions, machine.target)
        return Built(distinct, phases, text, self._load(functions, text))

    def _load(self, functions: Sequence[Function], text: str) -> llvm.Library | OnDevice:
        code = llvm.object_code(text, self.problem.machine.target)
        return llvm.Library([code], [function.name for function in functions])

    def _steps(self, built: Built) -> Sequence[Step]:
        """The very steps that a program would run."""
        if not built.steps:
            own = {real.place.buffer for real in self.buffers.values()}
            held = {b for other in self.built.values() for step in other.steps for b in buffers_used(step)}
            if sum(b.data.nbytes for b in held - own if b.data is not None) > _MOST_PACKED_BYTES:
                for other in self.built.values():
                    other.steps = ()
            at_sizes = replace(self.problem.distinct, fixed=self.sizes)
            use = Use(at_sizes, tuple(real.place for real in self.buffers.values()), ())
            steps = [use]
            if handover := built.handover:
                steps = Handover(at_sizes, handover.op, handover.function).steps(use)
            code = {step.distinct: built.phases for step in steps if isinstance(step, Use)}
            program = make_launches(Program((), (), tuple(steps)), code, self.problem.machine.threads)
            built.steps = program.steps
        return built.steps

    def _lay_out(self, steps: Sequence[Step]) -> tuple[dict[Buffer, int], int]:
        """Where each buffer of the candidate's own lies in the arena, and their size in all."""
        offsets, end = {}, 0
        for buffer in dict.fromkeys(buffer for step in steps for buffer in buffers_used(step)):
            if buffer.data is None:
                offsets[buffer] = end
                end += -(-evaluate(buffer.size, self.sizes) // CACHE_LINE) * CACHE_LINE
        return offsets, end

    def _calls(self, built: Built) -> list[Callable[[], Any]]:
        steps = self._steps(built)
        offsets, size = self._lay_out(steps)
        if size > len(self.arena):
            self.arena = aligned_bytes(size)

        def word(item: Any) -> int:
            if not isinstance(item, Element):
                return evaluate(item, self.sizes)
            data = item.buffer.data
            start = self.arena.ctypes.data + offsets[item.buffer] if data is None else data.ctypes.data
            return int(start + evaluate(item.offset, self.sizes) * item.dtype.size)

        calls: list[Callable[[], Any]] = []
        parallel_for = _PARALLEL_FOR(runtime().parallel_for.value)
        for step in steps:
            if isinstance(step, CallPython):
                calls.append(partial(step.function, *map(word, step.operands)))
                continue
            assert isinstance(step, Launch) and isinstance(built.loaded, llvm.Library)
            scratch = Element(step.scratch, 0) if step.scratch else 0
            words = [word(item) for item in (scratch, step.scratch_bytes, *step.operands)]
            arguments = (ctypes.c_int64 * len(words))(*words)
            function, threads = built.loaded[step.function], self.problem.machine.threads
            calls.append(partial(parallel_for, function, arguments, word(step.tasks), threads))
        return calls
