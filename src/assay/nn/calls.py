"""One call of a layer: its errors, and a graph to add its ops to, under `jit` and outside it."""

from __future__ import annotations

from typing import Any

import numpy as np

from assay.errors import AssayError
from assay.interpret import interpret
from assay.ir.dtypes import F64, DType, from_numpy
from assay.ir.graph import Array, GraphBuilder, Op, TensorType, Value
from assay.ir.size import Dim, Shape
from assay.ops.emitter import Emitter
from assay.tracing.arrays import Trace, current_trace
from assay.tracing.arrays.found_sizes import require_same_shape
from assay.tracing.arrays.layout import copy_layout, image_layout, image_order
from assay.tracing.arrays.operands import as_array, operand, value_of
from assay.tracing.arrays.state import NoLowering, count_use, mistake, refuse
from assay.tracing.arrays.storage import inverse
from assay.tracing.arrays.traced_array import new_array


class named:
    """Gives the errors raised inside it the layer's name and the user's line, which contextlib would hide."""

    def __init__(self, layer: str) -> None:
        self._layer = layer

    def __enter__(self) -> None:
        count_use()

    def __exit__(self, kind: object, cause: BaseException | None, traceback: object) -> None:
        if isinstance(cause, NoLowering):
            refuse(f"{self._layer} can't be compiled here: {cause}")
        if isinstance(cause, TypeError | ValueError) and not isinstance(cause, AssayError):
            plain = TypeError if isinstance(cause, TypeError) else ValueError
            raise mistake(plain, f"{self._layer}: {cause}") from None


def real_array(given: Any, name: str) -> Any:
    array = np.asarray(given) if current_trace() is None else as_array(given)
    element = from_numpy(array.dtype.newbyteorder("="))
    if element is None or element.kind == "c":
        raise TypeError(f"{name} must hold real numbers of at most 64 bits, not {array.dtype}")
    return array


def flag(given: Any, name: str) -> bool:
    if not isinstance(given, int | np.bool_):
        raise TypeError(f"{name} must be True or False, not {given!r}")
    return bool(given)


def promoted(*arrays: Any) -> DType:
    try:
        element = from_numpy(np.result_type(*(array.dtype for array in arrays)))
    except TypeError:
        element = None
    if element is None:
        dtypes = " and ".join(str(array.dtype) for array in arrays)
        raise TypeError(f"{dtypes} have no common dtype; convert one with astype")
    return element


def float_type(element: DType) -> DType:
    """The dtype of a mean."""
    return element if element.is_float else F64


class Call(Emitter):
    """Outside a trace the ops make a small graph of their own, which the interpreter runs."""

    is_differentiated = False

    def __init__(self) -> None:
        super().__init__(GraphBuilder())
        self._arrays: list[Array] = []

    def value(self, array: Any, dtype: DType) -> Value:
        self._arrays.append(array.astype(dtype.numpy, copy=False))
        return self.builder.input(TensorType(dtype, array.shape))

    def example(self, dim: Dim) -> int:
        """For messages."""
        assert isinstance(dim, int)
        return dim

    def fixed(self, dim: Dim) -> int:
        """A size that is to be a constant of the compiled code."""
        return self.example(dim)

    def require_size(self, larger: Dim, smaller: Dim, problem: str) -> None:
        if self.example(larger - smaller) < 0:
            raise ValueError(problem)

    def number_like(self, number: Any, dtype: DType) -> Value:
        """A scalar argument, which under `jit` may differ in each call."""
        return self.value(np.asarray(number), dtype)

    def require_shape(self, value: Value, shape: Shape, problem: str) -> Value:
        """The `problem` has a `{}` for each of the two shapes."""
        if value.shape != shape:
            raise ValueError(problem.format(value.shape, shape))
        return value

    def result(self, value: Value, like: Any) -> Any:
        """The layer's result, laid out in memory as `like` is."""
        result = np.empty_like(like, value.dtype.numpy)
        result[...] = self._run(value)
        return result if result.ndim else result[()]

    def image(self, value: Value, like: Any) -> Any:
        """Likewise from a value with its channels last: they go to axis 1, and stay last in memory or not."""
        strides = [None if n == 1 else abs(s) for n, s in zip(like.shape, like.strides, strict=True)]
        order = image_order(strides) or tuple(range(like.ndim))
        return self._run(self.move_axis(value, -1, 1)).transpose(order).copy().transpose(inverse(order))

    def _run(self, value: Value) -> Array:
        return interpret(self.builder.finish([value]), self._arrays)[0]


class _TracedCall(Call):
    def __init__(self, trace: Trace) -> None:
        self.trace, self.builder = trace, trace.builder
        trace.has_layers = True
        self.is_differentiated = bool(trace.region and trace.region.gradients)

    def add(self, op: Op, *inputs: Value) -> Value:
        return self.trace.add(op, *inputs)

    def add_node(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        return self.trace.add_node(op, *inputs)

    def value(self, array: Any, dtype: DType) -> Value:
        return self.trace.convert(array.read(), dtype)

    def example(self, dim: Dim) -> int:
        return self.trace.sizes.typical(dim)

    def fixed(self, dim: Dim) -> int:
        return self.trace.sizes.pin(dim)

    def require_size(self, larger: Dim, smaller: Dim, problem: str) -> None:
        self.trace.require_size(larger, smaller, ValueError, problem)

    def number_like(self, number: Any, dtype: DType) -> Value:
        return value_of(operand(number), dtype)

    def require_shape(self, value: Value, shape: Shape, problem: str) -> Value:
        require_same_shape(value.shape, shape, (ValueError, problem, value.shape, shape))
        return self.reshape(value, shape)

    def result(self, value: Value, like: Any) -> Any:
        return new_array(value, *copy_layout(like), is_scalar=True)

    def image(self, value: Value, like: Any) -> Any:
        return new_array(self.move_axis(value, -1, 1), *image_layout(like))


def new_call() -> Call:
    trace = current_trace()
    return Call() if trace is None else _TracedCall(trace)
