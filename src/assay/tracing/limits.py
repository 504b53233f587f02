"""How much work a trace may take on. Past any of these limits, a call runs as plain Python."""

from __future__ import annotations

from assay.errors import Location
from assay.ir.graph import Op, Value
from assay.tracing.arrays import Trace

VARIANT_LIMIT = 64  # of one function, compiled ones and fallbacks together
VALUE_LIMIT = 8  # values of one scalar, length or size that get a variant of their own
READ_LIMIT = 5_000  # values that a function takes from outside, since every call fetches and tests each
USE_LIMIT = 200_000  # uses of those values and of NumPy, each far slower in a trace than in plain Python
UNROLL_LIMIT = 5_000  # operations that loops may add to those that the source spells out
OPS_PER_LINE = 20  # what a line of source is allowed before its operations count as a loop's


class BoundedTrace(Trace):
    """Gives up on a long loop, whose unrolled form would take longer to compile than it could ever save.

    Operations are counted, not turns, so the limit holds for `while` loops and recursion too.
    """

    def __init__(self) -> None:
        super().__init__()
        self._lines: set[Location | None] = set()
        self._uses = self._operations = 0

    def count_use(self) -> None:
        self._uses += 1
        if self._uses > USE_LIMIT:
            self.refuse(f"its loops use functions, attributes and items over {USE_LIMIT:,} times")

    def add_node(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        self._operations += 1  # not the builder's count, to which a gradient adds
        if self._operations > UNROLL_LIMIT + OPS_PER_LINE * len(self._lines):
            self.refuse(f"its loops unroll to over {UNROLL_LIMIT:,} operations; jit one step of the loop")
        values = super().add_node(op, *inputs)
        self._lines.add(self.builder.location)
        return values
