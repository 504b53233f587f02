"""Samples and oracles for the elementary functions. As a script, prints the figures of docs/accuracy.md."""

import functools
import sys

import mpmath
import numpy as np
import scipy.special
from maths_kernels import function_kernel

from assay.ir.dtypes import F32, F64
from assay.llvm.machine import host
from assay.target import runnable_targets

UNARY = [
    *("exp", "exp2", "expm1", "expit", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "cbrt"),
    *("arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "erf", "erfc"),
]
BINARY = ["power", "hypot", "arctan2"]

# Where some function changes its method, crosses a power of two, overflows or underflows.
BRANCH_POINTS = [
    *(2.0**-28, 2.0**-13, 1 / 62, 1 / 32, 1 / 30, 0.125, 0.25, 0.3466, 0.5, 0.5625, 0.625, 0.7071, np.pi / 4),
    *(1, 1.0397, 1.4142, np.pi / 2, 1 / 0.5625, 2, 3, np.pi, 4, 6, 9.125, 10, 16.64, 26.6, 27.2, 36.7, 87.3),
    *(88.72, 89.4, 103.9, 128, 149, 708.4, 709.78, 710.47, 745, 1024, 1074, 2.0**13, 1e5, 2.0**28, 1e12),
]

_IN_MPMATH = {
    "exp2": lambda x: 2**x,
    "expit": mpmath.sigmoid,
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
}
MPMATH_CASES = [*((name, F64) for name in UNARY + BINARY), *((name, F32) for name in BINARY)]


def random_bits(rng, dtype, count):
    """Every exponent is as likely as any other."""
    return rng.integers(0, 256, count * dtype.size, np.uint8).view(dtype.numpy)


def unary_samples(rng, dtype, count):
    part = count // 8
    points = rng.choice(BRANCH_POINTS, 2 * part)
    sizes = [
        2.0 ** rng.uniform(-12, 11, 2 * part),
        rng.uniform(0, 1, part),
        rng.uniform(0, 10, part),
        points * (1 + rng.uniform(-1, 1, 2 * part) * 2.0 ** -rng.integers(3, dtype.bits * 3 // 4, 2 * part)),
        np.pi / 2 * np.floor(2.0 ** rng.uniform(0, dtype.bits * 0.7, part // 2)),
        np.finfo(dtype.numpy).smallest_normal * 2.0 ** rng.uniform(-dtype.bits, 3, part // 8),
    ]
    signed = np.concatenate(sizes) * rng.choice([-1, 1], sum(map(len, sizes)))
    return np.concatenate([signed.astype(dtype.numpy), random_bits(rng, dtype, count - len(signed))])


def samples(name, dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    x = unary_samples(rng, dtype, count)
    if name in UNARY:
        return (x,)
    y, info = rng.permutation(unary_samples(rng, dtype, count)), np.finfo(dtype.numpy)
    with np.errstate(all="ignore"):
        x = np.where(rng.random(count) < 0.2, random_bits(rng, dtype, count), x)
        if name == "power":  # results all over the range, where an error in the logarithm shows most
            x = np.where(rng.random(count) < 0.8, abs(x), x)
            related = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, count) / np.log2(abs(x))
            related = np.where(x < 0, np.rint(related), related)
        else:
            related = x * rng.uniform(-2, 2, count)
        return x, np.where(rng.random(count) < 0.7, related.astype(dtype.numpy), y)


def oracle(name, *inputs):
    """The function in float64 for float32, and in long double or mpmath for float64."""
    with np.errstate(all="ignore"):
        if inputs[0].dtype == np.float32:
            function = getattr(np, name, None) or getattr(scipy.special, name)
            return function(*(x.astype(np.float64) for x in inputs))
        assert np.finfo(np.longdouble).nmant >= 63, "long double is too short to be an oracle here"
        if name in ("erf", "erfc"):
            return mpmath_oracle(name, *inputs)
        function = getattr(np, name, None) or getattr(scipy.special, name)
        return function(*(x.astype(np.longdouble) for x in inputs))


def mpmath_oracle(name, *inputs):
    """In long double. mpmath has no signed zero and no overflow, so NumPy gives such results."""
    with np.errstate(all="ignore"):
        function = getattr(np, name, None) or getattr(scipy.special, name)
        wide = np.float64 if name in ("erf", "erfc") else np.longdouble
        exact = function(*(x.astype(wide) for x in inputs)).astype(np.longdouble)
        ordinary = np.logical_and.reduce([np.isfinite(x) & (x != 0) for x in inputs])
        ordinary &= abs(inputs[0]) < 30 if wide is np.float64 else np.isfinite(exact) & (exact != 0)
    function = _IN_MPMATH.get(name) or getattr(mpmath, name.replace("arc", "a"))
    with mpmath.workprec(100):
        for i in np.flatnonzero(ordinary):
            mantissa, exponent = mpmath.frexp(function(*(mpmath.mpf(float(x[i])) for x in inputs)))
            high = float(mantissa)
            exact[i] = np.ldexp(np.longdouble(high) + float(mantissa - high), exponent)
    return exact


def ulp_errors(actual, exact):
    """In units of the spacing of floats at the exact result. A wrong NaN or sign counts as infinite."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        top = np.ldexp(exact.dtype.type(1), info.maxexp)  # where infinity would be if the floats went on
        got, wanted = np.clip(actual.astype(exact.dtype), -top, top), np.clip(exact, -top, top)
        exponent = np.frexp(np.clip(abs(wanted), info.smallest_normal, info.max))[1]
        errors = np.ldexp(abs(got - wanted), info.nmant + 1 - exponent).astype(np.float64)
    errors[np.isnan(errors) | (np.signbit(actual) != np.signbit(exact))] = np.inf
    errors[np.isnan(actual) & np.isnan(exact)] = 0
    return errors


@functools.lru_cache(maxsize=1)
def _cases(name, dtype, count, seed):
    slow_oracle = dtype is F64 and name in ("erf", "erfc")
    inputs = samples(name, dtype, count // 40 if slow_oracle else count, seed)
    return inputs, oracle(name, *inputs)


def worst_error(target_name, name, dtype, count, seed=0):
    """The largest error in ULP, and the inputs that gave it."""
    inputs, exact = _cases(name, dtype, count, seed)
    errors = ulp_errors(function_kernel(target_name, name, dtype)(*inputs), exact)
    worst = errors.argmax()
    return errors[worst], [x[worst] for x in inputs]


def worst_error_by_mpmath(name, dtype, count):
    """The largest error on each target that this machine runs."""
    inputs = samples(name, dtype, count, seed=2)
    exact = mpmath_oracle(name, *inputs)
    kernels = {target: function_kernel(target, name, dtype) for target in runnable_targets(host())}
    return {target: ulp_errors(kernel(*inputs), exact).max() for target, kernel in kernels.items()}


def print_table(count, names):
    columns = [(dtype, target) for dtype in (F32, F64) for target in runnable_targets(host())]
    print("| function |", " | ".join(f"{dtype.numpy_name} {target}" for dtype, target in columns), "|")
    print("|---" * (1 + len(columns)) + "|")
    for name in names:
        errors = [worst_error(target, name, dtype, count, seed=1)[0] for dtype, target in columns]
        print(f"| `{name}` |", " | ".join(f"{np.ceil(100 * e) / 100:.2f}" for e in errors), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "mpmath":
        for name, dtype in MPMATH_CASES:
            errors = worst_error_by_mpmath(name, dtype, int(sys.argv[2]))
            print(name, dtype.numpy_name, *(f"{t} {error:.4f}" for t, error in errors.items()), flush=True)
    else:
        print_table(int(sys.argv[1]), sys.argv[2:] or UNARY + BINARY)
