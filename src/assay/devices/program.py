"""A program for a device, as the cache holds it and as a callable."""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from assay.devices import open_device
from assay.devices.array import Allocation, DeviceArray, span
from assay.devices.call import Call, DeviceFrame
from assay.devices.device import DeviceFault
from assay.devices.fitting import Fitting, Spans
from assay.devices.runner import Runner
from assay.devices.transfer import Upload, download, resident
from assay.ir.graph import Graph, TensorType
from assay.ir.signature import Signature
from assay.ir.size import Symbol, evaluate
from assay.kernels.expr import Buffer
from assay.kernels.steps import Launch, Place, Program, all_steps
from assay.locks import cached_property
from assay.passes.plan_memory import MemoryPlan
from assay.records import dataclass
from assay.runtime.frame import ARENA
from assay.runtime.stopwatch import Stopwatch

_MOST_LAYOUTS = 256
_SCALAR_BYTES = 16
_PACKERS: dict[str, Callable[[Any], bytes]] = {
    "float": struct.Struct("d8x").pack,
    "int": struct.Struct("q8x").pack,
    "bool": struct.Struct("?15x").pack,
    "scalar": lambda x: x.tobytes().ljust(_SCALAR_BYTES),
}


@dataclass(frozen=True)
class DeviceCode:
    """It holds no address, so another process can link it too."""

    device: str
    signature: Signature
    program: Program
    memory: MemoryPlan
    modules: tuple[bytes, ...]
    kernels: Mapping[str, tuple[int, int]]  # the number of each function's module, and its threads in a block

    def link(self, graph: Graph) -> Callable[..., Any]:
        """Only the types of the graph's inputs and outputs matter. Nothing is loaded before a call."""
        return DeviceProgram(graph, self).call


class _Start(NamedTuple):
    """What all calls with one layout of their arguments begin with."""

    sizes: dict[Symbol, int]
    words: list[int]
    spans: Spans
    rooms: dict[int, tuple[Allocation, int]]  # for the words of some empty arguments: memory, and an address
    arena_bytes: int
    results: list[tuple[tuple[int, ...], tuple[int, ...], int] | None]  # None for one that depends on data


