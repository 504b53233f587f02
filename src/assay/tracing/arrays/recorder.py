"""The graph under construction."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from assay.errors import AssayError
from assay.ir.dtypes import BOOL, I64, DType
from assay.ir.graph import Array, GraphBuilder, Op, TensorType, Value
from assay.ir.signature import Parameter
from assay.ir.size import Dim, Shape
from assay.ops import Broadcast, Constant, Convert, Elementwise, Require, Reshape, SizeValue, Transpose
from assay.tracing.arrays.examples import Examples
from assay.tracing.arrays.prelude import Prelude
from assay.tracing.arrays.sizes import FOUND, Sizes, mentions
from assay.tracing.arrays.state import NODE_LIMIT, refuse, user_location

if TYPE_CHECKING:
    from assay.tracing.arrays.regions import Region


class Recorder:
    """The part of a trace that works on the graph's values, and knows nothing of NumPy's rules."""

    is_eager = False  # whether it serves one call only, so that nothing is compiled

    def __init__(self) -> None:
        self.builder = GraphBuilder()
        self.prelude = Prelude()
        self.sizes = Sizes(self.prelude)
        self.values = Examples(self.builder, self.sizes)
        self.parameters: list[Parameter] = []
        self.arguments: list[str] = []  # the source of each parameter's argument
        self.memo: dict[Any, Any] = {}  # each region has its own
        self.region: Region | None = None  # the innermost that is open
        self.regions_opened = 0
        self.has_layers = False  # of `assay.nn`, which plain Python would interpret
        self.ended: dict[Value, Callable[[], NoReturn]] = {}  # values that may not be used, and what says so
        self._by_source: dict[str, Value] = {}

    def parameter(
        self,
        type: TensorType,
        parameter: Parameter,
        source: str,
        example: Any,
        pin: Callable[[], object] | None = None,
    ) -> Value:
        """An input of the graph. If Python may ask for its value, `pin` adds the guard that allows it."""
        if source not in self._by_source:
            value = self._by_source[source] = self.builder.input(type)
            self.parameters.append(parameter)
            self.arguments.append(source)
            self.values.give(value, np.asarray(example, type.dtype.numpy), pin)
        return self._by_source[source]

    def add_node(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        if len(self.builder.nodes) >= NODE_LIMIT and not self.is_eager:
            refuse(f"it unrolls to more than {NODE_LIMIT:,} operations")
        if self.ended:
            self.check_alive(inputs)
        self.builder.location = user_location()
        try:
            return self.builder.add_node(op, *inputs)
        except AssayError as cause:  # the user's mistakes have been raised by now
            refuse(f"Assay could not express this operation ({cause})")

    def rewind(self, count: int) -> None:
        """Forgets all but the first `count` nodes, since a test or a draw among the rest would still run."""
        del self.builder.nodes[count:]
        self.values.rewind(count)
        self.memo.clear()

    def check_alive(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self.ended:
                self.ended[value]()

    def reveal(self, value: Value, is_harmless: bool = False) -> Array | None:
        """A value for Python to look at, if it may. No gradient is lost by a use that `is_harmless`."""
        return self.values.known(value)

    def add(self, op: Op, *inputs: Value) -> Value:
        return self.add_node(op, *inputs)[0]

    def shared(self, op: Op, *inputs: Value) -> Value:
        """Like `add`, for the small ops that an unrolled loop would otherwise repeat."""
        key = (op, *inputs)
        value = self.memo.get(key)
        if value is None:
            value = self.memo[key] = self.add(op, *inputs)
        return value

    def literal(self, number: Any, dtype: DType) -> Value:
        """A 0-d constant. Raises as NumPy does if a Python number is out of an integer dtype's range."""
        key = (repr(number) if not number or isinstance(number, complex) else number, type(number), dtype)
        value = self.memo.get(key) if number == number else None  # a NaN's sign is not in its key
        if value is None:
            with np.errstate(all="ignore"):
                value = self.memo[key] = self.add(Constant(np.array(number, dtype.numpy)))
        return value

    def data(self, array: Array) -> Value:
        """A constant. Nobody may change the array afterwards."""
        return self.add(Constant(array))

    def size_value(self, dim: Dim, dtype: DType = I64) -> Value:
        dim = self.sizes.resolve(dim)
        return (
            self.literal(dim, dtype)
            if isinstance(dim, int)
            else self.convert(self.shared(SizeValue(dim)), dtype)
        )

    def apply(self, function: str, *operands: Value | float) -> Value:
        """An elementwise function. A plain number takes the dtype of the last value among the operands."""
        dtype = next(x for x in reversed(operands) if isinstance(x, Value)).dtype
        values = (x if isinstance(x, Value) else self.literal(x, dtype) for x in operands)
        return self.add(Elementwise(function), *values)

    def convert(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        if value.dtype.kind == "c" and dtype.kind not in "cb":
            refuse("it casts complex numbers to real ones, of which NumPy warns")
        return self.shared(Convert(dtype), value)

    def reshape(self, value: Value, dims: Shape) -> Value:
        """Also gives a value another spelling of its shape, after sizes have been found equal."""
        return value if value.shape == dims else self.shared(Reshape(dims), value)

    def transpose(self, value: Value, axes: tuple[int, ...]) -> Value:
        return value if axes == tuple(range(len(axes))) else self.shared(Transpose(axes), value)

    def broadcast(self, value: Value, dims: Shape) -> Value:
        """Stretch a value to a shape that it is known to fit."""
        if value.shape == dims:
            return value
        trailing = dims[len(dims) - len(value.shape) :]
        own = self.sizes.resolve_all(value.shape)
        value = self.reshape(
            value, tuple(1 if old == 1 else new for old, new in zip(own, trailing, strict=True))
        )
        return value if value.shape == dims else self.shared(Broadcast(dims), value)

    def require(self, condition: Value, kind: type[Exception], message: str, *numbers: Value) -> None:
        """Raise in each call in which the condition is false. The numbers fill `{0}`, `{1}` and so on."""
        assert condition.dtype is BOOL and not condition.shape
        self.add_node(Require(kind.__name__, message), condition, *numbers)

    def require_size(self, larger: Dim, smaller: Dim, kind: type[Exception], message: str) -> None:
        gap = self.sizes.resolve(larger - smaller)
        if mentions(gap, FOUND):
            self.require(self.apply("greater_equal", self.size_value(gap), 0), kind, message)
        elif not self.sizes.at_least(gap, 0):
            raise kind(message)
