"""Lays out the memory of one launch, and runs it."""

from __future__ import annotations

import ctypes
import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from assay.devices.device import ALIGNMENT, Confined, DeviceFault
from assay.devices.simulator.bytecode import Bytecode
from assay.devices.simulator.faults import report
from assay.devices.simulator.memory import POISON, Memory, aligned_bytes
from assay.devices.simulator.native import SCHEDULER, NativeCode
from assay.devices.simulator.state import (
    BLOCK,
    BLOCK_BITS,
    CELL_WORDS,
    LAUNCH,
    REGION,
    USE_BITS,
    pointer_into,
)
from assay.ir.graph import Array
from assay.loops.gpu_builder import SPACES
from assay.loops.gpu_verify import SHARED_ALIGNMENT

_RESIDENT_BLOCKS = 3  # enough for blocks to meet, and few enough for their registers to stay in cache
_SHADOW_ROOM = 256 << 20
_RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def _address(array: Array) -> int:
    return int(array.ctypes.data)


def _shadow_bytes(space: str, size: int, unit: int) -> int:
    return -(-(size + SHARED_ALIGNMENT) // unit) * 8 * CELL_WORDS[space]


class _Reach(NamedTuple):
    """The addresses that an argument may lead to."""

    start: int
    stop: int
    position: int
    region: int


def _extent(memory: Memory, address: int, kept: list[object]) -> tuple[int, int]:
    """Empty for an address that is not allocated. The buffer is kept, in case another thread frees it."""
    buffer = memory.find(address.start if isinstance(address, Confined) else address)
    if buffer is None:
        return address, address
    kept.append(buffer)
    stop = buffer.start + len(buffer.data)
    return (address.start, min(address.stop, stop)) if isinstance(address, Confined) else (buffer.start, stop)


def _overlapping(reaches: list[_Reach]) -> list[list[_Reach]]:
    """Arguments that overlap can race with each other, so they need one shadow."""
    groups: list[list[_Reach]] = []
    end = 0
    for reach in sorted(reaches):
        if not groups or reach.start >= end:
            groups.append([])
        groups[-1].append(reach)
        end = max(end, reach.stop)
    return groups


class _Shadows:
    """Room for the shadows of global memory, which is used again because fresh pages are dear.

    It is never cleared: the counts go on, so what an earlier launch wrote has an earlier scope.
    """

    def __init__(self) -> None:
        self._room, self._used = aligned_bytes(_SHADOW_ROOM, 0, may_exceed_memory=True), 0
        self.serial, self.epoch = 1, 0

    @staticmethod
    def take() -> _Shadows:
        try:
            return _SPARE_SHADOWS.pop()
        except IndexError:
            return _Shadows()

    def cells(self, size: int) -> Array:
        if self._used + size > len(self._room):
            return aligned_bytes(size, 0, may_exceed_memory=True)
        self._used += size
        return self._room[self._used - size : self._used]

    def give_back(self, epoch: int) -> None:
        self.serial, self.epoch, self._used = self.serial + 1, epoch, 0
        if self.serial < 1 << (63 - BLOCK_BITS - USE_BITS):
            _SPARE_SHADOWS.append(self)


_SPARE_SHADOWS: list[_Shadows] = []


class LoadedKernel:
    def __init__(self, name: str, code: Bytecode, native: NativeCode) -> None:
        self.name, self.code, self.width = name, code, native.width
        addresses = native.addresses([SCHEDULER, *code.keys])
        self._native, self._run = native, _RUN(addresses[SCHEDULER])
        self._words = code.words.copy()
        self._words[code.starts] = np.array([addresses[key] for key in code.keys])[code.words[code.starts]]

        self._regions = np.zeros(len(code.regions) + 1, REGION)
        self._tables: list[Array] = []
        self._sizes = {"shared": 0, "private": 0, "shadow": 0}
        for number, region in enumerate(code.regions):
            base, shadow = self._sizes.get(region.space, 0), self._sizes["shadow"]
            if region.space == "constant":
                self._tables.append(np.frombuffer(region.data, np.uint8))
                base = _address(self._tables[-1])
            elif region.space != "global":
                self._sizes[region.space] += region.size + -region.size % SHARED_ALIGNMENT
            if region.space == "shared":
                self._sizes["shadow"] += _shadow_bytes("shared", region.size, region.unit)
            grain = region.unit.bit_length() - 1
            self._regions[number] = SPACES.index(region.space), base, 0, region.size, shadow, grain

    def launch(self, memory: Memory, blocks: int, arguments: Sequence[int], seed: int) -> None:
        code = self.code
        if len(arguments) != len(code.parameters):
            raise DeviceFault(f"{self.name} takes {len(code.parameters)} arguments, not {len(arguments)}")
        shadows = _Shadows.take()
        regions, words, kept = self._bind(memory, arguments, shadows)
        warps = -(-code.threads // self.width)
        residents = self._residents(min(blocks, _RESIDENT_BLOCKS), warps, kept)
        ready = np.empty(len(residents) * warps, np.int64)
        chance, entry = random.Random(seed), _address(self._words)
        stride = chance.randrange(1, blocks + 1)
        while math.gcd(stride, blocks) > 1:
            stride += 1
        state = dict.fromkeys(LAUNCH.names or (), 0)
        state.update(random=chance.getrandbits(63), position=chance.randrange(blocks), stride=stride)
        state.update(blocks=blocks, threads=code.threads, warps=warps, warp_bytes=code.warp_bytes)
        state.update(private_bytes=self._sizes["private"], entry=entry, body=entry + 8 * code.body)
        state.update(arguments=_address(words), regions=_address(regions), region_count=len(code.regions))
        state.update(residents=_address(residents), resident_count=len(residents), ready=_address(ready))
        state.update(serial=shadows.serial, epoch=shadows.epoch)
        launch = np.array([tuple(state.values())], LAUNCH)
        while not state["fault"] and (state["ready_count"] or not state["started"]):
            self._run(_address(launch))
            state = dict(zip(state, launch.item(), strict=True))
        shadows.give_back(state["epoch"])
        if state["fault"]:
            raise report(self.name, code, entry, state, regions)

    def _bind(
        self, memory: Memory, arguments: Sequence[int], shadows: _Shadows
    ) -> tuple[Array, Array, list[object]]:
        """The regions, the arguments as the kernel sees them, and what must live as long as they do."""
        regions, words = self._regions.copy(), [int(argument) % (1 << 64) for argument in arguments]
        kept: list[object] = []
        reaches = [
            _Reach(*_extent(memory, arguments[position], kept), position, number)
            for position, number in enumerate(self.code.parameters)
            if number is not None
        ]
        for group in _overlapping(reaches):
            base, end = group[0].start // ALIGNMENT * ALIGNMENT, max(reach.stop for reach in group)
            uses = [self.code.regions[reach.region] for reach in group]
            unit, shadow = min(region.unit for region in uses), 0
            if any(region.is_written for region in uses):
                kept.append(cells := shadows.cells(_shadow_bytes("global", end - base, unit)))
                shadow = _address(cells)
            for start, stop, position, number in group:
                grain = unit.bit_length() - 1
                regions[number] = SPACES.index("global"), base, start - base, stop - base, shadow, grain
                words[position] = pointer_into(number, arguments[position] - base) % (1 << 64)
        return regions, np.array(words, np.uint64), kept

    def _residents(self, count: int, warps: int, kept: list[object]) -> Array:
        sizes = {
            "warps": warps * self.code.warp_bytes,
            "private": warps * self.width * self._sizes["private"],
            "shared": self._sizes["shared"],
            "shadow": self._sizes["shadow"],
        }
        residents = np.zeros(count, BLOCK)
        for part, size in sizes.items():
            if size:
                kept.append(room := aligned_bytes(count * size, 0 if part == "shadow" else POISON))
                residents[part] = range(_address(room), _address(room) + count * size, size)
        return residents
