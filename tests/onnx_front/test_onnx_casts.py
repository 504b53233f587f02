"""Casts, above all those of the types that take a byte or less, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from onnx_cases import NEWEST, assert_same, code_of, compare, model_of, node, reference, session_of

import assay

EIGHT = [getattr(ml_dtypes, f"float8_{name}") for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]
FLOATS = [*EIGHT, ml_dtypes.float4_e2m1fn, ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn]
INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
POWERS = ml_dtypes.float8_e8m0fnu


def every(dtype):
    info = ml_dtypes.iinfo(dtype) if dtype in INTEGERS else ml_dtypes.finfo(dtype)
    return np.arange(1 << info.bits).astype(np.uint8).view(dtype)


def run(nodes, feed):
    return session_of(model_of(nodes, feed, opset=NEWEST)).run(None, feed)


def test_every_code_is_decoded():
    feed = {f"x{n}": every(dtype) for n, dtype in enumerate([*FLOATS, *INTEGERS, POWERS])}
    results = run([node("Cast", name, f"{name}y", to=code_of("f4")) for name in feed], feed)
    for x, got in zip(feed.values(), results, strict=True):
        expected = x.astype(np.float32)
        assert_same(got, expected, 0, 0, x.dtype.name)
        assert (np.signbit(got) == np.signbit(expected))[~np.isnan(got)].all()


@pytest.mark.parametrize("source", [np.float32, pytest.param(np.float16, marks=pytest.mark.full)])
def test_floats_round_to_even_and_overflow_as_asked(source):
    with np.errstate(all="ignore"):
        halves = np.arange(0, 1 << 16, 16).astype(np.uint16).view(np.float16).astype(source)  # with every tie
        x = np.concatenate([np.nextafter(halves, source(end)) for end in (-np.inf, np.inf)] + [halves])
        x = x[~np.isnan(x)]
        cases = [(dtype, saturate) for dtype in FLOATS for saturate in (1, 0)[: 1 + (dtype in EIGHT)]]
        nodes = [node("Cast", "x", f"y{n}", to=code_of(t), saturate=s) for n, (t, s) in enumerate(cases)]
        for (dtype, saturate), got in zip(cases, run(nodes, {"x": x}), strict=True):
            top = float(ml_dtypes.finfo(dtype).max) if saturate else np.inf
            expected = np.clip(x, -top, top).astype(dtype)
            assert got.dtype == dtype
            np.testing.assert_array_equal(got.view(np.uint8), expected.view(np.uint8), got.dtype.name)


def test_a_double_rounds_once():
    feed = {"x": np.array([1.0625, 1.0625 + 1e-12, np.nan, -1e300])}
    (got,) = run([node("Cast", "x", "y", to=code_of(EIGHT[0]))], feed)
    assert_same(got.astype(float), np.array([1, 1.125, np.nan, -448]), 0, 0)


def test_powers_of_two():
    x = np.array(
        [1, 1.25, 1.5, 3.1, 2.0**-127, 1.5 * 2.0**-127, 0, 2.0**-130, 3e38, np.inf, np.nan], np.float32
    )
    expected = {
        ("up", 1): [127, 128, 128, 129, 0, 1, 0, 0, 254, 254, 255],
        ("down", 1): [127, 127, 127, 128, 0, 0, 0, 0, 254, 254, 255],
        ("nearest", 0): [127, 127, 128, 129, 0, 1, 255, 255, 255, 255, 255],
    }
    nodes = [node("Cast", "x", mode, to=code_of(POWERS), round_mode=mode, saturate=s) for mode, s in expected]
    assert [y.view(np.uint8).tolist() for y in run(nodes, {"x": x})] == list(expected.values())


def test_small_integers_and_bits_at_any_size():
    nodes = [node("Cast", x, f"{x}{n}", to=code_of(t)) for x in "if" for n, t in enumerate(INTEGERS)]
    nodes += [
        node("BitCast", "i0", "fours", to=code_of(ml_dtypes.float4_e2m1fn)),
        node("BitCast", "f", "words", to=code_of(np.int32)),
        node("CastLike", "f i1", "like"),
    ]
    feeds = [{"i": np.arange(-n, n), "f": np.arange(-n, n, dtype=np.float32)} for n in (20, 9, 33)]
    assert compare(nodes, feeds, opset=NEWEST, oracle=reference).compiles == 2


def test_a_bit_cast_keeps_the_width():
    with pytest.raises(assay.AssayError, match="float32 can't be read as int64"):
        run([node("BitCast", "x", "y", to=code_of(np.int64))], {"x": np.ones(2, np.float32)})
