"""Lays a program's steps out as the table that the runner reads."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from assay.ir.size import Symbol
from assay.kernels.expr import Element
from assay.kernels.steps import (
    Branch,
    CallNative,
    CallPython,
    Count,
    Launch,
    ReadSize,
    Repeat,
    RunOnHost,
    Step,
)
from assay.loops.builder import Builder
from assay.loops.code import Function
from assay.ops import Exchange, NativeCall
from assay.runtime import runner
from assay.runtime.frame import FRAME, SELF, Frame, Operand
from assay.runtime.host import HostSteps
from assay.runtime.own_steps import is_short_loop, loop_operands, write_loop, write_sizes, write_turn
from assay.runtime.stopwatch import Stopwatch
from assay.target import Target


@dataclass(eq=False)
class _Row:
    function: str
    operands: Sequence[Operand | str]  # a name stands for that function's address
    if_zero: _Row | int
    otherwise: _Row | int = runner.FAILED


class Table:
    symbol = "step_table"

    def __init__(self, steps: Sequence[Step], frame: Frame, host: HostSteps) -> None:
        self.frame, self.host = frame, host
        self.rows: list[_Row] = []
        self._writers: dict[str, Callable[[Builder], None]] = {}
        self.first = self._block(steps, runner.DONE)
        self.most_operands = max((len(row.operands) for row in self.rows), default=0)
        self._starts: dict[_Row | int, int] = {runner.DONE: runner.DONE, runner.FAILED: runner.FAILED}
        position = runner.ROWS
        for row in self.rows:
            self._starts[row] = position
            position += runner.OPERANDS + 3 * len(row.operands)
        self.words = np.zeros(position, np.int64)

    def _block(self, steps: Sequence[Step], then: _Row | int) -> _Row | int:
        for step in reversed(steps):
            then = self._step(step, then)
        return then

    def _row(
        self,
        function: str,
        operands: Sequence[Operand | str],
        if_zero: _Row | int,
        otherwise: _Row | int = runner.FAILED,
    ) -> _Row:
        self.rows.append(_Row(function, operands, if_zero, otherwise))
        return self.rows[-1]

    def _step(self, step: Step, then: _Row | int) -> _Row:
        frame = self.frame
        match step:
            case Launch():
                return self._row(runner.LAUNCH, [step.function, *frame.launch(step)], then)
            case CallNative():
                node = step.node
                assert isinstance(node.op, NativeCall)
                places = [Element(buffer, 0) for buffer in step.buffers]
                dims = [dim for value in (*node.inputs, *node.outputs) for dim in value.shape]
                operands = frame.operands(
                    (
                        ctypes.addressof(node.op.function.words),
                        Element(step.status, 0),
                        len(places),
                        len(dims),
                        *places,
                        *dims,
                    )
                )
                return self._row(runner.NATIVE, operands, then, self._python(step, runner.FAILED))
            case Count() if is_short_loop(step):
                operands = loop_operands(step, frame)
                # No row leads to these. They only hold the times of the launches in the loop.
                clocks = [
                    self._row(runner.LAUNCH, [x.function], then)
                    for x in reversed(step.body)
                    if isinstance(x, Launch)
                ]
                return self._row(
                    self._function(partial(self._write_loop, step, clocks[::-1])), operands, then
                )
            case Count():
                own = [(frame.slot(FRAME), 0, 0), frame.size(step.length)]
                frame.slot(step.symbol.dim)
                turn = self._row(self._function(partial(write_turn, step, frame, False)), own, then)
                turn.otherwise = body = self._block(step.body, turn)
                return self._row(self._function(partial(write_turn, step, frame, True)), own, then, body)
            case Branch():
                branches = self._block(step.if_false, then), self._block(step.if_true, then)
                return self._row(runner.TEST, [frame.address(Element(step.flag, 0))], *branches)
            case Repeat():
                test = self._row(runner.TEST, [frame.address(Element(step.flag, 0))], then)
                start = self._block(step.test, test)
                test.otherwise = self._block(step.body, start)
                assert isinstance(start, _Row)
                return start
            case ReadSize():
                return self._define((step.symbol,), [frame.address(Element(step.source, 0))], then)
            case RunOnHost() if isinstance(step.node.op, Exchange):
                return self._exchange(step, step.node.op.function, then)
            case RunOnHost() if step.node.op.defines:
                then = self._define(step.node.op.defines, [], then)
        return self._python(step, then)

    def _exchange(self, step: RunOnHost, function: Any, then: _Row | int) -> _Row:
        """A check wraps the function, and has a flag that is set while it must hear of the calls."""
        frame, own = self.frame, getattr(function, "__wrapped__", function)
        places = [Element(place.buffer, 0) for place in (*step.inputs, *step.outputs)]
        failure = self._python(CallPython(own.raise_failure, ()), runner.FAILED)
        native = self._row(runner.EXCHANGE, frame.operands((own.words.ctypes.data, *places)), then, failure)
        # Made in any case, since an image is linked both with a check and without.
        heard = self._python(step, then)
        if own is function:
            return native
        return self._row(runner.TEST, [frame.size(ctypes.addressof(function.is_heard))], native, heard)

    def _python(self, step: Step, then: _Row | int) -> _Row:
        frame = self.frame
        operands = [(frame.slot(SELF), 0, 0), frame.size(self.host.add(step)), (frame.slot(FRAME), 0, 0)]
        operands += frame.operands(step.operands if isinstance(step, CallPython) else ())
        return self._row(runner.PYTHON, operands, then)

    def _define(self, symbols: tuple[Symbol, ...], source: list[Operand], then: _Row | int) -> _Row:
        function = self._function(partial(write_sizes, symbols, self.frame, bool(source)))
        return self._row(function, [(self.frame.slot(FRAME), 0, 0), *source], then)

    def _function(self, write: Callable[[Builder], None]) -> str:
        self._writers[name := f"step{len(self._writers)}"] = write
        return name

    def _write_loop(self, step: Count, clocks: Sequence[_Row], b: Builder) -> None:
        words = [self._starts[row] + runner.NANOSECONDS for row in clocks]
        write_loop(step, self.frame, b.address(self.symbol), words, b)

    def own_functions(self, target: Target) -> list[Function]:
        """The steps that only this program has. They are written last, when the frame has all its words."""
        functions = []
        for name, write in self._writers.items():
            write(b := Builder(target, name, runner.STEP.parameters, runner.STEP.result))
            functions.append(b.function)
        return functions

    def fill(self, address_of: Callable[[str], int]) -> Stopwatch:
        """Writes the words, and gives what times the launches among them."""
        starts = self._starts
        words = [starts[self.first], 0]
        for row in self.rows:
            words += (
                address_of(row.function),
                starts[row.if_zero],
                starts[row.otherwise],
                0,
                len(row.operands),
            )
            for operand in row.operands:
                words += (0, 0, address_of(operand)) if isinstance(operand, str) else operand
        self.words[:] = words
        # Rows are made from the last step back.
        launches = [(str(row.operands[0]), starts[row]) for row in self.rows if row.function == runner.LAUNCH]
        return Stopwatch(self.words, launches[::-1])
