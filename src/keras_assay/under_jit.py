"""Lets `assay.jit`, `assay.grad` and `assay.vmap` take Keras's tensors and call its functions."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from keras.src.backend import config
from keras.src.backend.common import KerasVariable

from assay.tracing.arrays.frameworks import Framework, add_framework
from keras_assay.tensor import Tensor

# Not the packages themselves, whose `get` and `deserialize` look in tables that the user can change.
_MODULES = ("keras.src.ops.", "keras.src.activations.", "keras.src.losses.", "keras.src.metrics.")
_MODULES += ("keras.src.random.random", "keras.src.tree.", "keras_assay.ops.")  # type: ignore[assignment]


def global_settings() -> tuple[Any, ...]:
    return config.floatx(), config.epsilon(), config.image_data_format()


def _is_pure(function: FunctionType) -> bool:
    """A closure may hold a function of the user's, so it is traced into."""
    is_plain = function.__closure__ is None and "." not in function.__code__.co_qualname
    return is_plain and str(function.__globals__.get("__name__")).startswith(_MODULES)


add_framework(Framework(Tensor, KerasVariable, _is_pure, global_settings))
