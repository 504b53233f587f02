"""Copying a region into another graph, and asking what is inside one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from assay.ir.graph import Graph, GraphBuilder, Node, Op, TensorType, Value
from assay.ir.size import Symbol, substitute, symbols

FRESH_PREFIX = "fresh_"
_fresh_numbers = itertools.count()


def fresh_symbol() -> Symbol:
    """A size symbol that no graph in this process has."""
    return Symbol(f"{FRESH_PREFIX}{next(_fresh_numbers)}")


def all_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, and those in their regions."""
    for node in nodes:
        yield node
        for region in node.op.regions:
            yield from all_nodes(region.nodes)


def sizes_in(values: Iterable[Value]) -> set[Symbol]:
    return {symbol for value in values for dim in value.shape for symbol in symbols(dim)}


def sizes_used(node: Node) -> set[Symbol]:
    found: set[Symbol] = set()
    for inner in all_nodes([node]):
        found.update(sizes_in((*inner.inputs, *inner.outputs)), *map(symbols, inner.op.sizes()))
    return found


def renamed(graph: Graph, names: Mapping[Symbol, Symbol]) -> Graph:
    dims = {old: new.dim for old, new in names.items()}
    builder = GraphBuilder()
    new = {
        x: builder.input(TensorType(x.dtype, tuple(substitute(dim, dims) for dim in x.shape)))
        for x in graph.inputs
    }
    copy_nodes(builder, graph.nodes, new, names)
    return builder.finish([new[value] for value in graph.outputs])


def _renamed_op(op: Op, names: Mapping[Symbol, Symbol]) -> Op:
    if regions := {k: renamed(v, names) for k, v in op.attributes().items() if isinstance(v, Graph)}:
        op = replace(op, **regions)
    used = {symbol for size in op.sizes() for symbol in size.symbols}
    op = op.with_sizes({old: names[old].dim for old in used if old in names})
    return op.defining([names.get(symbol, symbol) for symbol in op.defines])


def fresh_names(nodes: Iterable[Node]) -> dict[Symbol, Symbol]:
    """New symbols for the sizes that the nodes define, so that a copy can share a scope with the original."""
    return {symbol: fresh_symbol() for node in nodes for symbol in node.op.defines}


def copy_nodes(
    builder: GraphBuilder,
    nodes: Iterable[Node],
    new: dict[Value, Value],
    names: Mapping[Symbol, Symbol] | None = None,
) -> None:
    """`new` maps each value that the nodes read to its copy, and gains their results."""
    outer = builder.location
    for node in nodes:
        builder.location = node.location or outer
        op = _renamed_op(node.op, names) if names else node.op
        new.update(zip(node.outputs, builder.add_node(op, *(new[x] for x in node.inputs)), strict=True))
    builder.location = outer


def inline(builder: GraphBuilder, region: Graph, inputs: Sequence[Value]) -> list[Value]:
    new = dict(zip(region.inputs, inputs, strict=True))
    copy_nodes(builder, region.nodes, new, fresh_names(region.nodes))
    return [new[value] for value in region.outputs]


def active_values(graph: Graph, active_inputs: Sequence[bool]) -> set[Value]:
    """The values that can have a derivative, other than zero, by the active inputs."""
    active = {x for x, flag in zip(graph.inputs, active_inputs, strict=True) if flag and x.dtype.kind in "fc"}
    for node in graph.nodes:
        if not active.isdisjoint(node.inputs):
            flags = node.op.passes_gradient([x in active for x in node.inputs])
            passed = node.outputs if flags is True else itertools.compress(node.outputs, flags or ())
            active.update(x for x in passed if x.dtype.kind in "fc")
    return active


def active_outputs(graph: Graph, active_inputs: Sequence[bool]) -> list[bool]:
    active = active_values(graph, active_inputs)
    return [value in active for value in graph.outputs]
