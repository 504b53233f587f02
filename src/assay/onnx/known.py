"""The elements of a small tensor, for Python: this is how shape arithmetic folds into symbolic sizes.

It reads the traced graph backwards from the tensor, so the lowerings on the way know nothing of it.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np

from assay.ir.dtypes import BOOL
from assay.ir.graph import Array, Node, Op, Value
from assay.ir.size import evaluate
from assay.onnx.trace import SegmentTrace
from assay.ops import (
    Concatenate,
    Convert,
    Elementwise,
    Gather,
    Iota,
    Reduce,
    Scatter,
    SizeValue,
    Update,
    View,
)
from assay.ops.elementwise import FUNCTIONS
from assay.tracing.arrays import is_traced
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.operands import integer_range
from assay.tracing.arrays.sizes import FOUND, mentions
from assay.tracing.arrays.state import NoLowering
from assay.tracing.arrays.traced_scalar import compute, from_dim, settled

_MOST_TAKEN = 4096  # elements of a constant, or of an input that is itself the wanted tensor
_MOST_FOLLOWED = 32  # elements of any other tensor on the way

# Numbers can't sit in an object array, as NumPy would ask a symbolic one for its value. So an array holds
# their places in a list.
Places: TypeAlias = Array


class NeedsValue(NoLowering):
    """Only running the nodes so far can tell."""


def _quotient(a: Any, b: Any) -> Any:
    return 0 if b == 0 else a // b


def _remainder(a: Any, b: Any) -> Any:
    return 0 if b == 0 else a % b


def _sign(a: Any) -> int:
    return 1 if a > 0 else -1 if a < 0 else 0


# These keep an integer a polynomial in the sizes. Comparing one adds a guard, unless the answer is proven.
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negative": operator.neg},
    **{"floor_divide": _quotient, "remainder": _remainder, "sign": _sign},
    **{"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le},
    **{"greater": operator.gt, "greater_equal": operator.ge},
    "absolute": lambda a: a if a >= 0 else -a,
    "fmod": lambda a, b: _remainder(a, b * _sign(b)) if a >= 0 else -_remainder(-a, b * _sign(b)),
    "maximum": lambda a, b: a if a >= b else b,
    "minimum": lambda a, b: a if a <= b else b,
}
_FOLDS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


@dataclass(frozen=True)
class _OnNumbers:
    """An op on Python numbers, with its dtypes' rounding. It runs before each call."""

    op: Op
    dtypes: tuple[np.dtype[Any], ...]

    def __call__(self, *numbers: Any) -> Any:
        with np.errstate(all="ignore"):
            return self.op.reference(*map(np.array, numbers, self.dtypes)).item()


# One object for equal ops, so that a size which many layers work out is computed once.
_on_numbers = functools.lru_cache(maxsize=256)(_OnNumbers)


def _can_follow(node: Node) -> bool:
    """Only ops whose results don't depend on how they are compiled."""
    op, kinds = node.op, {x.dtype.kind for x in (*node.inputs, *node.outputs)}
    if "c" in kinds or any(mentions(size, FOUND) for size in op.sizes()):
        return False
    if isinstance(op, Elementwise):
        return not (FUNCTIONS[op.function].is_elementary and "f" in kinds)
    if isinstance(op, Reduce):
        return op.kind in ("max", "min") or (op.kind in _FOLDS and "f" not in kinds)
    if isinstance(op, Scatter):
        return op == Scatter("set")
    return isinstance(op, View | Concatenate | Update | Gather | Convert | SizeValue | Iota)


