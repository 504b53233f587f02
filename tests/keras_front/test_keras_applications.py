"""Whole models of `keras.applications`, with random weights, against Keras on JAX."""

import warnings
from unittest import mock

import keras
import numpy as np
import pytest
from keras.initializers import VarianceScaling
from keras_oracle import assert_same, on_jax

import assay

CLASSES = 10
SETTINGS = {"weights": None, "classes": CLASSES, "classifier_activation": None}


@pytest.fixture(autouse=True)
def strictly():
    with warnings.catch_warnings():
        warnings.simplefilter("error", assay.AssayWarning)
        yield


def seeded(name, side, last=None):
    """With `last`, the part up to that layer."""
    # Drawing Keras's own weights would take longer than the rest of the test.
    with mock.patch.object(VarianceScaling, "__call__", lambda _, shape, dtype: np.zeros(shape, dtype)):
        model = getattr(keras.applications, name)(input_shape=(side, side, 3), **SETTINGS)
    if last:
        model = keras.Model(model.input, model.get_layer(last).output)
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        noise = rng.random(weight.shape, np.float32) * 2 - 1
        if weight.name == "kernel":
            weight.assign(noise * np.sqrt(3 / np.prod(weight.shape[:-1]), dtype=np.float32))
        else:  # most units are active, or a deep network would magnify every rounding
            weight.assign(noise / 8 + {"gamma": 0.5, "beta": 0.5}.get(weight.name, 0))
    return model


def images(count, side):
    rng = np.random.default_rng(1)
    return rng.random((count, side, side, 3), np.float32) * rng.random((count, 1, 1, 3), np.float32) * 255


def predictions(model, statistics):
    for weight, value in zip(model.non_trainable_weights, statistics, strict=True):
        weight.assign(value)
    return model.predict_on_batch(images(3, model.input_shape[1]))


@pytest.mark.parametrize(
    ("name", "side", "last"),
    [
        ("MobileNetV2", 32, "block_2_add"),
        pytest.param("ResNet50", 64, None, marks=pytest.mark.full),
        pytest.param("MobileNetV3Small", 96, None, marks=pytest.mark.full),
        pytest.param("EfficientNetB0", 64, None, marks=pytest.mark.full),
        pytest.param("ConvNeXtTiny", 64, None, marks=pytest.mark.full),
    ],
)
def test_predictions(name, side, last):
    """The batch norms get the statistics of real activations. Otherwise the image would fade away."""
    model = seeded(name, side, last)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images(8, side), training=True)
    statistics = [weight.numpy() for weight in model.non_trainable_weights]
    expected = on_jax(lambda: predictions(seeded(name, side, last), statistics))
    assert np.ptp(expected, axis=0).max() > 0.05 * np.abs(expected).max()
    assert_same(predictions(model, statistics), expected, 1e-4)


def one_step(name, side):
    """The loss, and the change of each weight."""
    model = seeded(name, side)
    model.compile(keras.optimizers.SGD(1.0), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    before = model.get_weights()
    loss = model.train_on_batch(images(4, side), np.arange(4))
    return loss, [new - old for new, old in zip(model.get_weights(), before, strict=True)]


@pytest.mark.full
def test_a_training_step_of_resnet50():
    (loss, changes), (its_loss, its_changes) = (
        one_step("ResNet50", 64),
        on_jax(one_step, "ResNet50", 64),
    )
    np.testing.assert_allclose(loss, its_loss, rtol=1e-4)
    errors = [
        np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-2) for a, b in zip(changes, its_changes, strict=True)
    ]
    assert max(errors) < 0.05
