"""Runs a kernel's stages in NumPy. Kernels are compared with this, and it stands in for a wrong one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np

from assay.check.kernel.attended import attend_bounded
from assay.check.kernel.bounded_sums import combine, contract, contract_inexact
from assay.check.kernel.bounds import Arithmetic, Bounded
from assay.check.kernel.grid import Grid
from assay.check.kernel.lookups import look_up
from assay.check.kernel.ranked import rank
from assay.check.kernel.scattered import scatter
from assay.ir.graph import Array
from assay.ir.size import Symbol
from assay.kernels.expr import (
    Apply,
    Attended,
    Convolution,
    Element,
    Expr,
    Index,
    Literal,
    Lookup,
    Ranked,
    Reduction,
    Scattered,
    postorder,
)
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage
from assay.ops import Elementwise

_MULTIPLY, _MULTIPLY_ADD = Elementwise("multiply"), Elementwise("multiply_add")
_MOST_POINTS_AT_ONCE = 1 << 20
_RESULTS_FOR_EACH_ROW = 64  # about so many share one row of scores


class Memory(Protocol):
    def read(self, element: Element, grid: Grid) -> Bounded: ...

    def write(self, element: Element, grid: Grid, result: Bounded) -> None: ...


def run_stages(kernel: Kernel, sizes: Mapping[Symbol, int], memory: Memory, arithmetic: Arithmetic) -> None:
    with np.errstate(all="ignore"):
        for stage in kernel.stages:
            run = _run_whole if isinstance(stage.value, Ranked | Scattered) else _run_stage
            run(stage, sizes, memory, arithmetic)


def _run_whole(stage: Stage, sizes: Mapping[Symbol, int], memory: Memory, arithmetic: Arithmetic) -> None:
    """Runs a stage in which any result may depend on any point."""
    node, grid = stage.value, Grid.whole(sizes, stage.axes)
    assert isinstance(node, Lookup)
    evaluation, inside = _Evaluation(memory, arithmetic), grid.inside(node.over)
    if 0 in grid.shape or (isinstance(node, Scattered) and 0 in inside.shape):
        return
    body = evaluation.value(node.body, inside)
    operands = [evaluation.value(operand, grid) for operand in node.operands]
    if isinstance(node, Ranked):
        memory.write(stage.target, grid, rank(node, body, operands[0].value, inside.shape))
    else:
        result = scatter(node, body, operands, inside.shape, arithmetic)
        memory.write(stage.target, inside, result)


def _run_stage(stage: Stage, sizes: Mapping[Symbol, int], memory: Memory, arithmetic: Arithmetic) -> None:
    combined = [axis for axis in stage.axes if axis in stage.reduced or axis == stage.scanned]
    whole = Grid.whole(sizes, [axis for axis in stage.axes if axis not in combined])
    inner = [Grid.whole(sizes, node.over).shape for node in stage.reductions if not node.contraction]
    depth = max(map(math.prod, inner), default=1)
    if stage.attention:
        depth *= 1 + math.prod(Grid.whole(sizes, stage.attention.over).shape) // _RESULTS_FOR_EACH_ROW
    elif isinstance(node := stage.contraction, Convolution):
        # Each piece goes through all the weights, so pieces are as large as their windows allow.
        outputs = Grid.whole(sizes, [axis for axis in stage.axes if axis not in node.body.args[0].axes])
        depth *= 1 + math.prod(Grid.whole(sizes, node.over).shape) // max(4 * math.prod(outputs.shape), 1)
    terms = Grid.whole(sizes, combined)
    for grid in _pieces(whole, depth * math.prod(terms.shape)) if 0 not in whole.shape else ():
        if stage.combine is None:
            memory.write(stage.target, grid, _Evaluation(memory, arithmetic).value(stage.value, grid))
            continue
        parts = []
        for piece in [terms] if stage.scanned else _pieces(terms, depth * math.prod(grid.shape)):
            inside = Grid(sizes, {**piece.ranges, **grid.ranges})
            evaluation = _Evaluation(memory, arithmetic)
            parts.append(
                evaluation.combined(stage.combine, stage.value, inside, len(combined), bool(stage.scanned))
            )
        result = parts[0]
        if len(parts) > 1:
            values = np.stack([part.value for part in parts])
            errors = np.stack(
                [np.broadcast_to(p.error if p.error is not None else 0.0, p.value.shape) for p in parts]
            )
            result = combine(
                stage.combine, Bounded(values, errors), stage.value.dtype, arithmetic.whole_numbers
            )
        memory.write(stage.target, inside if stage.scanned else grid, result)


def _pieces(grid: Grid, weight: int) -> Iterator[Grid]:
    """Boxes that cover a grid, each small enough to work on at once if a point stands for `weight`."""
    room = max(_MOST_POINTS_AT_ONCE // max(weight, 1), 1)
    cuts: list[list[range]] = []
    for count in reversed(grid.shape):
        length = max(min(count, room), 1)
        cuts.insert(
            0, [range(start, min(start + length, count)) for start in range(0, max(count, 1), length)]
        )
        room //= length
    return (Grid(grid.sizes, dict(zip(grid.ranges, box, strict=True))) for box in itertools.product(*cuts))


class _Evaluation:
    def __init__(self, memory: Memory, arithmetic: Arithmetic) -> None:
        self.memory, self.arithmetic = memory, arithmetic

    def value(self, root: Expr, grid: Grid) -> Bounded:
        order = list(postorder(root, into_bodies=False))
        last_user = {arg: node for node in order for arg in node.operands}
        known: dict[Expr, Bounded] = {}
        for node in order:
            known[node] = self.compute(node, grid, known)
            for arg in node.operands:
                if last_user[arg] is node:
                    known.pop(arg, None)
        return known[root]

    def compute(self, node: Expr, grid: Grid, known: dict[Expr, Bounded]) -> Bounded:
        if isinstance(node, Literal):
            return Bounded(node.value)
        if isinstance(node, Index):
            return Bounded(grid.offsets(node.offset))
        if isinstance(node, Element):
            shape = [len(steps) if axis in node.axes else 1 for axis, steps in grid.ranges.items()]
            return (
                self.memory.read(node, grid) if 0 not in shape else Bounded(np.zeros(shape, node.dtype.numpy))
            )
        if isinstance(node, Apply):
            return self.arithmetic.apply(
                node.op, [a.dtype for a in node.args], node.dtype, [known[a] for a in node.args]
            )
        if isinstance(node, Lookup):
            inside = grid.inside(node.over)
            return look_up(
                node, self.value(node.body, inside), [known[x] for x in node.operands], inside.shape
            )
        if isinstance(node, Attended):
            inside = grid.inside(node.over)
            scores, values = (self.value(part, inside) for part in node.args)
            return attend_bounded(node, scores, values, inside.shape)
        assert isinstance(node, Reduction)
        inside = grid.inside(node.over)
        if not node.contraction:
            return self.combined(node.kind, node.body, inside, len(node.over))
        a, b = (self.value(factor, inside) for factor in node.body.args)
        over, count = inside.shape[: len(node.over)], len(node.over)

        def terms(x: Array) -> Array:
            return np.broadcast_to(x, over + x.shape[count:]).reshape(math.prod(over), *x.shape[count:])

        is_convolution = isinstance(node, Convolution)
        if is_convolution and a.error is not None:  # its input is an earlier result of a chain
            return contract_inexact(terms(a.value), terms(a.error), terms(b.value), node.dtype)
        return contract(
            terms(a.value), terms(b.value), node.dtype, self.arithmetic.whole_numbers, is_convolution
        )

    def combined(self, kind: str, body: Expr, grid: Grid, count: int, running: bool = False) -> Bounded:
        """`body` combined along the first `count` loops of the grid."""
        if kind == "sum" and body.dtype.is_float and isinstance(body, Apply) and body.op == _MULTIPLY:
            # The kernel may leave these products unrounded.
            body = Apply(
                _MULTIPLY_ADD, body.dtype, *body.args, Literal(np.array(-0.0, body.dtype.numpy), body.dtype)
            )
        kept = tuple(len(steps) if axis in body.axes else 1 for axis, steps in grid.ranges.items())[count:]
        full, flat = grid.shape[:count] + kept, (math.prod(grid.shape[:count]), *kept)
        value, error = (
            None if x is None else np.broadcast_to(x, full).reshape(flat) for x in self.value(body, grid)
        )
        assert value is not None
        return combine(kind, Bounded(value, error), body.dtype, self.arithmetic.whole_numbers, running)
