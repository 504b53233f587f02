"""The parts of a stage that holds attention."""

from __future__ import annotations

from dataclasses import dataclass

from assay.ir.size import Symbol, coefficient
from assay.kernels.expr import Attended, Element, Reduction, new_axis, postorder
from assay.kernels.stage import Stage

_SYMBOLIC_LENGTH = 32  # what an axis counts as, if only a call tells its length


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
    query = max(queries or [new_axis(1)], key=lambda axis: (axis in node.body.axes, _length(axis)))
    columns = [a for a in stage.axes if a not in {query, *node.body.axes} and _is_strided(node.values, a)]
    column = max(columns[::-1] or [new_axis(1)], key=lambda axis: axis in node.values.axes)
    if product and not _is_strided(product.queries, query):
        product = None
    batch = tuple(axis for axis in stage.axes if axis not in (query, column))
    return Attention(stage, node, product, batch, query, column)


def _length(axis: Symbol) -> int:
    return axis.extent if isinstance(axis.extent, int) else _SYMBOLIC_LENGTH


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
