"""A map that reads across the rows that it writes. Square tiles turn round in shared memory."""

from __future__ import annotations

from dataclasses import dataclass

from assay.gpu.conditions import both, only_if
from assay.gpu.expressions import Expressions
from assay.gpu.launch import LaunchBuilder
from assay.gpu.rows.batch import Batch
from assay.gpu.rows.job import Job, Reads
from assay.gpu.rows.layout import RowsConfig
from assay.ir.dtypes import BOOL
from assay.ir.size import Symbol, ceil_divide, product
from assay.kernels.expr import Buffer, Element, Hints, extent, points
from assay.kernels.stage import Stage, stride
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

_SIDE = 32  # shared memory has this many banks on every target, whatever its warp
_LEAST_SIDE = 8  # with fewer, the lines that a warp touches stay in its cache
_LEAST_POINTS = 1024
_MOST_TILED_BYTES = 24  # for each point
_MOST_READS, _MOST_COST = 12, 320


@dataclass(frozen=True)
class Transpose:
    """The `reads` are dense along one axis, and the target along another."""

    read_along: Symbol
    written_along: Symbol
    reads: list[Element]


def find_transpose(stage: Stage, hints: Hints) -> Transpose | None:
    if stage.combine or len(stage.axes) < 2 or points(stage.axes, hints) < _LEAST_POINTS:
        return None
    reads = Reads.of([stage.value], stage.axes, ())
    if reads.has_loop or len(reads.direct) + len(reads.indirect) > _MOST_READS or reads.cost > _MOST_COST:
        return None
    long = [axis for axis in stage.axes if points([axis], hints) >= _LEAST_SIDE]

    def densest(element: Element) -> Symbol | None:
        own = [axis for axis in long if axis in element.axes]
        nearest = min(own, key=lambda axis: stride(element.offset, axis, hints), default=None)
        return nearest if nearest and stride(element.offset, nearest, hints) < _LEAST_SIDE else None

    if (written := densest(stage.target)) is None:
        return None
    across = [x for x in reads.direct if stride(x.offset, written, hints) >= _LEAST_SIDE and densest(x)]
    across.sort(key=lambda x: -points(x.axes, hints))
    if not across or (along := densest(across[0])) is None:
        return None
    tiled = [x for x in across if densest(x) == along]
    while sum(x.dtype.size for x in tiled) > _MOST_TILED_BYTES:
        tiled.pop()
    return Transpose(along, written, tiled)


def transpose_phase(job: Job, transpose: Transpose, machine: Machine, config: RowsConfig) -> Phase:
    (stage,), pair = job.stages, (transpose.read_along, transpose.written_along)
    launch = LaunchBuilder(machine, config.threads)
    b, code = launch.b, Expressions(launch, job.written)
    b.function.resident_blocks = 1
    grid = [ceil_divide(extent(axis), _SIDE) if axis in pair else extent(axis) for axis in stage.axes]
    dtype = launch.index_dtype(product(grid), *map(extent, pair))
    corner = dict(zip(stage.axes, launch.unflatten(b.block().to(dtype), grid), strict=True))
    inside = {axis: Symbol(f"_tile{number}", _SIDE) for number, axis in enumerate(pair)}

    def has(axis: Symbol, position: Value) -> Value:
        is_even = isinstance(axis.extent, int) and axis.extent % _SIDE == 0
        return b.constant(True, BOOL) if is_even else position < launch.size(extent(axis), {}, dtype)

    def batch(fast: Symbol, slow: Symbol) -> Batch:
        """Neighbouring threads are neighbours along `fast`."""
        column, row = b.thread() & (_SIDE - 1), b.thread() >> (_SIDE.bit_length() - 1)
        across, down = (corner[axis] * _SIDE + at.to(dtype) for axis, at in ((fast, column), (slow, row)))
        steps = range(0, _SIDE, config.threads // _SIDE)
        places = [{fast: across, slow: down + n, inside[fast]: column, inside[slow]: row + n} for n in steps]
        valid = [both(has(fast, across), has(slow, place[slow])) for place in places]
        return Batch([{**corner, **place} for place in places], valid)

    tiles = {}
    for read in transpose.reads:
        pitch = _SIDE + max(4 // read.dtype.size, 1)  # so that a column lies in all the banks
        buffer = Buffer(read.dtype, _SIDE * pitch)
        tiles[read] = Element(buffer, inside[pair[1]].dim * pitch + inside[pair[0]].dim)
        code.pointers[buffer] = b.shared_array(_SIDE * pitch * read.dtype.size)
    code.written = {*job.written, *code.pointers}

    loading = batch(*pair)
    for read, values in loading.load(code, transpose.reads).items():
        loading.store(code, tiles[read], values)
    b.barrier()
    storing, reads = batch(*reversed(pair)), Reads.of([stage.value], stage.axes, ())
    with only_if(storing.valid[0]):
        storing = storing.assuming(storing.valid[0])
        found = storing.load(code, [tiles.get(x, x) for x in reads.direct])
        values = [
            code.evaluate(stage.value, point, {x: found[tiles.get(x, x)][number] for x in reads.direct})
            for number, point in enumerate(storing.safe_points() if reads.indirect else storing.points)
        ]
        storing.store(code, stage.target, values)
    return launch.finish(product(grid))
