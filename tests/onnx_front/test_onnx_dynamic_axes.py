"""Models that declare every axis dynamic, even those that their weights fix."""

import numpy as np
import onnx
import pytest
from onnx_cases import compare, model_of, node, sample
from onnx_layers import form, model_with, weight

from assay.onnx import segment

SCALE, ZERO = np.array(0.1, np.float32), np.array(3, np.uint8)


def feed(n):
    return {
        "codes": sample((n, 4, 5, n + 3), np.uint8),
        "stack": sample((2, n, 6), np.uint8),
        "x": sample((n, 4, 5, n + 3)),
        "offsets": sample((n, 8, 4, n + 2)),
    }


def dequantised(codes):
    return form("DequantizeLinear", codes, SCALE, ZERO)


FILTERS = sample((6, 4, 2, 2), np.uint8)
QUICK = [form("ConvInteger", "codes", FILTERS, ZERO), form("MatMulInteger", "stack", sample((2, 6, 3), "u1"))]
OTHERS = [
    form("ConvInteger", "codes", sample((4, 1, 2, 2), np.uint8), group=4),
    form("Conv", dequantised("codes"), dequantised(FILTERS)),
    form("Conv", "x", weight(6, 4, 2, 2), weight(6)),
    form("ConvTranspose", "x", weight(4, 3, 2, 2), strides=[2, 2]),
    form("DeformConv", "x", weight(6, 4, 2, 2), "offsets"),
    form("GroupNormalization", "x", weight(4), weight(4), num_groups=2),
]


@pytest.mark.parametrize("forms", [QUICK, pytest.param(OTHERS, marks=pytest.mark.full)])
def test_they_are_compiled_twice(forms):
    feeds = [feed(n) for n in (3, 7, 8)]
    model = onnx.load_from_string(model_with(forms, feeds))
    for given in model.graph.input:
        for axis, dim in enumerate(given.type.tensor_type.shape.dim):
            dim.dim_param = f"{given.name}{axis}"
    assert compare(model.SerializeToString(), feeds, rtol=1e-4, atol=1e-4).compiles == 2


def test_axes_of_one_name_share_a_size_unless_the_feed_parts_them(monkeypatch):
    def compiling(graph, *arguments, **options):
        shapes.append(graph.outputs[0].shape)
        return compile_graph(graph, *arguments, **options)

    shapes, compile_graph = [], segment.compile_graph
    monkeypatch.setattr(segment, "compile_graph", compiling)
    nodes = [
        node("Shape", "ids", "rows", end=1),
        node("Concat", "rows rest", "shape", axis=0),
        node("Reshape", "mask shape", "flat"),
        node("Neg", "flat", "y"),
    ]
    feeds = [{"ids": sample((n, 3)), "mask": sample((n, 2 * n))} for n in (2, 3, 4)]
    model = model_of(nodes, feeds, {"rest": np.array([-1])})
    unlike = {"ids": sample((3, 3)), "mask": sample((6, 5))}
    assert compare(model, [*feeds, unlike]).compiles == 3
    assert ["//" in repr(shape) for shape in shapes] == [False, False, True]
