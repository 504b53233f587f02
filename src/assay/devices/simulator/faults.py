"""What the simulator reports."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from assay.devices.device import DeviceFault
from assay.devices.simulator.bytecode import Bytecode
from assay.devices.simulator.state import (
    BLOCK_BITS,
    DISTANCE_BITS,
    THREAD_BITS,
    USE_BITS,
    Fault,
    Use,
    pointer_into,
)
from assay.ir.graph import Array


class OutOfRange(DeviceFault):
    """An access outside the allocation or the array that its pointer came from."""


class Misaligned(DeviceFault):
    """An access whose address is no multiple of its whole width."""


class Uninitialised(DeviceFault):
    """A read of shared memory that no thread of the block has written."""


class DivergentBarrier(DeviceFault):
    """A barrier that only part of a block comes to, or a shuffle or a vote that only part of a warp does."""


class Race(DeviceFault):
    """Two threads use the same bytes, one changes them, and neither a barrier nor atomicity orders them."""


class BadDivision(DeviceFault):
    """An integer division by 0, or of the lowest integer by -1."""


_DONE = {
    Use.READ: "read",
    Use.WRITE: "written",
    Use.ATOMIC_READ: "read atomically",
    Use.ATOMIC_UPDATE: "updated atomically",
}


def report(name: str, code: Bytecode, entry: int, launch: Mapping[str, int], regions: Array) -> DeviceFault:
    """The error for the fault that a launch has noted. `entry` is the address of its bytecode."""
    fault, detail = Fault(launch["fault"]), launch["fault_detail"]
    who = f"in {name}, thread {launch['fault_thread']} of block {launch['fault_block']}"
    place = _instruction(code, launch["fault_at"] - entry)
    if fault is Fault.DIVISION:
        return BadDivision(f"{who} divides by 0, or the lowest integer by -1, in {place}")
    if fault is Fault.PART_OF_WARP:
        return DivergentBarrier(f"{who} comes to {place} without thread {detail} of its warp")
    if fault is Fault.PART_OF_BLOCK:
        other = _instruction(code, launch["fault_pointer"] - entry)
        return DivergentBarrier(f"{who} comes to {place}, but thread {detail} to {other}")

    access = f"{who} uses {_bytes(code, launch['fault_pointer'], regions)} in {place}"
    if fault is Fault.OUT_OF_RANGE:
        return OutOfRange(f"out of range: {access}")
    if fault is Fault.MISALIGNED:
        return Misaligned(f"not aligned to its width: {access}")
    if fault is Fault.UNINITIALISED:
        return Uninitialised(f"uninitialised shared memory: {access}, before the block has written it")
    kind, bits = ("thread", THREAD_BITS) if fault is Fault.RACE_OF_THREADS else ("block", BLOCK_BITS)
    several = (1 << bits) - 1
    number = (detail >> USE_BITS) & several
    others = f"several {kind}s have" if number == several else f"{kind} {number} has"
    done = " and ".join(words for use, words in _DONE.items() if detail & use)
    since = "since the last barrier" if kind == "thread" else "in the same launch"
    return Race(f"race: {access}, and {others} {done} it {since}")


def _instruction(code: Bytecode, distance: int) -> str:
    """Its kind and its number among those of that kind, in the kernel's order."""
    position = int(np.searchsorted(code.starts, distance // 8))
    names = [_kind(code.keys[key]) for key in code.words[code.starts[: position + 1]]]
    return "the kernel's end" if names[-1] == "end" else f"{names[-1]} {names.count(names[-1])}"


def _kind(key: tuple[object, ...]) -> str:
    if key[0] in ("load", "store", "atomic"):
        return f"{key[1]} {key[0]}"
    return {"from_lane": "shuffle", "ballot": "vote", "divide": "division"}.get(str(key[0]), str(key[0]))


def _bytes(code: Bytecode, pointer: int, regions: Array) -> str:
    number = pointer >> DISTANCE_BITS
    if not 0 <= number < len(code.regions):
        return "an address that is far from all memory"
    low, high = int(regions["low"][number]), int(regions["high"][number])
    return f"byte {pointer - pointer_into(number) - low} of {code.regions[number].name} ({high - low} bytes)"
