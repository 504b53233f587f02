"""Whole models of `keras.applications`, with random weights, against Keras on JAX."""

import warnings

import keras
import numpy as np
import pytest
from keras_oracle import assert_same, on_jax

import assay

CLASSES = 10
SETTINGS = {"weights": None, "classes": CLASSES, "classifier_activation": None}


@pytest.fixture(autouse=True)
def strictly():
    with warnings.catch_warnings():
        warnings.simplefilter("error", assay.AssayWarning)
        yield


def seeded(name, side, **options):
    """Each layer keeps the size of its inputs, so that the result depends on the image.

    Keras's own starting weights let that fade away before the last layer.
    """
    with keras.StatelessScope(initialize_variables=False):  # they are not even drawn
        model = getattr(keras.applications, name)(input_shape=(side, side, 3), **SETTINGS, **options)
    rng = np.random.default_rng(0)
    for weight in model.weights:
        shape, noise = weight.shape, rng.random(weight.shape, np.float32) * 2 - 1
        if weight.name == "kernel":
            terms = np.prod(shape[:-2] if "dwconv" in weight.path or "depthwise" in weight.path else shape[:-1])
            value = noise * np.sqrt(4 / terms)
        else:
            value = noise / 8 + (weight.name in ("gamma", "moving_variance", "variance"))
        weight._initialize(np.asarray(value).astype(weight.dtype))
    return model


def images(count, side, scale):
    rng = np.random.default_rng(1)
    return rng.random((count, side, side, 3), np.float32) * rng.random((count, 1, 1, 3), np.float32) * scale


def predictions(name, side, scale, options):
    return seeded(name, side, **options).predict_on_batch(images(3, side, scale))


@pytest.mark.parametrize(
    ("name", "side", "scale", "options"),
    [
        ("MobileNet", 32, 4, {"alpha": 0.25}),
        pytest.param("ResNet50", 64, 4, {}, marks=pytest.mark.full),
        pytest.param("MobileNetV3Small", 96, 255, {}, marks=pytest.mark.full),
        pytest.param("EfficientNetB0", 64, 1000, {}, marks=pytest.mark.full),
        pytest.param("ConvNeXtTiny", 64, 255, {}, marks=pytest.mark.full),
    ],
)
def test_predictions(name, side, scale, options):
    expected = on_jax(predictions, name, side, scale, options)
    assert np.ptp(expected, axis=0).max() > 0.01 * np.abs(expected).max()
    assert_same(predictions(name, side, scale, options), expected, 2e-5)


def one_step(name, side, options):
    """The loss, and the change of each weight."""
    model = seeded(name, side, **options)
    model.compile(keras.optimizers.SGD(1.0), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    before = model.get_weights()
    loss = model.train_on_batch(images(4, side, 4), np.arange(4))
    return loss, [new - old for new, old in zip(model.get_weights(), before, strict=True)]


@pytest.mark.full
def test_a_training_step_of_resnet50():
    (loss, changes), (its_loss, its_changes) = one_step("ResNet50", 64, {}), on_jax(one_step, "ResNet50", 64, {})
    np.testing.assert_allclose(loss, its_loss, rtol=1e-4)
    errors = [np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-2) for a, b in zip(changes, its_changes, strict=True)]
    print(loss, its_loss, np.percentile(errors, [0, 10, 50, 90, 100]))
    assert max(errors) < 0.05
