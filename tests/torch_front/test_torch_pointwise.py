"""Elementwise ops, casts and creation, on the values at which formulas part."""

import math

import pytest
import torch
from each_case import assert_each_like_eager, named
from torch_cases import assert_like_eager, compiled

import assay

EDGES = [0.0, -0.0, 1.0, -1.0, 0.1, -0.5, 2.5, 3.0, -7.3, 100.0, 1e-30, 3e38, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, -2, 3, 7, -7, 8, 44, 64, 127, -128]


def edges(dtype):
    """A column and a row, so that each value meets each."""
    row = torch.tensor(EDGES if dtype.is_floating_point else INTEGERS).to(dtype)
    return row[:, None].clone(), row


def full(*values):
    return [pytest.param(x, marks=pytest.mark.full) for x in values]


def nonzero(b):
    return b if b.is_floating_point() else torch.where(b == 0, 5, b)


ROUNDED_ONCE = {
    **named(
        "abs neg floor ceil trunc round frac sign sgn signbit reciprocal relu isnan isinf isposinf isneginf "
        "isfinite logical_not bitwise_not nan_to_num square",
        lambda f, a, b: f(b),
    ),
    **named(
        "add sub mul div eq ne lt le gt ge maximum minimum fmax fmin copysign nextafter heaviside clamp_min "
        "clamp_max logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor bitwise_left_shift "
        "bitwise_right_shift",
        lambda f, a, b: f(a, b),
    ),
    # The least integer has no magnitude, and eager then gives either sign.
    **named("gcd lcm", lambda f, a, b: f(a[:-1], b[:-1])),
    **named(
        "fmod remainder", lambda f, a, b: f(a.clamp(max=127) if a.is_floating_point() else a, nonzero(b))
    ),
}
ARITHMETIC = "add rsub mul div eq le clamp_min floor_divide"
WITH_NUMBERS = {
    **named(ARITHMETIC, lambda f, a, b: f(b, 0.1), "0.1"),
    **named(ARITHMETIC, lambda f, a, b: f(b, 300), "300"),
    **named(ARITHMETIC, lambda f, a, b: f(b, -3), "-3"),
    **named("add mul gt", lambda f, a, b: f(b, b[4].double() * 1.01), "of a 0-d tensor"),
    "a number first": lambda a, b: torch.mul(0.1, b),
    "true": lambda a, b: b + True,
    "where": lambda a, b: torch.where(a > 0, b, 0.1),
    "masked_fill": lambda a, b: b.masked_fill(a > 0, -3),
    "crossed bounds": lambda a, b: b.clamp(2, 1),
    "a bound that is NaN": lambda a, b: b.clamp(math.nan, 1),
    "nan_to_num": lambda a, b: b.nan_to_num(0.1, 1e30),
    "trunc": lambda a, b: torch.div(a, nonzero(b), rounding_mode="trunc"),
}
FUNCTIONS = {
    **named(
        "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh "
        "acosh atanh erf erfc sigmoid logit deg2rad rad2deg angle sinc frexp",
        lambda f, a, b: f(b),
    ),
    **named("atan2 hypot logaddexp logaddexp2 xlogy pow ldexp", lambda f, a, b: f(a, b)),
    **{f"power {n}": lambda a, b, n=n: b**n for n in (0, 1, 2, 3, 5, -1, -2, 0.5, -0.5, 1.7)},
    "power of a number": lambda a, b: 1.7**b,
    "floor_divide": lambda a, b: a // nonzero(b),
    "entr": lambda a, b: torch.special.entr(b),
    "xlog1py": lambda a, b: torch.special.xlog1py(a, b),
    "logit with eps": lambda a, b: b.logit(0.2),
    "decimals": lambda a, b: b.round(decimals=-1),
    "alpha": lambda a, b: torch.add(a.clamp(-9, 9), b, alpha=3),
    "lerp": lambda a, b: torch.lerp(a, b, 0.9),
    "lerp by a tensor": lambda a, b: torch.lerp(a, -b, b),
    "addcmul": lambda a, b: torch.addcmul(a, b, b, value=2),
    "addcdiv": lambda a, b: torch.ops.aten.addcdiv(a, b, a, value=0.3),  # Dynamo rewrites torch.addcdiv
}
SPECIAL = named("lgamma digamma erfinv i0", lambda f, a, b: f(b))  # host calls for float64
OTHER_TYPES = full(torch.float64, torch.float16, torch.int64, torch.uint8, torch.bool)


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, *OTHER_TYPES], ids=str)
def test_ops_that_round_once_give_eagers_values(dtype):
    assert_each_like_eager(ROUNDED_ONCE, *edges(dtype), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, *full(torch.float32, torch.int8), *OTHER_TYPES], ids=str)
