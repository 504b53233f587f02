"""The graph verifier, which runs after every pass."""

from __future__ import annotations

from collections.abc import Iterable

from assay.errors import AssayError, InternalError
from assay.ir.graph import Graph, Value, result_types
from assay.ir.size import Dim, Symbol, symbols


def verify(graph: Graph, sizes: Iterable[Symbol] = (), stage: str = "the front end") -> None:
    """Raise `InternalError`, naming `stage`, unless the graph is well formed.

    `sizes` are the symbols that have a value besides those in the shapes of the inputs.
    """

    def fail(problem: str) -> InternalError:
        return InternalError(f"invalid graph after {stage}: {problem}")

    def check_sizes(dims: Iterable[Dim], where: str) -> None:
        for dim in dims:
            if not symbols(dim) <= known:
                raise fail(f"{where} uses the size {dim} before it has a value")
            if isinstance(dim, int) and dim < 0:
                raise fail(f"{where} has the negative size {dim}")

    known = {*sizes, *(s for value in graph.inputs for dim in value.shape for s in symbols(dim))}
    defined: set[Value] = set(graph.inputs)
    if len(defined) != len(graph.inputs) or any(value.node for value in graph.inputs):
        raise fail("an input is listed twice or is the result of a node")
    for position, node in enumerate(graph.nodes):
        where = f"node {position} ({node.op.label})"
        if not defined.issuperset(node.inputs):
            raise fail(f"{where} reads a value that is not defined before it")
        if not defined.isdisjoint(node.outputs):
            raise fail(f"{where} is listed twice")
        try:
            expected = result_types(node.op, node.inputs)
        except AssayError as cause:
            raise fail(f"{where}: {cause}") from cause
        if expected != tuple(value.type for value in node.outputs):
            raise fail(f"{where} should give {expected}")
        if not known.isdisjoint(node.op.defines):
            raise fail(f"{where} defines a size that already has a value")
        known.update(node.op.defines)
        check_sizes(node.op.sizes(), where)
        check_sizes((dim for type in expected for dim in type.shape), where)
        for region in node.op.regions:
            verify(region, known, stage)
        defined.update(node.outputs)
    if not defined.issuperset(graph.outputs):
        raise fail("an output is not defined")
