"""The parts of a stage that holds attention."""

from __future__ import annotations

from dataclasses import dataclass

from assay.ir.size import Dim, Symbol, coefficient
from assay.kernels.expr import (
    Apply,
    Attended,
    Element,
    Expr,
    Lookup,
    Reduction,
    extent,
    new_axis,
    postorder,
)
from assay.kernels.stage import Stage

_LONGEST_FIXED_BATCH, _LONGEST_FIXED_LENGTH = 2, 32


@dataclass(frozen=True)
class Product:
    """The matmul among the scores' producers."""

    node: Reduction
    queries: Element
    keys: Element

    @property
    def depth(self) -> Symbol:
        return self.node.over[0]


@dataclass(frozen=True)
class Attention:
    """`query` and `column` are axes of one step, and in no offset, if the stage has no such loop."""

    stage: Stage
    node: Attended
    product: Product | None
    batch: tuple[Symbol, ...]
    query: Symbol
    column: Symbol

    @property
    def key(self) -> Symbol:
        return self.node.over[0]


def take_apart(stage: Stage) -> Attention:
    node = stage.attention
    assert node is not None
    product = _product(node)
    shared = node.values.axes | (product.keys.axes if product else frozenset())
    # Heads that share their keys could serve as queries too, but they are few.
    queries = [axis for axis in reversed(stage.axes) if axis not in shared]
    query = max(queries, key=lambda axis: (axis in node.body.axes, _length(axis)), default=None) or new_axis(
        1
    )
    columns = [a for a in stage.axes if a not in {query, *node.body.axes} and _is_strided(node.values, a)]
    column = max(reversed(columns), key=lambda a: a in node.values.axes, default=None) or new_axis(1)
    if product and not _is_strided(product.queries, query):
        product = None
    batch = tuple(axis for axis in stage.axes if axis not in (query, column))
    return Attention(stage, node, product, batch, query, column)


def _length(axis: Symbol) -> int:
    return axis.extent if isinstance(axis.extent, int) else _LONGEST_FIXED_LENGTH


def _is_strided(element: Element, axis: Symbol) -> bool:
    return coefficient(element.offset, axis) is not None


def _product(attended: Attended) -> Product | None:
    (key,) = attended.over
    for node in postorder(attended.body, into_bodies=False):
        if isinstance(node, Reduction) and node.contraction and node.dtype.is_float:
            queries, keys = sorted(node.body.args, key=lambda operand: key in operand.axes)
            assert isinstance(queries, Element) and isinstance(keys, Element)
            if key not in queries.axes and _is_strided(keys, key):
                return Product(node, queries, keys)
    return None


def replaced(root: Expr, old: Expr, new: Expr) -> Expr:
    made = {old: new}
    for node in postorder(root, into_bodies=False):
        if isinstance(node, Apply):
            made[node] = Apply(node.op, node.dtype, *(made[arg] for arg in node.args))
        elif isinstance(node, Lookup):
            made[node] = node.rebuilt(node.over, node.body, *(made[arg] for arg in node.operands))
        else:
            made.setdefault(node, node)
    return made[root]


def loosen_attention(stage: Stage) -> tuple[dict[Symbol, Dim], dict[Symbol, int]]:
    """The head sizes shape the code, so they stay. The lengths and the batch only count its turns."""
    parts = take_apart(stage)
    loose: dict[Symbol, Dim] = {}
    fixed = {}
    for number, axis in enumerate((parts.query, parts.key, *parts.batch)):
        longest = _LONGEST_FIXED_BATCH if axis in parts.batch else _LONGEST_FIXED_LENGTH
        if isinstance(size := extent(axis), int) and size > longest:
            symbol = Symbol(f"_n{number}_{size}")
            loose[axis], fixed[symbol] = symbol.dim, size
    return loose, fixed
