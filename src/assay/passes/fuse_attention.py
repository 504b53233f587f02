"""Finds `softmax(scores) @ values`, so that the scores need never be stored.

The match follows one element's index through the views, so it does not matter how axes are spelled.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from assay.ir.dtypes import F32, F64, DType
from assay.ir.graph import Graph, GraphBuilder, Node, Op, Value, rewrite
from assay.ir.size import Shape, Symbol, substitute
from assay.kernels.expr import axes_in, new_axis
from assay.ops import Attend, Convert, Elementwise, Matmul, Reduce, View
from assay.ops.creation import constant_of
from assay.passes.indices import fresh_index, reduced_index
from assay.passes.remove_dead_code import remove_dead_code

# Queries fill the vector lanes, and the results of a few of them stay in cache.
_FEWEST_QUERIES, _MOST_COLUMNS = 8, 512
_DIVIDE, _MULTIPLY, _SUBTRACT, _EXP = map(Elementwise, ("divide", "multiply", "subtract", "exp"))
_WHERE, _IS_NAN = map(Elementwise, ("where", "isnan"))


class _At(NamedTuple):
    """One element of a value, and the nodes between it and where the walk began."""

    value: Value
    element: Shape
    path: tuple[Node, ...] = ()

    @property
    def op(self) -> Op | None:
        return self.value.node.op if self.value.node else None

    def operand(self, position: int, element: Shape | None = None) -> _At:
        node = self.value.node
        assert node is not None
        value = node.inputs[position]
        element = self.element if element is None else element
        return _At(value, element if value.shape else (), (*self.path, node))

    def source(self, keeping: DType | None = None) -> _At:
        """Past views, and past casts among floats that lose nothing of the dtype `keeping`."""
        at = self
        while node := at.value.node:
            x = node.inputs[0] if node.inputs else at.value
            if isinstance(node.op, View):
                at = at.operand(0, node.op.source_index(at.element, x.shape))
            elif isinstance(node.op, Convert) and all(_holds(y.dtype, keeping) for y in (x, at.value)):
                at = at.operand(0)
            else:
                break
        return at

    def exact_source(self) -> _At:
        """Past views, and past casts that only widen."""
        at = self.source(self.value.dtype)
        while isinstance(at.op, Convert) and _holds(at.value.dtype, (x := at.operand(0)).value.dtype):
            if not x.value.dtype.is_float:
                break
            at = x.source(x.value.dtype)
        return at

    def is_same(self, other: _At) -> bool:
        return self.value is other.value and self.element == other.element


class _Match(NamedTuple):
    scores: _At  # as seen from the product's first operand
    product: _At  # as seen from the node that is replaced
    inside: frozenset[Node]  # nothing else may use these
    zeroes_nan: bool


def _holds(dtype: DType, other: DType | None) -> bool:
    return dtype.is_float and (other is None or dtype is other or dtype.size > other.size)


def fuse_attention(graph: Graph) -> Graph:
    if not any(node.op == _EXP for node in graph.nodes):
        return graph
    users: dict[Value, set[Node | None]] = defaultdict(set, {value: {None} for value in graph.outputs})
    for node in graph.nodes:
        for value in node.inputs:
            users[value].add(node)
    new: dict[Value, Value] = {}

    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | None:
        new.update(zip(node.inputs, inputs, strict=True))
        match = _match(node) if isinstance(node.op, Matmul) or node.op in (_DIVIDE, _MULTIPLY) else None
        if not match or not all(users[x.output] <= match.inside for x in match.inside - {node}):
            return None
        assert match.product.value.node is not None
        scores = _viewed(builder, new[match.scores.value], match.scores.path)
        values = new[match.product.value.node.inputs[1]]
        dtype = F64 if F64 in (scores.dtype, values.dtype) else F32
        operands = _cast(builder, scores, dtype), _cast(builder, values, dtype)
        lines = tuple(sorted({x.location for x in match.inside if x.location}))
        result = builder.add(Attend(match.zeroes_nan, lines), *operands)
        return _cast(builder, _viewed(builder, result, match.product.path), node.output.dtype)

    return remove_dead_code(rewrite(graph, rule))


def _viewed(builder: GraphBuilder, value: Value, path: tuple[Node, ...]) -> Value:
    for node in reversed(path):
        value = builder.add(node.op, value) if isinstance(node.op, View) else value
    return value


def _cast(builder: GraphBuilder, value: Value, dtype: DType) -> Value:
    return value if value.dtype is dtype else builder.add(Convert(dtype), value)


def _match(node: Node) -> _Match | None:
    """`node` is the second product, or the division that follows it."""
    root = _At(node.output, fresh_index(node.output.shape)[1])
    is_product = isinstance(node.op, Matmul)
    for product, late_total in [(root, None)] if is_product else _quotients(root):
        if type(product.op) is not Matmul or not _pays(product.value):
            continue
        assert product.value.node is not None
        key = new_axis(product.value.node.inputs[0].shape[-1])
        left = _At(product.value.node.inputs[0], (*product.element[:-1], key.dim)).source()
        left, test = (left, ()) if late_total else _before_zeroing(left)
        for weights, total in [(left, late_total)] if late_total else _quotients(left):
            terms = _reduced(total, "sum", key)
            if terms and (terms := terms.source()).is_same(weights) and (scores := _scores(weights, key)):
                inside = frozenset((*product.path, product.value.node, *scores.path, *terms.path, *test))
                return _Match(scores, product, inside, bool(test))
    return None


def _before_zeroing(at: _At) -> tuple[_At, tuple[Node, ...]]:
    """The `x` of `where(isnan(x), 0, x)` and the nodes of the test, or else the element itself."""
    if at.op == _WHERE and (test := at.operand(0).exact_source()).op == _IS_NAN:
        zero, x, tested = at.operand(1).value, at.operand(2).source(), test.operand(0).source()
        if not zero.shape and constant_of(zero) == 0 and tested.is_same(x):
            return x, tested.path
    return at, ()


def _pays(product: Value) -> bool:
    queries, columns = product.shape[-2:]
    is_few = isinstance(queries, int) and queries < _FEWEST_QUERIES
    return (
        product.dtype.is_float and not is_few and not (isinstance(columns, int) and columns > _MOST_COLUMNS)
    )


def _quotients(at: _At) -> Iterable[tuple[_At, _At]]:
    """The ways to read an element as a numerator and a denominator."""
    if at.op == _DIVIDE:
        yield at.operand(0).source(), at.operand(1).source()
    for side in (0, 1) if at.op == _MULTIPLY else ():
        factor = at.operand(side).source()
        if factor.op == _DIVIDE and not (one := factor.operand(0).value).shape and constant_of(one) == 1:
            yield at.operand(1 - side).source(), factor.operand(1).source()


def _reduced(at: _At, kind: str, key: Symbol) -> _At | None:
    """The term for `key`, if the element is such a reduction along all keys."""
    op = at.op
    if not isinstance(op, Reduce) or op.kind != kind or any(key in axes_in(x) for x in at.element):
        return None
    assert at.value.node is not None
    axes, index = reduced_index(op, at.element, at.value.node.inputs[0].shape)
    if len(axes) != 1 or axes[0].extent != key.extent:
        return None
    return at.operand(0, tuple(substitute(position, {axes[0]: key.dim}) for position in index))


def _scores(weights: _At, key: Symbol) -> _At | None:
    """The `x` of `exp(x - x.max())`."""
    if weights.op != _EXP or (difference := weights.operand(0).source()).op != _SUBTRACT:
        return None
    scores = difference.operand(0)
    exact = scores.exact_source()
    terms = _reduced(difference.operand(1).source(exact.value.dtype), "max", key)
    is_own_maximum = terms is not None and terms.exact_source().is_same(exact)
    return scores if is_own_maximum and scores.value.shape == difference.value.shape else None