def test_numbers_are_promoted_and_rounded_as_in_eager(dtype):
    assert_each_like_eager(WITH_NUMBERS, *edges(dtype), rtol=0, atol=0)


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, *OTHER_TYPES], ids=str)
def test_functions(dtype):
    assert_each_like_eager(FUNCTIONS | ({} if dtype is torch.float64 else SPECIAL), *edges(dtype))


@pytest.mark.full
def test_special_functions_are_within_two_ulp():
    sizes = torch.cat([torch.logspace(-44, 38, 2000), torch.linspace(0, 30, 3001)])
    steps = torch.arange(-40, 41) * 2.0**-24
    x = torch.cat([sizes, -sizes, *(centre + steps * scale for centre in (0.5, 1, 2) for scale in (1, 500))])
    names = ["gammaln", "digamma", "erfinv", "ndtri", "erfcx", "log_ndtr", "i0", "i1", "i0e", "i1e"]
    functions = [getattr(torch.special, name) for name in names]
    got = compiled(lambda x: [f(x) for f in functions])(x)
    for name, f, ours in zip(names, functions, got, strict=True):
        close = {"rtol": 2.0**-23, "atol": 2.0**-149, "equal_nan": True}
        torch.testing.assert_close(
            ours, f(x.double()).float(), msg=lambda x, name=name: f"{name}: {x}", **close
        )


@pytest.mark.full
def test_casts():
    x = torch.tensor([0.0, -0.0, 0.9, -1.5, 100.7, 1 + 2.0**-8 + 2.0**-30, 127.0], dtype=torch.float64)
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float32]
    cases = {f"{a} {b}": lambda x, a=a, b=b: x.to(a).to(b) for a in dtypes for b in dtypes}
    assert_each_like_eager(cases, x, rtol=0, atol=0)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::assay.AssayWarning")
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8], ids=str)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("clamp", [torch.clamp, torch.nn.functional.hardtanh])
def test_bounds_outside_the_dtype_do_what_this_pytorch_does(clamp, dynamic, dtype):
    """Some versions wrap them or raise, and others ignore those that change nothing."""
    x, made = edges(dtype)[1], compiled(lambda x, *ends: clamp(x, *ends), dynamic, False, strict=False)
    refused, before = [], assay.stats()["host_calls"]
    for bounds in [(2, 9), (-3, 9), (2, 300), (-300, 300), (-5, -3), (300, 400)]:
        try:
            expected = clamp(x, *bounds)
        except RuntimeError:
            refused.append(bounds)
        else:
            assert torch.equal(made(x, *bounds), expected)
    assert refused and assay.stats()["host_calls"] == before
    for bounds in refused:  # last, as the host call that raises may then serve other bounds too
        with pytest.raises(RuntimeError):
            made(x, *bounds)


def test_tensors_made_from_sizes_serve_every_size():
    def made(x):
        rows, columns = x.shape
        ranges = torch.arange(rows), torch.arange(1, columns, 0.5), torch.linspace(x[0, 0], -2, 5)
        fills = x.new_full((columns, 2), rows), torch.ones_like(x, dtype=torch.int8), torch.eye(rows, columns)
        return *ranges, *fills, x / columns**0.5, torch.hann_window(6)

    fn = assert_like_eager(made, torch.ones(4, 7), dynamic=True)
    traces = assay.stats()["traces"]
    assert_like_eager(made, torch.ones(9, 5), made=fn)
    assert assay.stats()["traces"] == traces


@pytest.mark.parametrize("divide", [torch.floor_divide, *full(torch.remainder, torch.fmod)])
def test_an_integer_divided_by_zero_raises(divide):
    x = torch.arange(1, 6)
    fn = assert_like_eager(lambda a, b: divide(a, b), x, x)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        fn(x, x - 3)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::assay.AssayWarning")
@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x.half().masked_fill(x > 0, -1e9), "without overflow"),
        (lambda x: torch.full_like(x, 300, dtype=torch.int8), "without overflow"),
        (lambda x: x[None] @ x.double()[:, None], "same dtype"),
        (lambda x: x.long() ** -1, "negative integer powers"),
        (lambda x: (torch._assert_async(x.sum() < 0, "too large"), x + 1)[1], "too large"),
    ],
)
def test_what_eager_refuses_raises(fn, message):
    for each in (fn, compiled(fn, strict=False, fullgraph=False)):
        with pytest.raises(RuntimeError, match=message):
            each(torch.ones(3))
