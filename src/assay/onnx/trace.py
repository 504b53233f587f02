"""The trace of a run of nodes, whose inputs are values that the feed or earlier steps have given."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from assay.ir.dtypes import F64
from assay.ir.graph import Array, Value
from assay.ir.size import Dim, Shape, product
from assay.lowering.trace import ModelTrace
from assay.onnx.history import History
from assay.onnx.lists import LONGEST_TRACED
from assay.onnx.room import memory_bytes, refuse_past_memory
from assay.onnx.values import entered, is_narrow
from assay.tracing.arrays import TracedScalar
from assay.tracing.arrays.found_sizes import size_as_value
from assay.tracing.arrays.prelude import input_name
from assay.tracing.arrays.sizes import FOUND, LARGEST_PASSED, mentions
from assay.tracing.arrays.state import NoLowering
from assay.tracing.arrays.traced_scalar import passed_dim

_MOST_PATTERNS = 4
_MOST_LENGTHS = 8  # of a sequence, that each get code of their own


class Given(NamedTuple):
    key: Hashable  # a name, or a name and a place in a sequence
    variable: str
    example: Array


class SegmentTrace(ModelTrace):
    """`fetches` are Python statements that take its inputs from `given`, and raise if they find other kinds.

    Names from the model appear in them only as variables of the trace's namespace.
    """

    def __init__(self, given: Mapping[str, Any], history: History) -> None:
        super().__init__()
        self.history = history
        self.fetches: list[str] = []
        self.given: dict[Value, Given] = {}
        self._real = given
        self._fetched: dict[str, Any] = {}
        self._named: dict[str, Dim] = {}  # the first symbolic axis of each name

    def fetch(self, name: str) -> Any:
        if name not in self._fetched:
            self._fetched[name] = self._enter(self._real[name], f"given[{self.prelude.name(name)}]", name)
        return self._fetched[name]

    def require_room(self, dims: Shape, itemsize: int, *, may_grow: bool = False) -> None:
        """Refuses a tensor that can't fit in memory.

        A guard holds later runs to that too. It is Python, whose products don't overflow. Where the data
        decides a size, compiled code tests it, and only if the tensor `may_grow` far past its operands.
        """
        sizes = self.sizes
        if all(type(dim) is int for dim in dims):
            return refuse_past_memory(cast(tuple[int, ...], dims), itemsize)
        if not any(mentions(dim, FOUND) for dim in dims):
            refuse_past_memory([sizes.example(dim) for dim in dims], itemsize)
            if not isinstance(count := sizes.resolve(product(dim for dim in dims if dim != 0)), int):
                limit = 2**59 if 0 in dims else memory_bytes()
                self.prelude.guard(f"{sizes.source(count)} <= {limit // itemsize}")
        elif may_grow:
            needed = self.literal(itemsize, F64)
            for dim in dims:
                needed = self.apply("multiply", needed, self.convert(size_as_value(dim), F64))
            problem = f"a tensor would take {{0}} bytes, and this machine has {memory_bytes():,}"
            self.require(self.apply("less_equal", needed, memory_bytes()), MemoryError, problem, needed)

    def contents(self, value: Value) -> list[Any]:
        """An input's elements, for Python. Numbers that have changed stay symbolic; the rest get a guard."""
        key, variable, example = self.given[value]
        numbers = example.ravel().tolist()
        if value.dtype.kind not in "iuf" or not self.history.has_changed(key, example):
            self.prelude.guard(f"{variable}.tobytes() == {self.prelude.name(example.tobytes())}")
            return numbers
        self.prelude.guard(f"{variable}.dtype == {self.prelude.name(example.dtype)}")
        return [self._number(f"{variable}.item({place})", number) for place, number in enumerate(numbers)]

    def has_few_patterns(self, value: Value) -> bool:
        """Whether the guards that `contents` adds for an input have so far been much the same."""
        key, _, example = self.given[value]
        pattern = np.clip(example.astype(np.int64), -2, 2) if example.dtype.kind in "biu" else np.empty(0)
        return self.history.admits((key, "pattern"), pattern, _MOST_PATTERNS)

    def _number(self, source: str, example: Any) -> Any:
        if type(example) is float:
            return TracedScalar(self, example, self.prelude.assign(source))
        if abs(example) > LARGEST_PASSED or example in (-1, 0, 1):  # these mean something else in a shape
            self.prelude.guard(f"{source} == {example}")
            return example
        variable = self.prelude.assign(source)
        self.prelude.guard(f"-{LARGEST_PASSED} <= {variable} <= {LARGEST_PASSED}")
        return TracedScalar(self, example, variable, 0, passed_dim(self, example, variable))

    def _enter(self, real: Any, source: str, key: Hashable) -> Any:
        if real is None:
            self._require(f"{source} is None")
            return None
        if type(real) is list:
            is_usual = self.history.admits((key, "length"), np.array(len(real)), _MOST_LENGTHS)
            if not is_usual or len(real) > LONGEST_TRACED:
                raise NoLowering("a sequence is long, or its length keeps changing")
            self._require(f"type({source}) is list and len({source}) == {len(real)}")
            return [self._enter(part, f"{source}[{place}]", (key, place)) for place, part in enumerate(real)]
        if type(real) is not np.ndarray:
            raise NoLowering(f"compiled code can't hold a {type(real).__name__}")
        if is_narrow(real.dtype):
            self._require(f"{source}.dtype == {self.prelude.name(real.dtype)}")
            source += ".view('u1')"
        return entered(real, self._input_from(source, key))

    def _input_from(self, source: str, key: Hashable) -> Callable[[Array], Value]:
        def enter(array: Array) -> Value:
            variable = input_name(len(self.examples))
            self.fetches.append(f"{variable} = {source}")
            axes = self.history.symbolic_axes(key, array.shape)
            # A view, so that a feed with one array for two inputs does not tie them together.
            value = self.array(array.view(), axes).read()
            for axis in axes:
                self.sizes.at_least(value.shape[axis], 2)
            for axis, name in self.history.declared.get(key, {}).items():
                if name and axis in axes:
                    self._tie(name, value.shape[axis])
            self.given[value] = Given(key, variable, array)
            return value

        return enter

    def _tie(self, name: str, dim: Dim) -> None:
        """Axes of one name share a symbol, so that sizes cancel. A feed in which they differ still runs."""
        if self.sizes.would_be_equal(first := self._named.setdefault(name, dim), dim):
            self.sizes.equal(first, dim)

    def _require(self, condition: str) -> None:
        self.fetches.append(f"if not ({condition}): raise TypeError")
