"""What Keras takes for `keras.src.backend`."""

from keras.src.backend.common.name_scope import name_scope

from keras_assay import under_jit  # noqa: F401
from keras_assay.job import share_seeds
from keras_assay.ops.core import device_scope
from keras_assay.ops.table import RANDOM as random
from keras_assay.ops.table import RNN as rnn
from keras_assay.ops.table import all_ops
from keras_assay.shapes import compute_output_spec
from keras_assay.variable import Variable

# Keras would run callbacks in a thread, to overlap them with a device's work. Here that takes a core from it.
IS_THREAD_SAFE = False
SUPPORTS_COMPLEX_DTYPES = True
SUPPORTS_GRADIENT = True
SUPPORTS_RAGGED_TENSORS = False
SUPPORTS_SPARSE_TENSORS = False

distribution_lib = None
ops = all_ops()
share_seeds()  # which also starts MPI, if a launcher has started several ranks

__all__ = [
    "IS_THREAD_SAFE",
    "SUPPORTS_COMPLEX_DTYPES",
    "SUPPORTS_GRADIENT",
    "SUPPORTS_RAGGED_TENSORS",
    "SUPPORTS_SPARSE_TENSORS",
    "Variable",
    "compute_output_spec",
    "device_scope",
    "distribution_lib",
    "name_scope",
    "ops",
    "random",
    "rnn",
]
