"""Handlers for branches, loops, barriers and what a warp does together.

Threads that take no part in a statement wait as bits in a register, and join the mask again at its end. So
the mask says exactly which threads have come to a barrier.
"""

from __future__ import annotations

from assay.devices.simulator.handler import Handler, handles
from assay.devices.simulator.state import Fault, Stop
from assay.ir.dtypes import DTYPES, I32, I64
from assay.loops.code import Value


def _bits(h: Handler, register: Value) -> Value:
    return h.b.load(register, 0, I64)


def _go_on_with(h: Handler, mask: Value, if_none: Value) -> None:
    h.warp["mask"] = mask
    with h.b.when(mask.eq(0)):
        h.go_on(if_none)
    h.go_on()


@handles("branch")
def _branch(h: Handler) -> None:
    waiting, condition, other = h.register(), _bits(h, h.register()), h.label()
    mask = h.warp["mask"]
    h.b.store(waiting, 0, mask & ~condition)
    _go_on_with(h, mask & condition, other)


@handles("otherwise")
def _otherwise(h: Handler) -> None:
    waiting, end = h.register(), h.label()
    others = _bits(h, waiting)
    h.b.store(waiting, 0, h.warp["mask"])
    _go_on_with(h, others, end)


@handles("open")
def _open(h: Handler) -> None:
    h.b.store(h.register(), 0, h.b.constant(0))
    h.go_on()


@handles("leave")
def _leave(h: Handler) -> None:
    """A `break` or a `return`."""
    waiting = h.register()
    h.b.store(waiting, 0, _bits(h, waiting) | h.warp["mask"])
    h.warp["mask"] = 0
    h.go_on()


@handles("join")
def _join(h: Handler) -> None:
    h.warp["mask"] |= _bits(h, h.register())
    h.go_on()


@handles("again")
def _again(h: Handler) -> None:
    head = h.label()
    with h.b.when(h.warp["mask"].ne(0)):
        h.go_on(head, may_give_way=True)
    h.go_on()


@handles("count")
def _count(h: Handler, name: str, is_first: bool) -> None:
    """Starts or advances a loop's index. Threads whose index has reached the stop wait."""
    b, dtype = h.b, DTYPES[name]
    waiting, index, change, stop, label = h.register(), h.register(), h.register(), h.register(), h.label()
    inside = b.variable(0)
    with h.parts() as part:
        new = h.read(change, part, dtype)
        new = new if is_first else new + h.read(index, part, dtype)
        h.write(index, part, new)
        inside.set(inside.get() | b.bits(new < h.read(stop, part, dtype)).to(I64) << (part * new.lanes))
    before = h.warp["mask"]
    mask = before & inside.get()
    b.store(waiting, 0, before ^ mask if is_first else _bits(h, waiting) | (before ^ mask))
    if is_first:
        return _go_on_with(h, mask, label)
    h.warp["mask"] = mask
    with b.when(mask.ne(0)):
        h.go_on(label, may_give_way=True)
    h.go_on()


def _need_whole_warp(h: Handler) -> None:
    mask = h.warp["mask"]
    with h.b.when(mask.eq(0)):
        h.go_on()
    missing = h.warp["full"] & ~mask
    with h.b.when(missing.ne(0), rare=True):
        lane, other = (h.b.unary("trailing_zeros", bits) for bits in (mask, missing))
        h.fail(Fault.PART_OF_WARP, lane, detail=h.warp["first_thread"] + other)


@handles("barrier")
def _barrier(h: Handler) -> None:
    _need_whole_warp(h)
    h.stop(Stop.BARRIER, h.following())


@handles("end")
def _end(h: Handler) -> None:
    h.stop(Stop.END, h.following())


@handles("from_lane")
def _from_lane(h: Handler, name: str) -> None:
    """Like both makers' hardware, it uses only the low bits of the lane's number."""
    b, target, source, lanes = h.b, h.register(), h.register(), h.register()
    _need_whole_warp(h)
    with b.loop(0, h.width) as lane:
        b.store(target, lane, b.load(source, b.load(lanes, lane, I32) & (h.width - 1), DTYPES[name]))
    h.go_on()


@handles("ballot")
def _ballot(h: Handler) -> None:
    target, flags = h.register(), h.register()
    _need_whole_warp(h)
    votes = _bits(h, flags) & h.warp["mask"]
    with h.b.loop(0, h.width) as lane:
        h.b.store(target, lane, votes)
    h.go_on()
