"""Replaces each call of a function that the model defines by the function's nodes."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator

import onnx
from onnx.inliner import inline_local_functions

from assay.onnx.parsing import Damaged

_MOST_NODES = 1_000_000
_DEEPEST = 100


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Those in their graphs too. Protobuf limits the depth."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs) if attribute.HasField("g") else attribute.graphs:
                yield from all_nodes(graph.node)


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model is changed. Its initializers should be inputs by now, since the inliner copies all of it."""
    functions = {(x.domain, x.name, x.overload): x for x in model.functions}

    def calls(nodes: Iterable[onnx.NodeProto]) -> list[tuple[str, str, str]]:
        return [key for x in all_nodes(nodes) if (key := (x.domain, x.op_type, x.overload)) in functions]

    called = {key: calls(function.node) for key, function in functions.items()}
    try:
        order = list(graphlib.TopologicalSorter(called).static_order())
    except graphlib.CycleError as cause:
        raise Damaged(
            f"has a cycle of functions: {' -> '.join(repr(x[1]) for x in cause.args[1][:8])}"
        ) from None
    sizes, depths = dict.fromkeys(order, 0), dict.fromkeys(order, 0)
    for key in order:
        sizes[key] = sum(1 for _ in all_nodes(functions[key].node)) + sum(sizes[x] for x in called[key])
        depths[key] = 1 + max((depths[x] for x in called[key]), default=0)
        if sizes[key] > _MOST_NODES or depths[key] > _DEEPEST:
            break
    used = calls(model.graph.node)
    if max(*sizes.values(), sum(sizes[key] for key in used)) > _MOST_NODES or max(depths.values()) > _DEEPEST:
        raise Damaged(
            f"has functions that expand to over {_MOST_NODES:,} nodes, or nest over {_DEEPEST} deep"
        )
    for function in model.functions:
        _align_opsets(model, function)
    try:
        return inline_local_functions(model)
    except Exception as cause:
        raise Damaged(f"has a function that does not fit its call: {cause}") from None


def _align_opsets(model: onnx.ModelProto, function: onnx.FunctionProto) -> None:
    """A function may name another opset than the model does, if each of its ops is the same in both."""
    versions = {entry.domain: entry.version for entry in model.opset_import}
    for entry in function.opset_import:
        if entry.domain not in versions:
            model.opset_import.append(entry)
        wanted = versions.setdefault(entry.domain, entry.version)
        for node in all_nodes(function.node) if wanted != entry.version else ():
            if node.domain == entry.domain and _since(node, wanted) != _since(node, entry.version):
                problem = (
                    f"uses {node.op_type} of opset {entry.version}, which differs in the model's {wanted}"
                )
                raise Damaged(f"has a function {function.name!r} that {problem}")
        entry.version = wanted


def _since(node: onnx.NodeProto, version: int) -> int | None:
    try:
        return onnx.defs.get_schema(node.op_type, version, node.domain).since_version
    except (onnx.defs.SchemaError, TypeError):
        return None
