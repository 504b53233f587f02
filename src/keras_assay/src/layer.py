"""The base of every Keras layer."""

from __future__ import annotations

from typing import Any

from keras.src.backend.common import standardize_shape
from keras.src.layers import input_spec

from assay.tracing.arrays import is_traced
from keras_assay.adapted_layers import adapt
from keras_assay.tracing import keras_trace, placed


def _shape_to_check(shape: Any) -> Any:
    """Keras makes each size an int before it checks a layer's input, which would fix the size of the batch.

    It spares JAX's and PyTorch's symbolic sizes by name, and has no such hook for another back end.
    """
    return shape if type(shape) is tuple and any(map(is_traced, shape)) else standardize_shape(shape)


input_spec.standardize_shape = _shape_to_check


class BackendLayer:
    name: str

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        adapt(cls)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = super().__call__  # type: ignore[misc]
        if keras_trace() is None:
            return call(*args, **kwargs)
        with placed(f"layer {self.name!r} ({type(self).__name__})"):
            return call(*args, **kwargs)
