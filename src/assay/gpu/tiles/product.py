"""Matmuls and convolutions in tiles: each block takes one tile of the result through the depth."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from assay.gpu.launch import LaunchBuilder, divide, largest
from assay.gpu.tiles.factors import BYTES_IN_WORD, WIDEST, Problem
from assay.gpu.tiles.finish import Epilogue
from assay.gpu.tiles.layouts import with_dense_factors
from assay.gpu.tiles.parts import PARTS, Cut, count_parts, cut, other_phases, span_of_part
from assay.gpu.tiles.places import block_indices
from assay.gpu.tiles.staging import Route, Staging, route, stream
from assay.gpu.tiles.tile import LONGEST_CHAIN, Subtotals, Sums, Tile
from assay.gpu_target import GpuTarget
from assay.ir.dtypes import I8
from assay.ir.size import Dim, ceil_divide, estimate, product
from assay.kernels.expr import extent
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
_MOST_SUM_BYTES = 256  # in a thread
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
    tile: Tile

    def __str__(self) -> str:
        return f"tiles of {self.tile}"


def tile_configs(problem: Problem, machine: Machine) -> list[TileConfig]:
    """Best first."""
    size, (problem, _) = problem.node.dtype.size, with_dense_factors(problem, machine)
    tiles = [x for x in TILES if x.thread_rows * x.thread_columns * size <= _MOST_SUM_BYTES]
    tiles = [replace(tile, depth=8) for tile in tiles] if size > 4 else tiles
    return [*map(TileConfig, sorted(tiles, key=lambda tile: _cycles(problem, tile, machine))[:_CANDIDATES])]


def _cycles(problem: Problem, tile: Tile, machine: Machine) -> float:
    """Of the busiest multiprocessor, which is bound by its instructions, its cache, or waits for memory."""
    target, hints, size = machine.target, machine.hints, problem.node.dtype.size
    assert isinstance(target, GpuTarget)
    parts, routes = estimate(_parts(problem, machine), hints), _routes(problem, tile, machine)
    blocks = estimate(product(_grid(problem, tile)), hints) * parts
    blocks = max(math.ceil(blocks / target.multiprocessors), 1)
    slices = math.ceil(estimate(problem.depth.size, hints) / parts / (tile.depth * routes[0].pack))
    sums = tile.thread_rows * tile.thread_columns
    # Shared memory gives a quarter as many words in a cycle as there are lanes, and half are broadcast.
    reads = (tile.thread_rows + tile.thread_columns) * size / 4
    moves = sum(x.width // x.span * (6 + 4 * len(x.factor.limits) + x.words) + 10 for x in routes)
    instructions = tile.depth * max(sums * size / 4 + reads / 4, 2.5 * reads) + moves
    cached = (tile.rows + tile.columns) * tile.depth * size / _BYTES_IN_CYCLE
    registers = sums * size / 4 + 3 * reads + 40
    together = min(target.block_registers // registers, _MOST_THREADS) // tile.threads
    alone = _LATENCY + instructions
    # Only another block fills the gap at a barrier.
    busy = blocks * (
        max(instructions * tile.threads / _LANES, cached) + _BARRIER / min(blocks, together) ** 2
    )
    return (slices + 1) * max(busy, math.ceil(blocks / together) * alone)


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
    sides = (problem.left, problem.rows, tile.rows), (problem.right, problem.columns, tile.columns)
    return [
        route(
            factor,
            (side, problem.depth),
            problem.tile_dtype,
            (width, tile.depth),
            tile.threads,
            machine.hints,
        )
        for factor, side, width in sides
    ]


def schedule_tiles(problem: Problem, machine: Machine, config: TileConfig) -> list[Phase]:
    problem, copies = with_dense_factors(problem, machine)
    pieces = cut(problem.stage, problem.node, _parts(problem, machine))
    tiles = _tiles(problem, config.tile, pieces, machine)
    return [*other_phases(copies, machine), tiles, *pieces.last_phases(machine)]


def _tiles(problem: Problem, tile: Tile, pieces: Cut, machine: Machine) -> Phase:
    launch = LaunchBuilder(machine, tile.threads, pieces.choices)
    b, dtype, groups = launch.b, problem.node.dtype, (problem.rows, problem.columns)
    b.function.resident_blocks = 1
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
        for way, start in zip(_routes(problem, tile, machine), corner, strict=True)
    )
    sums = Sums(launch, tile, dtype, _ABREAST, WIDEST // dtype.size)
    longest = largest(problem.depth.size, launch.bounds)
    if isinstance(pieces.count, int):
        longest = ceil_divide(ceil_divide(longest, _PART_UNIT), pieces.count) * _PART_UNIT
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
