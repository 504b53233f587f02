"""The trace of a segment: as many of a model's nodes in a row as have lowerings."""

from __future__ import annotations

from collections.abc import Callable

from assay.ir.graph import Array
from assay.tracing.arrays import Trace, TracedArray
from assay.tracing.arrays.state import NoLowering
from assay.tracing.arrays.traced_array import new_array


class ModelTrace(Trace):
    def captured(self, array: Array) -> TracedArray:
        """Every real array that a lowering uses is a constant."""
        return new_array(self.data(array))

    def lower_run(self, lower: Callable[[int], None], start: int, stop: int) -> int:
        """Gives the position of the first node that is left out. Raises `NoLowering` if that is `start`."""
        for position in range(start, stop):
            kept = len(self.builder.nodes)
            try:
                lower(position)
            except NoLowering:
                self.failure = None
                if position == start:
                    raise
                self.rewind(kept)
                return position
        return stop
