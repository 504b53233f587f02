"""Functions with one right answer, bit for bit against the graph IR's references."""

import itertools

import numpy as np
import pytest
from maths_accuracy import BINARY, UNARY, random_bits
from maths_kernels import assert_same, constant_kernel, edge_values, function_kernel

from assay.ir.dtypes import BF16, BOOL, DTYPES, F32, F64, I8, I16, I32, I64, U8, U32, U64
from assay.ops import FUNCTIONS
from assay.ops.elementwise import Elementwise

REAL_DTYPES = [d for d in DTYPES.values() if d.kind != "c"]
ROUNDED = {*UNARY, *BINARY, "logaddexp", "logaddexp2", "multiply_add"}


def reference(name, *inputs):
    with np.errstate(all="ignore"):
        return Elementwise(name).reference(*inputs)


def single_values(dtype, rng):
    if dtype is BOOL:
        return np.array([False, True])
    if dtype.size <= 2:
        return np.arange(1 << dtype.bits).astype(f"u{dtype.size}").view(dtype.numpy)
    quarters = (rng.integers(-400, 400, 2000) / 4).astype(int if dtype.is_integer else float)
    return np.concatenate([edge_values(dtype), quarters.astype(dtype.numpy), random_bits(rng, dtype, 20000)])


def value_pairs(dtype, rng):
    values = single_values(dtype, rng)
    crossed = values if dtype.size == 1 else edge_values(dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(crossed, crossed))
    if dtype.size == 1:
        return x, y
    some = rng.choice(values, 8000)
    with np.errstate(all="ignore"):
        if dtype.is_float:  # quotients of every size, many of them next to an integer
            quotients = np.ceil(2.0 ** rng.uniform(0, dtype.bits, len(some)))
            related = (some.astype(float) / quotients).astype(dtype.numpy)
        else:
            related = rng.permutation(some) >> rng.integers(0, dtype.bits, len(some)).astype(dtype.numpy)
    return np.concatenate([x, some, some]), np.concatenate([y, related, rng.permutation(some)])


@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
def test_every_exact_function(each_target, dtype):
    rng = np.random.default_rng(0)
    x, y = value_pairs(dtype, rng)
    operands = {1: (single_values(dtype, rng),), 2: (x, y), 3: (rng.random(len(x)) < 0.5, x, y)}
    for name, function in FUNCTIONS.items():
        if dtype.kind not in function.kinds or (dtype.is_float and name in ROUNDED):
            continue
        inputs = operands[function.arity]
        actual, expected = function_kernel(each_target, name, dtype)(*inputs), reference(name, *inputs)
        if name in ("fmax", "fmin"):
            actual, expected = settled_fmax(actual, *inputs), settled_fmax(expected, *inputs)
        assert_same(actual, expected, *inputs, label=name)


def settled_fmax(result, x, y):
    """Hides the cases in which NumPy's vector body and tail disagree: two zeros, and signalling NaNs."""
    with np.errstate(invalid="ignore"):
        unsettled = (x == 0) & (y == 0)
        for v in (x, y) if x.itemsize > 2 else ():
            quiet = v.view(f"u{v.itemsize}") >> (np.finfo(v.dtype).nmant - 1) & 1
            unsettled |= (v != v) & (quiet == 0)
    return np.where(unsettled, np.zeros_like(result), result)


@pytest.mark.parametrize("dtype", [I8, U8, I16, I32, U32, I64, U64], ids=str)
def test_integer_functions_of_a_constant(each_target, dtype):
    x = single_values(dtype, np.random.default_rng(1))
    info = np.iinfo(dtype.numpy)
    numbers = {0, 1, 7, 8, 39, info.max, info.min, *((-1, -3) if info.min else ())}
    for name, number in itertools.product(["floor_divide", "remainder", "fmod", "power"], numbers):
        y = np.full_like(x, number)
        actual = constant_kernel(each_target, name, y[0])(x)
        assert_same(actual, reference(name, x, y), x, label=f"{name} {number}")


@pytest.mark.parametrize("dtype", [F32, F64, BF16], ids=str)
def test_float_functions_of_a_constant(each_target, dtype):
    x = edge_values(dtype)
    for name, number, position in itertools.product(
        ["maximum", "minimum", "remainder"], [0.0, -0.0, 1.5, -np.inf, np.nan], [0, 1]
    ):
        inputs = [x]
        inputs.insert(position, np.full_like(x, number))
        actual = constant_kernel(each_target, name, inputs[position][0], position)(x)
        assert_same(actual, reference(name, *inputs), *inputs, label=name)


@pytest.mark.parametrize("dtype", [d for d in REAL_DTYPES if d.is_float], ids=str)
def test_multiply_add(each_target, dtype):
    x, y, z = np.random.default_rng(2).integers(-11, 12, (3, 100)).astype(dtype.numpy)
    assert_same(function_kernel(each_target, "multiply_add", dtype)(x, y, z), x * y + z, x, y, z)
