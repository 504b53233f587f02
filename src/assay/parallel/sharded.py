"""Arrays of which each rank has a part."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np

from assay.errors import error
from assay.ir.graph import Array
from assay.ir.layouts import Layout, Mesh, bounds
from assay.parallel.world import Task, world
from assay.tracing.control.trees import flatten


class ShardedArray:
    """State as `assay.parallel.jit` returns it. Pass it to the next call, or to `assay.parallel.gather`."""

    __slots__ = ("layout", "local", "mesh", "shape")

    def __init__(self, local: Array, shape: tuple[int, ...], layout: Layout, mesh: Mesh) -> None:
        self.local, self.shape, self.layout, self.mesh = local, shape, layout, mesh

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.local.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"ShardedArray({self.dtype}, shape={self.shape}, local shape={self.local.shape})"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        advice = "assay.parallel.gather, called on every rank, gives the whole"
        raise error(TypeError, f"this array of shape {self.shape} is sharded over the ranks; {advice}")

    __array__ = __array_ufunc__ = __array_function__ = __reduce__ = _refuse
    __getitem__ = __setitem__ = __iter__ = __bool__ = __neg__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __pow__ = __lt__ = __gt__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __eq__ = __le__ = __ge__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        advice = "assay.parallel.gather, called on every rank, gives a NumPy array"
        raise error(AttributeError, f"a sharded array has no attribute {name!r}; {advice}")

    def __deepcopy__(self, memo: object = None) -> ShardedArray:
        return ShardedArray(self.local.copy(), self.shape, self.layout, self.mesh)

    copy = __copy__ = __deepcopy__


def gather(tree: Any) -> Any:
    """The same tuples, lists, dicts or dataclasses, with a new NumPy array in place of each sharded one.

    Every rank must call it, and every rank gets the whole arrays.
    """
    structure, leaves = flatten(tree)
    sharded = {id(x): x for x in leaves if type(x) is ShardedArray}
    if not sharded:
        return tree
    with world().together(
        Task("calls gather", [f"{x.dtype}{x.shape} as {x.layout}" for x in sharded.values()])
    ):
        wholes = {key: _join(x.local, x.shape, x.layout, x.mesh) for key, x in sharded.items()}
    return structure.build((wholes.get(id(x), x) for x in leaves), real=True)


def part_of(whole: Array, layout: Layout, mesh: Mesh) -> Array:
    """This rank's part of an array that it has, in C order. A view if it can be."""
    part = whole[bounds(whole.shape, layout, mesh, world().rank)] if any(layout) else whole
    return part if part.flags.c_contiguous and part.flags.aligned else part.copy()


def scatter(whole: Array, layout: Layout, mesh: Mesh) -> Array:
    """A copy of this rank's part of rank 0's array. Collective; the others give only its shape and dtype."""
    ranks = world()
    with ranks.together(Task("takes rank 0's array", [f"{whole.dtype}{whole.shape} as {layout}"])):
        for holders, key in _parts(whole.shape, layout, mesh):
            part = whole[key].copy() if ranks.rank == 0 else np.empty(whole[key].shape, whole.dtype)
            ranks.broadcast(part)
            if ranks.rank in holders:
                own = part
    return own


def join(local: Array, shape: tuple[int, ...], layout: Layout, mesh: Mesh) -> Array:
    """The whole array, which is new, from each rank's part. Collective."""
    with world().together(Task("gathers an array", [f"{local.dtype}{shape} as {layout}"])):
        return _join(local, shape, layout, mesh)


def _join(local: Array, shape: tuple[int, ...], layout: Layout, mesh: Mesh) -> Array:
    if not any(layout):
        return local.copy()
    ranks, whole = world(), np.empty(shape, local.dtype)
    for (root, *_), key in _parts(shape, layout, mesh):
        part = np.ascontiguousarray(local) if root == ranks.rank else np.empty(whole[key].shape, local.dtype)
        ranks.broadcast(part, root)
        whole[key] = part
    return whole


def _parts(shape: tuple[int, ...], layout: Layout, mesh: Mesh) -> list[tuple[list[int], tuple[Any, ...]]]:
    """Each distinct part: the ranks that have it, and its NumPy key."""
    found: dict[tuple[tuple[int, int], ...], tuple[list[int], tuple[Any, ...]]] = {}
    for rank in range(math.prod(mesh)):
        key = bounds(shape, layout, mesh, rank)
        found.setdefault(tuple((run.start, run.stop) for run in key), ([], (*key, ...)))[0].append(rank)
    return list(found.values())
