import ml_dtypes
import numpy as np
import pytest
from scipy import special
from scipy.special import erf

from .against_numpy import IS_NUMPY_2_0, SPECIAL, agree, agree_on_all, numbers, raises_alike

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
EXACT_UNARY = [
    *(np.absolute, np.fabs, np.square, np.sqrt, np.floor, np.ceil, np.trunc, np.rint, np.conjugate),
    *(np.isnan, np.isinf, np.isfinite, np.signbit, np.logical_not, np.modf, np.deg2rad, np.degrees),
]
EXACT_BINARY = [
    *(np.add, np.multiply, np.divide, np.floor_divide, np.remainder, np.fmod, np.divmod, np.copysign),
    *(np.logical_and, np.logical_or, np.logical_xor, np.less, np.equal, np.greater_equal, np.heaviside),
]
ELEMENTARY = [
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.cbrt, np.sin, np.cos, np.tan),
    *(np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
]


def edge_values(dtype):
    kind = np.dtype(dtype).kind
    if kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([0, 1, 2, 7, limits.max, limits.min, *([-1, -9] if kind == "i" else [])], dtype)
    with np.errstate(over="ignore"):
        return np.array(SPECIAL if kind == "f" else [False, True], dtype)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64"])
def test_exact_ufuncs_on_edge_values(dtype):
    x = edge_values(dtype)
    agree(lambda x: [f(x) for f in EXACT_UNARY] + [f(x[:, None], x) for f in EXACT_BINARY], x)


@pytest.mark.parametrize("dtype", ["int16", "float64"])
def test_elementary_functions(dtype):
    def function(x):
        return [f(x) for f in ELEMENTARY], erf(x), special.erfc(x), special.expit(x), np.float_power(x, x)

    agree(function, (numbers(17) / 2).astype(dtype), ulps=32)


@pytest.mark.parametrize("left", DTYPES)
def test_promotion_of_arrays_and_scalars(left):
    def function(x, number, fraction, *others):
        weak = [x + 3, 2.5 * x, x * True, x + number, x * fraction, x / 1000, x < 2.5, np.where(x, x, 2)]
        return weak, [x * y for y in others], x * np.float32(2), x + np.int16(3), x * np.array(2.0), x * [2]

    agree(function, numbers(5, dtype=left), 7, 0.25, *(numbers(5, dtype=dtype, seed=1) for dtype in DTYPES))


def test_bfloat16():
    def function(x, y):
        return (
            x + x,
            x * 2.5,
            x * 3,
            x + y,
            np.sqrt(abs(x)),
            x.astype(np.float32),
            x > 0,
            x.max(),
            x[None] @ x,
        )

    agree(function, numbers(9, dtype=ml_dtypes.bfloat16), numbers(9), ulps=1)


def test_complex_numbers_are_host_calls():
    def function(z, x):
        return z * x + 1j, np.exp(z), abs(z), z.conj(), z**2, z.sum(), z @ z, (z * 2).real * 2, np.angle(z)

    agree(function, numbers(4) + 1j * numbers(4, seed=1), numbers(4), host=True, ulps=4)


def test_operators():
    def function(a, b):
        shift = b & 3
        return (
            -a,
            +a,
            ~a,
            abs(a),
            a - b,
            a // b,
            a % b,
            divmod(a, 3),
            a << shift,
            a >> shift,
            a | b,
            5 ^ a,
            7 // a,
        )

    agree(function, numbers(17, dtype="int16"), numbers(17, dtype="int16", seed=1))


def test_integer_comparisons_go_by_value():
    def function(small, signed, unsigned):
        mixed = [signed[:, None] < unsigned, unsigned == signed[:, None], unsigned >= small[:, None]]
        return mixed, small < 1000, small == -1000, signed < 2**70, unsigned > -1, unsigned != 2**64 - 1

    agree(function, edge_values("int8"), edge_values("int64"), edge_values("uint64"))


def test_a_run_time_int_is_compared_by_value_without_recompiling():
    calls = [(edge_values("int8"), edge_values("uint64"), k) for k in (1, 2, 1000, -1000, 7)]
    assert agree_on_all(lambda a, b, k: (a < k, k >= b), calls) == 2


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_constant_exponents(dtype):
    x = edge_values(dtype)
    agree(lambda x: (x**0, x**1, x**2, x**-1, x**0.5), x)
    agree(lambda x: (np.power(x, 2.0), x**3, x**4, x**-2, x**2.5, 2**x, x[10] ** 0.5), x, ulps=3)


def test_a_negative_square_does_not_overflow_early():
    agree(lambda x: x**-2, np.array([1e20, 3e21, 1e-19], "float32"), ulps=2)


def test_a_run_time_exponent_of_one_half_is_a_root():
    calls = [(edge_values("float32"), p) for p in (0.5, 2.0, 3.0, -1.0)]
    assert agree_on_all(lambda x, p: x**p, calls, ulps=3) == 1


def test_integer_powers():
    agree(
        lambda x, y: (x**2, x**3, x**y, 2**y, (x > 0) ** 2),
        numbers(9, dtype="int8"),
        np.arange(9, dtype="int8"),
    )


def test_clip_and_round():
    low = 0.25 if IS_NUMPY_2_0 else 0  # NumPy 2.0 clips -0.0 to 0.0

    def function(x, i):
        clipped = (
            np.clip(x, low, 1),
            x.clip(max=2),
            (x.clip(min=-1) if IS_NUMPY_2_0 else np.clip(x, min=-1)),
            np.clip(x, np.nan, 1),
            np.clip(x, 2, 1),
        )
        integers = (
            np.clip(i, -100 if IS_NUMPY_2_0 else -1000, 5),
            np.clip(i, 0.5, 3),
            i.clip(i[::-1], 9),
            i.round(1),
        )
        return clipped, integers, x.round(), np.round(x, 1), np.around(x * 9, -1), round(x[5], 2)

    agree(function, edge_values("float32"), edge_values("int8"))


def test_out_where_dtype_and_casting():
    def function(x, y, i):
        np.add(x, 1, out=y, where=x > 0)
        same = np.multiply(y, 2, y)
        np.multiply(x, 3, out=i, casting="unsafe")
        wide = np.empty((2, *x.shape))
        np.negative(x, out=wide)
        return same, wide, np.add(i, i, dtype="float16"), np.divmod(x, 2, out=(None, x)), np.add.outer(i, x)

    agree(function, numbers(6), numbers(6, seed=1), numbers(6, dtype="int32"))


def test_ufuncs_without_a_lowering_are_host_calls():
    def function(x, i):
        return (
            special.gammaln(x),
            special.log1p(x),
            special.gamma(i),
        )

    calls = [(numbers(n), numbers(n, dtype="int32")) for n in (4, 6, 1, 9)]
    assert agree_on_all(function, calls, host=True) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x + x[:2],
        lambda x, i: i + 1000,
        lambda x, i: i**-1,
        lambda x, i: i ** (i - 100),
        lambda x, i: np.add(i, 0.5, out=i),
        lambda x, i: i.__itruediv__(2),
        lambda x, i: x[:1].__iadd__(x),
        lambda x, i: x & x,
        lambda x, i: (x > 0) - (x > 1),
        lambda x, i: x.astype(int, casting="safe"),
        lambda x, i: np.add(x, x, out=x[0]),
        lambda x, i: np.add(x, x, out=x, where=i),
        lambda x, i: 1 if x else 0,
    ],
)
def test_mistakes(function):
    raises_alike(function, numbers(3), np.arange(3, dtype="int8"))
