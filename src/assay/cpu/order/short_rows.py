"""Sorts short rows side by side: each has one lane of a sorting network."""

from __future__ import annotations

from assay.cpu.access import Memory, Position
from assay.cpu.order.job import ELEMENTS_IN_TASK, Job
from assay.cpu.order.network import comparators, sort_each_lane
from assay.cpu.sweep import sweep
from assay.cpu.task import PhaseBuilder
from assay.ir.dtypes import I64
from assay.ir.size import Symbol, ceil_divide, coefficient, product
from assay.kernels.expr import extent, points
from assay.loops.builder import Builder
from assay.loops.code import Value
from assay.loops.keys import from_key, key_dtype, to_key
from assay.loops.phase import Machine, Phase

_LONGEST_WITH_GAPS = 15  # a longer row is quicker to sort within vectors than to gather
_LONGEST = {"sort": 32, "argsort": 16, "top_k": 16}  # these keep the code small
_ENOUGH_ROWS = 8


def axis_for_lanes(job: Job, machine: Machine) -> Symbol | None:
    """None if this schedule does not suit."""
    if not (isinstance(job.length, int) and isinstance(job.count, int) and 0 < job.count <= job.length):
        return None
    axes = [axis for axis in job.row_axes if points([axis], machine.hints) >= _ENOUGH_ROWS]
    without_gaps = [axis for axis in axes if coefficient(job.source.offset, axis) == 1]
    if not axes or job.length > _LONGEST.get(job.kind, 0):
        return None
    return (without_gaps or axes)[-1] if without_gaps or job.length <= _LONGEST_WITH_GAPS else None


def sort_short_rows(job: Job, machine: Machine, vector_bytes: int) -> list[Phase]:
    across = axis_for_lanes(job, machine)
    assert across is not None and isinstance(job.length, int) and isinstance(job.count, int)
    phase, outer = PhaseBuilder(machine.target), [axis for axis in job.row_axes if axis != across]
    main, b = phase.main, phase.main.b
    lanes = max(vector_bytes // key_dtype(job.source.dtype).size, 1)
    tile = lanes * ceil_divide(ELEMENTS_IN_TASK, lanes * job.length)
    grid = (*map(extent, outer), (extent(across) + tile - 1) // tile)
    tiles_in_task = tile // (extent(across) + 1) + 1
    memory, zero = Memory(main, job.target.buffer, ()), b.constant(0)
    first = phase.task * main.size(tiles_in_task)
    with b.loop(first, b.minimum(first + main.size(tiles_in_task), main.size(product(grid)))) as number:
        *indices, part = main.unflatten(number, grid)
        start, row = part * main.size(tile), dict(zip(outer, map(Position, indices), strict=True))
        count = b.minimum(main.size(extent(across)) - start, main.size(tile))
        for (position,) in sweep(b, start, count, lanes, 1, masked=False):
            point = {**row, across: position}
            elements = [
                memory.load(job.source, {**point, job.along: Position(zero, at)}) for at in range(job.length)
            ]
            keys = [to_key(b, x, job.kind) for x in elements]
            if job.kind == "sort":
                results = [from_key(key, job.source.dtype) for key in sort_each_lane(b, keys)]
            else:
                results = _positions_in_order(b, keys)[: job.count]
            places = [
                {**point, job.rank: Position(zero, at)} if job.rank else point for at in range(job.count)
            ]
            memory.store(job.target, places, results)
    return [phase.finish((product(grid) + tiles_in_task - 1) // tiles_in_task)]


def _positions_in_order(b: Builder, keys: list[Value]) -> list[Value]:
    places = [b.constant(at, key.dtype, key.lanes) for at, key in enumerate(keys)]
    for low, high in comparators(len(keys)):
        swaps = (keys[high] < keys[low]) | (keys[high].eq(keys[low]) & (places[high] < places[low]))
        for x in (keys, places):
            x[low], x[high] = b.select(swaps, x[high], x[low]), b.select(swaps, x[low], x[high])
    return [place.to(I64) for place in places]
