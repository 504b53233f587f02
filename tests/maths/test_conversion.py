"""`convert` against NumPy's `astype`, bit for bit."""

import numpy as np
import pytest
from maths_accuracy import random_bits
from maths_kernels import Kernel, assert_same, conversion_kernel, edge_values

from assay.ir.dtypes import BF16, BOOL, DTYPES, F16, F32, F64, I64, U8, U16, U32, U64
from assay.loops.conversion import convert, register_dtype

REAL_DTYPES = [d for d in DTYPES.values() if d.kind != "c"]
EVERY_16_BITS = np.arange(1 << 16, dtype=np.uint16)


def near_ties(dtype):
    """Midpoints of neighbouring 16-bit floats, and the floats on both sides of them."""
    ladders = [EVERY_16_BITS.view(half.numpy).astype(np.float64) for half in (F16, BF16)]
    ties = np.concatenate([(ladder[1:] + ladder[:-1]) / 2 for ladder in ladders] + [[65520]])
    ties = ties.astype(dtype.numpy)
    return np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])


def values(dtype):
    rng = np.random.default_rng(0)
    if dtype is BOOL:
        return np.array([False, True])
    if dtype.size <= 2:
        return EVERY_16_BITS.view(dtype.numpy)
    noise = random_bits(rng, dtype, 20000)
    if dtype.is_float:
        moderate = (rng.uniform(-1, 1, 20000) * 2.0 ** rng.integers(0, 65, 20000)).astype(dtype.numpy)
        return np.concatenate([edge_values(dtype), noise, moderate, near_ties(dtype)])
    shorter = noise >> rng.integers(0, dtype.bits, len(noise)).astype(dtype.numpy)
    # Just past a tie, by a bit that converting in two steps would lose.
    ties = [(1 << dtype.bits - 2) + (1 << place) + 1 for place in range(dtype.bits - 2)]
    return np.concatenate([edge_values(dtype), noise, shorter, np.array(ties, dtype.numpy)])


@pytest.mark.parametrize("old", REAL_DTYPES, ids=str)
def test_every_conversion(each_target, old):
    with np.errstate(all="ignore"):
        everything = values(old)
        for new in REAL_DTYPES:
            x = everything
            if old.is_float and new.is_integer:
                info, wide = np.iinfo(new.numpy), x.astype(np.float64)
                x = x[(wide > info.min - 1.0) & (wide < info.max + 1.0)]
            assert_same(conversion_kernel(each_target, old, new)(x), x.astype(new.numpy), x, label=new)


@pytest.mark.parametrize("new", [U8, U16, U32, U64], ids=str)
@pytest.mark.parametrize("old", [F16, F32, F64], ids=str)
def test_negative_floats_wrap_to_unsigned(each_target, old, new):
    x = np.array([-0.5, -1, -2.5, -200, -1024], old.numpy)
    assert_same(conversion_kernel(each_target, old, new)(x), x.astype(np.int64).astype(new.numpy), x)


@pytest.mark.parametrize(
    ("number", "old"),
    [(0.1, F64), (1e300, F64), (-1.5, F16), (3e30, BF16), (2**62 + 2**38 + 1, I64), (1, BOOL)],
)
def test_constants_convert_as_arrays_do(each_target, number, old):
    x, held = np.array([number], old.numpy), register_dtype(old)
    for new in (BOOL, F16, BF16, F32, F64):

        def compute(b, _, new=new):
            return convert(b, b.constant(x.view(held.numpy).item(), held), old, new)

        with np.errstate(over="ignore"):
            assert_same(Kernel(each_target, compute, [old], new, lanes=1)(x), x.astype(new.numpy), label=new)
