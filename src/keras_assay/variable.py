"""A Keras variable: an array that compiled steps update in place."""

from __future__ import annotations

from typing import Any

import numpy as np
from keras.src.backend.common import KerasVariable, get_stateless_scope

from assay.ir.graph import Array
from assay.parallel.sharded import part_of, scatter
from assay.parallel.world import world
from assay.tracing.arrays import current_trace, is_traced
from assay.tracing.arrays.examples import lazy_example
from assay.tracing.arrays.state import refuse
from assay.tracing.control.live import LiveTrace
from keras_assay import job
from keras_assay.job import Placement
from keras_assay.ops.common import array
from keras_assay.tensor import Tensor, wrapped
from keras_assay.tracing import keras_trace, outside_traces

# The attributes that say where a value is.
PLACING = frozenset(["memory", "_is_lent", "placement", "_is_placed", "is_trained", "number"])


class Variable(KerasVariable):
    memory: Array | None = None  # None until it has a value
    _is_lent = False  # a tensor may refer to `memory`, so a step must not write there
    # On several ranks:
    placement: Placement | None = None
    _is_placed = False  # `memory` is this rank's part of what all have agreed on
    is_trained = False  # a step of training has chosen the placement
    number: int | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if trace := keras_trace():
            trace.has_made_variables = True
        super().__init__(*args, **kwargs)

    def lend(self) -> Array:
        """The whole value, as an array that will never change."""
        assert self.memory is not None
        if self._is_split:
            return job.joined(self)
        self._is_lent = True
        return self.memory

    def writable(self) -> Array:
        """`memory`, as an array that nothing else refers to."""
        assert self.memory is not None
        if self._is_lent:
            self.memory, self._is_lent = self.memory.copy(), False
        return self.memory

    def example(self) -> Array:
        """For a trace. That of a split variable is joined only if the trace needs its values."""
        assert self.memory is not None
        return lazy_example(self.shape, self.memory.dtype, self.lend) if self._is_split else self.memory

    def keep(self, value: Any) -> None:
        """Takes a whole value."""
        self.memory, self._is_lent, self._is_placed = np.array(value, order="C"), False, False
        job.tell_others(self)

    def place(self, placement: Placement, trains: bool = False) -> None:
        """Keeps only this rank's part. Of a value that the script has set, it takes rank 0's. Collective."""
        self.is_trained |= trains
        if self._is_placed and placement == self.placement:
            return
        whole, (mesh, layout) = self.lend(), placement
        self.memory = part_of(whole, layout, mesh).copy() if self._is_placed else scatter(whole, layout, mesh)
        self.placement, self._is_placed, self._is_lent = placement, True, False
        self.number = job.enrolled(self) if self.number is None else self.number

    def make_whole(self) -> None:
        """For an eager step. The next step of training may split it again. Collective."""
        self.place(Placement((world().size,), (None,)))
        self.is_trained = False

    @property
    def _is_split(self) -> bool:
        return self._is_placed and self.placement is not None and any(self.placement.layout)

    @property
    def value(self) -> Any:
        """Keras would fetch `_value` twice, and each time join a split variable."""
        scope = get_stateless_scope()
        if self.memory is None or (scope and scope.get_current_value(self) is not None):
            return super().value
        return self._maybe_autocast(self._value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the whole value."""
        state = {name: x for name, x in vars(self).items() if name not in PLACING}
        return state | {"memory": None if self.memory is None else self.lend().copy()}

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
