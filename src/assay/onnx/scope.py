"""Lowers nodes in the running trace, and keeps the values of a graph's names."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import numpy as np

from assay.errors import AssayError
from assay.ir.dtypes import F16, I64
from assay.ir.graph import Array, Value
from assay.onnx.functions import body_of
from assay.onnx.host_steps import BODY_NEEDS_STEPS
from assay.onnx.known import Known, NeedsValue
from assay.onnx.model import Graph, Node, Tensor
from assay.onnx.ops.common import widened
from assay.onnx.ops.table import lowering_of
from assay.onnx.plan import Plan
from assay.onnx.reference import run_reference
from assay.onnx.trace import SegmentTrace
from assay.onnx.validation import require_integers
from assay.onnx.values import Narrow, entered, has_narrow, map_tensors
from assay.ops import Constant
from assay.tracing.arrays import Untraceable, concrete, is_traced
from assay.tracing.arrays.examples import NOTHING, SCALARS
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import NoLowering, running
from assay.tracing.arrays.traced_array import new_array

_SELECTING = frozenset(["Gather", "Slice", "Split"])


class Scope:
    """The outermost takes the names that it does not know from the trace's inputs.

    Values end with the region in which they were made. So a scope lies within one region, and never adds to
    the scopes round it.
    """

    def __init__(self, trace: SegmentTrace, plan: Plan, outer: Scope | None = None) -> None:
        self.trace, self.plan, self._outer = trace, plan, outer
        self.known: Known = outer.known if outer else Known(trace)
        self.is_inner = outer is not None
        self.values: dict[str, Any] = {}
        self._unrounded: dict[str, Value] = {}  # some float16 values, as the float32 that they came from
        # By the plan that defines each.
        self._frozen: ChainMap[tuple[Plan, str], Any] = outer._frozen.new_child() if outer else ChainMap()
        self._arrays: dict[object, Any] = outer._arrays if outer else {}

    def get(self, name: str) -> Any:
        """As a lowering sees it. Each array has memory of its own, so that writing to it harms no other."""
        return map_tensors(new_array, self.stored(name)) if name else None

    def stored(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        if name in self.plan.frozen:
            return self.plan.frozen_value(name, self._frozen, self._initializer, self._fold)
        return self._outer.stored(name) if self._outer else self.trace.fetch(name)

    def lower(self, node: Node) -> None:
        """Raises `NoLowering` if the node can't be a part of this trace."""
        operands = list(map(self.get, node.inputs))
        if node in self.plan.unrounded and is_traced(operands[0]) and operands[0].element is F16:
            results = [self._in_float32(node, operands)]
        else:
            results = self._results(node, operands)
        self.values.update(zip(node.outputs, results, strict=False))

    def inline(self, plan: Plan, arguments: Sequence[Any]) -> list[Any]:
        inner, names = Scope(self.trace, plan, self), plan.graph.inputs
        if len(names) != len(arguments):
            raise ValueError(f"its graph takes {len(names)} inputs, and is given {len(arguments)}")
        inner.values.update(zip(names, (map_tensors(_value, x) for x in arguments), strict=True))
        for node in plan.nodes:
            inner.lower(node)
        return list(map(inner.get, plan.outputs))

    def _in_float32(self, node: Node, operands: list[Any]) -> Value:
        wide = [
            new_array(self._unrounded[name]) if name in self._unrounded else map_tensors(widened, x)
            for name, x in zip(node.inputs, operands, strict=True)
        ]
        (result,) = self._results(node, wide)
        self._unrounded[node.outputs[0]] = result
        return _value(new_array(result).astype(np.float16))

    def _results(self, node: Node, operands: list[Any]) -> list[Any]:
        outer, running.location = running.location, node.location
        try:
            try:
                results = self._by_lowering(node, operands)
            except NeedsValue:
                raise
            except NoLowering as cause:
                results = self._by_body(node, operands, cause)
            for result in results:
                map_tensors(lambda x: self.trace.require_room(x.shape, x.dtype.size), result)
            return list(map(self._tidied, results)) if node.op in _SELECTING else results
        except (ValueError, IndexError, MemoryError) as cause:
            if isinstance(cause, AssayError):
                raise
            raise node.blamed(cause) from cause
        finally:
            running.location = outer

    def _by_lowering(self, node: Node, operands: list[Any]) -> list[Any]:
        require_integers(node, operands)
        lowering = lowering_of(node)
        if not lowering.takes_narrow and any(map(has_narrow, operands)):
            raise NoLowering("it has no lowering for types narrower than float16")
        try:
            # With arrays of its own, since the body needs the operands as they were.
            own = [map_tensors(lambda x: new_array(x.read()), x) for x in operands]
            given = lowering.call(Lowering(self, node), own)
            results = [map_tensors(_value, x) for x in (given if type(given) is tuple else (given,))]
        except Untraceable as refusal:
            self.trace.failure = None
            raise NoLowering(refusal.reason) from None
        if any(node.outputs[len(results) :]):
            raise NoLowering(f"only {len(results)} of its outputs have a lowering")
        return results

    def _by_body(self, node: Node, operands: list[Any], cause: NoLowering) -> list[Any]:
        if node.graphs or (body := body_of(node, operands)) is None:
            raise cause
        try:
            given = [x for x, name in zip(operands, node.inputs, strict=True) if name]
            results = iter(self.inline(Plan(body), given))
        except NeedsValue:
            raise NeedsValue(BODY_NEEDS_STEPS) from None
        except NoLowering:
            raise cause from None
        return [map_tensors(_value, next(results)) if name else None for name in node.outputs]

    def _tidied(self, result: Any) -> Any:
        """The fixed sizes that were picked from a symbolic shape, as a constant that passes can fold."""
        is_small = type(result) is Value and result.dtype is I64 and result.shape in ((), (1,), (2,), (3,))
        if is_small and self.trace.values.dependence(result) == SCALARS:
            try:
                numbers = self.known.elements(result)
            except NeedsValue:
                return result
            if not any(map(is_traced, numbers)):
                return self.trace.data(np.array(numbers, np.int64).reshape(result.shape))
        return result

    def _initializer(self, tensor: Tensor) -> Any:
        if tensor not in self._arrays:  # a constant outlives the region in which it was made
            self._arrays[tensor] = entered(tensor(), self.trace.data)
        return self._arrays[tensor]

    def _fold(self, node: Node, reads: dict[str, Any]) -> list[Any]:
        """A node on constants. Without a lowering it runs now, once, which is no host call."""
        stored = [reads[name] if name else None for name in node.inputs]
        try:
            return self._results(node, [map_tensors(new_array, x) for x in stored])
        except NoLowering:
            results = run_reference(node, dict(zip(node.inputs, map(self._real, stored), strict=True)))
            return [map_tensors(lambda x: entered(x, self.trace.data), result) for result in results]

    def _real(self, stored: Any) -> Any:
        if type(stored) is Narrow:
            return self._real(stored.bits).view(stored.dtype)
        if type(stored) is list:
            return list(map(self._real, stored))
        return None if stored is None else self.trace.values.evaluate([stored])[0]


