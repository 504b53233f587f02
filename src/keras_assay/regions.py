"""Lets Keras code assign to variables in a traced branch or loop."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras.src.backend.common import StatelessScope, get_stateless_scope

from assay.tracing.arrays import TracedArray
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import active, refuse
from assay.tracing.arrays.traced_array import new_array
from keras_assay.tensor import unwrapped, wrapped
from keras_assay.tracing import keras_trace


class _RegionScope(StatelessScope):
    """Keeps new values in traced memory, whose updates a region follows, and not in a dict."""

    def __init__(self, outer: StatelessScope) -> None:
        super().__init__(collect_losses=outer.collect_losses)
        self.losses = outer.losses
        self.cells: dict[int, tuple[Any, TracedArray]] = {}  # by the variable's id
        self._outer, self._born = outer, active().regions_opened

    def get_current_value(self, variable: Any) -> Any:
        key = id(variable)
        if key in self.state_mapping:  # a gradient is being taken by it
            return self.state_mapping[key]
        if key in self.cells:
            return wrapped(new_array(self.cells[key][1].read()))
        return self._outer.get_current_value(variable)

    def add_update(self, update: tuple[Any, Any]) -> None:
        variable, value = update
        self.state_mapping.pop(id(variable), None)
        if id(variable) not in self.cells:
            values = self._outer.get_current_value(variable), variable._value
            # It has no value yet only while shapes are being found.
            first = next((x for x in values if x is not None), None)
            first = np.zeros(variable.shape, value.dtype) if first is None else unwrapped(first)
            cell = new_array(as_array(first).read())
            cell.storage.born = self._born
            self.cells[id(variable)] = variable, cell
        self.cells[id(variable)][1].write(as_array(unwrapped(value)).read())


@contextlib.contextmanager
def following_assignments() -> Iterator[None]:
    """Goes round the tracing of a branch or a loop. A variable's own memory needs no help."""
    trace, outer = keras_trace(), get_stateless_scope()
    differentiated = set(trace.differentiated) if trace else set()
    if outer is None:
        yield
    else:
        with _RegionScope(outer) as scope:
            yield
        for variable, cell in scope.cells.values():
            outer.add_update((variable, wrapped(cell)))
    if trace and not differentiated <= trace.differentiated.keys():
        refuse("a branch or a loop assigns to a variable by which a gradient is being taken")
