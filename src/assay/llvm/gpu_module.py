"""Writes GPU kernels as the text of an LLVM module, for NVPTX or AMDGPU."""

from __future__ import annotations

from collections.abc import Sequence

from assay.ir.dtypes import I32
from assay.llvm.gpu_instructions import AMD_LOWERINGS, NVIDIA_LOWERINGS
from assay.llvm.module import ModuleWriter
from assay.loops.code import Function, Loop, Repeat, Value
from assay.loops.gpu_verify import SHARED_ALIGNMENT, verify
from assay.loops.intervals import Intervals, interval_of_dtype
from assay.target import GpuTarget, Target

_CODE_OBJECT_VERSION = 500
_ROLLED = "!1"
# Each input that an AMD kernel does not disown takes registers, and time at every launch.
_UNUSED_ON_AMD = (
    *("workitem-id-y", "workitem-id-z", "workgroup-id-y", "workgroup-id-z", "dispatch-ptr", "dispatch-id"),
    *("queue-ptr", "heap-ptr", "hostcall-ptr", "multigrid-sync-arg", "default-queue", "completion-action"),
    *("lds-kernel-id", "flat-scratch-init", "cluster-id-y", "cluster-id-z", "implicitarg-ptr"),
)


def gpu_module_text(kernels: Sequence[Function], target: Target) -> str:
    assert isinstance(target, GpuTarget)
    verify(kernels, target)
    return _GpuWriter(kernels, target).text()


class _GpuWriter(ModuleWriter):
    target: GpuTarget
    table_kind = "private addrspace(4) constant"

    def __init__(self, kernels: Sequence[Function], target: GpuTarget) -> None:
        super().__init__(kernels, target)
        self.lowerings = NVIDIA_LOWERINGS if target.is_nvidia else AMD_LOWERINGS
        self.intervals = Intervals(0)

    def footer(self) -> list[str]:
        if self.target.is_nvidia:
            # With its block's size, ptxas gives a thread no more registers than the launch can have.
            kernels = [(self.function_names[f], f) for f in self.functions if f.threads]
            list_name = "nvvm.annotations"
            notes = [f'ptr {name}, !"reqntidx", i32 {f.threads}' for name, f in kernels]
            counts = ((name, f.resident_blocks) for name, f in kernels if f.resident_blocks)
            notes += [f'ptr {name}, !"minctasm", i32 {count}' for name, count in counts]
        else:
            list_name = "llvm.module.flags"
            notes = [f'i32 1, !"amdhsa_code_object_version", i32 {_CODE_OBJECT_VERSION}']
        nodes = {f"!{number}": note for number, note in enumerate(notes, 2)}
        return [
            'attributes #0 = { nounwind "denormal-fp-math"="ieee,ieee" }',
            f"!{list_name} = !{{{', '.join(nodes)}}}",
            *(f"{node} = !{{{note}}}" for node, note in nodes.items()),
            f'{_ROLLED} = distinct !{{{_ROLLED}, !{{!"llvm.loop.unroll.disable"}}}}',
        ]

    def qualified(self, function: Function, signature: str) -> str:
        if not function.threads:
            # A call would cost an AMD kernel a stack, and the registers of the worst case.
            return f"internal {signature} #0{'' if self.target.is_nvidia else ' alwaysinline'}"
        if self.target.is_nvidia:
            return f"ptx_kernel {signature} #0 convergent"
        attributes = [
            f'"amdgpu-flat-work-group-size"="{function.threads},{function.threads}"',
            '"uniform-work-group-size"="true"',
            '"amdgpu-agpr-alloc"="0"',  # no registers are set aside for matrix instructions
            *(f'"amdgpu-no-{name}"' for name in _UNUSED_ON_AMD),
        ]
        return f"protected amdgpu_kernel {signature} #0 convergent {' '.join(attributes)}"

    def write_function(self, function: Function) -> None:
        self.intervals = Intervals(function.threads)
        super().write_function(function)

    def write_instruction(self, value: Value) -> None:
        if value.op == "shared_array":
            name = self.names[value] = "@" + self.fresh("shared.")
            array = f"[{max(value.attribute, 1)} x i8] undef, align {SHARED_ALIGNMENT}"
            self.declarations[name] = f"{name} = internal addrspace(3) global {array}"
        elif value.op in ("thread", "block"):  # their ranges let LLVM narrow what comes of them
            least, most = self.intervals.of(value)
            known = f"!range !{{i32 {least}, i32 {most + 1}}}"
            self.names[value] = self.temporary(f"{self.lowerings[value.op](self, value)}, {known}")
        else:
            super().write_instruction(value)

    def write_repeat(self, repeat: Repeat) -> None:
        super().write_repeat(repeat)
        if repeat.rolled:  # the last line is the label after the loop
            self.lines[-2] += f", !llvm.loop {_ROLLED}"

    def write_loop(self, loop: Loop) -> None:
        """A GPU's registers have 32 bits, so a loop counts in one wherever its bounds show that it can."""
        self.intervals.enter(loop)
        least, most = interval_of_dtype(I32)
        start, stop, step = map(self.intervals.of, (loop.start, loop.stop, loop.step))
        if start[0] < least or stop[1] > most or step[1] > most:
            super().write_loop(loop)
            return
        label, before = self.fresh("loop"), self.label
        # The bounds fit only if the loop runs at all, so that is tested in 64 bits.
        enters = self.temporary(f"icmp slt {self.typed(loop.start)}, {self.name(loop.stop)}")
        first, end, stride = (
            self.temporary(f"trunc {self.typed(bound)} to i32")
            for bound in (loop.start, loop.stop, loop.step)
        )
        count, index = f"%{label}.count", f"%{label}.i"
        test = f"{count}.next, {end}"
        if stop[1] - 1 + step[1] > most:  # the count after the last could overflow
            last = self.temporary(self.intrinsic("llvm.ssub.sat.i32", "i32", ("i32", end), ("i32", stride)))
            test = f"{count}, {last}"
        self.statement(f"br i1 {enters}, label %{label}, label %{label}.end")
        self.start(label)
        self.statement(f"{count} = phi i32 [{first}, %{before}], [{count}.next, %{label}.next]")
        self.statement(f"{index} = {'sext' if start[0] < 0 else 'zext nneg'} i32 {count} to i64")
        self.names[loop.index] = index
        self.write_body(loop.body, label, then=f"{label}.next")
        self.start(f"{label}.next")
        self.statement(f"{count}.next = add nsw i32 {count}, {stride}")
        self.statement(f"br i1 {self.temporary(f'icmp slt i32 {test}')}, label %{label}, label %{label}.end")
        self.start(f"{label}.end")
