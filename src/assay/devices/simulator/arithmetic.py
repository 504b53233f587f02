"""Handlers that work on registers alone. Most compute every lane, since an inactive one is never used."""

from __future__ import annotations

from assay.devices.simulator.handler import LANES, Handler, handles
from assay.devices.simulator.state import Fault
from assay.ir.dtypes import DTYPES, I32, I64
from assay.loops.code import Type, Value
from assay.loops.conversion import convert, register_dtype


@handles("pure")
def _pure(h: Handler, op: str, result: str, *dtypes: str) -> None:
    """The op as this CPU does it."""
    target, sources = h.register(), [h.register() for _ in dtypes]
    with h.parts() as part:
        operands = [h.read(source, part, DTYPES[name]) for source, name in zip(sources, dtypes, strict=True)]
        h.write(target, part, h.b.pure(op, Type(DTYPES[result], LANES), *operands))
    h.go_on()


@handles("convert")
def _convert(h: Handler, new: str, old: str) -> None:
    target, source = h.register(), h.register()
    with h.parts() as part:
        x = h.read(source, part, register_dtype(DTYPES[old]))
        has_half = DTYPES[old].is_half or DTYPES[new].is_half
        h.write(target, part, convert(h.b, x, DTYPES[old], DTYPES[new]) if has_half else x.to(DTYPES[new]))
    h.go_on()


@handles("divide")
def _divide(h: Handler, op: str, name: str) -> None:
    b, dtype = h.b, DTYPES[name]
    target, left, right = h.register(), h.register(), h.register()
    with h.parts() as part:
        x, y = h.read(left, part, dtype), h.read(right, part, dtype)
        undefined = y.eq(0)
        if dtype.kind == "i":
            undefined |= y.eq(-1) & x.eq(1 << (dtype.bits - 1))
        guilty = b.bits(undefined & h.active(part)).to(I64)
        with b.when(guilty.ne(0), rare=True):
            h.fail(Fault.DIVISION, part * LANES + b.unary("trailing_zeros", guilty))
        h.write(target, part, b.binary(op, x, b.select(undefined, 1, y)))
    h.go_on()


@handles("byte_dot")
def _byte_dot(h: Handler) -> None:
    """Adds the products of four unsigned bytes with four signed ones."""
    target, sources = h.register(), [h.register() for _ in range(3)]
    with h.parts() as part:
        total, unsigned, signed = (h.read(source, part, I32) for source in sources)
        for bit in range(0, 32, 8):
            total += ((unsigned >> bit) & 0xFF) * ((signed << (24 - bit)) >> 24)
        h.write(target, part, total)
    h.go_on()


@handles("offset")
def _offset(h: Handler, name: str) -> None:
    target, pointer, position, step = h.register(), h.register(), h.register(), h.number()
    with h.parts() as part:
        distance = h.read(position, part, DTYPES[name]).to(I64) << h.b.unary("trailing_zeros", step)
        h.write(target, part, h.read(pointer, part, I64) + distance)
    h.go_on()


@handles("copy")
def _copy(h: Handler, name: str, is_masked: bool) -> None:
    target, source, dtype = h.register(), h.register(), DTYPES[name]
    if is_masked:
        with h.b.when(h.warp["mask"].ne(h.warp["full"])):  # a masked store is slow on some CPUs
            with h.parts() as part:
                new, old = h.read(source, part, dtype), h.read(target, part, dtype)
                h.write(target, part, h.b.select(h.active(part), new, old))
            h.go_on()
    with h.parts() as part:
        h.write(target, part, h.read(source, part, dtype))
    h.go_on()


def _fill(h: Handler, target: Value, scalar: Value) -> None:
    with h.parts() as part:
        h.write(target, part, h.b.splat(scalar, LANES))
    h.go_on()


@handles("constant")
def _constant(h: Handler, name: str) -> None:
    target, bits = h.register(), h.number()
    _fill(h, target, bits.to(DTYPES[name]))


@handles("argument")
def _argument(h: Handler, name: str) -> None:
    target, position = h.register(), h.number()
    _fill(h, target, h.b.load(h.launch().pointer("arguments"), position, I64).to(DTYPES[name]))


@handles("block")
def _block(h: Handler) -> None:
    _fill(h, h.register(), h.block()["number"].to(I32))


@handles("thread")
def _thread(h: Handler) -> None:
    target, first = h.register(), h.warp["first_thread"]
    with h.parts() as part:
        h.write(target, part, h.b.vector(range(LANES), I32) + (first + part * LANES).to(I32))
    h.go_on()
