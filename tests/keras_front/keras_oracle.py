"""Keras on JAX, in a process of its own, since Keras has one back end at a time."""

import atexit
import functools
import os
import pickle
import subprocess
import sys
import traceback

import cloudpickle
import keras
import numpy as np


def real(result):
    """Tensors and variables as NumPy arrays, at any depth."""

    def leaf(x):
        is_tensor = keras.ops.is_tensor(x) or isinstance(x, keras.Variable)
        return keras.ops.convert_to_numpy(x) if is_tensor else x

    return keras.tree.map_structure(leaf, result)


def on_jax(function, *args):
    """`real(function(*args))` on the JAX back end. The function may be a lambda."""
    worker = _worker()
    cloudpickle.dump((function, args), worker.stdin)
    worker.stdin.flush()
    result, problem = pickle.load(worker.stdout)
    if problem:
        raise RuntimeError(f"Keras on JAX raised:\n{problem}")
    return result


def assert_same(found, expected, tolerance=1e-5):
    """The same structure, shapes and dtypes, and values within `tolerance` of the greatest."""
    found, expected = keras.tree.flatten(real(found)), keras.tree.flatten(expected)
    assert len(found) == len(expected)
    for one, other in zip(map(np.asarray, found), map(np.asarray, expected), strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        if one.dtype.kind in "biuOU":
            np.testing.assert_array_equal(one, other)
        else:
            one, other = one.astype(np.complex128), other.astype(np.complex128)
            scale = np.max(np.abs(other), where=np.isfinite(other), initial=1e-2)
            np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance * scale)


@functools.cache
def _worker():
    settings = {
        "KERAS_BACKEND": "jax",
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "XLA_FLAGS": "--xla_backend_optimization_level=0",  # it only has to compile quickly
    }
    worker = subprocess.Popen(
        [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | settings
    )
    atexit.register(worker.communicate)
    return worker


def _serve():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        function, args = pickle.load(sys.stdin.buffer)
        try:
            answer = pickle.dumps((real(function(*args)), None))
        except Exception:
            answer = pickle.dumps((None, traceback.format_exc()))
        answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    _serve()