def _value(result: Any) -> Value:
    return as_array(result).read()


class Lowering:
    """The first argument of each lowering: its node, and ways to look at operands."""

    def __init__(self, scope: Scope, node: Node) -> None:
        self.scope, self.node = scope, node
        self.version = node.version
        self.output_count = len(node.outputs)
        self._held = 0

    def wants(self, position: int) -> bool:
        """Whether the node has that output."""
        return position < len(self.node.outputs) and bool(self.node.outputs[position])

    def ints(self, x: Any) -> list[Any]:
        """A small tensor's elements, flat. Those that differ between runs are traced Python numbers.

        If they depend on computed data, the segment ends before this node, and the next one is given them. So
        ask before adding ops.
        """
        return self.scope.known.elements(x.read())

    def value(self, x: Any) -> Array:
        """A tensor as a real array, to which the code is then held. For axes, scales and the like."""
        if (fixed := self.constant(x)) is not None:
            return fixed
        return np.array(self.held(self.ints(x)), x.dtype).reshape(concrete(x.shape))

    def held(self, numbers: Sequence[Any]) -> list[Any]:
        """Numbers as plain ones, to which the code is then held. Only so many values get their own code."""
        self._held += 1
        examples = np.array([n.example if is_traced(n) else n for n in numbers])
        if not self.scope.trace.history.admits((self.node.name, self.node.outputs, self._held), examples):
            raise NoLowering("an operand that its code is made for keeps changing")
        return list(map(concrete, numbers))

    def constant(self, x: Any) -> Array | None:
        """A tensor's data if it is the same in every run, and otherwise None."""
        value, examples = x.read(), self.scope.trace.values
        if value.node is not None and isinstance(value.node.op, Constant):
            return value.node.op.value
        return examples.evaluate([value])[0] if examples.dependence(value) == NOTHING else None

    def inline(self, graph: Graph, arguments: Sequence[Any] = ()) -> list[Any]:
        """The outputs of one of the node's graphs."""
        return self.scope.inline(self.scope.plan.inner(graph), arguments)
