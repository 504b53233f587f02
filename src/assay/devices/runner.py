"""Runs a program's steps on a device. Launches are queued, and only a step that reads a result waits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

from assay.devices import host_steps
from assay.devices.call import Call, DeviceFrame
from assay.devices.device import Confined, Device, Module
from assay.errors import error
from assay.ir.size import Size, Symbol, evaluate
from assay.kernels.expr import Element
from assay.kernels.steps import (
    Allocate,
    Branch,
    CallNative,
    CallPython,
    Count,
    Launch,
    Raise,
    ReadSize,
    Repeat,
    RunOnHost,
    Step,
    buffers_used,
)
from assay.ops import Require

Action: TypeAlias = Callable[[Call], None]

_MOST_BLOCKS = 2**31 - 1


class Runner:
    """`kernels` has the module of each function, and the threads in its blocks."""

    def __init__(
        self,
        device: Device,
        steps: Sequence[Step],
        frame: DeviceFrame,
        kernels: Mapping[str, tuple[Module, int]],
        seconds: list[float] | None = None,
    ) -> None:
        """With `seconds`, each launch gets a place in that list, to which it adds its time."""
        self._device, self._frame, self._kernels, self._seconds = device, frame, kernels, seconds
        self.run = self._block(steps)

    def _block(self, steps: Sequence[Step]) -> Action:
        actions = [*map(self._action, steps)]

        def run(call: Call) -> None:
            for action in actions:
                action(call)

        return run

    def _action(self, step: Step) -> Action:
        for buffer in buffers_used(step):
            self._frame.address(Element(buffer, 0))
        match step:
            case Launch():
                return self._launch(step) if self._seconds is None else self._timed(step, self._seconds)
            case Branch():
                return self._branch(step)
            case Repeat():
                return self._repeat(step)
            case Count():
                return self._count(step)
            case Allocate():
                return lambda call: call.allocate(step.buffer)
            case ReadSize():
                define = self._definition((step.symbol,))
                return lambda call: define(call, {step.symbol: int(call.number(step.source))})
            case Raise():
                return functools.partial(_raise, step)
            case RunOnHost():
                return functools.partial(host_steps.run_on_host, step, self._definition(step.node.op.defines))
            case CallNative():
                return functools.partial(host_steps.call_native, step)
        assert isinstance(step, CallPython)
        return functools.partial(host_steps.call_python, step)

    def _launch(self, step: Launch) -> Action:
        name, (module, threads) = step.function, self._kernels[step.function]
        (_, slot, constant), *operands = self._frame.operands((step.tasks, *step.operands))

        # A kernel that strays from a buffer in the arena would otherwise land in the next, unnoticed.
        confined = {
            position: self._frame.operands((Element(item.buffer, 0), item.buffer.size))
            for position, item in enumerate(step.operands if self._device.kind == "gpu-sim" else ())
            if isinstance(item, Element) and item.buffer in self._frame.memory.offsets
        }

        def launch(call: Call) -> None:
            words = call.words
            blocks = words[slot] + constant
            if blocks > _MOST_BLOCKS:
                raise error(MemoryError, f"{name} needs {blocks:,} blocks, more than one launch can have")
            if blocks > 0:
                arguments = [words[a] + words[b] + c for a, b, c in operands]
                for position, extent in confined.items():
                    start, size = (words[a] + words[b] + c for a, b, c in extent)
                    arguments[position] = Confined(arguments[position], start, size)
                module.launch(name, blocks, threads, arguments)

        return launch

    def _timed(self, step: Launch, seconds: list[float]) -> Action:
        launch, place = self._launch(step), len(seconds)
        seconds.append(0.0)

        def timed(call: Call) -> None:
            seconds[place] += self._device.time(lambda: launch(call))

        return timed

    def _branch(self, step: Branch) -> Action:
        if_true, if_false = self._block(step.if_true), self._block(step.if_false)
        return lambda call: if_true(call) if call.number(step.flag) else if_false(call)

    def _repeat(self, step: Repeat) -> Action:
        test, body = self._block(step.test), self._block(step.body)

        def repeat(call: Call) -> None:
            test(call)
            while call.number(step.flag):
                body(call)
                test(call)

        return repeat

    def _count(self, step: Count) -> Action:
        body, define = self._block(step.body), self._definition((step.symbol,))

        def count(call: Call) -> None:
            for position in range(evaluate(step.length, call.sizes))[:: -1 if step.reverse else 1]:
                define(call, {step.symbol: position})
                body(call)

        return count

    def _definition(self, changed: Collection[Symbol]) -> host_steps.Define:
        """What gives some symbols their values, and so the words that depend on them."""

        @functools.cache  # not before the frame has all its words
        def dependents() -> list[tuple[int, Size]]:
            return [
                (slot, size) for slot, size in self._frame.sizes() if not size.symbols.isdisjoint(changed)
            ]

        def define(call: Call, values: Mapping[Symbol, int]) -> None:
            call.sizes.update(values)
            for slot, size in dependents():
                if size.symbols <= call.sizes.keys():
                    call.words[slot] = evaluate(size, call.sizes)

        return define


def _raise(step: Raise, call: Call) -> None:
    assert isinstance(step.node.op, Require)
    raise step.node.op.failure(step.node.location, [*map(call.number, step.numbers)])
