"""From a model's bytes to a `Model`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from assay.errors import error

try:
    import onnx
except ImportError as cause:
    raise error(
        ImportError, f"reading a model needs Assay's extra `onnx`: pip install onnx ({cause})"
    ) from cause

from assay.onnx.interface import Interface, ModelMetadata, NodeArg
from assay.onnx.local_functions import all_nodes, inline_functions
from assay.onnx.model import Graph, Model, Node, Tensor
from assay.onnx.ordering import in_order
from assay.onnx.parsing import Damaged, parse
from assay.onnx.stored_tensors import External, dense, embed, read_tensor
from assay.onnx.validation import Unsupported, check_graph, check_opsets


def read_model(data: bytes, title: str = "the model", external: External = None) -> Model:
    """`title` starts each error. `external(location)` opens a file of external data."""
    try:
        return _read_model(parse(data), external)
    except Damaged as cause:
        kind = NotImplementedError if isinstance(cause, Unsupported) else ValueError
        raise error(kind, f"{title} {cause}") from None
    except RecursionError:
        raise error(ValueError, f"{title} has graphs or functions that nest too deep") from None
    except MemoryError as cause:
        raise error(MemoryError, f"{title} can't be loaded: {str(cause) or 'memory ran out'}") from None


def _read_model(proto: onnx.ModelProto, external: External) -> Model:
    tensors = _initializers(proto.graph, external)
    _require_text([*tensors, *(x.domain for owner in (proto, *proto.functions) for x in owner.opset_import)])
    interface = _interface(proto, tensors)
    for owner in (proto.graph, *proto.functions):
        for node in all_nodes(owner.node):
            _prepare(node, external)
    if proto.functions:
        for function in proto.functions:
            _require_text([function.name, *function.input, *function.output])
        inline_functions(proto)
    proto.graph.ClearField("initializer")
    proto.graph.ClearField("sparse_initializer")
    opsets = {domain_of(entry.domain): entry.version for entry in proto.opset_import}
    check_opsets(opsets)
    # Parsed anew, since the nodes would keep all of the first buffer in memory, weights included.
    graph = _graph(onnx.GraphProto.FromString(proto.graph.SerializeToString()), opsets, tensors)
    check_graph(graph)
    return Model(graph, interface)


def _prepare(node: onnx.NodeProto, external: External) -> None:
    _require_text([node.domain, node.op_type, node.name, node.overload, *node.input, *node.output])
    if node.domain == "ai.onnx":
        node.domain = ""
    for attribute in node.attribute:
        _require_text([attribute.name, attribute.ref_attr_name])
        _require_text(x.name for x in (*attribute.g.input, *attribute.g.output, *attribute.g.initializer))
        for tensor in (attribute.t, *attribute.tensors, *attribute.g.initializer):
            embed(tensor, external)


def _require_text(names: Iterable[Any]) -> None:
    for name in names:
        if type(name) is not str:  # protobuf gives bytes for what is not UTF-8
            raise Damaged(f"is damaged: the name {name[:60]!r} is not UTF-8")


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _initializers(proto: onnx.GraphProto, external: External) -> dict[str, Tensor]:
    def constant(array: Any) -> Tensor:
        return lambda: array

    tensors = {x.name: read_tensor(x, external) for x in proto.initializer}
    return tensors | {x.values.name: constant(dense(x, external)) for x in proto.sparse_initializer}


def read_graph(proto: onnx.GraphProto, opsets: Mapping[str, int]) -> Graph:
    return _graph(proto, opsets, _initializers(proto, None))


def _graph(proto: onnx.GraphProto, opsets: Mapping[str, int], tensors: Mapping[str, Tensor]) -> Graph:
    inputs = tuple(x.name for x in proto.input if x.name not in tensors)
    outputs = tuple(x.name for x in proto.output)
    nodes = in_order([read_node(node, opsets) for node in proto.node], {*inputs, *tensors})
    return Graph(inputs, outputs, nodes, tensors)


def read_node(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> Node:
    def plain(item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(plain, item))
        if isinstance(item, onnx.GraphProto):
            return read_graph(item, opsets)
        if isinstance(item, onnx.TensorProto):
            return read_tensor(item)()
        if isinstance(item, onnx.SparseTensorProto):
            return dense(item)
        return item.decode(errors="replace") if isinstance(item, bytes) else item

    def value(attribute: onnx.AttributeProto) -> Any:
        if attribute.ref_attr_name or not attribute.type:
            raise Damaged(f"has a node {proto.name!r} whose attribute {attribute.name!r} has no value")
        return plain(onnx.helper.get_attribute_value(attribute))

    attributes, domain = {x.name: value(x) for x in proto.attribute}, domain_of(proto.domain)
    return Node(
        proto.op_type, domain, proto.name, (*proto.input,), (*proto.output,), attributes, opsets, proto
    )


def _interface(proto: onnx.ModelProto, tensors: Mapping[str, Tensor]) -> Interface:
    def text(given: str | bytes) -> str:
        return given if isinstance(given, str) else given.decode(errors="replace")

    graph, arguments = proto.graph, list(map(_argument, proto.graph.input))
    metadata = ModelMetadata(
        text(proto.producer_name),
        text(graph.name),
        text(proto.domain),
        text(proto.doc_string),
        text(graph.doc_string),
        proto.model_version,
        {text(entry.key): text(entry.value) for entry in proto.metadata_props},
    )
    # Before version 4, every initializer had to be listed as an input, and none could be fed.
    overridable = tuple(x for x in arguments if x.name in tensors and proto.ir_version >= 4)
    inputs = tuple(x for x in arguments if x.name not in tensors)
    return Interface(inputs, overridable, tuple(map(_argument, graph.output)), metadata)


def _argument(proto: onnx.ValueInfoProto) -> NodeArg:
    kind = proto.type.optional_type.elem_type if proto.type.HasField("optional_type") else proto.type
    dims = kind.tensor_type.shape.dim
    _require_text([proto.name, *(dim.dim_param for dim in dims)])
    shape = [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or None for x in dims
    ]
    return NodeArg(proto.name, _type_text(proto.type, proto.name), shape, kind.tensor_type.HasField("shape"))


def _type_text(proto: onnx.TypeProto, name: str) -> str:
    def element(code: int) -> str:
        if code not in onnx.TensorProto.DataType.values():
            raise Damaged(f"gives {name!r} the unknown data type {code}")
        return str(onnx.TensorProto.DataType.Name(code)).lower()

    match proto.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_text(proto.sequence_type.elem_type, name)})"
        case "optional_type":
            return f"optional({_type_text(proto.optional_type.elem_type, name)})"
        case "map_type":
            return f"map({element(proto.map_type.key_type)},{_type_text(proto.map_type.value_type, name)})"
        case "sparse_tensor_type" | "opaque_type":
            raise Unsupported(f"has the sparse or opaque {name!r}; inputs and outputs must be dense")
    return f"tensor({element(proto.tensor_type.elem_type)})"
