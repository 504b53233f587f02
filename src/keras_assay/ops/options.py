"""Arguments that are no data: shapes, axes and counts."""

from __future__ import annotations

from typing import Any

import numpy
from keras.src.backend.common import KerasVariable

from assay.tracing.arrays import TracedArray
from keras_assay.tensor import Tensor


def plain(option: Any) -> Any:
    """Python numbers and tuples of them, also where Keras gives tensors or lists. A size stays symbolic."""
    if isinstance(option, KerasVariable):
        option = option.value
    if type(option) is TracedArray:
        option = Tensor(option)
    if isinstance(option, Tensor | numpy.ndarray):
        option = option.tolist()
    return tuple(map(plain, option)) if isinstance(option, list | tuple | range) else option
