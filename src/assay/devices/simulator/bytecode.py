"""A kernel as the simulator keeps it, and the assembler that gives registers their places."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from assay.devices.simulator.handler import Key
from assay.devices.simulator.state import FIRST_REGISTER
from assay.ir.dtypes import BOOL, DType
from assay.ir.graph import Array


@dataclass
class Region:
    """What one of a kernel's pointers leads to. The size of an argument's is known only at the launch."""

    space: str
    name: str
    size: int = 0
    data: bytes = b""
    unit: int = 1 << 30  # the most bytes that every access covers whole
    is_written: bool = False


@dataclass(frozen=True)
class Bytecode:
    threads: int
    keys: tuple[Key, ...]
    words: Array  # an instruction begins with the position of its handler's key
    starts: Array
    body: int  # the words before it fill the constants
    warp_bytes: int
    regions: tuple[Region, ...]
    parameters: tuple[int | None, ...]  # the region of each that is a pointer


class Assembler:
    """Registers and labels are numbers. A register lives from its declaration to its last use."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._sizes: list[int] = []
        self._births: list[int] = []
        self._deaths: list[int] = []
        self._constants: list[tuple[Key, int, tuple[int, ...]]] = []
        self._instructions: list[tuple[Key, tuple[int, ...], tuple[int, ...]]] = []
        self._jumps: dict[int, int] = {}
        self._loops: list[tuple[int, int]] = []

    @property
    def here(self) -> int:
        return len(self._instructions)

    def register(self, dtype: DType) -> int:
        self._sizes.append(8 if dtype is BOOL else dtype.size * self.width)
        self._births.append(len(self._instructions))
        self._deaths.append(len(self._instructions))
        return len(self._sizes) - 1

    def constant(self, key: Key, dtype: DType, *numbers: int) -> int:
        """A register that is the same in every block."""
        register = self.register(dtype)
        self._births[register] = -1
        self._constants.append((key, register, numbers))
        return register

    def emit(self, key: Key, *registers: int, numbers: tuple[int, ...] = ()) -> int:
        position, deaths = len(self._instructions), self._deaths
        for register in registers:
            deaths[register] = position
        self._instructions.append((key, registers, numbers))
        return position

    def jump(self, source: int, target: int) -> None:
        """Gives an instruction its last operand, a label."""
        self._jumps[source] = target
        if target <= source:
            self._loops.append((target, source))

    def _places(self) -> tuple[list[int], int]:
        """Registers share room, or a warp's would not stay in cache."""
        births, deaths = np.array(self._births, np.int64), np.array(self._deaths, np.int64)
        for head, tail in self._loops:
            deaths[(births < head) & (deaths >= head) & (deaths < tail)] = tail
        deaths[births < 0] = self.here + 1
        count = len(births)
        # At one instruction births come first, so that a result never overlaps an operand.
        events = np.argsort(np.concatenate([2 * births, 2 * deaths + 1]), kind="stable").tolist()
        places, end, sizes = [0] * count, FIRST_REGISTER, self._sizes
        vacant: dict[int, list[int]] = {size: [] for size in set(sizes)}
        for event in events:
            if event >= count:
                vacant[sizes[event - count]].append(places[event - count])
            elif vacant[sizes[event]]:
                places[event] = vacant[sizes[event]].pop()
            else:
                places[event] = end + -end % min(sizes[event], 64)
                end = places[event] + sizes[event]
        return places, end + -end % 64

    def finish(self, threads: int, regions: list[Region], parameters: list[int | None]) -> Bytecode:
        places, warp_bytes = self._places()
        keys: dict[Key, int] = {}
        words: list[int] = []
        starts: list[int] = []
        constants = [(key, (register,), numbers) for key, register, numbers in self._constants]
        skip, jumps = len(constants), self._jumps
        for position, (key, registers, numbers) in enumerate(constants + self._instructions, -skip):
            starts.append(len(words))
            words.append(keys.setdefault(key, len(keys)))
            words += [places[register] for register in registers]
            words += (0,) if position in jumps else numbers
        for source, target in jumps.items():
            words[starts[skip + source + 1] - 1] = starts[skip + target] - starts[skip + source]
        code = np.array(words, np.int64), np.array(starts, np.int64), starts[skip]
        return Bytecode(threads, tuple(keys), *code, warp_bytes, tuple(regions), tuple(parameters))
