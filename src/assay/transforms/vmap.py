"""Batching: a graph for one element becomes a graph for many.

The results are those of a Python loop over the elements. A random draw is made anew for each element, but
all elements make their first draw before any makes its second, so the numbers may come in another order.
"""

from __future__ import annotations

from collections.abc import Sequence

from assay.errors import error
from assay.ir.graph import Graph, GraphBuilder, Node, Value
from assay.ir.regions import copy_nodes, fresh_names, renamed, sizes_in, sizes_used
from assay.ir.size import Dim, Symbol
from assay.ops import CustomGradient, DefineSize, SizeValue, Slice, Update
from assay.ops.emitter import Emitter
from assay.ops.rules import Batching, loop_over_batch


class _Ragged(Exception):
    """The shape of a value differs between the elements, because of a size that `node` defines."""

    def __init__(self, node: Node) -> None:
        self.node = node


def batch(
    builder: GraphBuilder, graph: Graph, inputs: Sequence[Value], is_batched: Sequence[bool], size: Dim
) -> list[Value]:
    """Adds `graph` for each of `size` elements. Batched inputs and all outputs have that leading axis."""
    for given, x, flag in zip(inputs, graph.inputs, is_batched, strict=True):
        assert given.shape == ((size, *x.shape) if flag else x.shape)
    try:
        outputs = _batch(builder, graph, inputs, size)
    except _Ragged as ragged:
        problem = (
            "vmap can't stack results whose size depends on the data of each element; "
            "keep the size fixed, with np.where in place of a mask, x[i + np.arange(n)] in place of "
            "x[i : i + n], or assay.bincount with minlength and maxlength"
        )
        raise error(ValueError, problem, ragged.node.location) from None
    b = Emitter(builder)
    return [b.broadcast(new, (size, *old.shape)) for new, old in zip(outputs, graph.outputs, strict=True)]


def _batch(builder: GraphBuilder, graph: Graph, inputs: Sequence[Value], size: Dim) -> list[Value]:
    start, outer = len(builder.nodes), builder.location
    try:
        return _all_at_once(builder, graph, inputs, size)
    except _Ragged:
        del builder.nodes[start:]
        builder.location = outer
        return _in_a_loop(builder, graph, inputs, size)
    finally:
        builder.location = outer


def _all_at_once(builder: GraphBuilder, graph: Graph, inputs: Sequence[Value], size: Dim) -> list[Value]:
    new = dict(zip(graph.inputs, inputs, strict=True))
    sizes: dict[Symbol, Value] = {}
    outer = builder.location
    for node in graph.nodes:
        builder.location = node.location or outer
        op, b = node.op, _Batching(builder, node, [new[x] for x in node.inputs], size, sizes)
        reads_sizes = bool(sizes) and not sizes.keys().isdisjoint(sizes_used(node))
        if not (any(b.is_batched) or reads_sizes or op.is_random):
            results: Value | Sequence[Value] = builder.add_node(op, *b.inputs)
        elif (op.defines and not isinstance(op, DefineSize | CustomGradient)) or (
            reads_sizes and not _only_moves_a_window(b)
        ):
            raise _Ragged(node)
        else:
            results = op.batched(b)
        new.update(zip(node.outputs, [results] if isinstance(results, Value) else results, strict=True))
    return [new[value] for value in graph.outputs]


def _only_moves_a_window(b: Batching) -> bool:
    """Whether the sizes that differ between elements are mere numbers to the node, and no axis has them."""
    dims = [dim for x in (*b.node.inputs, *b.node.outputs) for dim in x.shape]
    return isinstance(b.node.op, Slice | Update | SizeValue) and not b.differs(*dims)


def _in_a_loop(builder: GraphBuilder, graph: Graph, inputs: Sequence[Value], size: Dim) -> list[Value]:
    """For intermediates whose shapes differ between elements. What all elements share is computed before."""
    new = dict(zip(graph.inputs, inputs, strict=True))
    differing = {old for old, x in new.items() if x.type.rank > old.type.rank}
    definers: dict[Symbol, Node] = {}
    looped: list[Node] = []
    for node in graph.nodes:
        reads_sizes = not definers.keys().isdisjoint(sizes_used(node))
        if reads_sizes or node.op.is_random or not differing.isdisjoint(node.inputs):
            looped.append(node)
            differing.update(node.outputs)
            definers.update(dict.fromkeys(node.op.defines, node))
        else:
            copy_nodes(builder, [node], new)
    used = sizes_in(graph.outputs)
    for symbol, node in definers.items():
        if symbol in used:
            raise _Ragged(node)
    read = list(dict.fromkeys(x for node in looped for x in node.inputs if x in new))
    made = [x for x in dict.fromkeys(graph.outputs) if x not in new]

    def body(b: Emitter, *rows: Value) -> list[Value]:
        inner = dict(zip(read, rows, strict=True))
        copy_nodes(b.builder, looped, inner)
        return [inner[x] for x in made]

    b = Emitter(builder)
    stacks = loop_over_batch(b, b.region([x.type for x in read], body), [new[x] for x in read], size)
    new.update(zip(made, stacks, strict=True))
    return [new[value] for value in graph.outputs]


class _Batching(Batching):
    def inline_batched(self, b: Emitter, region: Graph, inputs: Sequence[Value]) -> list[Value]:
        if b is self and (names := fresh_names(region.nodes)):  # the region's sizes enter this scope
            region = renamed(region, names)
        return _batch(b.builder, region, inputs, self.size)
