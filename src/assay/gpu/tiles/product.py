"""Matmuls and convolutions in tiles: each block takes one tile of the result through the depth."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from assay.gpu.launch import LaunchBuilder, are_narrow, divide, largest
from assay.gpu.rows import stage_phases
from assay.gpu.tiles.factors import BYTES_IN_WORD, WIDEST, Factor, Group, Problem, problem_of
from assay.gpu.tiles.finish import Epilogue
from assay.gpu.tiles.layouts import with_dense_factors
from assay.gpu.tiles.parts import PARTS, Cut, count_parts, cut, span_of_part
from assay.gpu.tiles.places import block_indices
from assay.gpu.tiles.staging import Route, Staging, route, stream
from assay.gpu.tiles.tile import LONGEST_CHAIN, Subtotals, Sums, Tile, share_registers
from assay.ir.dtypes import I8
from assay.ir.size import Dim, ceil_divide, estimate, product
from assay.kernels.expr import extent
from assay.kernels.kernel import Kernel
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

_WIDE_TILES = (
    Tile(128, 128, 8, 8, 8),
    Tile(64, 128, 8, 8, 8),
    Tile(64, 64, 16, 8, 4),
    Tile(64, 64, 16, 4, 4),
    Tile(32, 128, 16, 4, 8),
    Tile(32, 64, 16, 4, 4),
    Tile(32, 32, 16, 4, 4),
    Tile(16, 128, 16, 4, 4),
    Tile(16, 16, 16, 2, 2),
    Tile(8, 128, 16, 2, 4),
    Tile(4, 128, 16, 4, 1),
    Tile(1, 128, 16, 1, 1),
)
_TURNED = (Tile(x.columns, x.rows, x.depth, x.thread_columns, x.thread_rows) for x in _WIDE_TILES)
TILES = (*_WIDE_TILES, *(tile for tile in _TURNED if tile.rows != tile.columns))
_SHALLOW = 8  # the depth for 8-byte elements, and wherever more would take too many registers
# In a thread. The estimate of registers may be a quarter short.
_MOST_SUM_BYTES, _MOST_REGISTERS, _LEAN_ESTIMATE, _OTHER_REGISTERS = 256, 184, 160, 32
_CANDIDATES = 5
_ABREAST = 8  # threads; a warp then reads 128 bytes of one slice and 64 of the other

# A sum is cut while the result has too few squares of this side to fill a GPU. No card's size enters.
_SQUARE, _WANTED_SQUARES, _SHORTEST_PART, _THIN = 64, 512, 96, 16
_PART_UNIT = 64  # terms; every tile's slices divide it, so all tiles add in one order

# Of one multiprocessor: lanes that start an instruction in each cycle, and bytes that come from its cache.
_LANES, _BYTES_IN_CYCLE = 128, 24
_LATENCY, _BARRIER = 500, 150  # cycles
_MOST_THREADS = 1024


@dataclass(frozen=True)
class TileConfig:
    algorithm = "tile"
    tile: Tile

    def __str__(self) -> str:
        return f"tiles of {self.tile}"


def tile_configs(problem: Problem, machine: Machine) -> list[TileConfig]:
    """Best first."""
    size, (problem, _) = problem.node.dtype.size, with_dense_factors(problem, machine)
    parts, cycles = estimate(_parts(problem, machine), machine.hints), {}
    for deep in (x for x in TILES if x.thread_rows * x.thread_columns * size <= _MOST_SUM_BYTES):
        for tile in [deep] * (size == 4) + [replace(deep, depth=_SHALLOW)]:
            routes = _routes(problem, tile, machine)
            if (registers := _registers(tile, routes, machine)) <= _MOST_REGISTERS:
                cycles[tile] = _cycles(problem, tile, routes, parts, registers, machine)
                break
    return [*map(TileConfig, sorted(cycles, key=cycles.__getitem__)[:_CANDIDATES])]


def _registers(tile: Tile, routes: Sequence[Route], machine: Machine) -> int:
    """A thread's sums, its factors for two steps, and for each of its slots the words and where they are."""
    size = routes[0].dtype.size // 4
    total = (tile.thread_rows * tile.thread_columns + 2 * (tile.thread_rows + tile.thread_columns)) * size
    for way in routes:
        indices = sum(1 if are_narrow([dim], machine.fixed) else 3 for dim in way.factor.dims)
        total += way.slots * (way.words * size + indices)
    return total + _OTHER_REGISTERS


