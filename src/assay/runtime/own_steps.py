"""The steps that are compiled for one program: those that give sizes their values, and short loops.

Each gets the address of the frame as its first operand.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from assay.ir.dtypes import I64
from assay.ir.size import Size, Symbol
from assay.kernels.steps import Count, Launch
from assay.loops.builder import Builder
from assay.loops.code import ADDRESS, Function, Value
from assay.loops.sizes import emit_size
from assay.runtime.frame import FRAME, Frame, Operand
from assay.runtime.runner import FAILED, IS_TIMED, in_parallel
from assay.runtime.signals import SignalWatch
from assay.runtime.threads import TASK, now

# The runner takes longer for a step than a tiny kernel does, so a loop of a few kernels is written out.
_MOST_WRITTEN_OUT = 64
_MOST_TURNS_BETWEEN_LOOKS = 1024  # for signals; a turn may be far quicker than reading the clock


def write_sizes(symbols: tuple[Symbol, ...], frame: Frame, reads: bool, b: Builder) -> None:
    """Follows a step that finds new sizes. If it `reads`, the second operand is the address of the first."""
    words = b.load(b.arguments[0], 0, ADDRESS)
    if reads:
        b.store(words, frame.slot(symbols[0].dim), b.load(b.load(b.arguments[0], 1, ADDRESS), 0, I64))
    _derive_sizes(b, frame, words, symbols)
    b.ret(0)


def write_turn(step: Count, frame: Frame, is_first: bool, b: Builder) -> None:
    """Moves on to the next turn of a loop whose length is the second operand. Gives 0 if there is none."""
    words, length = b.load(b.arguments[0], 0, ADDRESS), b.load(b.arguments[0], 1, I64)
    slot = frame.slot(step.symbol.dim)
    if is_first:
        position = length - 1 if step.reverse else b.constant(0)
    else:
        position = b.load(words, slot, I64) + (-1 if step.reverse else 1)
    b.store(words, slot, position)
    _derive_sizes(b, frame, words, (step.symbol,))
    b.ret(((position >= 0) & (position < length)).to(I64))


def _derive_sizes(b: Builder, frame: Frame, words: Value, changed: Collection[Symbol]) -> None:
    for size in frame.derived_sizes():
        if not size.symbols.isdisjoint(changed):
            value = emit_size(b, size, lambda symbol: b.load(words, frame.slot(symbol.dim), I64))
            b.store(words, frame.slot(size), value)


def is_short_loop(step: Count) -> bool:
    return len(step.body) <= _MOST_WRITTEN_OUT and all(isinstance(inner, Launch) for inner in step.body)


def loop_operands(step: Count, frame: Frame) -> list[Operand]:
    """The frame, the length, and what each launch gets, leaving out the part that changes with the turn."""
    changing = _changing(step, frame, operands := [x for launch in step.body for x in frame.launch(launch)])
    steady = [(first, 0 if second in changing else second, third) for first, second, third in operands]
    return [(frame.slot(FRAME), 0, 0), frame.size(step.length), *steady]


def _changing(step: Count, frame: Frame, operands: list[Operand]) -> dict[int, Size]:
    """The sizes among the operands that depend on the turn, by their words in the frame."""
    used = {second for _, second, _ in operands}
    sizes = ((slot, name) for name, slot in frame.slots.items() if slot in used and isinstance(name, Size))
    changing = {slot: size for slot, size in sizes if step.symbol in size.symbols}
    for symbol in sorted({symbol for size in changing.values() for symbol in size.symbols}, key=repr):
        frame.slot(symbol.dim)
    return changing


def write_loop(step: Count, frame: Frame, table: Value, clocks: Sequence[int], b: Builder) -> None:
    """Runs a whole short loop. The launches take their arguments from where the runner has put them.

    When the table is timed, each launch adds its time to its word of the table in `clocks`.
    """
    (values,) = b.arguments
    words, length = b.load(values, 0, ADDRESS), b.load(values, 1, I64)
    operands = [x for launch in step.body for x in frame.launch(launch)]
    changing = _changing(step, frame, operands)
    steady = {n: b.load(values, n, I64) for n, (_, second, _) in enumerate(operands, 2) if second in changing}
    watch = SignalWatch(b, _MOST_TURNS_BETWEEN_LOOKS)
    is_timed, last = b.load(table, IS_TIMED, I64).ne(0), b.variable(0)
    with b.when(is_timed, rare=True):
        last.set(now(b))
    with b.loop(0, length) as turn:
        watch.count_turn(FAILED)
        position = length - 1 - turn if step.reverse else turn

        def value_of(symbol: Symbol) -> Value:
            return (
                position if symbol == step.symbol else b.load(words, frame.slot(symbol.dim), I64, fixed=True)
            )

        for number, base in steady.items():
            b.store(values, number, base + emit_size(b, changing[operands[number - 2][1]], value_of))
        start = 2
        for launch, clock in zip(step.body, clocks, strict=True):
            task, arguments = (
                Function(launch.function, TASK.parameters, TASK.result),
                b.offset(values, start + 2, I64),
            )
            if launch.tasks == 1:
                status = b.call(task, arguments, 0, 0)
            else:
                status = in_parallel(b, b.address(task), arguments, b.load(values, start, I64), frame.threads)
            with b.when(status.ne(0), rare=True):
                b.ret(status)
            with b.when(is_timed, rare=True):
                b.atomic("add", b.offset(table, clock, I64), (ended := now(b)) - last.get())
                last.set(ended)
            start += len(frame.launch(launch))
    b.ret(0)
