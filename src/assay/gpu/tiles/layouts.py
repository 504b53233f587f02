"""Copies a factor that tiles would read with a stride in both directions, as they would most filters."""

from __future__ import annotations

from dataclasses import replace

from assay.gpu.tiles.factors import Factor, Group, Problem
from assay.kernels.expr import Buffer, Element, dense_element, points
from assay.kernels.prepared import Prepared
from assay.kernels.stage import Stage
from assay.loops.phase import Machine

_FEWEST_READERS = 256  # rows or columns that use each element, for a copy in each call to pay


def with_dense_factors(problem: Problem, machine: Machine) -> tuple[Problem, list[Stage]]:
    """The problem, and the copies that must run before it. A constant is copied once, when it is built."""
    copies: list[Stage] = []

    def dense(factor: Factor, side: Group, other_side: Group) -> Factor:
        hints, depth, memory = machine.hints, problem.depth.axes, factor.memory
        # The bytes of a word must be neighbours. For all else, either direction will do.
        directions = [depth] if problem.is_packed else [depth, side.axes]
        if factor.overlaps or any(factor.step(axes, hints) == 1 for axes in directions):
            return factor
        assert isinstance(memory, Buffer)
        inner = (*side.axes, *depth) if problem.is_packed else (*depth, *side.axes)
        axes = tuple(axis for axis in (*problem.batch, *inner) if axis in factor.axes)
        source, copy = Element(memory, factor.offset), dense_element(factor.dtype, axes)
        if layout := machine.constant_layout(source, axes):
            return Factor(Prepared(memory, *layout), factor.dtype, copy.offset)
        if points(other_side.axes, hints) < _FEWEST_READERS:
            return factor
        copies.append(Stage(axes, copy, source))
        return Factor(copy.buffer, factor.dtype, copy.offset)

    left = dense(problem.left, problem.rows, problem.columns)
    return replace(problem, left=left, right=dense(problem.right, problem.columns, problem.rows)), copies
