"""Models that declare every axis dynamic, even those that their weights fix."""

import numpy as np
import onnx
import pytest
from onnx_cases import compare, sample
from onnx_layers import form, model_with, weight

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
