"""One trial of a kernel: its memory, its calls, and the comparison of what they leave with the reference."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from assay.check.faults import KernelFinding, Mismatch, Misstep, lane_pattern
from assay.check.kernel.bounds import SLACK, Arithmetic, Bounded, agrees, wide
from assay.check.kernel.data import Trial
from assay.check.kernel.grid import Grid
from assay.check.kernel.memory import TrialBuffer, TrialMemory, aligned_bytes, shown
from assay.check.kernel.reference import run_stages
from assay.check.kernel.script import Call, Region, kernel_script
from assay.check.kernel.winograd import run_in_tiles, with_outlier
from assay.ir.graph import Array
from assay.ir.size import Symbol, evaluate
from assay.kernels.expr import Buffer, Element
from assay.kernels.kernel import Kernel
from assay.kernels.prepared import Panels, Prepared
from assay.loops.phase import Argument, Phase
from assay.target import Target

if TYPE_CHECKING:
    from assay.check.kernel.on_device import OnDevice, Parts

WORKERS = 2
_GUARD_BYTES = 4096
_MOST_POISONED_BYTES = 4 << 20


class Attempt:
    def __init__(self, kernel: Kernel, phases: Sequence[Phase], target: Target, trial: Trial) -> None:
        self.winograd = max(phase.winograd for phase in phases)
        trial = with_outlier(kernel, self.winograd, trial) if self.winograd else trial
        self.kernel, self.target, self.trial = kernel, target, trial
        self.memory = TrialMemory(kernel, trial)
        self.regions: list[Array] = []
        self.recipes: list[Region] = []  # how a script makes each region
        self.places: dict[Argument, tuple[int, int]] = {}
        self.guarded: list[tuple[int, int, int]] = []  # a region, and the bytes of it that are the kernel's
        self.compared = self.informative = 0
        self.script: Callable[..., str] = kernel_script
        for buffer, memory in self.memory.buffers.items():
            if buffer not in kernel.local:
                memory.make_real()
                recipe = Region(memory.real.nbytes, memory.content.tobytes())
                self.places[buffer] = self.add(memory.real, recipe), memory.origin * buffer.dtype.size
        self.calls = [self.call(phase) for phase in phases]

    def run_on(self, device: OnDevice, is_shifted: bool) -> KernelFinding | None:
        """The kernel's buffers are aligned for any load or, if shifted, only for one element."""
        from assay.devices.device import ALIGNMENT, DeviceFault  # a CPU's check needs none of the devices

        shifts: dict[int, int] = {}
        parts: dict[int, Parts] = {}
        for buffer, memory in self.memory.buffers.items():
            if buffer not in self.kernel.local:
                region, origin = self.places[buffer]
                shifts[region] = (is_shifted * buffer.dtype.size - origin) % ALIGNMENT
                parts[region] = memory.parts()
        for region, _, stop in self.guarded:
            if stop > _MOST_POISONED_BYTES:
                parts[region] = [(0, _MOST_POISONED_BYTES), (stop, stop + _GUARD_BYTES)]
        self.script = functools.partial(kernel_script, run=device.script(shifts))
        try:
            device.run(self.calls, self.regions, parts, shifts)
        except DeviceFault as fault:
            if fault.is_fatal:
                raise
            step = Misstep((), None, None, f"on seeded data, {str(fault).rstrip('.')}")
            return self.finding(fault.status, step, 0, 0, self.regions[0][:1].copy(), np.inf)
        return None

    def add(self, array: Array, recipe: Region) -> int:
        self.regions.append(array.reshape(-1).view(np.uint8))
        self.recipes.append(recipe)
        return len(self.regions) - 1

    def workspace(self, size: int) -> tuple[int, int]:
        """Memory of the kernel's own, full of NaN between guard zones."""
        room = aligned_bytes(size + 2 * _GUARD_BYTES, is_sparse=True)
        room[:_MOST_POISONED_BYTES] = room[-_GUARD_BYTES:] = 0xFF
        number = self.add(room, Region(len(room), b"\xff"))
        self.guarded.append((number, _GUARD_BYTES, _GUARD_BYTES + size))
        return number, _GUARD_BYTES

    def prepare(self, form: Prepared) -> int:
        source = self.memory.buffers[form.source]
        data = form.made_from(Element(Buffer(source.dtype, 0, source.real), source.origin)).data
        assert data is not None
        if type(form) is not Panels:
            return self.add(data, Region(data.nbytes, data.reshape(-1).view(np.uint8).data))
        layout = source.dtype.size, form.shape, form.strides, form.width, form.depth_axes
        return self.add(data, Region(data.nbytes, b"", (*self.places[form.source], *layout)))

    def argument(self, item: Argument) -> int | tuple[int, int]:
        if isinstance(item, Symbol):
            return self.trial.sizes[item]
        if item not in self.places and isinstance(item, Prepared):
            self.places[item] = self.prepare(item.at(self.trial.sizes)), 0
        elif item not in self.places and isinstance(item, Buffer):
            self.places[item] = self.workspace(evaluate(item.size, self.trial.sizes))
        return self.places[item]

    def call(self, phase: Phase) -> Call:
        share = evaluate(phase.scratch_bytes, self.trial.sizes)
        tasks = evaluate(phase.tasks, self.trial.sizes)
        if phase.function.threads:
            return Call(phase.function.name, tasks, tuple(map(self.argument, phase.operands)))
        scratch = self.workspace(share * min(tasks, WORKERS))
        return Call(phase.function.name, tasks, (scratch, share, *map(self.argument, phase.operands)))

    def finding(
        self, status: str, mismatch: Mismatch, region: int, byte: int, expected: Array, tolerance: float = 0
    ) -> KernelFinding:
        script = functools.partial(
            self.script, self.target, self.recipes, self.calls, (region, byte), expected, tolerance
        )
        return KernelFinding(status, mismatch, script)

    def compare(self, precise: bool) -> KernelFinding | None:
        for number, start, stop in self.guarded:
            region = self.regions[number]
            changed = [*np.flatnonzero(region[:start] != 0xFF), *np.flatnonzero(region[stop:] != 0xFF) + stop]
            if changed:
                byte = int(changed[0])
                mismatch = Mismatch((byte - start,), region[byte], 0xFF, "the guard of its scratch memory")
                return self.finding("redzone_modified", mismatch, number, byte, np.array(0xFF, np.uint8))
        self.memory.reset()
        arithmetic = Arithmetic(precise, self.trial.data == "whole", self.target.is_gpu)
        if self.winograd:
            run_in_tiles(self.kernel, self.winograd, self.trial.sizes, self.memory, arithmetic)
        else:
            run_stages(self.kernel, self.trial.sizes, self.memory, arithmetic)
        self.compared = self.informative = 0
        with np.errstate(all="ignore"):
            for buffer, memory in self.memory.buffers.items():
                if buffer not in self.kernel.local and (finding := self.compare_buffer(buffer, memory)):
                    return finding
        return None

    def compare_buffer(self, buffer: Buffer, memory: TrialBuffer) -> KernelFinding | None:
        got = memory.observed()
        wrong = ~agrees(got, Bounded(memory.expected, memory.error), buffer.dtype)
        error = np.zeros(1) if memory.error is None else memory.error
        status, where, pattern, index = "redzone_modified", "an input", None, None
        first = int(wrong.argmax())
        for stage in (stage for stage in self.kernel.stages if stage.target.buffer is buffer):
            grid = Grid.whole(self.trial.sizes, stage.written_axes)
            if 0 in grid.shape:
                continue
            where = "the memory around its result"
            bounds = 0.0 if memory.error is None else memory.pick(error, stage.target, grid)
            values = wide(memory.pick(memory.expected, stage.target, grid))
            self.compared += values.size
            has_digits = (bounds == 0) | (16 * SLACK * bounds < np.abs(values))
            self.informative += int(np.count_nonzero(has_digits & ~np.isnan(values)))
            if wrong[first] and (own := memory.pick(wrong, stage.target, grid)).any():
                index = np.unravel_index(own.argmax(), own.shape)
                first = int(memory.pick(np.arange(len(wrong)), stage.target, grid)[index])
                widest = max(element.dtype.size for element in (stage.target, *stage.reads))
                judged = np.broadcast_to(bounds < np.inf, own.shape)
                pattern = lane_pattern(own, self.target.vector_bytes // widest, judged)
                status, where = "wrong_result", "its result"
                break
        if not wrong[first]:
            return None
        position = int(memory.positions()[first])
        mismatch = Mismatch(
            (position - memory.origin,) if index is None else tuple(map(int, index)),
            shown(got[first]) if status == "wrong_result" else got[first],
            memory.expected[first],
            f"on seeded data, {where}",
            pattern,
        )
        tolerance = SLACK * float(error[first % len(error)])
        return self.finding(
            status,
            mismatch,
            self.places[buffer][0],
            position * buffer.dtype.size,
            memory.expected[first : first + 1],
            tolerance,
        )
