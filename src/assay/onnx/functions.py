"""The bodies by which ONNX defines some of its ops in terms of others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from assay.onnx.local_functions import all_nodes, bind_attributes
from assay.onnx.model import Graph, Node
from assay.onnx.reading import domain_of, read_graph
from assay.onnx.values import Narrow


def schema_with_body(domain: str, op: str, version: int) -> onnx.defs.OpSchema | None:
    try:
        schema: Any = onnx.defs.get_schema(op, version, domain)
    except onnx.defs.SchemaError:
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None


def body_of(node: Node, operands: Sequence[Any], *, with_sizes: bool = True) -> Graph | None:
    """A graph from the inputs that the node has to the outputs that it has, or None if ONNX gives none.

    Of the operands, real or traced, only the types count.
    """
    schema = schema_with_body(node.domain, node.op, node.version)
    if schema is None:
        return None
    if (function := _function(schema, node, [_type(x, with_sizes) for x in operands])) is None:
        return None
    if len(function.input) < len(operands) and any(node.inputs[len(function.input) :]):
        return None
    inputs = [formal for formal, actual in zip(function.input, node.inputs, strict=False) if actual]
    outputs = [formal for formal, actual in zip(function.output, node.outputs, strict=False) if actual]
    made = {name for inner in function.node for name in inner.output}
    if len(outputs) != sum(map(bool, node.outputs)) or not made.issuperset(outputs):
        return None
    attributes = {name: x.default_value for name, x in schema.attributes.items() if x.default_value.type}
    attributes |= {x.name: x for x in node.proto.attribute}
    name = node.name or next(filter(None, node.outputs), "")
    _bind(function.node, attributes, set(function.input) - set(inputs), name)
    opsets = {**node.opsets, **{domain_of(x.domain): x.version for x in function.opset_import}}
    takes, gives = (list(map(helper.make_empty_tensor_value_info, names)) for names in (inputs, outputs))
    return read_graph(helper.make_graph(function.node, node.op, takes, gives), opsets)


def _function(schema: Any, node: Node, types: Sequence[onnx.TypeProto]) -> onnx.FunctionProto | None:
    """The newest that the model's opset allows. Some ops got their first only in a later opset."""
    versions = sorted({*schema.function_opset_versions, *schema.context_dependent_function_opset_versions})
    version = max((x for x in versions if x <= node.version), default=versions[0])
    if version in schema.function_opset_versions:
        data = schema.get_function_with_opset_version(version)
    else:
        try:
            build = schema.get_context_dependent_function_with_opset_version
            data = build(version, node.proto.SerializeToString(), [x.SerializeToString() for x in types])
        except Exception:  # of many kinds, for types or attributes that it has no body for
            return None
    return onnx.FunctionProto.FromString(data) if data else None


def _type(item: Any, with_sizes: bool) -> onnx.TypeProto:
    if item is None:
        return onnx.TypeProto()
    if type(item) is list:
        return helper.make_sequence_type_proto(_type(item[0] if item else None, with_sizes))
    sizes = [
        n if with_sizes and type(n) is int else None
        for n in (item.bits if type(item) is Narrow else item).shape
    ]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(item.dtype), sizes)


def _bind(nodes: Any, attributes: Mapping[str, Any], absent: set[str], name: str) -> None:
    """Puts in what the calling node gives. Each node takes its name, so that errors point to the model."""
    for node in list(all_nodes(nodes)):
        node.name = name
        node.input[:] = ["" if x in absent else x for x in node.input]
        bind_attributes(node, attributes)
