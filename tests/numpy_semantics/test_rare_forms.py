"""The less common ufuncs and arguments, at the edges of their dtypes."""

import ml_dtypes
import numpy as np
import pytest

import assay

from .against_numpy import (
    IS_NUMPY_2_0,
    SPECIAL,
    agree,
    agree_on_all,
    compare,
    falls_back,
    numbers,
    raises_alike,
)

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
INTEGERS = [f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64)]
needs_matvec = pytest.mark.skipif(not hasattr(np, "matvec"), reason="it came with NumPy 2.2")


def floats(dtype):
    """Every 16-bit float; for the others, random bits, many subnormals, and the special values."""
    size, rng = np.dtype(dtype).itemsize, np.random.default_rng(0)
    if size == 2:
        return np.arange(2**16, dtype="u2").view(dtype)
    bits = rng.integers(0, 256**size, 30000, f"u{size}")
    small = (bits >> rng.integers(0, 8 * size, bits.size).astype(bits.dtype)).view(dtype)
    limits = np.finfo(dtype)
    ends = np.array([*SPECIAL, limits.max, limits.tiny, limits.smallest_subnormal], dtype)
    return np.concatenate([bits.view(dtype), small, ends, -ends])


def integers(dtype):
    limits = np.iinfo(dtype)
    ends = [limits.min + n for n in range(70)] + [limits.max - n for n in range(70)]
    spread = np.random.default_rng(0).integers(limits.min, limits.max, 500, dtype)
    return np.concatenate([np.array(ends, dtype), np.arange(-260, 260).astype(dtype), spread])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_parts_of_floats(dtype):
    def function(x, n):
        return np.ldexp(x, n), np.ldexp(x, n // 16), np.ldexp(x, -3), np.frexp(x), np.spacing(x)

    x = floats(dtype)
    reach = 3300 if dtype is np.float64 else 400
    n = np.random.default_rng(1).integers(-reach, reach, x.size, "int32")
    n[::50], n[1::50] = 2**31 - 1, -(2**31)
    agree(function, x, n)


def test_ldexp_with_other_operands():
    def function(x, n, k):
        return np.ldexp(x[:, None], n), np.ldexp(n, k), np.ldexp(1.5, n), np.frexp(n), np.frexp(x[0])

    n = np.array([-(2**63), -(2**40), -1074, -140, 0, 7, 2**32, 2**63 - 1])
    agree_on_all(function, [(numbers(size), n, size) for size in (3, 5, 6)])


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool"])
def test_bit_counts_and_integer_reciprocals(dtype):
    x = numbers(9, dtype=dtype) if dtype == "bool" else integers(dtype)
    agree(lambda x: (np.bitwise_count(x), np.reciprocal(x)), x)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_rounding_integers(dtype):
    def function(x):
        return [x.round(-n) for n in (1, 2, 4, 9, 18, 19, 22)], round(x[70], -1)

    # On some CPUs NumPy's own loops disagree on how these overflow, which makes a host call.
    compare(assay.jit(function, strict=dtype not in ("uint32", "uint64")), function, [integers(dtype)])


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float64"])
def test_vecdot(dtype):
    def function(s, m):
        stretched = np.vecdot(s[:, :1], m), np.vecdot(m[:, None], m), np.vecdot(m[None], m[0], dtype=float)
        return stretched, np.vecdot(s, m), np.vecdot(m[0], m[0]), np.linalg.vecdot(m, m, axis=0)

    sizes = (3, 4), (5, 2), (1, 1), (2, 0)
    agree_on_all(
        function, [(numbers(2, n, k, dtype=dtype), numbers(n, k, dtype=dtype)) for n, k in sizes], ulps=1
    )


@needs_matvec
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_matvec_and_vecmat(dtype):
    def function(s, m, out):
        np.matvec(m, m[0], out=out)
        return (
            np.matvec(s, m[0]),
            np.matvec(m, s),
            np.vecmat(s[:, 0], s.mT),
            np.vecmat(m, m.T),
            np.matvec(s, m[:1]),
        )

    shapes = [((2, n, k), (n, k), (n,)) for n, k in ((3, 4), (5, 2), (1, 1))]
    agree_on_all(function, [[numbers(*shape, dtype=dtype) for shape in call] for call in shapes])


def test_vector_products_that_do_not_compile():
    raises_alike(lambda x: np.vecdot(x, x.T), numbers(2, 3))
    raises_alike(lambda x: np.vecdot(x, x[:, :1]), numbers(2, 3))
    raises_alike(lambda x: np.vecdot(x, 2), numbers(2, 3))
    agree(lambda z: np.vecdot(z, z), numbers(3) * 1j, host=True)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "float32"])
