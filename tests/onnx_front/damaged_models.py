"""Changes that leave a model a protocol buffer: to attributes, shapes, dtypes, edges and stored data."""

import contextlib

import numpy as np
import onnx
from damage import FLOATS, NUMBERS, damaged_bytes
from onnx import AttributeProto, TensorProto, helper, numpy_helper

DTYPES = [*range(17), TensorProto.FLOAT8E4M3FN, TensorProto.INT4, 99]
OPS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
SIZES = [0, 1, 2, 3, 5, 17]


def number(rng):
    return rng.choice(NUMBERS if rng.random() < 0.5 else range(-4, 6))


def resize(items, rng, new):
    """Changes, drops or adds one item of a repeated field."""
    way = rng.randrange(4) if items else 0
    if way == 0:
        items.insert(rng.randrange(len(items) + 1), new)
    elif way == 1:
        del items[rng.randrange(len(items))]
    else:
        items[rng.randrange(len(items))] = new


def nodes_of(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def attribute(model, feed, rng):
    node = rng.choice([*nodes_of(model.graph)])
    known = {x.name: x.type for x in node.attribute}
    with contextlib.suppress(onnx.defs.SchemaError):
        schema = onnx.defs.get_schema(node.op_type, model.opset_import[0].version, node.domain)
        known |= {name: int(x.type) for name, x in schema.attributes.items()}
    name, kind = rng.choice(sorted(known.items()) or [("axis", AttributeProto.INT)])
    own = next((x for x in node.attribute if x.name == name), None) or node.attribute.add(
        name=name, type=kind
    )
    if rng.random() < 0.1:
        node.attribute.remove(own)
    elif rng.random() < 0.05:
        own.type = rng.randrange(15)
    elif kind == AttributeProto.INT:
        own.i = number(rng)
    elif kind == AttributeProto.FLOAT:
        own.f = rng.choice(FLOATS)
    elif kind == AttributeProto.INTS:
        own.ints[:] = own.ints or [1] * rng.choice([1, 2, 4])
        resize(own.ints, rng, number(rng))
    elif kind == AttributeProto.FLOATS:
        resize(own.floats, rng, rng.choice(FLOATS))
    elif kind == AttributeProto.STRING:
        own.s = rng.choice([b"", b"VALID", b"SAME_UPPER", b"linear", b"reflect", damaged_bytes(own.s, rng)])
    elif kind == AttributeProto.STRINGS:
        resize(own.strings, rng, rng.choice([b"", b"Relu", b"\xff"]))
    elif kind == AttributeProto.TENSOR:
        spoil_tensor(own.t, rng)
    elif kind == AttributeProto.GRAPH:
        ends = rng.choice([own.g.input, own.g.output])
        ends.extend([ends[0]]) if ends and rng.random() < 0.5 else ends and ends.pop()


def _replace_input(model, feed, rng, change):
    tensors = [x for x in model.graph.input if isinstance(feed.get(x.name), np.ndarray)]
    if tensors:
        given = rng.choice(tensors)
        x = feed[given.name] = np.asarray(change(feed[given.name]))
        given.CopyFrom(
            helper.make_tensor_value_info(given.name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        )


def shape(model, feed, rng):
    def change(x):
        resize(dims := list(x.shape), rng, rng.choice(SIZES))
        return np.resize(x, dims) if x.size else np.full(dims, "" if x.dtype.hasobject else 0, x.dtype)

    _replace_input(model, feed, rng, change)


def dtype(model, feed, rng):
    def change(x):
        new = helper.tensor_dtype_to_np_dtype(rng.choice(DTYPES[1:-1]))
        if new.hasobject:
            return np.full(x.shape, "1", object)
        return np.zeros(x.shape, new) if x.dtype.hasobject else x.real.astype(float).astype(new)

    _replace_input(model, feed, rng, change)


def value(model, feed, rng):
    """Such as a shape, an axis, a scale or an index."""

    def change(x):
        x = x.copy()
        if x.size and x.dtype.kind in "iuf":
            x.flat[rng.randrange(x.size)] = np.array(
                rng.choice(FLOATS) if x.dtype.kind == "f" else number(rng)
            ).astype(x.dtype)
        return x

    _replace_input(model, feed, rng, change)


def edge(model, feed, rng):
    """It may leave an operand out, or make a cycle."""
    nodes = [*nodes_of(model.graph)]
    names, node = [*feed, *(name for node in nodes for name in node.output)], rng.choice(nodes)
    if rng.random() < 0.7:
        resize(node.input, rng, rng.choice(["", "", "absent", *names]))
    else:
        resize(node.output, rng, new := rng.choice(["", "more", "more", *names]))
        if new == "more":
            model.graph.output.add(name=new)


def op(model, feed, rng):
    if rng.random() < 0.5:
        model.opset_import[0].version = rng.randrange(5, onnx.defs.onnx_opset_version() + 2)
    else:
        rng.choice([*nodes_of(model.graph)]).op_type = rng.choice(OPS)


def declaration(model, feed, rng):
    """The feed stays as it was."""
    ends = rng.choice([model.graph.input, model.graph.output]) or model.graph.output
    end = rng.choice(ends) if ends else ends.add()
    match rng.randrange(5):
        case 0:
            end.type.tensor_type.elem_type = rng.choice(DTYPES)
        case 1:
            end.type.tensor_type.shape.dim.add(dim_value=number(rng))
        case 2:
            end.ClearField(rng.choice(["type", "name"]))
        case 3:
            ends.add().CopyFrom(end)
        case _:
            ends.remove(end)


def spoil_tensor(tensor, rng):
    match rng.randrange(4):
        case 0:
            tensor.raw_data = damaged_bytes(tensor.raw_data, rng)
        case 1:
            resize(tensor.dims, rng, number(rng))
        case 2:
            tensor.data_type = rng.choice(DTYPES)
        case _:
            tensor.ClearField("raw_data")
            getattr(tensor, rng.choice(["int32_data", "int64_data", "float_data"])).extend(
                [1] * rng.choice(SIZES)
            )


def as_initializers(model, feed, rng):
    """Each input becomes one, or stays."""
    for given in list(model.graph.input):
        if isinstance(feed.get(given.name), np.ndarray) and rng.random() < 0.5:
            model.graph.initializer.append(numpy_helper.from_array(feed.pop(given.name), given.name))
            model.graph.input.remove(given)


def as_external(tensor, folder, rng):
    entries = {"location": "data", "offset": "8", "length": str(len(tensor.raw_data))}
    data = bytes(8) + tensor.raw_data
    if rng.random() < 0.5:
        others = ["", ".", "m.onnx", "../data", "da\0ta", "x" * 5000, "\u0663", "1e3", str(number(rng))]
        entries[rng.choice([*entries])] = rng.choice(others)
    else:
        data = damaged_bytes(data, rng)
    (folder / "data").write_bytes(data)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.extend(onnx.StringStringEntryProto(key=k, value=x) for k, x in entries.items())


CHANGES = [*[attribute] * 4, *[shape] * 3, *[value] * 3, dtype, dtype, edge, edge, op, declaration]


def damaged(data, feed, folder, rng):
    """Writes a damaged copy of a model. Gives its path, and a feed for it."""
    model, feed, way = onnx.load_from_string(data), dict(feed), rng.random()
    with np.errstate(all="ignore"):
        for _ in range(rng.choice([1, 1, 2]) if way < 0.8 else 0):
            rng.choice(CHANGES)(model, feed, rng)
    as_initializers(model, feed, rng)
    if way > 0.9 and model.graph.initializer:
        tensor = rng.choice(model.graph.initializer)
        spoil_tensor(tensor, rng) if way > 0.95 else as_external(tensor, folder, rng)
    data = model.SerializeToString()
    (folder / "m.onnx").write_bytes(damaged_bytes(data, rng) if 0.8 <= way <= 0.9 else data)
    return folder / "m.onnx", feed
