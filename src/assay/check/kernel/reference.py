"""Runs a kernel's stages in NumPy. Kernels are compared with this, and it stands in for a wrong one."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from assay.check.kernel.attended import attend_bounded
from assay.check.kernel.bounded_sums import combine, contract, contract_inexact
from assay.check.kernel.bounds import Arithmetic, Bounded
from assay.check.kernel.lookups import look_up
from assay.check.kernel.ranked import rank
from assay.check.kernel.scattered import scatter
from assay.ir.graph import Array
from assay.ir.size import Dim, Symbol, coefficient, evaluate, terms
from assay.kernels.expr import (
    Apply,
    Attended,
    Buffer,
    Convolution,
    Element,
    Expr,
    Index,
    Literal,
    Lookup,
    Ranked,
    Reduction,
    Scattered,
    extent,
    postorder,
)
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage
from assay.ops import Elementwise

_MULTIPLY, _MULTIPLY_ADD = Elementwise("multiply"), Elementwise("multiply_add")
_MOST_POINTS_AT_ONCE = 1 << 20
_RESULTS_FOR_EACH_ROW = 64  # about so many share one row of scores


class Grid:
    """A range of each open loop. The first loop is the first axis of every array made from it."""

    def __init__(self, sizes: Mapping[Symbol, int], ranges: Mapping[Symbol, range]) -> None:
        self.sizes, self.ranges = sizes, ranges
        self.shape = tuple(map(len, ranges.values()))

    @staticmethod
    def whole(sizes: Mapping[Symbol, int], axes: Sequence[Symbol]) -> Grid:
        return Grid(sizes, {axis: range(evaluate(extent(axis), sizes)) for axis in axes})

    def inside(self, axes: Sequence[Symbol]) -> Grid:
        return Grid(self.sizes, {**Grid.whole(self.sizes, axes).ranges, **self.ranges})

    def offsets(self, dim: Dim) -> Array:
        def atom(part: Any) -> Any:
            if not isinstance(part, Symbol):
                return self.offsets(part.numerator) // np.maximum(self.offsets(part.divisor), 1)
            if part not in self.ranges:
                return self.sizes[part]
            steps = self.ranges[part]
            return np.arange(steps.start, steps.stop).reshape([-1 if a == part else 1 for a in self.ranges])

        parts = (math.prod(map(atom, monomial), start=factor) for monomial, factor in terms(dim).items())
        return np.asarray(sum(parts, np.zeros((1,) * len(self.ranges), np.int64)))

    def strided(self, element: Element) -> tuple[int, list[int], list[int]] | None:
        """The first offset, the shape and the steps, if every loop has a fixed step."""
        steps = [coefficient(element.offset, axis) for axis in self.ranges]
        if None in steps:
            return None
        first = evaluate(
            element.offset, {**self.sizes, **{a: steps.start for a, steps in self.ranges.items()}}
        )
        shape = [len(steps) if axis in element.axes else 1 for axis, steps in self.ranges.items()]
        return first, shape, [evaluate(step or 0, self.sizes) for step in steps]

    def span(self, element: Element) -> tuple[int, int]:
        """The least and the greatest offset."""
        if (layout := self.strided(element)) is None:
            offsets = self.offsets(element.offset)
            return int(offsets.min()), int(offsets.max())
        first, shape, steps = layout
        reaches = [(count - 1) * step for count, step in zip(shape, steps, strict=True)]
        return first + sum(min(r, 0) for r in reaches), first + sum(max(r, 0) for r in reaches)

    def select(self, array: Array, origin: int, element: Element) -> tuple[Array, Any]:
        """An array and a key that pick an element's places from a buffer whose offset 0 is at `origin`."""
        if (layout := self.strided(element)) is None:
            return array, self.offsets(element.offset) + origin
        first, shape, steps = layout
        size = array.itemsize
        raw = array.view(f"u{size}")  # a buffer can't hold bfloat16
        strides = [step * size for step in steps]
        return np.ndarray(shape, raw.dtype, raw, (origin + first) * size, strides).view(array.dtype), ...


class Memory(Protocol):
    def read(self, element: Element, grid: Grid) -> Bounded: ...

    def write(self, element: Element, grid: Grid, result: Bounded) -> None: ...


def accesses(stage: Stage, sizes: Mapping[Symbol, int]) -> Iterator[tuple[Element, Grid]]:
    """Each element that a stage really reads or writes, with the loops that it depends on."""
    for element in (*stage.reads, stage.target):
        grid = Grid.whole(sizes, [axis for axis in stage.all_axes if axis in element.axes])
        if 0 not in grid.shape:
            yield element, grid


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


class StandIn:
    """Runs in place of a kernel. Gets the address of each of `buffers`, then the value of each of `sizes`."""

    def __init__(self, kernel: Kernel, buffers: Sequence[Buffer], sizes: Sequence[Symbol]) -> None:
        self.kernel, self.buffers, self.sizes = kernel, buffers, sizes

    def __call__(self, *operands: int) -> None:
        sizes = dict(zip(self.sizes, operands[len(self.buffers) :], strict=True))
        local = {
            buffer: np.empty(evaluate(buffer.count, sizes), buffer.dtype.numpy)
            for buffer in self.kernel.local
        }
        addresses = dict(zip(self.buffers, operands, strict=False)) | {
            b: x.ctypes.data for b, x in local.items()
        }
        run_stages(self.kernel, sizes, _ProgramMemory(addresses), Arithmetic())


class _ProgramMemory:
    def __init__(self, addresses: Mapping[Buffer, int]) -> None:
        self.addresses = addresses

    def _select(self, element: Element, grid: Grid) -> tuple[Array, Any]:
        (low, high), size = grid.span(element), element.dtype.size
        raw = (ctypes.c_char * (size * (high - low + 1))).from_address(
            self.addresses[element.buffer] + size * low
        )
        return grid.select(np.frombuffer(memoryview(raw), element.dtype.numpy), -low, element)

    def read(self, element: Element, grid: Grid) -> Bounded:
        array, key = self._select(element, grid)
        return Bounded(np.array(array[key]))

    def write(self, element: Element, grid: Grid, result: Bounded) -> None:
        array, key = self._select(element, grid)
        array[key] = result.value
