"""Sizes, dtypes, layouts, accuracy and errors of the layers."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
from layer_cases import channels_last

import assay
from assay import nn

inside_and_outside = pytest.mark.parametrize(
    "run", [lambda f: f, lambda f: assay.jit(f, strict=True)], ids=["plain", "jit"]
)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def row(*numbers):
    return np.array([[numbers]], np.float32)


W = normal(4, 4, 3, 3)
IMAGE_LAYERS = {
    "conv": lambda x: nn.conv(x, W.astype(x.dtype), stride=2, padding="same"),
    "conv_transpose": lambda x: nn.conv_transpose(x, W.astype(x.dtype), stride=2, padding=1),
    "max_pool": lambda x: nn.max_pool(x, 3, stride=2, padding=1, ceil_mode=True),
    "same_max_pool": lambda x: nn.max_pool(x, 3, stride=(2, 4), padding="same"),
    "avg_pool": lambda x: nn.avg_pool(x, 2),
    "same_avg_pool": lambda x: nn.avg_pool(x, 3, stride=2, padding="same", count_include_pad=False),
    "softmax": lambda x: nn.softmax(x, (2, 3)),
    "layer_norm": lambda x: nn.layer_norm(x, W[:, 0, 0, 0].astype(x.dtype), axis=1),
    "rms_norm": lambda x: nn.rms_norm(x),
    "gelu": lambda x: nn.gelu(x),
}
each_layer = pytest.mark.parametrize("layer", IMAGE_LAYERS.values(), ids=IMAGE_LAYERS)


@inside_and_outside
def test_known_answers(run):
    up = run(lambda x, w: nn.conv_transpose(x, w, stride=2, padding=1, output_padding=1))
    np.testing.assert_array_equal(up(row(1, 2), row(1, 1, 1)), row(1, 3, 2, 2))
    np.testing.assert_allclose(run(nn.layer_norm)(row(50000, 50002)), row(-0.999995, 0.999995), rtol=3e-7)
    np.testing.assert_array_equal(run(nn.softmax)(row(3e14, 1e14, -np.inf)), row(1, 0, 0))
    np.testing.assert_array_equal(run(nn.log_softmax)(row(1000, 0)), row(0, -1000))


@inside_and_outside
def test_same_padding_puts_the_odd_element_last(run):
    def layers(x, w):
        return (
            nn.conv(x, w, padding="same"),
            nn.conv(x, w[..., :1], stride=3, padding="same"),
            nn.conv_transpose(x[..., :2], w, stride=2, padding="same"),
            nn.max_pool(-x, 2, padding="same"),
            nn.avg_pool(x, 2, padding="same"),
            nn.avg_pool(x, 2, padding="same", count_include_pad=False),
            nn.avg_pool(x, 2, stride=1, dilation=3, padding="valid"),
        )

    got = [y.ravel().tolist() for y in run(layers)(row(1, 2, 3, 4, 5), row(1, 1, 1, 1))]
    assert got[:3] == [[6, 10, 14, 12, 9], [1, 4], [1, 3, 3, 2]]
    assert got[3:] == [[-1, -3, -5], [1.5, 3.5, 2.5], [1.5, 3.5, 5], [2.5, 3.5]]


@inside_and_outside
@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_keeps_its_digits_in_the_negative_tail(run, approximate):
    def exact(x):
        if approximate:
            return x / (1 + math.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))
        return x * math.erfc(-x / math.sqrt(2)) / 2

    x, gelu = np.linspace(-9, 3, 25, dtype=np.float32), run(lambda x: nn.gelu(x, approximate=approximate))
    np.testing.assert_allclose(gelu(x), [exact(each) for each in x.tolist()], rtol=2e-5)
    np.testing.assert_array_equal(gelu(row(-np.inf, np.inf, np.nan)), row(0, np.inf, np.nan))


@inside_and_outside
def test_gelu_in_float32_has_the_derivatives_that_it_has_in_float64(run):
    def derivatives(x):
        first = assay.grad(lambda x: nn.gelu(x).sum())
        return nn.gelu(x), first(x), assay.grad(lambda x: first(x).sum())(x)

    x = np.arange(-800, 801, dtype=np.float32) / 128
    allowed = 4e-7, 4e-7, 5e-6  # the second derivative holds the slope of a fitted polynomial
    for got, expected, error in zip(run(derivatives)(x), derivatives(x.astype(float)), allowed, strict=True):
        np.testing.assert_allclose(got, expected, rtol=3e-7, atol=error)
    np.testing.assert_array_equal(run(derivatives)(row(-np.inf, -3e38, 3e38, np.inf))[1], row(0, 0, 1, 1))


@inside_and_outside
def test_a_maximum_keeps_nan_and_gives_its_gradient_to_an_element_that_exists(run):
    def pooled(x):
        return nn.max_pool(x, 3, stride=2, padding=1)

    x = row(-np.inf, -np.inf, 1, np.nan, 2, 7, 7)
    y, gradient = run(lambda x: (pooled(x), assay.grad(lambda x: pooled(x).sum())(x)))(x)
    np.testing.assert_array_equal(y, row(-np.inf, np.nan, np.nan, 7))
    np.testing.assert_array_equal(gradient, row(1, 0, 0, 2, 0, 1, 0))


@each_layer
@pytest.mark.halved
def test_new_batch_and_image_sizes_need_no_new_code(layer):
    def both(x):
        return layer(x), assay.grad(lambda x: (layer(x) ** 2).sum())(x)

    fast = assay.jit(both, strict=True)
    for turn, (batch, *space) in enumerate([(2, 6, 9), (3, 7, 10), (5, 12, 5), (1, 2, 3), (0, 5, 8)]):
        x, before = channels_last(normal(batch, 4, *space, dtype=np.float64)), assay.stats()["compiles"]
        for got, expected in zip(fast(x), both(x), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-9, strict=True)
        assert turn < 2 or assay.stats()["compiles"] == before


@each_layer
@inside_and_outside
def test_channels_stay_where_they_lie(layer, run):
    x = normal(2, 4, 6, 6)
    assert run(layer)(x).flags.c_contiguous
    assert np.moveaxis(run(layer)(channels_last(x)), 1, -1).flags.c_contiguous


@inside_and_outside
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_floats_add_up_in_float32(run, dtype):
    def layers(x):
        return nn.conv(x, x), nn.avg_pool(x, 4096), nn.softmax(x), nn.rms_norm(300 * x), nn.max_pool(x, 2)

    results = run(layers)(np.ones((1, 1, 4096), dtype))
    assert [(y.dtype, float(y[0, 0, 0])) for y in results] == [(dtype, n) for n in (4096, 1, 2**-12, 1, 1)]


@inside_and_outside
def test_dtypes_are_promoted_as_in_numpy(run):
    def layers(x, w):
        pools = nn.max_pool(x, 2, padding=1), nn.max_pool(x > 2, 2), nn.avg_pool(x, 2)
        return nn.conv(x, x), nn.conv(x, w), *pools, nn.softmax(x), nn.layer_norm(w, x[0, 0].astype(float))

    results = run(layers)(np.array([[[-3, 2, 3]]], np.int16), row(1, 2, 3))
    assert [y.dtype.name for y in results] == ["int16", "float32", "int16", "bool", *["float64"] * 3]
    assert [y.ravel().tolist() for y in results[:5]] == [[22], [10], [-3, 3], [False], [-0.5]]


@inside_and_outside
def test_rows_may_be_empty(run):
    for y in run(lambda x: (nn.softmax(x), nn.log_softmax(x), nn.layer_norm(x)))(np.ones((3, 0))):
        assert y.shape == (3, 0)


def test_eps_may_change_with_no_new_code():
    fast, x = assay.jit(lambda x, eps: nn.rms_norm(x, eps=eps), strict=True), row(1, 1)
    fast(x, 0.0)
    before = assay.stats()["compiles"]
    np.testing.assert_array_equal(fast(x, 3.0), x / 2)
    assert assay.stats()["compiles"] == before


@pytest.mark.parametrize("layer", [nn.softmax, nn.log_softmax, nn.layer_norm, nn.rms_norm, nn.gelu])
def test_a_composite_is_one_kernel(layer):
    assert len(assay.explain(assay.jit(layer, strict=True), normal(300, 768)).kernels) == 1


MISTAKES = [
    (lambda x: nn.conv(x[0, 0], W), "conv: x must have a batch axis"),
    (lambda x: nn.conv(x[0], W), "conv: x has 3 axes, so w must have 3 too, not 4"),
    (lambda x: nn.conv(x, W, groups=2), "conv: x has 4 channels on axis 1, but w of shape (4, 4, 3, 3)"),
    (lambda x: nn.conv(x, W[:3, :2], groups=2), "conv: the 3 filters of w can't be shared among 2"),
    (lambda x: nn.conv(x, W, groups=0), "conv: groups must be at least 1, not 0"),
    (lambda x: nn.conv(x, W, dilation=3), "conv: the window spans 7 elements, more than axis 2"),
    (lambda x: nn.conv(x, W, stride=(1, 0)), "conv: stride must be at least 1, not 0"),
    (lambda x: nn.conv(x, W, stride=1.5), "conv: stride must be made of ints, not of float"),
    (lambda x: nn.conv(x, W, padding=(1, 1, 1, 1)), "conv: padding must be one int, or one item for each"),
    (lambda x: nn.conv(x, W, padding=[(1, 1, 1), 0]), "conv: the padding of an axis must be an int or"),
    (lambda x: nn.conv(x, W, padding=-1), "conv: padding must be at least 0"),
    (lambda x: nn.conv(x, W, padding="full"), "conv: padding must be numbers, 'same' or 'valid'"),
    (lambda x: nn.conv(x[..., :0], W, padding=2), "conv: axis 3 of x is empty"),
    (lambda x: nn.conv(x, W[..., :0]), "conv: w is empty"),
    (lambda x: nn.conv(x * 1j, W), "conv: x must hold real numbers"),
    (lambda x: nn.conv_transpose(x, W[:2]), "conv_transpose: x has 4 channels"),
    (lambda x: nn.conv_transpose(x, W, groups=3), "conv_transpose: the 4 channels of x can't be shared"),
    (lambda x: nn.conv_transpose(x, W, output_padding=1), "conv_transpose: output_padding must be less"),
    (lambda x: nn.conv_transpose(x, W, padding=4), "conv_transpose: the padding cuts away all of axis 2"),
    (lambda x: nn.max_pool(x, 7), "max_pool: the window spans 7 elements"),
    (lambda x: nn.max_pool(x, 2, padding=2), "max_pool: a padding of 2 would fill a window of 2"),
    (lambda x: nn.avg_pool(x, 0), "avg_pool: window must be at least 1"),
    (lambda x: nn.softmax(x, 4), "softmax: axis 4 is out of bounds"),
    (lambda x: nn.log_softmax(x, None), "log_softmax: axis must be an int or a tuple of ints"),
    (lambda x: nn.layer_norm(x, None, W[0, 0, 0]), "layer_norm: bias has the shape (3,), but"),
    (lambda x: nn.rms_norm(x, eps=-1.0), "rms_norm: eps must not be negative"),
    (lambda x: nn.gelu(x, approximate="none"), "gelu: approximate must be True or False"),
]


@inside_and_outside
@pytest.mark.parametrize(("mistake", "message"), MISTAKES, ids=[message[:30] for _, message in MISTAKES])
def test_a_mistake_names_the_layer_and_the_line(run, mistake, message):
    with pytest.raises((TypeError, ValueError), match="^" + re.escape(message)) as raised:
        run(mistake)(normal(2, 4, 6, 6))
    assert isinstance(raised.value, assay.AssayError)
    assert f"{__file__}:{mistake.__code__.co_firstlineno}" in str(raised.value)


def test_an_image_that_shrinks_below_the_window_is_refused_by_code_for_any_size():
    fast = assay.jit(lambda x: nn.max_pool(x, 3), strict=True)
    for length in (5, 6):
        fast(normal(1, 2, length))
    with pytest.raises(ValueError, match="max_pool: the window spans 3"):
        fast(normal(1, 2, 2))
