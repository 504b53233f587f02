"""Lets a GPU's matmuls read 16-bit floats where they lie, in place of a float32 copy.

Its tiles pass through registers anyway. With few rows, the copy would take far longer than the product.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from assay.ir.dtypes import F32
from assay.kernels.expr import Apply, Buffer, Element, Expr, Index, Reduction, extent
from assay.kernels.stage import Stage
from assay.kernels.steps import Program, Step, map_blocks
from assay.ops import Convert
from assay.passes.fusion.users import count_users

_WIDEN = Convert(F32)


def absorb_widening(program: Program) -> Program:
    users = count_users(program)

    def absorb(block: Sequence[Step]) -> list[Step]:
        steps: list[Step] = list(block)
        for position, step in enumerate(block):
            if isinstance(step, Stage) and (source := _widened(step)):
                copy = step.target.buffer
                readers = _readers(steps, position + 1, copy, source.buffer, users[copy] - 1)
                for number in readers:
                    steps[number] = _reading(steps[number], step, source)
                steps[position] = None if readers else step
        return [step for step in steps if step is not None]

    return replace(program, steps=map_blocks(program.steps, absorb))


def _widened(stage: Stage) -> Element | None:
    """The source, if the stage fills a buffer with a dense array of 16-bit floats."""
    value = stage.value
    if stage.combine or len(stage.axes) != 1 or not (isinstance(value, Apply) and value.op == _WIDEN):
        return None
    (axis,), (source,) = stage.axes, value.args
    if not isinstance(source, Element) or not source.dtype.is_half:
        return None
    is_whole = stage.target.offset == axis.dim and stage.target.buffer.count == extent(axis)
    return source if is_whole and source.offset - source.start == axis.dim else None


def _readers(steps: Sequence[Step], start: int, copy: Buffer, source: Buffer, count: int) -> list[int]:
    """Where the `count` users of the copy are, if all are matmuls that run before the source may change."""
    found: list[int] = []
    for number in range(start, len(steps)):
        stage = steps[number]
        if len(found) == count or not isinstance(stage, Stage) or stage.target.buffer in (source, copy):
            break
        if reads := {read for read in stage.reads if read.buffer is copy}:
            if type(stage.contraction) is not Reduction or not reads <= {*stage.contraction.body.args}:
                break
            found.append(number)
    return found if len(found) == count else []


def _reading(stage: Stage, widening: Stage, source: Element) -> Stage:
    def leaf(node: Element | Index) -> Expr:
        if isinstance(node, Element) and node.buffer is widening.target.buffer:
            return Apply(_WIDEN, F32, Element(source.buffer, source.start + node.offset))
        return node

    return replace(stage.with_leaves(leaf), nodes=(*widening.nodes, *stage.nodes))
