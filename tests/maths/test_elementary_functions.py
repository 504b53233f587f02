"""Errors, special values and exact cases of the functions that round."""

import numpy as np
import pytest
from maths_accuracy import (
    BINARY,
    MPMATH_CASES,
    UNARY,
    oracle,
    samples,
    ulp_errors,
    worst_error,
    worst_error_by_mpmath,
)
from maths_kernels import assert_same, constant_kernel, edge_values, function_kernel

from assay.ir.dtypes import BF16, F16, F32, F64
from assay.llvm.machine import host
from assay.target import runnable_targets

TARGETS = runnable_targets(host())
both_widths = pytest.mark.parametrize("dtype", [F32, F64], ids=str)


def all_pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def assert_accurate(actual, exact, *inputs, label=""):
    """Within 2 ULP, and exact where the result is 0, infinite or NaN."""
    errors = ulp_errors(actual, exact)
    worst = errors.argmax()
    assert errors[worst] <= 2, (label, [x[worst] for x in inputs], actual[worst], exact[worst])
    special = (exact == 0) | ~np.isfinite(exact)
    assert_same(
        actual[special], exact[special].astype(actual.dtype), *(x[special] for x in inputs), label=label
    )


@both_widths
@pytest.mark.parametrize("name", UNARY + BINARY)
@pytest.mark.parametrize("count", [100_000, pytest.param(4_000_000, marks=pytest.mark.full)])
def test_error_is_within_2_ulp(name, dtype, count):
    for target in TARGETS:  # inside the test, so that the targets share the oracle's work
        error, inputs = worst_error(target, name, dtype, count)
        assert error <= 2, (target, inputs)


@pytest.mark.skipif("avx2" not in TARGETS, reason="needs FMA on x86")
@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_forms_with_fma_but_no_tables(name):
    assert worst_error("narrow", name, F32, 100_000)[0] <= 2


@pytest.mark.parametrize(("name", "dtype"), MPMATH_CASES, ids=str)
@pytest.mark.full
def test_error_against_mpmath(name, dtype):
    errors = worst_error_by_mpmath(name, dtype, 200_000)
    assert max(errors.values()) <= 2, errors


@both_widths
def test_special_values(each_target, dtype):
    edges = edge_values(dtype)
    for name in UNARY + BINARY:
        inputs = [edges] if name in UNARY else all_pairs(edges)
        actual = function_kernel(each_target, name, dtype)(*inputs)
        assert_accurate(actual, oracle(name, *inputs), *inputs, label=name)


@both_widths
def test_exact_cases(each_target, dtype):
    def check(name, expected, *inputs):
        inputs = [np.array(x, dtype.numpy) for x in inputs]
        actual = function_kernel(each_target, name, dtype)(*inputs)
        assert_same(actual, np.array(expected, dtype.numpy), *inputs, label=name)

    info, inf, pi = np.finfo(dtype.numpy), np.inf, np.pi
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    decades = range(11 if dtype is F32 else 23)
    check("exp", [1, 1, np.e], [0, -0.0, 1])
    check("exp2", np.ldexp(1.0, exponents), exponents)
    check("log2", exponents, np.ldexp(1.0, exponents))
    check("log10", decades, [float(10**n) for n in decades])
    check("log", [0, np.log(2)], [1, 2])
    check("expm1", [-1, -1], [-50, -inf])
    check("expit", [0.5, 1, 1], [0, 50, inf])
    check("sin", [1, -1], [pi / 2, -pi / 2])
    check("cos", [1, 1, -1, 1], [0, -0.0, pi, 2 * pi])
    check("arcsin", [pi / 2, -pi / 2], [1, -1])
    check("arccos", [0, pi / 2, pi], [1, 0, -1])
    check("arctan", [pi / 4, pi / 2], [1, inf])
    check("arctan2", [pi, -pi, pi / 2, 3 * pi / 4], [0, -0.0, 1, inf], [-1, -0.0, 0, -inf])
    check("cosh", [1], [0])
    check("tanh", [1, 1, -1], [20, inf, -inf])
    check("erf", [1, 1, -1], [6, inf, -inf])
    check("erfc", [1, 2, 2], [0, -6, -inf])
    check("cbrt", np.arange(-250, 250), np.arange(-250, 250) ** 3)
    check("hypot", [5, 13], [3, -5], [4, 12])
    check("power", np.ldexp(1.0, exponents), np.full(len(exponents), 2), exponents)
    check("power", [1] * 5, [1, 1, -1, np.nan, 0], [np.nan, 1e38, -inf, 0, 0])
    powers = [(x**y, x, y) for x in range(-300, 300) for y in range(30) if abs(x**y) < 2 ** (info.nmant + 1)]
    check("power", *zip(*powers, strict=True))
    check("power", np.arange(2000), np.arange(2000) ** 2, np.full(2000, 0.5))


