"""The elements of a small tensor, for Python: this is how shape arithmetic folds into symbolic sizes.

It reads the traced graph backwards from the tensor, so the lowerings on the way know nothing of it.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from assay.ir.dtypes import BOOL
from assay.ir.graph import Array, Node, Value
from assay.ir.size import evaluate
from assay.onnx.trace import SegmentTrace
from assay.ops import Concatenate, Convert, Elementwise, Gather, Reduce, SizeValue, Update, View
from assay.tracing.arrays import is_traced
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.operands import integer_range
from assay.tracing.arrays.sizes import FOUND, mentions
from assay.tracing.arrays.state import NoLowering
from assay.tracing.arrays.traced_scalar import from_dim, settled

_MOST_TAKEN = 4096  # elements of an input that is itself the wanted tensor
_MOST_FOLLOWED = 16  # elements of any other tensor on the way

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


# On integers. Comparing a symbolic number adds a guard, unless the answer is proven.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negative": operator.neg},
    **{"floor_divide": _quotient, "remainder": _remainder, "sign": _sign},
    **{"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le},
    **{"greater": operator.gt, "greater_equal": operator.ge},
    "absolute": lambda a: a if a >= 0 else -a,
    "fmod": lambda a, b: _remainder(a, b * _sign(b)) if a >= 0 else -_remainder(-a, b * _sign(b)),
    "maximum": lambda a, b: a if a >= b else b,
    "minimum": lambda a, b: a if a <= b else b,
    "where": lambda test, a, b: a if test else b,
}
_FOLDS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


class Known:
    def __init__(self, trace: SegmentTrace) -> None:
        self._trace = trace
        self._numbers: list[Any] = []
        self._places: dict[Value, Places] = {}

    def elements(self, value: Value) -> list[Any]:
        """In C order: Python numbers and traced ints. Raises `NeedsValue` if they depend on computed data."""
        root = value
        while root.node is not None and isinstance(root.node.op, View):
            root = root.node.inputs[0]
        if root in self._trace.given and root not in self._places:
            self._take(root, _MOST_TAKEN)
        pending = [value]
        while pending:
            current = pending.pop()
            if current in self._places:
                continue
            if self._trace.values.dependence(current) == NOTHING:
                self._shape(current, _MOST_TAKEN)
                self._keep(current, self._trace.values.evaluate([current])[0].ravel().tolist())
            elif current.node is None:
                if current not in self._trace.given or current.dtype.kind not in "biu":
                    raise NeedsValue("an operand that must be known is computed from data")
                self._take(current, _MOST_FOLLOWED)
            elif missing := [x for x in self._operands(current.node) if x not in self._places]:
                pending += [current, *missing]
            else:
                self._follow(current.node)
        return self._listed(self._places[value])

    def _operands(self, node: Node) -> Sequence[Value]:
        """Raises for a node that can't be followed, before any guard is spent on its operands."""
        if not isinstance(
            node.op, View | Concatenate | Update | Gather | Convert | Elementwise | Reduce | SizeValue
        ):
            raise NeedsValue("an operand that must be known is computed from data")
        if not isinstance(node.op, View):
            self._shape(node.output, _MOST_FOLLOWED)
        return node.inputs

    def _shape(self, value: Value, most: int) -> tuple[int, ...]:
        shape = self._trace.sizes.resolve_all(value.shape)
        if not all(isinstance(dim, int) for dim in shape) or math.prod(cast(Any, shape)) > most:
            raise NeedsValue(f"an operand that must be known may have over {most} elements")
        return cast(tuple[int, ...], shape)

    def _take(self, value: Value, most: int) -> None:
        if self._trace.given[value].example.size > most:
            raise NeedsValue(f"an operand that must be known has over {most} elements")
        for dim in value.shape:
            self._trace.sizes.pin(dim)
        self._keep(value, self._trace.contents(value))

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
        if any(mentions(size, FOUND) for size in op.sizes()):
            raise NeedsValue("a size depends on the data")
        if isinstance(op, SizeValue):
            return self._keep(result, [from_dim(trace, op.size)])
        self._shape(result, _MOST_TAKEN)
        for size in op.sizes():
            trace.sizes.pin(size)
        op = op.with_sizes({s: evaluate(s.dim, trace.sizes.examples) for x in op.sizes() for s in x.symbols})
        places, reals = [self._places[x] for x in node.inputs], list(map(self._real, node.inputs))
        if isinstance(op, View | Concatenate | Update):
            self._places[result] = np.asarray(op.reference(*places))
        elif isinstance(op, Gather) and all(index is not None for index in reals[1:]):
            self._places[result] = np.asarray(op.reference(places[0], *cast(list[Array], reals[1:])))
        elif all(real is not None for real in reals):
            with np.errstate(all="ignore"):
                self._keep(result, np.ravel(op.reference(*cast(list[Array], reals))).tolist())
        else:
            self._keep(result, self._within_range(result, self._symbolic(node, places)))

    def _symbolic(self, node: Node, places: list[Places]) -> list[Any]:
        op, dtype = node.op, node.output.dtype
        if isinstance(op, Convert) and (dtype.is_integer or dtype is BOOL):
            return [x != 0 if dtype is BOOL else x for x in self._listed(places[0])]
        if isinstance(op, Elementwise) and op.function in _FUNCTIONS:
            return list(map(_FUNCTIONS[op.function], *map(self._listed, np.broadcast_arrays(*places))))
        if isinstance(op, Reduce) and op.kind in _FOLDS and not node.output.shape:
            return [functools.reduce(_FUNCTIONS[_FOLDS[op.kind]], self._listed(places[0]))]
        raise NeedsValue("an operand that must be known is more than integer arithmetic on sizes")

    def _within_range(self, result: Value, numbers: list[Any]) -> list[Any]:
        """Python's ints don't wrap round. A size that fits in memory is far from the ends of an int64."""
        if result.dtype.is_integer:
            low, high = integer_range(result.dtype)
            is_wide = result.dtype.size == 8 and low < 0
            for number in numbers:
                example = number.example if is_traced(number) else number
                if not (abs(example) < 2**56 if is_wide and is_traced(number) else low <= number <= high):
                    raise NeedsValue("arithmetic on sizes overflows")
        return numbers
