"""What the schedules of a matmul share: the roles of its axes, where its operands lie, and its epilogue."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from assay.cpu.cutting import block_length
from assay.cpu.finish import with_product
from assay.cpu.rows import emit_subroutine
from assay.cpu.task import CACHE_LINE, PhaseBuilder
from assay.cpu.tile import lanes_of
from assay.cpu.vectorise import body_cost
from assay.ir.size import Dim, Symbol, ceil_divide, coefficient, dense_strides, dot, substitute
from assay.kernels.expr import Buffer, Element, extent, new_axis, points, step_of
from assay.kernels.prepared import Panels
from assay.kernels.stage import Stage
from assay.loops.code import Value
from assay.loops.phase import Machine

_MOST_COPIED_COST = 12
# A tile's first row and column, how many it has of each, and its place among the sums.
_CORNER = _ROW, _COLUMN, _ROWS, _COLUMNS, _TILE = tuple(
    map(Symbol, ("_row", "_column", "_rows", "_columns", "_tile"))
)


@dataclass(frozen=True)
class TileConfig:
    algorithm = "tile"
    rows: int
    vectors: int
    depth: int
    streams: bool = False

    def __str__(self) -> str:
        text = f"register tile of {self.rows} rows by {self.vectors} vectors, {self.depth} deep"
        return f"{text}, streamed weights" if self.streams else text


@dataclass(frozen=True)
class Roles:
    """`a` varies along m and is mostly read in place; `b` varies along n, which fills the lanes."""

    a: Element
    b: Element
    m: Symbol
    n: Symbol
    k: Symbol
    batch: tuple[Symbol, ...]


def panels_of_constant(roles: Roles, width: int, machine: Machine) -> Panels | None:
    """The packed form of `b`, if it is a constant whose layout is known before the program runs."""
    axes = [*(axis for axis in roles.batch if axis in roles.b.axes), roles.k, roles.n]
    layout = machine.constant_layout(roles.b, axes)
    return Panels(roles.b.buffer, *layout, width) if layout else None


class Product:
    """One phase of a matmul, while its loops are written."""

    def __init__(self, stage: Stage, roles: Roles, machine: Machine, config: TileConfig) -> None:
        self.stage, self.roles, self.machine, self.config = stage, roles, machine, config
        self.dtype = roles.a.dtype
        self.width = config.vectors * lanes_of(machine.target, self.dtype)
        self.builder = PhaseBuilder(machine.target)
        self.scope = self.builder.main
        self.b = self.scope.b
        self.m, self.n, self.k = extent(roles.m), extent(roles.n), extent(roles.k)
        self.prepacked = panels_of_constant(roles, self.width, machine)
        self.indices = {axis: Symbol(f"_batch{level}") for level, axis in enumerate(roles.batch)}

    def step(self, element: Element, axis: Symbol) -> Value:
        return self.scope.size(step_of(element, axis))

    def start_of(self, element: Element, along: Symbol, position: Value, k: Value) -> Value:
        inside = {along: 0, self.roles.k: 0} | {axis: index.dim for axis, index in self.indices.items()}
        offset = self.scope.size(substitute(element.offset, inside)) + k * self.step(element, self.roles.k)
        offset += position * self.step(element, along)
        return self.b.offset(self.scope.pointer(element.buffer), offset, self.dtype)

    def source(self, column: Value, k: Value) -> tuple[Value, Value]:
        """Where an element of `b` is before a task packs it, and how far apart the rows are."""
        b, roles = self.b, self.roles
        if self.prepacked is None:
            return self.start_of(roles.b, roles.n, column, k), self.step(roles.b, roles.k)
        *batch, depth, count = self.prepacked.shape
        strides = dense_strides((*batch, ceil_divide(count, self.width) * self.width * depth))[:-1]
        matrix = dot((index.dim for axis, index in self.indices.items() if axis in roles.b.axes), strides)
        inside = column % self.width
        offset = (
            self.scope.size(matrix) + (column - inside) * self.scope.size(depth) + k * self.width + inside
        )
        return b.offset(self.scope.operand(self.prepacked), offset, self.dtype), b.constant(self.width)

    def prepare_epilogue(self, sums: Buffer) -> None:
        """`sums` holds tiles, whose rows are dense."""
        roles, stage = self.roles, self.stage
        # A loop of a few known turns is written out, which for a long epilogue only takes time to compile.
        is_long = body_cost(with_product(stage, stage.target).value) > _MOST_COPIED_COST
        m = new_axis(_ROWS.dim if is_long else block_length(self.m, self.config.rows, _ROWS))
        n = new_axis(block_length(self.n, self.width, _COLUMNS))
        moves: dict[Symbol, Dim] = {roles.m: _ROW.dim + m.dim, roles.n: _COLUMN.dim + n.dim}
        moves |= {axis: index.dim for axis, index in self.indices.items()}
        stage = stage if roles.m in stage.axes else replace(stage, axes=(roles.m, *stage.axes))
        stage = with_product(stage, Element(sums, _TILE.dim + m.dim * self.width + n.dim))
        stage = stage.with_axes(moves, {roles.m: (m,), roles.n: (n,)})
        hints = {**self.machine.hints, _ROWS: self.config.rows, _COLUMNS: self.width}
        parameters = (*self.indices.values(), *_CORNER)
        self.epilogue = emit_subroutine(
            self.builder, stage, parameters, replace(self.machine, hints=hints), 4
        )

    def apply_epilogue(self, row: Value, column: Value, size: tuple[Value, Value], place: Value) -> None:
        self.scope.call(self.epilogue, dict(zip(_CORNER, (row, column, *size, place), strict=True)))

    def prefetch_epilogue(self, row: Value, column: Value, least_bytes: int) -> None:
        """The rows of a tile lie far apart, so no hardware fetches them while the tile is computed."""
        b, roles, machine = self.b, self.roles, self.machine
        for element in dict.fromkeys((self.stage.target, *self.stage.reads)):
            size = element.dtype.size
            is_large = points(element.axes, machine.hints) * size > least_bytes
            if is_large and roles.m in element.axes and coefficient(element.offset, roles.n) == 1:
                offset = substitute(element.offset, {axis: index.dim for axis, index in self.indices.items()})
                for below in range(self.config.rows):
                    first = self.scope.size(offset, {roles.m: row + below, roles.n: column})
                    line = b.offset(self.scope.pointer(element.buffer), first, element.dtype)
                    # The tile before has fetched the line in which this one starts.
                    for byte in range(self.width * size - 1, -1, -CACHE_LINE):
                        b.prefetch(b.offset(line, byte), 2)


class Range(NamedTuple):
    start: Value
    stop: Value

    def size_at(self, first: Value, most: int, whole: Dim) -> Value:
        """The length of the piece from `first` on. A constant, if such pieces divide the `whole` axis."""
        b = first.builder
        return (
            b.constant(most)
            if isinstance(whole, int) and whole % most == 0
            else b.minimum(self.stop - first, most)
        )


def block(number: Value, length: Value | int, end: Value) -> Range:
    return Range(number * length, end.builder.minimum(number * length + length, end))
