"""Functions made of Keras's ops under `assay.jit`, `assay.grad` and `assay.vmap`."""

import keras
import numpy as np
import pytest
from keras import ops
from keras_oracle import assert_same, real

import assay

X = np.random.default_rng(0).uniform(-2, 2, (5, 4)).astype(np.float32)
LABELS = np.array([0, 3, 1, 1, 2], np.int32)


@ops.custom_gradient
def rounded(x):
    return ops.round(x), lambda upstream: 3 * upstream


def loss(x, labels):
    hidden = keras.activations.relu(x, negative_slope=0.1) + ops.concatenate([x[..., 1:], x[..., :1]], -1)
    hidden *= ops.cast(ops.sum(labels) / 2, x.dtype)
    return ops.mean(keras.losses.sparse_categorical_crossentropy(labels, hidden, from_logits=True))


def loops(x, labels):
    total, rows = ops.scan(lambda carry, row: (carry + row, ops.sum(carry * row)), x[0], x)
    chosen = ops.cond(labels[1] > 0, lambda: rounded(total), lambda: total)
    return ops.sum(chosen) + assay.scan(lambda a, b: (ops.add(a, b), None), x[0, 0], rows)[0]


@pytest.mark.parametrize("function", [loss, loops])
def test_a_function_and_its_gradient_compile(function):
    tensor, before = ops.convert_to_tensor(X), X.copy()
    expected = real((function(tensor, LABELS), ops.grad(function)(tensor, LABELS)))
    both = assay.value_and_grad(function)
    for run, given in [(both, X), (both, tensor), (assay.jit(both, strict=True), tensor)]:
        value, gradient = run(given, LABELS)
        assert ops.is_tensor(value) and type(gradient) is type(given)
        assert_same((value, gradient), expected)
    np.testing.assert_array_equal(X, before)


def test_vmap():
    expected = np.array([real(loss(*pair)) for pair in zip(X, LABELS, strict=True)])
    assert_same(assay.vmap(loss)(X, LABELS), expected)
    assert_same(assay.jit(assay.vmap(loss), strict=True)(ops.convert_to_tensor(X), LABELS), expected)


def test_a_tensor_keeps_its_value_when_the_array_is_updated():
    def function(x):
        tensor = ops.convert_to_tensor(x)
        x += 1
        return tensor

    given = X.copy()
    assert_same(assay.jit(function, strict=True)(given), X)
    assert_same(given, X + 1)


def test_a_changed_setting_tensor_or_function_gives_the_new_answer():
    held = {"shift": ops.ones(4), "activation": keras.activations.tanh}

    def function(x):
        return keras.losses.mean_absolute_percentage_error(0 * x, held["activation"](x + held["shift"]))

    jitted, epsilon = assay.jit(function, strict=True), keras.config.epsilon()
    changes = [{}, {"shift": ops.zeros(4)}, {"activation": keras.activations.sigmoid}]
    for change in changes:
        held.update(change)
        assert_same(jitted(X), real(function(X)))
    try:
        keras.config.set_epsilon(0.5)
        assert_same(jitted(X), real(function(X)))
    finally:
        keras.config.set_epsilon(epsilon)


def test_layers_variables_and_unseeded_draws_run_as_plain_python():
    layer = keras.layers.Dense(2)
    layer.build(X.shape)
    for function in (layer, lambda x: ops.matmul(x, layer.kernel)):
        jitted = assay.jit(function)
        with pytest.warns(assay.AssayWarning):
            jitted(X)
        layer.kernel.assign(layer.kernel + 1)
        assert_same(jitted(X), X @ layer.kernel.numpy())
    gradient = assay.grad(lambda x: ops.sum(layer(x)))(X)
    assert_same(gradient, np.tile(layer.kernel.numpy().sum(1), (5, 1)))

    draw = assay.jit(lambda: keras.random.normal((3,)))
    with pytest.warns(assay.AssayWarning, match="variable"):
        first = draw()
    assert not np.array_equal(first, draw())