@both_widths
@pytest.mark.parametrize(
    ("name", "start", "stop"),
    [("sin", 1.5707963, 1.5707964), ("cos", -1e-3, 1e-3), ("tanh", 3, 21), ("erf", 3, 7), ("expit", 10, 40)],
)
def test_bounded_functions_never_pass_1(each_target, dtype, name, start, stop):
    assert function_kernel(each_target, name, dtype)(np.linspace(start, stop, 200_000)).max() == 1


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_closest_to_a_multiple_of_half_pi(each_target, name):
    for dtype, angles in ((F32, [16367173 * 2.0**72, 252.89821]), (F64, [6381956970095103 * 2.0**797])):
        x = np.outer(angles, [1, -1, 2, 4]).ravel().astype(dtype.numpy)
        assert_accurate(function_kernel(each_target, name, dtype)(x), oracle(name, x), x)


@both_widths
def test_power_with_a_constant_operand(each_target, dtype):
    x = np.concatenate([*samples("exp", dtype, 20_000), edge_values(dtype)])
    exponents = [-3, -2, -1.5, -1, -0.5, 0, 1 / 3, 0.5, 1, 1.5, 2, 3, 4, 5, 1e30, np.inf, np.nan]
    for position, numbers in ((1, exponents), (0, [2, 10, -2, 1, 0])):
        for number in numbers:
            inputs = [x]
            inputs.insert(position, np.full_like(x, number))
            actual = constant_kernel(each_target, "power", inputs[position][0], position)(x)
            assert_accurate(actual, oracle("power", *inputs), *inputs, label=number)


@both_widths
@pytest.mark.parametrize("name", ["logaddexp", "logaddexp2"])
def test_logaddexp(each_target, name, dtype):
    edges, others = all_pairs(edge_values(dtype)), samples("hypot", dtype, 50_000)
    x, y = (np.concatenate(parts) for parts in zip(edges, others, strict=True))
    actual, exact = function_kernel(each_target, name, dtype)(x, y), oracle(name, x, y)
    finite = np.isfinite(exact)
    assert_same(actual[~finite], exact[~finite].astype(dtype.numpy))
    # The formula adds a term to the larger operand, and that may cancel. The term inherits the rounding
    # of x - y.
    x, y, exact = (v[finite].astype(exact.dtype) for v in (x, y, exact))
    added = oracle(name, np.zeros_like(actual[finite]), -np.minimum(abs(x - y), 2000).astype(dtype.numpy))
    info = np.finfo(dtype.numpy)
    bound = info.eps * (abs(exact) + added * (3 + np.minimum(abs(x - y), 2000))) + 3 * info.smallest_subnormal
    assert (abs(actual[finite] - exact) <= bound).all()


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_16_bit_floats_round_the_float32_result(each_target, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy)
    for name in ("exp", "log", "sin", "tanh", "power"):
        inputs = [x] if name in UNARY else [x, np.random.default_rng(0).permutation(x)]
        with np.errstate(all="ignore"):
            expected = function_kernel(each_target, name, F32)(*inputs).astype(dtype.numpy)
        assert_same(function_kernel(each_target, name, dtype)(*inputs), expected, *inputs, label=name)
