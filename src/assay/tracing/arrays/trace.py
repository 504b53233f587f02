"""One run of a function on traced values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from assay.ir.graph import Array, TensorType, Value
from assay.ir.signature import Parameter
from assay.tracing.arrays import lowerings  # noqa: F401  (fills the table)
from assay.tracing.arrays.arguments import new_shape
from assay.tracing.arrays.constants import is_constant
from assay.tracing.arrays.finishing import finish
from assay.tracing.arrays.host_function import HostFunction
from assay.tracing.arrays.inputs import ArrayInput, array_input, constant_array
from assay.tracing.arrays.operands import element_type, frozen
from assay.tracing.arrays.prelude import input_name
from assay.tracing.arrays.recipe import Recipe
from assay.tracing.arrays.recorder import Recorder
from assay.tracing.arrays.sizes import LARGEST_PASSED
from assay.tracing.arrays.state import Untraceable, refuse, running
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import TracedScalar, passed_dim


class Trace(Recorder):
    """Use it as a context manager, round the making of inputs, the function's run and `finish`.

    Tracing changes no real array. Leaving the block raises `failure`, if there is one, in place of whatever
    else happened; after it, a traced value raises an error when it is used.

    Each call of `array` or `scalar`, before or during the run, adds one *input*, numbered from 0 in
    that order. The recipe checks all that it needs of its inputs (type, dtype, shape, strides, overlap,
    identity, guarded values), so it may be offered any objects.
    """

    takes_unaligned = False
    passes_sizes = True  # otherwise an int that is used as a size is held to its value

    def __init__(self) -> None:
        super().__init__()
        self.freezes_arrays = False  # whether a real array that is no input may be taken for a constant
        self.random: Any = None  # what the stand-in for NumPy gives for `numpy.random`; None is untraceable
        self.examples: list[Any] = []
        self.failure: Untraceable | None = None
        self.is_open = False
        self.array_inputs: dict[int, ArrayInput] = {}  # by the example's id
        self.constants: dict[int, TracedArray] = {}  # likewise
        self.integer_inputs: dict[Value, TracedScalar] = {}  # NumPy integers, as what indexing makes of them

    def __enter__(self) -> Self:
        self._outer, running.trace = running.trace, self
        self.is_open = True
        return self

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        running.trace = self._outer
        self.is_open = False
        # Traced values refer to the trace and it to them, so the user's arrays would wait for the collector.
        self.values.forget()
        for references in (self.examples, self.array_inputs, self.constants, self.integer_inputs):
            references.clear()
        if self.failure and raised is not self.failure and not isinstance(raised, KeyboardInterrupt):
            raise self.failure

    def refuse(self, reason: str, *, lasting: bool = True) -> NoReturn:
        """Raise `Untraceable` at the user's current line, and remember it in `failure`."""
        refuse(reason, lasting=lasting)

    def count_use(self) -> None:
        """Called for each use of a stand-in, for a subclass that sets a limit."""

    def array(
        self, example: Array, symbolic_axes: Collection[int] = (), symbolic_strides: bool = False
    ) -> TracedArray:
        """An input that is an array. The same object again gives the same traced array.

        The sizes of `symbolic_axes` may differ in later calls. An array that is dense in some order of its
        axes fits later arrays that are dense in that order. Other strides are constants unless
        `symbolic_strides` is set or an axis is symbolic. Subclasses and unaligned arrays, dtypes that graphs
        can't hold, and writing to an input that overlaps itself or another input are untraceable.
        """
        name = self._add_input(example)
        known = self.array_inputs.get(id(example))
        if known is None:
            index = len(self.examples) - 1
            known = array_input(self, index, example, symbolic_axes, symbolic_strides)
            self.array_inputs[id(example)] = known
        else:
            self.prelude.guard(f"{name} is {input_name(known.number)}")
        return known.traced

    def scalar(self, example: Any) -> Any:
        """An input that is a run-time scalar: a NumPy scalar, or exactly a Python `float` or `int`."""
        name, mask, kind = self._add_input(example), 1 << len(self.examples) - 1, type(example)
        if kind in (int, float):
            self.prelude.guard_type(name, kind)
            is_small_int = kind is int and abs(example) <= LARGEST_PASSED and self.passes_sizes
            return TracedScalar(
                self, example, name, mask, passed_dim(self, example, name) if is_small_int else None
            )
        if not isinstance(example, np.generic) or kind is not element_type(example.dtype).numpy.type:
            refuse(f"a {kind.__name__} can't be a run-time value")
        element = element_type(example.dtype)

        def pin() -> None:
            self.prelude.guard_value(name, example, mask)

        value = self.parameter(TensorType(element, ()), Parameter("scalar"), name, example, pin)
        if element.is_integer and self.passes_sizes:
            as_int = f"{self.prelude.name(operator.index)}({name})"
            self.integer_inputs[value] = TracedScalar(self, int(example), as_int, mask)
        return new_array(value, is_scalar=True)

    def constant(self, array: Array) -> TracedArray:
        """Frozen data, for which `is_constant` holds. It is no input: the caller guards its identity."""
        if id(array) not in self.constants:
            self.constants[id(array)] = constant_array(self, array)
        return self.constants[id(array)]

    def captured(self, array: Array) -> TracedArray:
        """A real array that an op has met."""
        if id(array) in self.array_inputs:
            return self.array_inputs[id(array)].traced
        if is_constant(array):
            return self.constant(array)
        if not self.freezes_arrays:
            refuse("it uses an array that came from outside the trace, and that may change between calls")
        return frozen(array)

    def host_call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        title: str,
        reason: str,
        shape: Sequence[Any],
        dtype: Any,
        scalar: bool = False,
        effect: bool = False,
    ) -> TracedArray:
        """The new C-ordered array (or NumPy `scalar`) that `function(*args, **kwargs)` gives in each call.

        Traced values in the arguments reach it as real ones, and `shape` may hold traced ints. A function
        with an `effect`, such as a random draw, runs exactly once a call, in order, and never while tracing.
        """
        result = TensorType(element_type(dtype), new_shape(shape))
        (value,) = HostFunction(function, args, kwargs or {}, title).add_node([result], reason, effect=effect)
        if effect:
            self.values.make_up(value)
        return new_array(value, is_scalar=scalar)

    def finish(self, leaves: Sequence[Any]) -> Recipe:
        """End the trace with the function's flattened results. Raises `failure` if there is one.

        A real array among the leaves goes through `captured`. Any other leaf that is not traced is returned
        by every call as the same object (`original` of it, if it is a stand-in).
        """
        if self.failure:
            raise self.failure
        return finish(self, leaves)

    def _add_input(self, example: Any) -> str:
        self.examples.append(example)
        return input_name(len(self.examples) - 1)
