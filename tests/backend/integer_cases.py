"""Products of bytes, with weights that need no, some and many extra steps."""

import numpy as np

from assay.compile import compile_graph
from assay.ir.dtypes import I32, U8
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.size import symbol
from assay.ops import Constant, Elementwise, IntegerMatmul


def hard_weights(shape, seed=0):
    """Columns of each spread in turn, and a few that hold only the ends of the range."""
    rng = np.random.default_rng(seed)
    spread = np.repeat([8, 24, 200], -(-shape[-1] // 3))[: shape[-1]]
    weights = np.clip(rng.standard_normal(shape) * spread, -128, 127).astype(np.int8)
    weights[..., -2:] = -128, 127
    return weights


def hard_rows(shape, weights, seed=0):
    """Some rows meet only the positive weights of a column, or only the negative ones."""
    rows = np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
    for row in range(0, shape[-2], 2):
        column = weights[..., 7 * row % weights.shape[-1]]
        rows[..., row, :] = 255 * ((column > 0) if row % 4 else (column < 0))
    rows[..., -1:, :] = 255
    return rows


def product_graph(weights, rows="m"):
    """`a @ weights + c`."""
    builder, (*batch, depth, columns) = GraphBuilder(), weights.shape
    rows = symbol(rows) if isinstance(rows, str) else rows
    a = builder.input(TensorType(U8, (*batch, rows, depth)))
    c = builder.input(TensorType(I32, (*batch, rows, columns)))
    sums = builder.add(IntegerMatmul(narrow_terms=4), a, builder.add(Constant(weights)))
    return builder.finish([builder.add(Elementwise("add"), sums, c)])


def assert_exact(weights, counts, form=None, check="off", strict=True):
    """With one count of rows that size is fixed, and with more it is symbolic."""

    def choose(configs):
        return max(configs, key=lambda config: getattr(config, "form", None) == form)

    graph = product_graph(weights, "m" if len(counts) > 1 else counts[0])
    compiled = compile_graph(graph, check=check, strict=strict, choose=choose if form else None)
    assert form is None or form.name in compiled.build.kernels[0].chosen
    for count in counts:
        a = hard_rows((*weights.shape[:-2], count, weights.shape[-2]), weights, count)
        c = np.random.default_rng(count).integers(-99, 99, (*a.shape[:-1], weights.shape[-1]), np.int32)
        expected = (a.astype(np.float64) @ weights).astype(np.int32) + c
        np.testing.assert_array_equal(compiled.call(a, c)[0], expected, strict=True)
    return compiled
