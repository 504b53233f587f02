"""A Keras variable: an array that compiled steps update in place."""

from __future__ import annotations

from typing import Any

import numpy as np
from keras.src.backend.common import KerasVariable

from assay.ir.graph import Array
from assay.tracing.arrays import current_trace, is_traced
from assay.tracing.arrays.state import refuse
from assay.tracing.control.live import LiveTrace
from keras_assay.ops.common import array
from keras_assay.tensor import Tensor, wrapped
from keras_assay.tracing import keras_trace, outside_traces


class Variable(KerasVariable):
    memory: Array | None = None  # None until it has a value
    _is_lent = False  # a tensor may refer to `memory`, so a step must not write there

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if trace := keras_trace():
            trace.has_made_variables = True
        super().__init__(*args, **kwargs)

    def lend(self) -> Array:
        """The value, as an array that will never change."""
        assert self.memory is not None
        self._is_lent = True
        return self.memory

    def writable(self) -> Array:
        """The value, as an array that nothing else refers to."""
        if self._is_lent:
            self.keep(self.memory)
        assert self.memory is not None
        return self.memory

    def keep(self, value: Any) -> None:
        self.memory, self._is_lent = np.array(value, order="C"), False

    def numpy(self) -> Array:
        return self.value.numpy()

    @property
    def _value(self) -> Any:
        if self.memory is None:
            return None
        if trace := keras_trace():
            return Tensor(trace.read(self))
        if current_trace() is not None and type(current_trace()) is not LiveTrace:
            refuse(f"it reads the Keras variable {self.path}, which may change")
        return Tensor(self.lend())

    @_value.setter
    def _value(self, value: Any) -> None:
        if value is not None:
            self._initialize(value)

    def _initialize(self, value: Any) -> None:
        self.keep(value.numpy() if type(value) is Tensor else value)

    def _initialize_with_initializer(self, initializer: Any) -> None:
        with outside_traces():
            self.keep(array(initializer(self._shape, dtype=self._dtype), self._dtype))

    def _direct_assign(self, value: Any) -> None:
        if trace := keras_trace():
            trace.write(self, value.array)
        elif current_trace() is None or type(current_trace()) is LiveTrace:
            self.keep(value.numpy() if is_traced(value.array) else value.array)
        else:
            refuse("it assigns to a Keras variable")

    def _convert_to_tensor(self, value: Any, dtype: Any = None) -> Any:
        return wrapped(array(value, dtype))
