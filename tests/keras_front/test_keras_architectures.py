"""Models of several kinds, as users write them, through `fit` and `predict` against Keras on JAX."""

import keras
import numpy as np
import pytest
from keras import layers
from keras_oracle import assert_same, on_jax

pytestmark = [
    pytest.mark.full,
    pytest.mark.filterwarnings("error::assay.AssayWarning", "ignore:.*does not support masking"),
]

SAMPLES, BATCH_SIZE = 11, 4  # so the last batch is short


def padded(rng, words, length):
    lengths = rng.integers(2, length + 1, (SAMPLES, 1))
    return rng.integers(1, words, (SAMPLES, length)) * (np.arange(length) < lengths)


def u_net(rng):
    image = keras.Input((16, 16, 3))
    top = layers.Conv2D(8, 3, padding="same", activation="relu")(layers.Rescaling(2.0, -1)(image))
    x = layers.BatchNormalization()(layers.SeparableConv2D(16, 3, padding="same", use_bias=False)(top))
    middle = layers.MaxPooling2D(3, 2, "same")(x) + layers.Conv2D(16, 1, 2, "same")(top)
    x = layers.Conv2D(16, 3, padding="same", dilation_rate=2, activation="relu")(layers.AvgPool2D(2)(middle))
    x = layers.Concatenate()([layers.Conv2DTranspose(8, 3, 2, "same")(x), middle])
    x = layers.Activation("swish")(layers.GroupNormalization(4)(x))
    x = layers.Concatenate()([layers.UpSampling2D(interpolation="bilinear")(x), top])
    model = keras.Model(image, layers.Conv2D(3, 3, padding="same", activation="softmax")(x))
    model.compile(keras.optimizers.SGD(0.05, 0.9), "sparse_categorical_crossentropy")
    images = rng.random((SAMPLES, 16, 16, 3), np.float32)
    return model, images, images.argmax(-1)


def conv_lstm(rng):
    model = keras.Sequential(
        [
            keras.Input((None, 8, 8, 1)),
            layers.ConvLSTM2D(4, 3, padding="same", return_sequences=True),
            layers.BatchNormalization(),
            layers.Conv3D(1, 3, padding="same", activation="sigmoid"),
        ]
    )
    model.compile(keras.optimizers.SGD(0.1), "binary_crossentropy")
    frames = rng.random((SAMPLES, 7, 8, 8, 1), np.float32)
    return model, frames[:, :-1], frames[:, 1:]


def translator(rng):
    source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
    encoder = layers.Bidirectional(layers.GRU(8, return_sequences=True, return_state=True))
    read, *states = encoder(layers.Embedding(30, 8, mask_zero=True)(source))
    x = layers.Embedding(30, 8, mask_zero=True)(target)
    x = layers.GRU(16, return_sequences=True)(x, initial_state=layers.Concatenate()(states))
    x = layers.Concatenate()([x, layers.AdditiveAttention()([x, read])])
    model = keras.Model([source, target], layers.TimeDistributed(layers.Dense(30, "softmax"))(x))
    model.compile(keras.optimizers.RMSprop(clipnorm=1.0), "sparse_categorical_crossentropy")
    words = padded(rng, 30, 7)
    return model, [padded(rng, 30, 9), words[:, :-1]], words[:, 1:]


def recommender(rng):
    inputs = keras.Input((), dtype="int32"), keras.Input((5,), dtype="int32"), keras.Input((3,))
    user = layers.Embedding(20, 8, embeddings_regularizer="l2")(inputs[0])
    taste = layers.GlobalAveragePooling1D()(layers.Embedding(50, 8, mask_zero=True)(inputs[1]))
    x = first = layers.Concatenate()([user, taste, inputs[2]])
    for _ in range(2):
        x = first * layers.Dense(19)(x) + x
    x = layers.Concatenate()([x, layers.Dot(1, normalize=True)([user, taste])])
    model = keras.Model(list(inputs), layers.Dense(1, "sigmoid")(x))
    model.compile(keras.optimizers.Adagrad(0.1), "binary_crossentropy", metrics=[keras.metrics.AUC(name="a")])
    data = [rng.integers(20, size=SAMPLES), padded(rng, 50, 5), rng.random((SAMPLES, 3), np.float32)]
    return model, data, rng.integers(2, size=SAMPLES)


def trained(make):
    """The logs, the change of each weight, and the predictions afterwards."""
    model, x, y = make(rng := np.random.default_rng(0))
    for weight in model.trainable_weights:
        fan_in = np.prod(weight.shape[:-1]) if len(weight.shape) > 1 else 4
        weight.assign(rng.standard_normal(weight.shape) / np.sqrt(fan_in))
    before = model.get_weights()
    logs = model.fit(x, y, BATCH_SIZE, shuffle=False, verbose=0).history
    changes = [new - old for new, old in zip(model.get_weights(), before, strict=True)]
    return logs, changes, model.predict(x, SAMPLES, verbose=0)


@pytest.mark.parametrize("make", [u_net, conv_lstm, translator, recommender])
def test_it_trains_and_predicts_as_on_jax(make):
    assert_same(trained(make), on_jax(trained, make), 2e-4)
