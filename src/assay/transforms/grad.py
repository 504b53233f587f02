"""Reverse-mode differentiation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from assay.ir.graph import Graph, GraphBuilder, Node, Value
from assay.ir.regions import active_values, copy_nodes
from assay.ops import Reshape, Transpose
from assay.ops.emitter import Emitter
from assay.ops.rules import Backward, Gradient, Gradients, Split, gradient_type
from assay.transforms.shifts import cancelled_maxima
from assay.transforms.split import SplitRegion

PullBack = Callable[[Sequence[Value | None]], list[Value]]


def differentiate(
    builder: GraphBuilder, graph: Graph, inputs: Sequence[Value], wanted: Sequence[int]
) -> tuple[list[Value], PullBack]:
    """Copies `graph` into the builder. Gives its outputs, and a function that adds the backward nodes.

    That function takes a gradient or None for each output, and gives one for each input whose position
    is in `wanted`. It may be called more than once, until the builder is finished.
    """
    positions = set(wanted)
    tape = _Tape(builder, graph, inputs, [position in positions for position in range(len(inputs))])
    b = Emitter(builder)

    def pull_back(gradients: Sequence[Value | None]) -> list[Value]:
        found = tape.pull_back([g and b.widen(g) for g in gradients])
        return [b.convert(found[i] or b.full(0, inputs[i].type), inputs[i].dtype) for i in wanted]

    return tape.outputs, pull_back


class _Tape:
    """A copy of a graph. Gradients go by the original's values, since two inputs may have one copy."""

    def __init__(
        self, builder: GraphBuilder, graph: Graph, inputs: Sequence[Value], wanted: Sequence[bool]
    ) -> None:
        self.builder = builder
        self.graph = graph
        self.active = active_values(graph, wanted) - cancelled_maxima(graph)
        self.copies = dict(zip(graph.inputs, inputs, strict=True))
        copy_nodes(builder, graph.nodes, self.copies)
        self.outputs = [self.copies[value] for value in graph.outputs]

    def pull_back(
        self, gradients: Sequence[Value | None], so_far: Mapping[int, Value] | None = None
    ) -> list[Value | None]:
        """The gradient of each input, added to what `so_far` has for its position."""
        b, outer = Emitter(self.builder), self.builder.location
        totals = {self.graph.inputs[position]: total for position, total in (so_far or {}).items()}

        def add(value: Value, part: Gradient) -> None:
            if part is not None and value in self.active:
                if isinstance(part, Value):
                    totals[value] = b.apply("add", totals[value], part) if value in totals else part
                else:
                    _add_in_place(b, totals, value, part)

        for value, g in zip(self.graph.outputs, gradients, strict=True):
            add(value, g)
        for node in reversed(self.graph.nodes):
            given = [totals.pop(value, None) for value in node.outputs]
            if any(given):
                self.builder.location = node.location or outer
                for value, part in zip(node.inputs, self._through(node, given, totals), strict=True):
                    add(value, part)
        self.builder.location = outer
        return [totals.get(value) for value in self.graph.inputs]

    def _through(self, node: Node, gradients: list[Value | None], totals: dict[Value, Value]) -> Gradients:
        copy = self.copies[node.outputs[0]].node
        assert copy is not None
        b = _Backward(
            self.builder, copy, [value in self.active for value in node.inputs], node.inputs, totals
        )
        if not node.op.regions and any(x.dtype.kind == "c" for x in (*node.inputs, *node.outputs)):
            raise b.refusal("complex numbers have no gradient; compute with real and imaginary parts")
        # An earlier pull-back may have given the copy more results.
        return copy.op.gradient(b, *gradients, *[None] * (len(copy.outputs) - len(gradients)))


def _add_in_place(
    b: Emitter, totals: dict[Value, Value], value: Value, add_to: Callable[[Value | None], Value]
) -> None:
    """If the value only rearranges one that has a sum already, the few elements are added to that sum."""
    source, views = value, []
    while source not in totals and source.node and isinstance(source.node.op, Reshape | Transpose):
        views.append(source.node)
        source = source.node.inputs[0]
    if source not in totals:
        totals[value] = add_to(None)
        return
    total = totals[source]
    for view in reversed(views):
        total = b.add(view.op, total)
    total = add_to(total)
    for view in views:
        op = view.op
        total = (
            b.untranspose(total, op.axes)
            if isinstance(op, Transpose)
            else b.reshape(total, view.inputs[0].shape)
        )
    totals[source] = total


class _Backward(Backward):
    def __init__(
        self,
        builder: GraphBuilder,
        node: Node,
        wanted: Sequence[bool],
        originals: Sequence[Value],
        totals: dict[Value, Value],
    ) -> None:
        super().__init__(builder, node, wanted)
        self._originals, self._totals = originals, totals

    def take_total(self, position: int) -> Value | None:
        return self._totals.pop(self._originals[position], None) if self.wanted[position] else None

    def pull_back(self, region: Graph, gradients: Sequence[Value | None]) -> Gradients:
        so_far = {i: total for i in range(len(self.wanted)) if (total := self.take_total(i))}
        return _Tape(self.builder, region, self.node.inputs, self.wanted).pull_back(gradients, so_far)

    def split(
        self,
        region: Graph,
        wanted: Sequence[bool],
        flowing: Sequence[bool],
        *,
        carried: int = 0,
        fixed: int = 0,
        summed: Iterable[int] = (),
        shares_sizes: bool = False,
    ) -> Split:
        builder = GraphBuilder()
        builder.location = self.node.location
        tape = _Tape(builder, region, [builder.input(x.type) for x in region.inputs], wanted)
        forward = builder.finish(tape.outputs)
        gradients = {i: Value(gradient_type(x)) for i, x in enumerate(region.outputs) if flowing[i]}
        totals = {i: Value(gradient_type(region.inputs[i])) for i in summed}
        found = tape.pull_back([gradients.get(i) for i in range(len(flowing))], totals)
        results = {i: g for i, g in enumerate(found) if g and g is not totals.get(i)}
        backward = builder.nodes[len(forward.nodes) :]
        return SplitRegion(forward, backward, gradients, totals, results, carried, fixed, shares_sizes)
