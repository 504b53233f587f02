"""A concatenation lies in memory as most of its pieces do."""

import numpy as np
import pytest

from assay import ops
from assay.compile import compile_graph
from assay.interpret import interpret
from assay.ir.dtypes import F32
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Signature
from assay.passes.fusion.build_stages import build_stages


def joined(batch, outputs, plain):
    """Convolutions with so many outputs, and `plain` channels of an argument, in the order N, C, H, W."""
    rng, b = np.random.default_rng(0), GraphBuilder()
    shapes = (batch, 5, 7, 3), (batch, plain, 5, 7)
    x, other = (b.input(TensorType(F32, shape)) for shape in shapes)
    pieces = [other]
    for count in outputs:
        w = b.add(ops.Constant(np.float32(rng.integers(-2, 3, (3, 3, 3, count)))))
        y = b.add(ops.Conv((5, 7), (1, 1), (1, 1), (1, 1)), x, w)
        pieces.append(b.add(ops.Transpose((0, 3, 1, 2)), y))
    whole = b.add(ops.Concatenate(1), *pieces)
    graph = b.finish([b.add(ops.Elementwise("negative"), whole)])
    return graph, [np.float32(rng.integers(-3, 4, shape)) for shape in shapes]


@pytest.mark.parametrize(
    ("batch", "outputs", "plain", "step"),
    [(1, (9, 4), 2, 1), (2, (9, 1), 3, 1), (2, (4,), 9, 35), (1, (1, 1), 1, 35)],
)
def test_the_channels_go_last_if_convolutions_make_most(batch, outputs, plain, step):
    graph, args = joined(batch, outputs, plain)
    first_convolution = build_stages(graph, Signature.plain(graph), {}).steps[1]
    assert first_convolution.target.start == plain * step
    got = compile_graph(graph, strict=True).call(*args)[0]
    np.testing.assert_array_equal(got, interpret(graph, args)[0], strict=True)
