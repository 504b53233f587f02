"""The native loop that lets the warps of a few blocks take turns, in a random order and for a random time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from assay.devices.simulator.handler import SIGNATURE
from assay.devices.simulator.state import BLOCK, LAUNCH, WARP, Fault, Record, Stop, draw
from assay.ir.dtypes import I64, U64
from assay.loops.builder import Builder, null
from assay.loops.code import ADDRESS, POINTER, Function, Value
from assay.target import Target

_TURNS = 1 << 14  # between returns to Python, so that Ctrl-C can end a kernel that never would


def scheduler(target: Target, name: str, width: int) -> Function:
    """It takes a `LAUNCH`. Call it again while warps are ready and there is no fault."""
    b = Builder(target, name, (POINTER,))
    launch, start = Record(b, LAUNCH, b.arguments[0]), _starter(target, width)
    with b.when(launch["started"].eq(0)), b.loop(0, launch["resident_count"]) as resident:
        b.call(start, launch.address, b.offset(launch.pointer("residents"), resident * BLOCK.itemsize))
    with b.loop(0, _TURNS, breaks=True):
        count, ready = launch["ready_count"], launch.pointer("ready")
        b.break_if(count.eq(0))
        position = (draw(launch) * count) >> 31
        warp = Record(b, WARP, b.load(ready, position, ADDRESS))
        warp["fuel"] = b.constant(1) << (draw(launch) & 7)
        _run(b, warp)
        stop = warp["stop"]
        b.break_if(stop.eq(Stop.FAULT))
        with b.when(stop.ne(Stop.TURN)):
            launch["ready_count"] = count - 1
            b.store(ready, position, b.load(ready, count - 1, ADDRESS))
            _arrive(b, launch, warp, start)
    return b.function


def _run(b: Builder, warp: Record) -> None:
    upcoming = b.variable(warp.pointer("next"))
    with b.repeat():
        instruction = upcoming.get()
        following = b.call(SIGNATURE, instruction, warp.address, through=b.load(instruction, 0, ADDRESS))
        b.break_if(following.eq(null(b)))
        upcoming.set(following)


def _arrive(b: Builder, launch: Record, warp: Record, start: Function) -> None:
    """At a barrier, or at the end, which counts as one more: all warps must come to the same."""
    block = warp.follow("block", BLOCK)
    with b.when(block["waiting"].eq(0)):
        block["waits_at"], block["waiter"] = warp["next"], warp["first_thread"]
    with b.when(block["waits_at"].ne(warp["next"]), rare=True):
        launch["fault"], launch["fault_block"] = Fault.PART_OF_BLOCK, block["number"]
        launch["fault_at"], launch["fault_thread"] = warp["next"] - 8, warp["first_thread"]
        launch["fault_pointer"], launch["fault_detail"] = block["waits_at"] - 8, block["waiter"]
        b.ret()
    block["waiting"] = waiting = block["waiting"] + 1
    with b.when(waiting.eq(launch["warps"])):
        with b.when(warp["stop"].eq(Stop.BARRIER)), _released(b, launch, block):
            pass
        with b.otherwise(), b.when(launch["started"] < launch["blocks"]):
            b.call(start, launch.address, block.address)


@contextmanager
def _released(b: Builder, launch: Record, block: Record) -> Iterator[tuple[Value, Record]]:
    """Begins an epoch, and makes each warp of the block ready."""
    launch["epoch"] = block["epoch"] = launch["epoch"] + 1
    block["waiting"] = 0
    count = launch["ready_count"]
    launch["ready_count"] = count + launch["warps"]
    with b.loop(0, launch["warps"]) as number:
        address = b.offset(block.pointer("warps"), number * launch["warp_bytes"])
        b.store(launch.pointer("ready"), count + number, address)
        yield number, Record(b, WARP, address)


def _starter(target: Target, width: int) -> Function:
    b = Builder(target, "start_block", (POINTER, POINTER))
    launch, block = Record(b, LAUNCH, b.arguments[0]), Record(b, BLOCK, b.arguments[1])
    # A block finds the constants that the one before it left in the registers.
    entry = b.select(block["epoch"].eq(0), launch["entry"], launch["body"])
    launch["started"] += 1
    launch["position"] = block["number"] = (launch["position"] + launch["stride"]) % launch["blocks"]
    with _released(b, launch, block) as (number, warp):
        first = number * width
        threads = b.minimum(launch["threads"] - first, width)
        warp["mask"] = warp["full"] = (b.constant(-1, U64) >> (64 - threads).to(U64)).to(I64)
        warp["next"], warp["first_thread"] = entry, first
        warp["launch"], warp["block"] = launch.address, block.address
        warp["private"] = block["private"] + first * launch["private_bytes"]
    block["first_epoch"] = block["epoch"]
    return b.function
