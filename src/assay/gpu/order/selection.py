"""The top few of a long row.

A block goes through its part and keeps the items that beat a bar. When they fill its network it sorts them,
and the last that is wanted becomes the bar. A second launch does the same with what the parts have kept.
"""

from __future__ import annotations

from assay.gpu.order.items import Ends, Spare, greatest, item_dtypes, precedes
from assay.gpu.order.network import ITEMS, USUAL_SIZE, Network, levels_for
from assay.gpu.order.parts import Parts
from assay.ir.dtypes import I32
from assay.ir.size import Dim
from assay.kernels.ordering import OrderedRows
from assay.loops.phase import Machine, Phase

_STEP = USUAL_SIZE // 2  # the most that a turn can add
MOST_SELECTED = USUAL_SIZE - _STEP
_BLOCKS_FOR_MULTIPROCESSOR = 4
_LEAST_PART = 8 * USUAL_SIZE  # every part costs two sorts, however short it is


def select(rows: OrderedRows, machine: Machine, is_used: Dim) -> list[Phase]:
    parts = Parts(rows, machine, machine.gpu.multiprocessors * _BLOCKS_FOR_MULTIPROCESSOR, _LEAST_PART)
    ends = Ends(rows)
    if parts.count == 1:
        return [_keep_best(parts, ends, ends, is_used)]
    kept = Spare(item_dtypes(rows, parts.launch()), rows.rows, parts.count * rows.count, is_used)
    return [_keep_best(parts, ends, kept, is_used), _keep_best(parts, kept, ends, is_used)]


def _keep_best(parts: Parts, source: Ends | Spare, target: Ends | Spare, is_used: Dim) -> Phase:
    launch, rows = parts.launch(USUAL_SIZE // ITEMS), parts.rows
    b, dtypes, count = launch.b, item_dtypes(rows, launch), launch.size(rows.count, dtype=I32)
    network, counter, padding = Network(launch, dtypes), b.shared_array(I32.size), greatest(b, dtypes)
    if isinstance(source, Ends):
        blocks, (row, part) = parts.total, launch.unflatten(b.block(), [rows.rows, parts.count])
        start, stop = parts.stretch(launch, part, _STEP)
    else:
        blocks, row, part = rows.rows, b.block(), b.constant(0, I32)
        start, stop = b.constant(0, I32), launch.size(parts.count * rows.count, dtype=I32)

    with b.when(count > 0):
        with b.when(b.thread().eq(0)):
            b.store(counter, 0, b.constant(0, I32))
        b.barrier()
        bar, next_first = [b.variable(value) for value in padding], b.variable(start)
        with b.repeat():
            first, to_beat = next_first.get(), tuple(value.get() for value in bar)
            positions = [first + (b.thread() + at).to(first.dtype) for at in range(0, _STEP, launch.threads)]
            items = [source.load(launch, row, b.minimum(at, stop - 1)) for at in positions]
            for position, item in zip(positions, items, strict=True):
                with b.when((position < stop) & precedes(item, to_beat)):
                    network.store(b.atomic_update("add", counter, b.constant(1, I32)), item)
            b.barrier()
            held, is_last = b.load(counter, 0, I32), first + _STEP >= stop
            b.barrier()
            with b.when((held > USUAL_SIZE - _STEP) | is_last):
                for place in network.places():
                    with b.when(place >= held):
                        network.store(place, padding)
                with b.when(b.thread().eq(0)):
                    b.store(counter, 0, count)
                network.sort(levels_for(b, held))
                for variable, value in zip(bar, network.load(count - 1), strict=True):
                    variable.set(value)
            b.break_if(is_last)
            next_first.set(first + _STEP)
        with launch.loop(b.thread(), count, launch.threads) as rank:
            target.store(launch, row, part * count + rank, network.load(rank))
    return launch.finish(is_used * blocks)