class DeviceProgram:
    """Takes NumPy arrays and device arrays. With any of the latter, its results stay on the device."""

    def __init__(self, graph: Graph, code: DeviceCode) -> None:
        program, signature = code.program, code.signature
        self.device, self._code = open_device(code.device), code
        self._types = [value.type for value in graph.inputs]
        self.fitting = Fitting(self.device, signature, self._types, program.inputs)
        self._frame = frame = DeviceFrame(program, code.memory, 1)
        self._inputs = [(place.buffer, frame.slot(place.buffer)) for place in program.inputs]
        self._scalars = [
            (n, _PACKERS[x.kind]) for n, x in enumerate(signature.parameters) if x.kind != "array"
        ]
        self._unread = {result.into for result in signature.results if result.is_fresh}
        self._results = [
            (value.type, place, frame.slot(place.buffer), result.scalar)
            for value, place, result in zip(graph.outputs, program.outputs, signature.results, strict=True)
            if result.into is None
        ]
        self._written = self.fitting.written
        self._starts: dict[Hashable, _Start] = {}
        self._last_scalars: tuple[bytes, Allocation | None] = b"", None
        self.stopwatch = _Watch(program)

    @cached_property
    def _kernels(self) -> dict[str, Any]:
        modules = [*map(self.device.load, self._code.modules)]
        return {name: (modules[number], threads) for name, (number, threads) in self._code.kernels.items()}

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.device, self._code.program.steps, self._frame, self._kernels)

    @cached_property
    def _constants(self) -> dict[int, Upload]:
        """By their words, which the runner has given them."""
        assert self._runner
        buffers = ((slot, x.data) for x, slot in self._frame.slots.items() if isinstance(x, Buffer))
        return {slot: resident(self.device, data) for slot, data in buffers if data is not None}

    def start(self, args: Sequence[Any]) -> _Start | None:
        """None if the arguments don't fit."""
        if (layouts := self.fitting.layouts(args)) is None:
            return None
        found = self._starts.get(layouts) or self._new_start(args, layouts)
        return found if found and (not self._written or self.fitting.may_write(args, found.spans)) else None

    def _new_start(self, args: Sequence[Any], layouts: Hashable) -> _Start | None:
        if (sizes := self.fitting.sizes(args)) is None:
            return None
        constants, late = self._constants, self._frame.memory.late
        words = [constants[slot].first if slot in constants else 0 for slot in range(len(self._frame.slots))]
        for slot, size in self._frame.sizes():
            if size.symbols <= sizes.keys():
                words[slot] = evaluate(size, sizes)
        results = [None if p.buffer in late else _layout(t, p, sizes) for t, p, *_ in self._results]
        rooms = dict(self._rooms(args, sizes))
        arena_bytes = evaluate(self._frame.memory.size, sizes)
        if len(self._starts) >= _MOST_LAYOUTS:
            self._starts = {}
        found = self._starts[layouts] = _Start(
            sizes, words, self.fitting.spans(args), rooms, arena_bytes, results
        )
        return found

    def _rooms(
        self, args: Sequence[Any], sizes: Mapping[Symbol, int]
    ) -> Iterator[tuple[int, tuple[Allocation, int]]]:
        """A kernel may read a broadcast argument ahead of a loop with no turns, so it needs memory."""
        for number in self.fitting.arrays:
            shape, place = args[number].shape, self._code.program.inputs[number]
            if 0 in shape and all(n or stride == 0 for n, stride in zip(shape, place.strides, strict=True)):
                size = place.buffer.dtype.size
                strides = tuple(evaluate(stride, sizes) * size for stride in place.strides)
                low, high = span(tuple(max(length, 1) for length in shape), strides, size)
                room = Allocation(self.device, high - low)
                yield self._inputs[number][1], (room, room.address - low)

    def call(self, *args: Any) -> Any:
        if (start := self.start(args)) is None:
            return NotImplemented
        device, words = self.device, start.words.copy()
        call = Call(device, self._frame, words, start.sizes.copy())
        held, stays = call.held, False
        for number in self.fitting.arrays:
            buffer, slot = self._inputs[number]
            call.given[buffer] = x = args[number]
            if type(x) is DeviceArray:
                words[slot], stays = x.address, True
            else:
                held[buffer] = Upload(device, x, number not in self._unread)
                words[slot] = held[buffer].first
        for slot, (_, address) in start.rooms.items():
            words[slot] = address
        if self._scalars:
            self._pass_scalars(call, args)
        if start.arena_bytes:
            held[ARENA] = Allocation(device, start.arena_bytes)
            words[self._frame.slots[ARENA]] = held[ARENA].address
        for (_, place, slot, _), layout in zip(self._results, start.results, strict=True):
            if layout:
                held[place.buffer] = Allocation(device, layout[2])
                words[slot] = held[place.buffer].address
        try:
            (self._timed_runner() if self.stopwatch.is_on else self._runner).run(call)
        except Exception as problem:
            if not isinstance(problem, DeviceFault):  # what was updated before an error stays so
                self._copy_back(call, args, self._unread)
            held.clear()  # the traceback keeps this frame
            raise
        if self._written:
            self._copy_back(call, args, ())
        return tuple([self._result(call, stays, n, layout) for n, layout in enumerate(start.results)])

    def _pass_scalars(self, call: Call, args: Sequence[Any]) -> None:
        """All in one copy, which no kernel writes, so it serves until one of them changes."""
        content = b"".join([pack(args[number]) for number, pack in self._scalars])
        last, memory = self._last_scalars
        if memory is None or content != last:
            memory = Upload(self.device, np.frombuffer(content, np.uint8))
            self._last_scalars = content, memory
        call.held["scalars"], address = memory, memory.address
        for number, _ in self._scalars:
            buffer, slot = self._inputs[number]
            call.given[buffer], call.words[slot] = args[number], address
            address += _SCALAR_BYTES

    def _copy_back(self, call: Call, args: Sequence[Any], left_out: Collection[int | None]) -> None:
        for number in self._written:
            if type(args[number]) is np.ndarray and number not in left_out:
                download(self.device, args[number], call.words[self._inputs[number][1]])

    def _result(self, call: Call, stays: bool, number: int, layout: Any) -> Any:
        type, place, slot, is_scalar = self._results[number]
        owner = call.held[place.buffer if layout else self._frame.memory.late[place.buffer]]
        shape, strides, _ = layout or _layout(type, place, call.sizes)
        if stays and not is_scalar:
            return DeviceArray(self.device, call.words[slot], type.dtype.numpy, shape, strides, owner)
        result = np.ndarray(shape, type.dtype.numpy, strides=None if 0 in shape else strides)
        download(self.device, result, call.words[slot])
        return result[()] if is_scalar else result

    def _timed_runner(self) -> Runner:
        watch = self.stopwatch
        if watch.runner is None:
            steps = self._code.program.steps
            watch.runner = Runner(self.device, steps, self._frame, self._kernels, watch.seconds)
        return watch.runner


def _layout(
    type: TensorType, place: Place, sizes: Mapping[Symbol, int]
) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    """A result's shape, its strides and its bytes."""
    shape = tuple(evaluate(dim, sizes) for dim in type.shape)
    strides = tuple(evaluate(stride, sizes) * type.dtype.size for stride in place.strides)
    return shape, strides, evaluate(place.buffer.size, sizes)


class _Watch(Stopwatch):
    """While it is on, the program has another runner, which waits for each launch."""

    def __init__(self, program: Program) -> None:
        self._functions = [step.function for step in all_steps(program.steps) if isinstance(step, Launch)]
        self.is_on, self.seconds = False, list[float]()
        self.runner: Runner | None = None

    def start(self) -> None:
        self.is_on, self.seconds, self.runner = True, [], None

    def _finish(self) -> list[tuple[str, float]]:
        self.is_on = False
        return list(zip(self._functions, self.seconds or [0.0] * len(self._functions), strict=True))
