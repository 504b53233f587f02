"""Keras's own training steps split along the batch with no activation moved."""

import keras
import numpy as np
import pytest
from keras import layers
from random_dags import random_assignment
from simulated_ranks import check, collectives

from assay.ir.layouts import Split
from assay.parallel.step import Step
from assay.transforms.shard import Options, data_parallel
from keras_assay.batches import flatten

BATCH = 13  # a factor of no other size


def chain(x, *each):
    for layer in each:
        x = layer(x)
    return x


def cnn(x):
    x = chain(x, layers.Conv2D(4, 3, padding="same"), layers.BatchNormalization(), layers.ReLU())
    x = chain(
        x, layers.MaxPooling2D(), layers.SpatialDropout2D(0.2), layers.SeparableConv2D(4, 3, padding="same")
    )
    return chain(x, layers.AveragePooling2D(3, 2, "same"), layers.Flatten(), layers.Dropout(0.3))


def decoder(x):
    x = chain(x, layers.ZeroPadding2D(1), layers.Conv2D(4, 3, 2), layers.GroupNormalization(2))
    x = chain(x, layers.Conv2DTranspose(4, 3, 2), layers.UpSampling2D(), layers.Conv2D(4, 3, groups=2))
    return chain(x, layers.PReLU(), layers.GaussianNoise(0.1), layers.GlobalMaxPooling2D())


def recurrent(x):
    x = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x)
    return layers.GRU(4, dropout=0.1, recurrent_dropout=0.1)(x)


def transformer(x):
    x = layers.Embedding(11, 8)(x)
    mixed = layers.MultiHeadAttention(2, 4, dropout=0.1)(x, x, use_causal_mask=True)
    x = layers.LayerNormalization()(x + layers.Dropout(0.1)(mixed))
    x = x + layers.GroupQueryAttention(2, 4, 2)(x, x)
    return layers.GlobalAveragePooling1D()(x + chain(x, layers.Dense(16, "gelu"), layers.Dense(8)))


MODELS = {cnn: (8, 8, 3), decoder: (8, 8, 3), recurrent: (6, 3), transformer: (6,)}


def training_step(body):
    keras.utils.set_random_seed(0)
    rng, shape = np.random.default_rng(0), (BATCH, *MODELS[body])
    x = rng.integers(0, 11, shape, "int32") if body is transformer else rng.standard_normal(shape, "float32")
    y, given = rng.integers(0, 3, BATCH, "int32"), keras.Input(shape[1:], dtype=x.dtype.name)
    model = keras.Model(given, layers.Dense(3, "softmax")(body(given)))
    optimizer = keras.optimizers.SGD(0.5, momentum=0.9, global_clipnorm=1.0)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    model._symbolic_build(data_batch=(x, y))
    arrays, structure = flatten((x, y))
    recording = model.make_train_function().record(structure, arrays, may_run=False)
    graph = Step.of(recording.recipe.graph, recording.recipe.signature, [0, 1]).graph
    return Options(graph, [0, 1]), [x, y, *(variable.memory for variable in recording.variables)]


@pytest.mark.parametrize("body", [cnn, pytest.param(decoder, marks=pytest.mark.full), recurrent, transformer])
def test_data_parallelism_moves_no_activation(body):
    options, arrays = training_step(body)
    graph, assignment = options.graph, data_parallel(options, (2,))
    assert all(move.kind == "all_reduce" or not x.shape for x, move in collectives(graph, assignment))
    for x, (place,) in assignment.layouts(graph).items():
        assert x.type.count % BATCH or x.type.count == BATCH or isinstance(place, Split), x
    check(graph, assignment, arrays, tolerance=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("body", MODELS)
def test_random_assignments(body):
    (options, arrays), rng = training_step(body), np.random.default_rng(0)
    for mesh in [(3,), (2, 2)]:
        check(options.graph, random_assignment(options, mesh, rng), arrays, tolerance=1e-5)
