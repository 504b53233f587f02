"""The positions of true elements. A warp takes a part of a row, and a ballot ranks what it finds."""

from __future__ import annotations

from collections.abc import Iterator

from assay.gpu.launch import LaunchBuilder
from assay.gpu.order.items import Ends
from assay.gpu.order.lanes import count_earlier, lane_of, lanes_where
from assay.gpu.order.parts import Parts, Tally, blocks_for_warps, each_warp
from assay.gpu.rows.team import Team
from assay.ir.dtypes import I32
from assay.kernels.ordering import OrderedRows
from assay.loops.code import Value
from assay.loops.combine import Combiner
from assay.loops.phase import Machine, Phase

_LOADS = 8  # that a thread has under way together
_WARPS_FOR_MULTIPROCESSOR = 32
_LEAST_PART = 2048


def find_nonzero(rows: OrderedRows, machine: Machine) -> list[Phase]:
    parts = Parts(rows, machine, machine.gpu.multiprocessors * _WARPS_FOR_MULTIPROCESSOR, _LEAST_PART)
    if parts.count == 1:
        return [_write(parts, None)]
    tally = Tally(parts, rows.rows)
    return [_count(parts, tally), *tally.scan(), _write(parts, tally)]


def _turns(
    launch: LaunchBuilder, parts: Parts, row: Value, part: Value
) -> Iterator[list[tuple[Value, Value]]]:
    """Opens a warp's loop, and gives a thread's positions of one turn, each with whether it is true."""
    b, warp, ends = launch.b, launch.target.warp, Ends(parts.rows)
    start, stop = parts.stretch(launch, part, warp * _LOADS)
    with b.when(start < stop), launch.loop(start, stop, warp * _LOADS, breaks=True) as first:
        positions = [first + lane_of(b).to(first.dtype) + copy * warp for copy in range(_LOADS)]
        yield [(at, ends.element(launch, row, b.minimum(at, stop - 1)) & (at < stop)) for at in positions]


def _count(parts: Parts, tally: Tally) -> Phase:
    launch = parts.launch()
    b = launch.b
    for number in each_warp(launch, parts.total):
        row, part = launch.unflatten(number, [parts.rows.rows, parts.count])
        found = b.variable(b.constant(0, I32))
        for elements in _turns(launch, parts, row, part):
            found.set(sum((is_true.to(I32) for _, is_true in elements), found.get()))
        ((total,),) = Team(launch, launch.target.warp, 1, 0).merge(Combiner(b, "sum", I32), [(found.get(),)])
        with b.when(lane_of(b).eq(0)):
            tally.store(launch, row, part, total)
    return launch.finish(blocks_for_warps(launch, parts.total))


def _write(parts: Parts, tally: Tally | None) -> Phase:
    launch, rows = parts.launch(), parts.rows
    b, ends, warp = launch.b, Ends(rows), launch.target.warp
    dtype = launch.index_dtype(rows.length, rows.count)
    count = launch.size(rows.count, dtype=dtype)
    for number in each_warp(launch, parts.total):
        row, part = launch.unflatten(number, [rows.rows, parts.count])
        found = b.variable(tally.before(launch, row, part).to(dtype) if tally else b.constant(0, dtype))
        for elements in _turns(launch, parts, row, part):
            b.break_if(found.get() >= count)
            for position, is_true in elements:
                lanes = lanes_where(b, is_true)
                rank = found.get() + count_earlier(b, lanes).to(dtype)
                with b.when(is_true & (rank < count)):
                    ends.store(launch, row, rank, (position,))
                found.set(found.get() + b.unary("ones", lanes).to(dtype))
        total = tally.total(launch, row).to(dtype) if tally else found.get()
        first = total + part.to(dtype) * warp + lane_of(b).to(dtype)
        with launch.loop(first, count, launch.size(parts.count * warp, dtype=dtype)) as rank:
            ends.store(launch, row, rank, (launch.size(rows.length),))
    return launch.finish(blocks_for_warps(launch, parts.total))
