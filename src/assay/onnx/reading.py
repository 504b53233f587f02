"""From a file or bytes to a `Model`."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import onnx
from onnx import numpy_helper

from assay.onnx.interface import Interface, ModelMetadata, NodeArg
from assay.onnx.model import Graph, Model, Node


def read_model(source: Any) -> Model:
    proto = onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source)
    if proto.functions:
        from onnx.inliner import inline_local_functions

        proto = inline_local_functions(proto)
    opsets = {domain_of(entry.domain): entry.version for entry in proto.opset_import}
    graph = read_graph(proto.graph, opsets)
    arguments = list(map(_argument, proto.graph.input))
    metadata = ModelMetadata(
        proto.producer_name,
        proto.graph.name,
        proto.domain,
        proto.doc_string,
        proto.graph.doc_string,
        proto.model_version,
        {entry.key: entry.value for entry in proto.metadata_props},
    )
    interface = Interface(
        tuple(x for x in arguments if x.name not in graph.initializers),
        tuple(x for x in arguments if x.name in graph.initializers),
        tuple(map(_argument, proto.graph.output)),
        metadata,
    )
    return Model(graph, interface)


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def read_graph(proto: onnx.GraphProto, opsets: Mapping[str, int]) -> Graph:
    tensors = {
        x.name: functools.cache(functools.partial(numpy_helper.to_array, x)) for x in proto.initializer
    }
    return Graph(
        tuple(x.name for x in proto.input if x.name not in tensors),
        tuple(x.name for x in proto.output),
        tuple(read_node(node, opsets) for node in proto.node),
        tensors,
    )


def read_node(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> Node:
    def plain(item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(plain, item))
        if isinstance(item, onnx.GraphProto):
            return read_graph(item, opsets)
        if isinstance(item, onnx.TensorProto):
            return numpy_helper.to_array(item)
        return item.decode(errors="replace") if isinstance(item, bytes) else item

    attributes = {x.name: plain(onnx.helper.get_attribute_value(x)) for x in proto.attribute}
    inputs, outputs = tuple(proto.input), tuple(proto.output)
    return Node(
        proto.op_type, domain_of(proto.domain), proto.name, inputs, outputs, attributes, opsets, proto
    )


def _argument(proto: onnx.ValueInfoProto) -> NodeArg:
    tensor = proto.type.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim
    ]
    return NodeArg(proto.name, _type_text(proto.type), shape, tensor.HasField("shape"))


def _type_text(proto: onnx.TypeProto) -> str:
    def element(code: int) -> str:
        return onnx.TensorProto.DataType.Name(code).lower()

    match proto.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_text(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_text(proto.optional_type.elem_type)})"
        case "map_type":
            return f"map({element(proto.map_type.key_type)},{_type_text(proto.map_type.value_type)})"
    return f"tensor({element(proto.tensor_type.elem_type)})"
