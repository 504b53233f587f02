"""The quick paths of a gather give what the clipped one gives."""

import numpy as np
import pytest

import assay
from assay import ops
from assay.compile import compile_graph
from assay.ir.dtypes import F64, I64, from_numpy
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.size import symbol


def indices(size, count, wild):
    """Mostly in range, so that some vectors are wholly so and others are not."""
    rng = np.random.default_rng(size)
    return np.where(rng.random(count) < 0.1, rng.choice(wild, count), rng.integers(0, size, count))


@pytest.mark.parametrize(
    ("dtype", "row"), [("float32", ()), ("bool", ()), ("float16", ()), ("float32", (37,))]
)
def test_an_index_out_of_range_is_clipped(each_target, dtype, row):
    table = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 999, (50, *row)).astype(dtype)
    at = indices(50, 1003, [-1, 50, -(2**63), 2**63 - 1, 2**32])
    builder = GraphBuilder()
    inputs = (
        builder.input(TensorType(from_numpy(table.dtype), table.shape)),
        builder.input(TensorType(I64, at.shape)),
    )
    (got,) = compile_graph(builder.finish([builder.add(ops.Gather(), *inputs)])).call(table, at)
    np.testing.assert_array_equal(got, table.take(at, 0, mode="clip"), strict=True)


def test_negative_indices_on_two_axes_count_from_the_end(each_target):
    table = np.arange(35.0).reshape(5, 7)
    i, j = indices(5, 1003, [-1, -5]), indices(7, 1003, [-2, -7])
    got = assay.jit(lambda x, i, j: x[i, j] + x[i, 2], strict=True, check="off")(table, i, j)
    np.testing.assert_array_equal(got, table[i, j] + table[i, 2], strict=True)


def test_a_gather_reads_nothing_from_an_empty_table(each_target):
    """The rows are so long that reading one which does not exist would leave the process's memory."""
    fast = assay.jit(lambda x, i: x[i].max(1), strict=True, check="off")
    for rows in (3, 2):
        assert fast(np.ones((rows, 1 << 20), np.float32), np.array([0, 1])).tolist() == [1, 1]
    with pytest.raises(IndexError):
        fast(np.ones((0, 1 << 20), np.float32), np.array([0, 1]))


@pytest.mark.parametrize("row", [(), (37,)])
def test_a_gather_from_an_empty_axis_sees_nothing_beside_it(each_target, row):
    builder, neighbours = GraphBuilder(), np.ones((5, *row))
    inputs = builder.input(TensorType(F64, (symbol("n"), *row))), builder.input(TensorType(I64, (19,)))
    call = compile_graph(builder.finish([builder.add(ops.Gather(), *inputs)])).call
    assert call(neighbours, np.arange(19))[0].all()
    assert not call(neighbours[:0], np.arange(19))[0].any()
