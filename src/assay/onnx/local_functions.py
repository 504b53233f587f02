"""Replaces each call of a function that the model defines by the function's nodes.

ONNX's own inliner drops the default values of a function's attributes.
"""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import onnx

from assay.onnx.parsing import Damaged

_MOST_NODES = 1_000_000


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Those in their graphs too. Protobuf limits the depth."""
    for node in nodes:
        yield node
        for graph in _graphs(node.attribute):
            yield from all_nodes(graph.node)


def _graphs(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.GraphProto]:
    for attribute in attributes:
        yield from (attribute.g, *attribute.graphs) if attribute.HasField("g") else attribute.graphs


def inline_functions(model: onnx.ModelProto) -> None:
    functions = {(x.domain, x.name, x.overload): x for x in model.functions}
    _check_size(model, functions)
    for function in model.functions:
        _align_opsets(model, function)
    # No name of the model's own starts with this, so none is taken twice.
    names = [x for node in all_nodes(model.graph.node) for x in (*node.input, *node.output)]
    names += [x.name for x in (*model.graph.input, *model.graph.initializer, *model.graph.output)]
    mark = "#" * (1 + max((len(x) - len(x.lstrip("#")) for x in names), default=0))
    numbers = itertools.count()

    def expand(graph: onnx.GraphProto) -> None:
        done, pending = [], list(graph.node)[::-1]
        while pending:
            node = pending.pop()
            if function := functions.get((node.domain, node.op_type, node.overload)):
                pending += _body(node, function, f"{mark}{next(numbers)}/")[::-1]
            else:
                for inner in _graphs(node.attribute):
                    expand(inner)
                done.append(node)
        result = onnx.GraphProto(node=done)
        del graph.node[:]
        graph.node.extend(result.node)

    expand(model.graph)


def _body(call: onnx.NodeProto, function: onnx.FunctionProto, prefix: str) -> list[onnx.NodeProto]:
    if len(call.input) > len(function.input) or len(call.output) > len(function.output):
        raise Damaged(f"calls the function {function.name!r} with too many inputs or outputs")
    given = dict(itertools.zip_longest(function.input, call.input, fillvalue=""))

    def renamed(name: str) -> str:
        return given.get(name, name and prefix + name)

    body = onnx.GraphProto(node=function.node)
    attributes = {x.name: x for x in (*function.attribute_proto, *call.attribute)}
    _rewrite(body, renamed, attributes, f"{call.name or function.name}/")
    pairs = zip(function.output, call.output, strict=False)
    return [*body.node, *(onnx.helper.make_node("Identity", [renamed(x)], [y]) for x, y in pairs if y)]


def _rewrite(
    graph: onnx.GraphProto,
    renamed: Callable[[str], str],
    attributes: Mapping[str, onnx.AttributeProto],
    caller: str,
) -> None:
    for item in (*graph.input, *graph.output, *graph.initializer):
        item.name = renamed(item.name)
    for node in graph.node:
        node.name = (caller + node.name)[-200:]
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
        for inner in _graphs(node.attribute):
            _rewrite(inner, renamed, attributes, caller)
        bind_attributes(node, attributes)


def bind_attributes(node: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto]) -> None:
    """Gives each attribute that refers to the caller's its value, or drops it if there is none."""
    for place, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.ref_attr_name in attributes:
            own = attribute.name
            attribute.CopyFrom(attributes[attribute.ref_attr_name])
            attribute.name = own
        elif attribute.ref_attr_name:
            del node.attribute[place]


def _check_size(model: onnx.ModelProto, functions: Mapping[tuple[str, str, str], onnx.FunctionProto]) -> None:
    def calls(nodes: Iterable[onnx.NodeProto]) -> list[tuple[str, str, str]]:
        return [key for x in all_nodes(nodes) if (key := (x.domain, x.op_type, x.overload)) in functions]

    called = {key: calls(function.node) for key, function in functions.items()}
    try:
        order = list(graphlib.TopologicalSorter(called).static_order())
    except graphlib.CycleError as cause:
        raise Damaged(
            f"has a cycle of functions: {' -> '.join(repr(x[1]) for x in cause.args[1][:8])}"
        ) from None
    sizes: dict[tuple[str, str, str], int] = {}
    for key in order:
        own = 1 + sum(1 for _ in all_nodes(functions[key].node))
        sizes[key] = min(own + sum(sizes[x] for x in called[key]), _MOST_NODES + 1)
    if sum(sizes[key] for key in calls(model.graph.node)) > _MOST_NODES:
        raise Damaged(f"has functions that expand to over {_MOST_NODES:,} nodes")


def _align_opsets(model: onnx.ModelProto, function: onnx.FunctionProto) -> None:
    """A function may name another opset than the model does, if each of its ops is the same in both."""
    versions = {entry.domain: entry.version for entry in model.opset_import}
    for entry in function.opset_import:
        entry.domain = "" if entry.domain == "ai.onnx" else entry.domain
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
