"""The worker's bench for a GPU: the candidates run there, and the device's own clock times them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from assay.check.kernel.on_device import OnDevice
from assay.devices import open_device
from assay.devices.array import Allocation
from assay.devices.device import Device, DeviceFault
from assay.devices.transfer import Upload, resident
from assay.ir.size import evaluate
from assay.kernels.expr import Buffer, Element
from assay.kernels.steps import Launch
from assay.locks import cached_property
from assay.loops.code import Function
from assay.tuning.bench import BURST_SECONDS, Bench, Built
from assay.tuning.verdict import Verdict


class DeviceBench(Bench):
    @cached_property
    def device(self) -> Device:
        assert self.problem.device is not None
        return open_device(self.problem.device)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._copies = {real.place.buffer: Upload(self.device, real.data) for real in self.buffers.values()}
        self._held: list[Allocation] = []  # the present candidate's own memory

    def check(self, name: str) -> Verdict:
        try:
            return super().check(name)
        except DeviceFault as fault:
            return self._failure(fault)

    def _load(self, functions: Sequence[Function], text: str) -> OnDevice:
        return OnDevice(self.device, self.device.compile(functions), functions)

    def _refill(self, buffer: Buffer) -> None:
        real = self.buffers[buffer]
        self.device.copy_in(self._copies[real.place.buffer].address, real.data.view("u1"))

    def _is_breached(self) -> bool:
        for real in self.buffers.values():
            start = self._copies[real.place.buffer].address - real.data.ctypes.data
            for guard in real.guards():
                self.device.copy_out(guard, start + guard.ctypes.data)
        return super()._is_breached()

    def _failure(self, cause: BaseException) -> Verdict:
        if isinstance(cause, DeviceFault):
            return Verdict("crashed" if cause.is_fatal else cause.status, str(cause))
        return super()._failure(cause)

    def _burst(self, calls: Sequence[Callable[[], Any]], most: int) -> list[float]:
        """Calls that are queued together hide the time that the host takes to launch each."""

        def seconds(count: int) -> float:
            def work() -> None:
                for call in [*calls] * count:
                    call()

            return self.device.time(work) / count

        first = seconds(1)
        count = min(int(BURST_SECONDS / first), most - 1) if first > 0 else 1
        return [first, seconds(count)] if count else [first]

    def _calls(self, built: Built) -> list[Callable[[], Any]]:
        steps, loaded = self._steps(built), built.loaded
        assert isinstance(loaded, OnDevice)
        offsets, size = self._lay_out(steps)
        self._held = []  # first, so that its memory can serve again
        self._held.append(arena := Allocation(self.device, size))

        def word(item: Any) -> int:
            if not isinstance(item, Element):
                return evaluate(item, self.sizes)
            if item.buffer.data is None:
                start = arena.address + offsets[item.buffer]
            else:
                self._held.append(
                    copy := self._copies.get(item.buffer) or resident(self.device, item.buffer.data)
                )
                start = copy.first
            return start + evaluate(item.offset, self.sizes) * item.dtype.size

        launches = [step for step in steps if isinstance(step, Launch) and word(step.tasks) > 0]
        return [
            partial(
                loaded.module.launch,
                x.function,
                word(x.tasks),
                loaded.threads[x.function],
                [*map(word, x.operands)],
            )
            for x in launches
        ]