def test_integer_means(dtype):
    def function(x):
        return x.mean(dtype=int), x.mean(0, "int8"), np.mean(x * 9, 1, "int32", keepdims=True)

    agree_on_all(function, [(numbers(n, 7, dtype=dtype),) for n in (3, 40, 1)])


@pytest.mark.parametrize("dtype", ["int32", "float16", "float32", "float64"])
@pytest.mark.halved
def test_spreads_with_a_dtype_or_a_mean(dtype):
    def function(x):
        centre = x.mean(1, keepdims=True)
        given = np.std(x, 1, mean=centre), np.var(x, mean=1), x.var(0, ddof=1, mean=np.float64(0.5))
        return given, x.var(0, "float32"), x.std(dtype="float16"), np.var(x, 1, "float32", where=x > 0)

    agree_on_all(function, [(numbers(n, 5, dtype=dtype),) for n in (3, 4, 1)], ulps=4)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_linspace_between_arrays(dtype):
    def function(a, b):
        return np.linspace(a, b, 7), np.linspace(0.1, b, 4, False), np.linspace(a[:, None], b, len(a) + 2)

    calls = [(numbers(n, dtype=dtype), numbers(n, dtype=dtype, seed=1)) for n in (3, 5, 0)]
    agree_on_all(function, [*calls, (calls[1][0], np.sort(calls[1][0])), calls[1][:1] * 2])


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_padding_wider_than_the_array(mode):
    if IS_NUMPY_2_0 and mode in ("reflect", "symmetric"):
        pytest.skip("a host call")
    agree_on_all(
        lambda x: np.pad(x, ((1, 11), (7, 0)), mode), [(numbers(n, 3),) for n in (2, 1, 3, 5, 6, 12)]
    )


def test_a_bfloat16_scalar_is_a_run_time_input():
    def function(x, s):
        return s.reshape(1), s.astype("float32") * x, s.sum(), x * s, -s, s * 2.0, s + 1, s > 0, np.sqrt(s)

    x = numbers(3, dtype=ml_dtypes.bfloat16)
    assert agree_on_all(function, [(x, ml_dtypes.bfloat16(s)) for s in (2.5, -0.0, np.nan, 1e-39)]) == 1


def test_norms_of_bfloat16():
    agree(
        lambda x: [np.linalg.norm(x, o) for o in (None, 1, -np.inf)],
        numbers(3, 4, dtype=ml_dtypes.bfloat16),
        ulps=2,
    )


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="older NumPy raises")
def test_norms_of_nothing():
    agree(lambda x: [np.linalg.norm(x, o, a) for o in (1, np.inf) for a in (0, 1, None)], numbers(0, 3))


@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16])
def test_builtin_extremes_of_scalars(dtype):
    def function(x):
        return max(x[0], x[1]), min(x[0], x[1]), max([x[1], x.dtype.type(0), x[0]])

    pairs = (1, 2), (2, -1), (np.nan, 1), (1, np.nan), (0.0, -0.0), (-0.0, 0.0)
    agree_on_all(function, [(np.array(pair, dtype),) for pair in pairs])


def test_builtin_extremes_whose_type_depends_on_the_winner():
    falls_back(lambda x: max(x.max(), 1e-6), numbers(3), reason="Python bool")