def _cycles(
    problem: Problem, tile: Tile, routes: Sequence[Route], parts: int, registers: int, machine: Machine
) -> float:
    """Of the busiest multiprocessor, which is bound by its instructions, its cache, or waits for memory."""
    target, hints, size = machine.gpu, machine.hints, problem.node.dtype.size
    blocks = estimate(product(_grid(problem, tile)), hints) * parts
    blocks = max(math.ceil(blocks / target.multiprocessors), 1)
    together = min(target.block_registers // registers, _MOST_THREADS) // tile.threads
    slices = math.ceil(estimate(problem.depth.size, hints) / parts / (tile.depth * routes[0].pack))
    products = tile.thread_rows * tile.thread_columns * size / 4
    # Shared memory gives a quarter as many words in a cycle as there are lanes, and each serves two threads.
    reads = (tile.thread_rows + tile.thread_columns) * size / 4
    moves = sum(way.slots * (6 + 4 * len(way.factor.limits) + way.words) + 10 for way in routes)
    instructions = tile.depth * max(products + reads / 4, 2.5 * reads) + moves
    cached = (tile.rows + tile.columns) * tile.depth * size / _BYTES_IN_CYCLE
    idle = _BARRIER / min(blocks, together) ** 2  # only another block fills the gap at a barrier
    busy = blocks * (max(instructions * tile.threads / _LANES, cached) + idle)
    return (slices + 1) * max(busy, math.ceil(blocks / together) * (_LATENCY + instructions))


def _parts(problem: Problem, machine: Machine) -> Dim:
    sides = problem.rows.size, problem.columns.size
    squares = product((*map(extent, problem.batch), *(ceil_divide(side, _SQUARE) for side in sides)))
    # A thin product waits for memory, so it needs more loads under way, and its partial sums are few.
    is_thin = min(estimate(side, machine.hints) for side in sides) <= _THIN
    return count_parts(problem.depth.size, _SHORTEST_PART, squares, _WANTED_SQUARES << is_thin, machine)


def _grid(problem: Problem, tile: Tile) -> tuple[Dim, ...]:
    tiles = ceil_divide(problem.rows.size, tile.rows), ceil_divide(problem.columns.size, tile.columns)
    return *map(extent, problem.batch), *tiles


def _routes(problem: Problem, tile: Tile, machine: Machine) -> list[Route]:
    def way(factor: Factor, side: Group, width: int) -> Route:
        groups, shape = (side, problem.depth), (width, tile.depth)
        return route(factor, groups, problem.tile_dtype, shape, tile.threads, machine.hints)

    return [way(problem.left, problem.rows, tile.rows), way(problem.right, problem.columns, tile.columns)]


def schedule_tiles(kernel: Kernel, machine: Machine, config: TileConfig) -> list[Phase]:
    problem, copies = with_dense_factors(problem_of(kernel.stages[0], machine.hints), machine)
    pieces = cut(problem.stage, problem.node, _parts(problem, machine))
    tiles = _tiles(problem, config.tile, pieces, machine)
    return [*stage_phases(copies, machine), tiles, *pieces.last_phases(machine)]


def _tiles(problem: Problem, tile: Tile, pieces: Cut, machine: Machine) -> Phase:
    launch = LaunchBuilder(machine, tile.threads, pieces.choices)
    b, dtype, groups = launch.b, problem.node.dtype, (problem.rows, problem.columns)
    routes = _routes(problem, tile, machine)
    share_registers(launch, problem.stage, _registers(tile, routes, machine) <= _LEAN_ESTIMATE)
    grid = (PARTS.dim if pieces.part else 1, *_grid(problem, tile))
    part, *at, row, column = block_indices(launch, grid)
    batch = dict(zip(problem.batch, at, strict=True)) | ({pieces.part: part} if pieces.part else {})
    corner = (
        row.to(launch.index_dtype(problem.rows.size)) * tile.rows,
        column.to(launch.index_dtype(problem.columns.size)) * tile.columns,
    )
    first, terms = span_of_part(launch, problem.depth.size, part, _PART_UNIT)
    length = tile.depth * (BYTES_IN_WORD if problem.is_packed else 1)
    slices = divide(terms + (length - 1), b.constant(length, terms.dtype))

    left, right = (
        Staging(launch, way, b.shared_array(way.size), batch, (start, first))
        for way, start in zip(routes, corner, strict=True)
    )
    sums = Sums(launch, tile, dtype, _ABREAST, WIDEST // dtype.size)
    longest = largest(problem.depth.size, launch.bounds)
    if isinstance(pieces.count, int):
        longest = -(-longest // (_PART_UNIT * pieces.count)) * _PART_UNIT
    subtotals = Subtotals(sums, tile, slices) if dtype.is_float and longest > LONGEST_CHAIN else None
    signed_bytes = "" if not problem.is_packed else "left" if problem.left.dtype is I8 else "right"

    def use(number: Value, half: Value) -> None:
        sums.add_products(
            left.lines(half, sums.rows.first), right.lines(half, sums.columns.first), signed_bytes
        )
        if subtotals:
            subtotals.after_slice(number)

    stream(launch, (left, right), slices, use)
    rows = subtotals.completed(sums.take_rows()) if subtotals else sums.take_rows()
    Epilogue(launch, pieces.stage, problem.node, groups, sums).finish(batch, corner, rows)
    return launch.finish(product(grid))
