"""Lays a program's steps out as the table that the runner reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from assay.ir.dtypes import I64
from assay.ir.size import Symbol
from assay.kernels.expr import Element
from assay.kernels.steps import Branch, CallPython, Launch, ReadSize, Repeat, RunOnHost, Step
from assay.loops.builder import Builder
from assay.loops.code import ADDRESS, Function
from assay.loops.sizes import emit_size
from assay.runtime import runner
from assay.runtime.frame import FRAME, SELF, Frame, Operand
from assay.runtime.host import HostSteps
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
        self.defined: list[tuple[tuple[Symbol, ...], bool]] = []  # new sizes, and whether memory holds one
        self.first = self._block(steps, runner.DONE)
        self.most_operands = max((len(row.operands) for row in self.rows), default=0)
        self.words = np.zeros(1 + sum(runner.OPERANDS + 3 * len(row.operands) for row in self.rows), np.int64)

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
                scratch = frame.address(Element(step.scratch, 0)) if step.scratch else frame.size(0)
                operands = [
                    frame.size(step.tasks),
                    scratch,
                    *frame.operands((step.scratch_bytes, *step.operands)),
                ]
                return self._row(runner.LAUNCH, [step.function, *operands], then)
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
            case RunOnHost() if step.node.op.defines:
                then = self._define(step.node.op.defines, [], then)
        operands = [(frame.slot(SELF), 0, 0), frame.size(self.host.add(step)), (frame.slot(FRAME), 0, 0)]
        operands += frame.operands(step.operands if isinstance(step, CallPython) else ())
        return self._row(runner.PYTHON, operands, then)

    def _define(self, symbols: tuple[Symbol, ...], source: list[Operand], then: _Row | int) -> _Row:
        self.defined.append((symbols, bool(source)))
        return self._row(f"sizes{len(self.defined)}", [(self.frame.slot(FRAME), 0, 0), *source], then)

    def size_functions(self, target: Target) -> list[Function]:
        """For each step that finds new sizes, one that brings the frame's other sizes up to date."""
        return [self._size_function(target, f"sizes{n}", *new) for n, new in enumerate(self.defined, 1)]

    def _size_function(self, target: Target, name: str, symbols: tuple[Symbol, ...], reads: bool) -> Function:
        b = Builder(target, name, runner.STEP.parameters, runner.STEP.result)
        words, slot = b.load(b.arguments[0], 0, ADDRESS), self.frame.slot
        if reads:
            b.store(words, slot(symbols[0].dim), b.load(b.load(b.arguments[0], 1, ADDRESS), 0, I64))
        for size in self.frame.derived_sizes():
            if not size.symbols.isdisjoint(symbols):
                b.store(
                    words, slot(size), emit_size(b, size, lambda symbol: b.load(words, slot(symbol.dim), I64))
                )
        b.ret(0)
        return b.function

    def fill(self, address_of: Callable[[str], int]) -> None:
        starts: dict[_Row | int, int] = {runner.DONE: runner.DONE, runner.FAILED: runner.FAILED}
        position = 1
        for row in self.rows:
            starts[row] = position
            position += runner.OPERANDS + 3 * len(row.operands)
        words = [starts[self.first]]
        for row in self.rows:
            words += address_of(row.function), starts[row.if_zero], starts[row.otherwise], len(row.operands)
            for operand in row.operands:
                words += (0, 0, address_of(operand)) if isinstance(operand, str) else operand
        self.words[:] = words
