"""Ops that matter only to differentiation. They are expanded before a graph reaches the passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from assay.ir.graph import Array, Graph, Op, TensorType, Value
from assay.ir.regions import active_outputs, copy_nodes
from assay.ir.size import Symbol
from assay.ops.elementwise import Elementwise, is_ordinary_number
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.emitter import Emitter
    from assay.ops.rules import Backward, Batching, Gradient, Gradients


@dataclass(frozen=True)
class Marker(Op):
    def expand(self, b: Emitter, *inputs: Value) -> Sequence[Value]:
        """The same results from other ops."""
        raise NotImplementedError


@dataclass(frozen=True)
class StopGradient(Marker):
    """Gives its input, which differentiation then takes for a constant."""

    name = "stop_gradient"

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        return x

    def reference(self, *inputs: Array) -> Array:
        return inputs[0]

    def expand(self, b: Emitter, *inputs: Value) -> Sequence[Value]:
        return inputs

    def passes_gradient(self, active: Sequence[bool]) -> bool:
        return False

    def batched(self, b: Batching) -> Value:
        return b.add(self, *b.inputs)


@dataclass(frozen=True)
class Guarded(Marker, Elementwise):
    """A "multiply" or "divide" in which 0 times anything is 0. Dividing by infinity is multiplying by 0.

    It differentiates as the ordinary function does. Its expansion has a guard only where one can matter.
    """

    name = "guarded"

    def reference(self, *inputs: Array) -> Any:
        return Elementwise(f"guarded_{self.function}").reference(*inputs)

    def expand(self, b: Emitter, *inputs: Value) -> Sequence[Value]:
        x, y = inputs
        is_plain = any(map(is_ordinary_number, inputs)) or (x is y and self.function == "multiply")
        return [b.apply(self.function if is_plain else f"guarded_{self.function}", x, y)]


@dataclass(frozen=True)
class CustomGradient(Marker):
    """Gives all that `forward` gives: first `results` results, then residuals.

    `backward` takes the residuals and a gradient for each result, and gives a gradient for each leading
    input. The other inputs are values that the function read from outside, and have no gradient.
    Differentiation may add outputs after the residuals.
    """

    name = "custom_gradient"
    forward: Graph
    backward: Graph
    results: int

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.forward, self.backward

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return tuple(symbol for node in self.forward.nodes for symbol in node.op.defines)

    @property
    def _residuals(self) -> range:
        return range(self.results, len(self.backward.inputs))

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        given = tuple(x.type for x in self.forward.outputs)
        self.require(inputs == tuple(x.type for x in self.forward.inputs), "wrong inputs", *inputs)
        taken = tuple(x.type for x in self.backward.inputs)
        fits = taken == (*given[self.results : len(taken)], *given[: self.results])
        self.require(fits, "the backward graph must take the residuals and the results' gradients", *taken)
        gradients = [x.type for x in self.backward.outputs]
        fits = all(g == x for g, x in zip(gradients, inputs, strict=False) if x.dtype.is_float)
        self.require(fits and len(gradients) <= len(inputs), "the gradients must suit the inputs", *gradients)
        return given

    def expand(self, b: Emitter, *inputs: Value) -> Sequence[Value]:
        new = dict(zip(self.forward.inputs, inputs, strict=True))
        copy_nodes(b.builder, self.forward.nodes, new)
        return [new[value] for value in self.forward.outputs]

    def passes_gradient(self, active: Sequence[bool]) -> list[bool]:
        flags, is_custom = active_outputs(self.forward, active), any(active[: len(self.backward.outputs)])
        results = set(self.forward.outputs[: self.results])
        return [
            flag or (is_custom and x in results) for x, flag in zip(self.forward.outputs, flags, strict=True)
        ]

    def gradient(self, b: Backward, *gradients: Value | None) -> Gradients:
        # A residual that is also a result has the custom gradient, in a second derivative too.
        first = {x: position for position, x in reversed(list(enumerate(self.forward.outputs)))}
        sums: dict[int, Value] = {}
        for position, (x, g) in enumerate(zip(self.forward.outputs, gradients, strict=True)):
            if g is not None:
                place = position if position < self.results else first[x]
                sums[place] = b.apply("add", sums[place], g) if place in sums else g
        custom = self._custom(b, sums) if min(sums) < self.results else {}
        ordinary = self._ordinary(b, {place: g for place, g in sums.items() if place >= self.results})
        found: list[Gradient] = []
        for position in range(len(b.wanted)):
            one, other = custom.get(position), ordinary.get(position)
            found.append(b.apply("add", one, other) if one and other else one or other)
        return found

    def _custom(self, b: Backward, gradients: dict[int, Value]) -> dict[int, Value]:
        leading, outputs = len(self.backward.outputs), b.node.outputs
        outside = [flag and position >= leading for position, flag in enumerate(b.wanted)]
        if any(
            flag and i in gradients
            for i, flag in enumerate(active_outputs(self.forward, outside)[: self.results])
        ):
            raise b.refusal(
                "the function reads a differentiated value that is not one of its arguments; "
                "pass it as an argument, or through assay.stop_gradient"
            )
        given = [
            b.convert(gradients[position], x.dtype) if position in gradients else b.full(0, x.type)
            for position, x in enumerate(outputs[: self.results])
        ]
        found = b.inline(self.backward, [*(outputs[position] for position in self._residuals), *given])
        return {position: b.widen(g) for position, g in enumerate(found) if b.wanted[position]}

    def _ordinary(self, b: Backward, gradients: dict[int, Value]) -> dict[int, Value]:
        if not gradients:
            return {}
        flowing = [position in gradients for position in range(len(self.forward.outputs))]
        split = b.split(self.forward, b.wanted, flowing, shares_sizes=True)
        stored = b.extend(replace(self, forward=split.forward))
        return split.pull_back(b, dict(enumerate(b.node.inputs)), stored, gradients)

    def batched(self, b: Batching) -> Sequence[Value]:
        # Each element has its own gradient, also for an input that all of them share.
        leading = [x.dtype.is_float for x in b.node.inputs[: len(self.backward.outputs)]]
        is_batched = [flag or any(leading[i : i + 1]) for i, flag in enumerate(b.is_batched)]
        forward, flags = b.batch_region(self.forward, is_batched, [True] * self.results)
        taken = [*(flags[position] for position in self._residuals), *flags[: self.results]]
        backward, _ = b.batch_region(self.backward, taken, leading)
        inputs = [b.spread(i) if flag else b.inputs[i] for i, flag in enumerate(is_batched)]
        return b.add_node(CustomGradient(forward, backward, self.results), *inputs)
