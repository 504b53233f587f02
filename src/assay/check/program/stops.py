"""Finds where a network can be computed in stages, if a few of its arrays are too wide for memory.

Such are the scores of attention over a long sequence. In chunks from the end, each chunk of a layer would
compute all layers before it again. So the reference stops before each matmul that narrows a wide array, and
holds the narrow arrays that are needed later.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from assay.check.program.boxes import volume
from assay.check.program.cells import Request
from assay.ops import Matmul

if TYPE_CHECKING:
    from assay.check.program.plans import Plan


class Stop(NamedTuple):
    held: list[Request]
    product: Request


def find_stops(plan: Plan, wanted: Sequence[Request], widest: int) -> list[Stop]:
    """In order. There are none if one would hold more than twice `widest`, which is in bytes."""
    # For a wide array, and all that is made from it before a stop: the narrow ones that it comes from.
    origins: dict[Request, set[Request]] = {}
    sources: dict[Request, set[Request]] = {}  # the same for each of the others
    products = set()
    for step in plan.steps:
        made, reads = (step.cell, step.box), plan.reads(step)
        is_wide, follows_wide = _bytes(made) > widest, any(read in origins for read in reads)
        if follows_wide and not is_wide and isinstance(step.cell.op, Matmul):
            products.add(made)
        is_passing = (is_wide or follows_wide) and made not in products
        (origins if is_passing else sources)[made] = {x for read in reads for x in origins.get(read, [read])}
    live, stops = {x for request in wanted for x in origins.get(request, [request])}, []
    for made in reversed(sources):
        live.discard(made)
        live |= sources[made]
        if made in products:
            stops.append(Stop(sorted(live, key=lambda x: (x[0].number, x[1])), made))
    return stops[::-1] if all(sum(map(_bytes, stop.held)) <= 2 * widest for stop in stops) else []


def _bytes(request: Request) -> int:
    return volume(request[1]) * request[0].dtype.size
