"""Keras's layers whose Python would need a tensor's data, and so make a whole step eager."""

from __future__ import annotations

from typing import Any

from keras_assay.tensor import Tensor


def adapt(layer_class: Any) -> None:
    if not layer_class.__module__.startswith("keras."):
        return
    if layer_class.__name__ == "AugMix":
        # It picks its branches in Python unless it sees JAX or TensorFlow tracing, and then draws other
        # numbers. Its form with `switch` compiles, and runs eagerly too.
        layer_class._is_tracing = lambda self, index: True
    elif layer_class.__name__ == "RandomCrop":
        layer_class._random_crop = _with_fixed_size(layer_class._random_crop)


def _with_fixed_size(original: Any) -> Any:
    """A corner is drawn only where the crop fits. Keras slices at it, and then tests the slice's size."""

    def crop(self: Any, images: Any, corner: Any, *args: Any, **kwargs: Any) -> Any:
        if not all(type(x) is Tensor for x in corner):
            return original(self, images, corner, *args, **kwargs)
        starts, sizes = [0] * images.ndim, [-1] * images.ndim
        starts[self.height_axis], starts[self.width_axis] = corner
        sizes[self.height_axis], sizes[self.width_axis] = self.height, self.width
        return self.backend.ops.core.slice(images, starts, sizes)

    return crop