class Known:
    def __init__(self, trace: SegmentTrace) -> None:
        self._trace = trace
        self._numbers: list[Any] = []
        self._places: dict[Value, Places] = {}

    def elements(self, value: Value) -> list[Any]:
        """In C order: Python numbers, plain or traced. Raises `NeedsValue` if they depend on results."""
        for current in self._needed(value):
            if current.node is None:
                for dim in current.shape:
                    self._trace.sizes.pin(dim)
                self._keep(current, self._trace.contents(current))
            elif self._trace.values.dependence(current) == NOTHING:
                self._keep(current, self._trace.values.evaluate([current])[0].ravel().tolist())
            else:
                self._follow(current.node)
        return self._listed(self._places[value])

    def _needed(self, wanted: Value) -> list[Value]:
        """The values on the way, in order. If one can't be followed, no guard is spent on the others."""
        trace, root, ordered = self._trace, wanted, dict[Value, None]()
        while root.node is not None and isinstance(root.node.op, View):
            root = root.node.inputs[0]
        pending = [wanted]
        while pending:
            value = pending.pop()
            if value in self._places or value in ordered:
                continue
            if value.node is None:
                is_small = value in trace.given and trace.given[value].example.size <= _MOST_TAKEN
                if not (is_small and (value is root or self._is_like_a_shape(value))):
                    raise NeedsValue("an operand that must be known is computed from data")
            elif trace.values.dependence(value) == NOTHING:
                self._shape(value, _MOST_TAKEN)
            elif not _can_follow(value.node):
                raise NeedsValue("an operand that must be known is computed from data")
            else:
                if not isinstance(value.node.op, View):
                    self._shape(value, _MOST_FOLLOWED)
                if missing := [x for x in value.node.inputs if x not in self._places and x not in ordered]:
                    pending += [value, *missing]
                    continue
            ordered[value] = None
        return list(ordered)

    def _is_like_a_shape(self, given: Value) -> bool:
        """Python must not read a mask, say, since each pattern in it would get code of its own."""
        self._shape(given, _MOST_FOLLOWED)
        return len(given.shape) <= 1 and self._trace.has_few_patterns(given)

    def _shape(self, value: Value, most: int) -> tuple[int, ...]:
        shape = self._trace.sizes.resolve_all(value.shape)
        if not all(isinstance(dim, int) for dim in shape) or math.prod(cast(Any, shape)) > most:
            raise NeedsValue(f"an operand that must be known may have over {most} elements")
        return cast(tuple[int, ...], shape)

    def _keep(self, value: Value, numbers: Sequence[Any]) -> None:
        start = len(self._numbers)
        self._numbers += numbers
        self._places[value] = np.arange(start, len(self._numbers)).reshape(self._shape(value, _MOST_TAKEN))

    def _listed(self, places: Places) -> list[Any]:
        return [settled(self._numbers[place]) for place in places.ravel().tolist()]

    def _real(self, value: Value) -> Array | None:
        numbers = self._listed(places := self._places[value])
        if any(map(is_traced, numbers)):
            return None
        return np.array(numbers, value.dtype.numpy).reshape(places.shape)

    def _follow(self, node: Node) -> None:
        op, result, trace = node.op, node.output, self._trace
        if isinstance(op, SizeValue):
            return self._keep(result, [from_dim(trace, op.size)])
        self._shape(result, _MOST_TAKEN)
        for size in op.sizes():
            trace.sizes.pin(size)
        op = op.with_sizes({s: evaluate(s.dim, trace.sizes.examples) for x in op.sizes() for s in x.symbols})
        places, reals = [self._places[x] for x in node.inputs], cast(Any, list(map(self._real, node.inputs)))
        moved = 2 if isinstance(op, Scatter) else 1 if isinstance(op, Gather) else len(places)
        if all(real is not None for real in reals):
            with np.errstate(all="ignore"):
                self._keep(result, np.ravel(op.reference(*reals)).tolist())
        elif isinstance(op, Convert | Elementwise | Reduce):
            self._keep(result, self._within_range(result, self._symbolic(node, places)))
        elif all(index is not None for index in reals[moved:]):
            self._places[result] = np.asarray(op.reference(*places[:moved], *reals[moved:]))
        else:
            raise NeedsValue("an operand that must be known is looked up at a position that varies")

    def _symbolic(self, node: Node, places: list[Places]) -> list[Any]:
        op, dtypes = node.op, tuple(x.dtype.numpy for x in node.inputs)
        if not isinstance(op, Reduce):
            return list(map(_function(node, op, dtypes), *map(self._listed, np.broadcast_arrays(*places))))
        function = _function(node, Elementwise(_FOLDS[op.kind]), dtypes * 2)
        rows = np.moveaxis(places[0], op.axes, range(-len(op.axes), 0))
        rows = rows.reshape(math.prod(rows.shape[: len(node.output.shape)]), -1)
        return [functools.reduce(function, self._listed(row)) for row in rows]

    def _within_range(self, result: Value, numbers: list[Any]) -> list[Any]:
        """Python's ints don't wrap round. A size that fits in memory is far from the ends of an int64."""
        if result.dtype.is_integer:
            low, high = integer_range(result.dtype)
            is_wide = result.dtype.size == 8 and low < 0
            for number in numbers:
                is_size = is_wide and is_traced(number) and number.dim is not None
                if not ((is_size and abs(number.example) < 2**56) or low <= number <= high):
                    raise NeedsValue("arithmetic on sizes overflows")
        return numbers


def _function(node: Node, op: Op, dtypes: tuple[np.dtype[Any], ...]) -> Callable[..., Any]:
    """What an op does to single numbers."""
    if op == Elementwise("where"):
        return lambda test, a, b: a if test else b
    if node.inputs[0].dtype.is_integer:
        if isinstance(op, Elementwise) and op.function in _ON_INTEGERS:
            return _ON_INTEGERS[op.function]
        if isinstance(op, Convert) and op.dtype.kind in "biu":
            return bool if op.dtype is BOOL else lambda number: number
    return functools.partial(compute, _on_numbers(op, dtypes))
