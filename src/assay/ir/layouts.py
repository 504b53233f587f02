"""How a value lies on a mesh of devices, and the ways in which a node can run on one."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

from assay.ir.graph import TensorType
from assay.ir.size import Shape


class Split(NamedTuple):
    """Each device has a run of one axis: whole blocks of `unit` elements, and the first devices the most.

    The unit lets an uneven split of B survive a reshape to B * T.
    """

    axis: int
    unit: int = 1


class Partial(NamedTuple):
    """Each device has a full-size array. The value is their "sum", "max" or "min", or the "first"."""

    kind: str = "sum"


SUM, FIRST = Partial("sum"), Partial("first")

Mesh: TypeAlias = tuple[int, ...]  # one or two dimensions; ranks count through it in C order
Place: TypeAlias = Split | Partial | None  # None is replicated
# A place for each mesh dimension. Two that split one axis have one unit; the second cuts each run again.
Layout: TypeAlias = tuple[Place, ...]
Role: TypeAlias = int | Partial | None  # a place whose unit is still open: an int is the axis


class Way(NamedTuple):
    """How a node can run on one mesh dimension with no communication: a role for each input and result.

    All the axes named are cut into one number of equal blocks, which must divide `blocks`; 0 allows any
    that divides their lengths. `inner` tells how each of the op's regions runs.
    """

    inputs: tuple[Role, ...]
    results: tuple[Role, ...]
    blocks: int = 0
    inner: tuple[RegionWay, ...] = ()


class RegionWay(NamedTuple):
    """The roles of a region's inputs and outputs, and a way for each of its nodes."""

    inputs: tuple[Role, ...]
    nodes: tuple[Way, ...]
    outputs: tuple[Role, ...]


def replicated(mesh: Mesh) -> Layout:
    return (None,) * len(mesh)


def coordinates(mesh: Mesh, rank: int) -> tuple[int, ...]:
    return tuple(rank // math.prod(mesh[d + 1 :]) % parts for d, parts in enumerate(mesh))


def group(mesh: Mesh, rank: int, dimension: int) -> list[int]:
    """The ranks that differ from this one on one mesh dimension alone, itself included."""
    stride = math.prod(mesh[dimension + 1 :])
    first = rank - coordinates(mesh, rank)[dimension] * stride
    return [first + position * stride for position in range(mesh[dimension])]


def bounds(shape: Shape, layout: Layout, mesh: Mesh, rank: int) -> tuple[slice, ...]:
    """The part of an array that a rank has, as a NumPy key. No rank has more than rank 0."""
    found: list[slice] = [slice(0, length) for length in shape]
    for place, parts, position in zip(layout, mesh, coordinates(mesh, rank), strict=True):
        if isinstance(place, Split):
            run = found[place.axis]
            each, more = divmod((run.stop - run.start) // place.unit, parts)
            start = run.start + (position * each + min(position, more)) * place.unit
            found[place.axis] = slice(start, start + (each + (position < more)) * place.unit)
    return tuple(found)


def shard_type(type: TensorType, layout: Layout, mesh: Mesh, rank: int = 0) -> TensorType:
    if not any(isinstance(place, Split) for place in layout):
        return type
    key = bounds(type.shape, layout, mesh, rank)
    return TensorType(type.dtype, tuple(run.stop - run.start for run in key))


def shard_bytes(type: TensorType, layout: Layout, mesh: Mesh) -> int:
    """Of the largest shard. A size that only the data decides counts as 1."""
    shape = [dim if isinstance(dim, int) else 1 for dim in type.shape]
    for place, parts in zip(layout, mesh, strict=True):
        if isinstance(place, Split):
            shape[place.axis] = -(shape[place.axis] // place.unit // -parts) * place.unit
    return math.prod(shape) * type.dtype.size


def is_consistent(layout: Layout) -> bool:
    """Whether two places go together."""
    first, last = layout[0], layout[-1]
    if isinstance(first, Split) and isinstance(last, Split):
        return first.axis != last.axis or first.unit == last.unit
    return first == last or not (isinstance(first, Partial) and isinstance(last, Partial))


def canonical(shape: Shape, layout: Layout, mesh: Mesh) -> Layout:
    """The one spelling of a layout: an even split has the unit 1, and a single device splits nothing."""

    def spelled(place: Place, parts: int) -> Place:
        if parts == 1:
            return None
        if not isinstance(place, Split) or place.unit == 1:
            return place
        ways = math.prod(n for other, n in zip(layout, mesh, strict=True) if other == place)
        return place if shape[place.axis] // place.unit % ways else Split(place.axis)

    return tuple(map(spelled, layout, mesh))
