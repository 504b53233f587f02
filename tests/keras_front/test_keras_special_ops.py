"""Maths, linear algebra and image ops, where JAX differs or has no answer."""

import numpy as np
import pytest
from keras import ops
from keras_cases import compiled

import assay

IMAGES = np.zeros((2, 4, 5, 3), "float32")


def test_segments_are_counted_and_their_products_have_a_gradient():
    x, ids = ops.array([2.0, 3.0, 0.0, 5.0, 7.0]), np.array([0, 0, 2, 2, -1])
    assert ops.segment_prod(x, ids).tolist() == [6, 1, 0]
    assert ops.grad(lambda x: ops.sum(ops.segment_prod(x, ids, 3)))(x).tolist() == [3, 2, 5, 0, 0]


def test_frames_that_do_not_overlap_give_the_signal_back():
    signal, options = np.arange(12, dtype="float32"), {"window": "hamming", "center": False}
    found = ops.istft(ops.stft(signal, 4, 4, 4, **options), 4, 4, 4, **options)
    np.testing.assert_allclose(found.numpy(), signal, atol=1e-4)


@pytest.mark.parametrize("sigma", [0.7, 2.0])
def test_elastic_shifts_have_the_spread_of_blurred_noise(sigma):
    places = np.stack(np.mgrid[:40, :40], -1).astype("float32") * np.ones((60, 1, 1, 1), "float32")
    shifts = (ops.image.elastic_transform(places, 1.5, sigma, seed=1).numpy() - places)[:, 10:30, 10:30]
    bell = np.exp(-0.5 * (np.arange(-int(3 * sigma), int(3 * sigma) + 1) / sigma) ** 2)
    np.testing.assert_allclose(
        shifts.std((0, 1, 2)), 1.5 * sigma * np.sum((bell / bell.sum()) ** 2), rtol=0.1
    )
    assert abs(np.corrcoef(shifts.reshape(-1, 2).T)[0, 1]) < 0.15


def test_any_other_use_of_float8_than_a_cast_is_named():
    with pytest.raises(assay.AssayWarning, match=r"runs eagerly.*float8_e4m3fn"):
        compiled(lambda x: ops.reshape(ops.cast(x, "float8_e4m3fn"), (-1,)), IMAGES)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: ops.image.resize(IMAGES, (2, 2), "area"), "interpolation must be one of .* not 'area'"),
        (lambda: ops.image.affine_transform(IMAGES, np.ones((3, 8))), "3 transforms for 2 images"),
        (lambda: ops.image.affine_transform(IMAGES, np.ones(6)), r"shape \(8,\)"),
        (lambda: ops.image.affine_transform(IMAGES, np.ones(8), fill_mode="edge"), "not 'edge'"),
        (lambda: ops.image.map_coordinates(IMAGES, np.ones((2, 3)), 1), "each of the 4 axes"),
        (lambda: ops.image.rgb_to_hsv(IMAGES[..., :2]), "3 channels of floats, not 2"),
        (lambda: ops.image.gaussian_blur(IMAGES[0, 0]), "rank 3"),
        (lambda: ops.fft((IMAGES, IMAGES[0])), "floats of one shape"),
        (lambda: ops.stft(IMAGES, 4, 1, 2), "less than sequence_length"),
        (lambda: ops.cdist(IMAGES, IMAGES[..., :2]), "rows of one length"),
        (lambda: ops.jvp(ops.sin, (IMAGES,), (IMAGES[0],)), "a primal has the shape .* and its tangent"),
        (lambda: ops.inv(np.zeros((2, 2))), "Singular matrix"),
        (lambda: ops.cholesky(-np.eye(2)), "positive definite"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake()
