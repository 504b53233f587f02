"""Any contraction as a batch of matrix products: which loops make the rows, the columns and the depth.

A convolution needs no other form. Its pixels are rows, and its taps and channels are the depth.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from assay.ir.dtypes import U32, DType
from assay.ir.size import (
    Dim,
    Shape,
    Symbol,
    ceil_divide,
    coefficient,
    estimate,
    product,
    stays_within,
    substitute,
)
from assay.kernels.expr import (
    Apply,
    Buffer,
    Element,
    Expr,
    Hints,
    Index,
    Padded,
    Reduction,
    axes_in,
    extent,
    points,
    postorder,
)
from assay.kernels.integer import IntegerProduct
from assay.kernels.prepared import Prepared
from assay.kernels.stage import Stage, stride
from assay.locks import cached_property
from assay.ops import Convert

WIDEST = 16  # bytes in one access
BYTES_IN_WORD = 4
_FAR = 1 << 62


@dataclass(frozen=True)
class Factor:
    """`memory[offset]`. A convolution's image is 0 unless the index of each of its `windows` is in range."""

    memory: Buffer | Prepared
    dtype: DType  # in memory, where it may be narrower than the sum
    offset: Dim
    windows: tuple[tuple[Dim, Dim], ...] = ()  # an index, and the image's size in that direction

    @cached_property
    def limits(self) -> list[tuple[Dim, Dim]]:
        """The windows that may reach into the padding."""
        return [window for window in self.windows if not stays_within(*window)]

    @property
    def overlaps(self) -> bool:
        return bool(self.limits) or any(len(axes_in(index)) > 1 for index, _ in self.windows)

    @property
    def dims(self) -> Shape:
        return self.offset, *(index for index, _ in self.limits)

    @property
    def axes(self) -> frozenset[Symbol]:
        return frozenset().union(*map(axes_in, self.dims))

    def step(self, axes: Sequence[Symbol], hints: Hints) -> int:
        """The typical distance in memory along the last of some loops."""
        return (stride(self.offset, axes[-1], hints) if axes else 0) or _FAR

    def in_memory_order(self, axes: Iterable[Symbol], hints: Hints) -> tuple[Symbol, ...]:
        return tuple(sorted(axes, key=lambda axis: -self.step([axis], hints)))


def factor_of(node: Expr) -> Factor:
    if isinstance(node, Apply) and isinstance(node.op, Convert):
        return factor_of(node.args[0])
    if isinstance(node, Element):
        return Factor(node.buffer, node.dtype, node.offset)
    assert isinstance(node, Padded)
    reads = {a: x.offset for a, x in zip(node.over, node.operands, strict=True) if isinstance(x, Index)}
    windows = tuple((index, extent(axis)) for axis, index in reads.items())
    return Factor(node.body.buffer, node.dtype, substitute(node.body.offset, reads), windows)


def parted(dim: Dim, axes: Collection[Symbol]) -> tuple[Dim, Dim]:
    """Where `dim` starts, and how far some loops have moved it."""
    start = substitute(dim, dict.fromkeys(axes, 0))
    return start, dim - start


def longest_run(offset: Dim, axis: Symbol, most: int, hints: Hints) -> int:
    """How many steps along an axis are typically neighbours in memory, and aligned as a whole."""
    if coefficient(offset, axis) != 1:
        return 1
    start, _ = parted(offset, axes_in(offset))
    steps = [estimate(start, hints), *(stride(offset, other, hints) for other in axes_in(offset) - {axis})]
    while any(step % most for step in steps):
        most //= 2
    return most


@dataclass(frozen=True)
class Group:
    """Loops that count as one. The last is padded to whole runs, so that no wide access wraps round."""

    axes: tuple[Symbol, ...]
    run: int = 1

    @staticmethod
    def of(axes: Sequence[Symbol], run: int, hints: Hints) -> Group:
        """With the longest runs that typically need no padding. One loop alone has its padding at the end."""
        while len(axes) > 1 and points(axes[-1:], hints) % run:
            run //= 2
        return Group(tuple(axes), run if axes else 1)

    @property
    def shape(self) -> Shape:
        *outer, last = [*map(extent, self.axes)] or [1]
        return *outer, ceil_divide(last, self.run) * self.run

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_padded(self) -> bool:
        return bool(self.axes) and self.shape[-1] != extent(self.axes[-1])


@dataclass(frozen=True)
class Problem:
    """`left` varies along the rows and `right` along the columns, along which the result is denser."""

    stage: Stage
    node: Reduction
    left: Factor
    right: Factor
    batch: tuple[Symbol, ...]
    rows: Group
    columns: Group
    depth: Group

    @property
    def is_packed(self) -> bool:
        """Whether the factors are bytes, which one instruction multiplies four at a time."""
        return isinstance(self.node, IntegerProduct)

    @property
    def tile_dtype(self) -> DType:
        return U32 if self.is_packed else self.node.dtype


def refusal(stage: Stage) -> str | None:
    """Why no register tile can take a stage that holds a contraction."""
    node = stage.contraction
    assert node is not None
    if stage.combine or node not in postorder(stage.value, into_bodies=False):
        return "its product lies inside another reduction"
    if node.dtype.size < 4 or not (node.dtype.is_float or node.dtype.is_integer):
        return f"it sums in {node.dtype.numpy_name}"
    return None


def problem_of(stage: Stage, hints: Hints) -> Problem:
    node = stage.contraction
    assert node is not None
    left, right = map(factor_of, node.body.args)
    over = [axis for axis in node.over if extent(axis) != 1]

    def own(factor: Factor, other: Factor) -> list[Symbol]:
        """An axis that shares a quotient with the depth can't be addressed apart from it."""
        tangled = frozenset().union(*(axes_in(parted(dim, over)[1]) for dim in factor.dims))
        return [axis for axis in stage.axes if axis in factor.axes - other.axes - tangled]

    rows, columns = own(left, right), own(right, left)
    if next((axis for axis in reversed(stage.axes) if axis in (*rows, *columns)), None) in rows:
        left, right, rows, columns = right, left, columns, rows
    batch = tuple(axis for axis in stage.axes if axis not in (*rows, *columns))
    # The image decides the order of the depth: weights can be rearranged.
    leader = max(left, right, key=lambda x: (x.overlaps, points(x.axes, hints)))
    run = WIDEST // node.dtype.size
    return Problem(
        stage,
        node,
        left,
        right,
        batch,
        Group.of(left.in_memory_order(rows, hints), run, hints),
        Group.of(columns, run, hints),
        Group.of(
            leader.in_memory_order(over, hints), WIDEST if isinstance(node, IntegerProduct) else run, hints
        ),
    )
