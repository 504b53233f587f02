"""Every dtype with every combiner, as one graph, and what NumPy makes of it."""

import numpy as np

from assay import ops
from assay.ir.dtypes import DTYPES, I64
from assay.ir.graph import GraphBuilder, TensorType

UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
GRID = [(dtype, kind) for dtype in DTYPES.values() if dtype.kind != "c" for kind in (*UFUNCS, "set")]
COUNT, BINS = 30_011, 3001  # enough for two parts

_RNG = np.random.default_rng(0)
INDICES = _RNG.integers(-5, BINS + 5, COUNT)
INDICES[5000:9500] = 17  # whole tiles of one index


def scatter_graph(kind, dtype, shape, index_shape):
    b = GraphBuilder()
    types = (dtype, shape), (dtype, (*index_shape, *shape[1:])), (I64, index_shape)
    return b.finish([b.add(ops.Scatter(kind), *(b.input(TensorType(*type)) for type in types))])


def grid_graph(cases):
    b = GraphBuilder()
    indices = b.input(TensorType(I64, (COUNT,)))
    return b.finish(
        [
            b.add(ops.Scatter(kind), *(b.input(TensorType(dtype, (n,))) for n in (BINS, COUNT)), indices)
            for dtype, kind in cases
        ]
    )


def operands(dtype, kind):
    """Floats that sum exactly, and integers that wrap round."""
    rng, count = np.random.default_rng(1), BINS + COUNT
    if dtype.kind == "b":
        numbers = rng.random(count) < {"prod": 0.93, "min": 0.93, "set": 0.5}.get(kind, 0.07)
    elif dtype.is_integer:
        numbers = rng.integers(-(2**63), 2**63, count) | (kind == "prod")
    else:
        numbers = rng.integers(-40, 41, count) / 8 if kind != "prod" else rng.normal(1, 0.02, count)
        numbers[::1009] = np.nan
        numbers[5::2003] = np.inf
    return np.split(numbers.astype(dtype.numpy), [BINS])


def grid_arguments(cases):
    return [INDICES, *(array for case in cases for array in operands(*case))]


def expected_of(cases):
    """16-bit floats are combined in float32, and given as that."""
    inside = (INDICES >= 0) & (INDICES < BINS)
    for dtype, kind in cases:
        wide = np.float32 if dtype.is_half else dtype.numpy
        result, updates = (array.astype(wide) for array in operands(dtype, kind))
        if kind == "set":
            for index, update in zip(INDICES[inside], updates[inside], strict=True):
                result[index] = update
        else:
            with np.errstate(all="ignore"):
                UFUNCS[kind].at(result, INDICES[inside], updates[inside])
        yield result.astype(dtype.numpy).astype(wide)
