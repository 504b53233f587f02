"""Copies of a convolution's operands, for the algorithms that need whole vectors along one axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from assay.cpu.rows import stage_phases
from assay.cpu.task import Scope
from assay.ir.size import Dim, Symbol, substitute
from assay.kernels.expr import Element, dense_element, points, step_of
from assay.kernels.prepared import Prepared
from assay.kernels.stage import Stage
from assay.loops.code import Value
from assay.loops.phase import Argument, Machine, Phase

_CYCLES_TO_COPY = 0.7  # for each element, with the transposing and the way to memory and back


class DenseAlong:
    """An operand whose steps along `axis` are 1: the element itself if they are, and else a copy."""

    def __init__(self, source: Element, axis: Symbol, order: Sequence[Symbol], machine: Machine) -> None:
        """`order` lists the source's axes as a copy should have them."""
        self.source, self.machine = source, machine
        self.axes = (*(other for other in order if other in source.axes and other != axis), axis)
        is_dense = step_of(source, axis) == 1 or axis.extent == 1
        self.element = source if is_dense else dense_element(source.dtype, self.axes)
        layout = None if is_dense else machine.constant_layout(source, self.axes)
        self.argument: Argument = Prepared(source.buffer, *layout) if layout else self.element.buffer
        self.is_copied = not is_dense and not layout

    @property
    def cycles(self) -> float:
        return self.is_copied * _CYCLES_TO_COPY * points(self.axes, self.machine.hints)

    def start(self, scope: Scope, moves: Mapping[Symbol, Dim]) -> Value:
        """The address of the element at which some axes have these values, and the others 0."""
        offset = substitute(self.element.offset, {**dict.fromkeys(self.element.axes, 0), **moves})
        return scope.b.offset(scope.operand(self.argument), scope.size(offset), self.element.dtype)

    def phases(self) -> list[Phase]:
        return (
            stage_phases([Stage(self.axes, self.element, self.source)], self.machine)
            if self.is_copied
            else []
        )
