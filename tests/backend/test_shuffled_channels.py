"""A convolution of shuffled channels, as in ShuffleNet."""

import numpy as np

from assay import ops
from assay.compile import compile_graph
from assay.interpret import interpret
from assay.ir.dtypes import F32
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Signature
from assay.ir.size import coefficient
from assay.kernels.convolution import geometry
from assay.passes.fusion.build_stages import build_stages


def test_the_one_copy_puts_the_channels_last():
    rng, b = np.random.default_rng(0), GraphBuilder()
    x = np.float32(rng.integers(-3, 4, (2, 2, 5, 3, 7)))
    turned = b.add(ops.Transpose((0, 2, 1, 3, 4)), b.input(TensorType(F32, x.shape)))
    image = b.add(ops.Transpose((0, 2, 3, 1)), b.add(ops.Reshape((2, 10, 3, 7)), turned))
    w = b.add(ops.Constant(np.float32(rng.integers(-2, 3, (3, 3, 10, 9)))))
    graph = b.finish([b.add(ops.Conv((3, 7), (1, 1), (1, 1), (1, 1)), image, w)])
    _, convolution = build_stages(graph, Signature.plain(graph), {}).steps
    parts = geometry(convolution)
    assert coefficient(parts.x.offset, parts.channel) == 1
    got = compile_graph(graph, strict=True).call(x)[0]
    np.testing.assert_array_equal(got, interpret(graph, [x])[0], strict=True)
