"""The standard ops that ONNX's reference lacks run as host calls, and agree with ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import assay.onnx

RNG = np.random.default_rng(0)
SCORES = RNG.random((3, 2), np.float32)
CATEGORIES = {"cats_int64s": [4, 7], "cats_strings": ["a", "b"]}
REGIONS = np.c_[RNG.integers(0, 2, 30), RNG.integers(-6, 40, (30, 4))].astype(np.float32)
CASES = [
    ("ZipMap", [SCORES], {"classlabels_int64s": [5, 2]}, TensorProto.INT64),
    ("ZipMap", [SCORES[0]], {"classlabels_strings": ["no", "yes"]}, TensorProto.STRING),
    ("CategoryMapper", [np.array([[7, 1, 4]])], CATEGORIES, None),
    ("CategoryMapper", [np.array(["b", "c"], object)], CATEGORIES, None),
    ("CastMap", [{3: 1.5, 1: -2.5}], {}, None),
    ("CastMap", [{3: 1.5, 1: -2.5}], {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 5}, None),
    ("CastMap", [{2: 1.5, 0: -2.5}], {"cast_to": "TO_STRING", "map_form": "SPARSE", "max_map": 3}, None),
    (
        "MaxRoiPool",
        [RNG.standard_normal((2, 3, 14, 17), np.float32), REGIONS],
        {"pooled_shape": [3, 4], "spatial_scale": 0.5},
        None,
    ),
]


def type_of(x):
    if isinstance(x, dict):
        return helper.make_map_type_proto(TensorProto.INT64, type_of(np.float32(0)))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


@pytest.mark.parametrize(("op", "inputs", "attributes", "keys"), CASES)
def test_agrees_with_onnx_runtime(op, inputs, attributes, keys):
    feed = {f"x{number}": x for number, x in enumerate(inputs)}
    node = helper.make_node(op, feed, ["y"], domain="" if op == "MaxRoiPool" else "ai.onnx.ml", **attributes)
    output = helper.make_empty_tensor_value_info("y")
    if keys:
        maps = helper.make_map_type_proto(keys, type_of(np.float32(0)))
        output = helper.make_value_info("y", helper.make_sequence_type_proto(maps))
    graph = helper.make_graph(
        [node], op, [helper.make_value_info(n, type_of(x)) for n, x in feed.items()], [output]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    (expected,) = onnxruntime.InferenceSession(model).run(None, feed)
    with pytest.warns(assay.AssayWarning, match=f"{op}.* as a host call"):
        (got,) = assay.onnx.InferenceSession(model).run(None, feed)
    if keys:
        assert got == expected
    else:
        np.testing.assert_array_equal(got, expected, strict=True)
