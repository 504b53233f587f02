"""The second part of fusion: a place in memory for each stored value, and the stages that fill it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from assay.ir.dtypes import I64, U64
from assay.ir.graph import Graph, Node, Value
from assay.ir.signature import Signature
from assay.ir.size import Dim, Shape, Symbol, estimate
from assay.kernels.expr import Buffer, Element, Expr, Hints, Reduction, Scattered, dense_element, postorder
from assay.kernels.stage import Stage, may_reorder, tidy
from assay.kernels.steps import (
    Branch,
    CallNative,
    Count,
    Place,
    Program,
    Raise,
    ReadSize,
    Repeat,
    RunOnHost,
    Step,
)
from assay.ops import (
    Concatenate,
    Cond,
    Constant,
    DefineSize,
    Exchange,
    Loop,
    NativeCall,
    Require,
    Scan,
    Scatter,
    Slice,
    Update,
    While,
)
from assay.passes.fusion.inline import Inliner, positions
from assay.passes.fusion.layout import order_of_pieces, order_of_reads
from assay.passes.fusion.loop_turn import loop_turn
from assay.passes.fusion.op_kinds import IN_STAGES
from assay.passes.fusion.overwritten import is_filled_by_updates
from assay.passes.fusion.places import Places, is_c_order
from assay.passes.fusion.refusals import Refusals
from assay.passes.indices import fresh_index

# Gives the stage that puts a value in a place. What it reads there decides whether the place will do.
Writer = Callable[[Place], Stage]


def build_stages(
    graph: Graph, signature: Signature, hints: Hints, refused: Refusals | None = None
) -> Program:
    """`refused` learns why each value is stored."""
    inputs = [Place.new(value.type) for value in graph.inputs]
    inputs = [
        replace(x, strides=p.strides or x.strides) for x, p in zip(inputs, signature.parameters, strict=True)
    ]
    outputs = [
        Place.new(value.type, result.order) if result.into is None else inputs[result.into]
        for value, result in zip(graph.outputs, signature.results, strict=True)
    ]
    builder = _StageBuilder(graph, inputs, outputs, hints, {} if refused is None else refused)
    return Program(tuple(inputs), tuple(outputs), builder.build())


class _StageBuilder:
    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Place],
        outputs: Sequence[Place],
        hints: Hints,
        refused: Refusals,
        depth: int = 0,
    ) -> None:
        self.graph, self.outputs, self.hints, self.refused = graph, outputs, hints, refused
        self.depth = depth  # how many regions it is inside
        self.places = Places(graph, inputs, outputs, hints, in_region=depth > 0)
        self.choices = self.places.choices
        refused.update(self.choices.reasons.items())
        self.steps: list[Step] = []

    def build(self) -> tuple[Step, ...]:
        for position, node in enumerate(self.graph.nodes):
            self.places.position = position
            if isinstance(node.op, Constant):
                self.places.hold_constant(node.output, node.op.value)
            elif isinstance(node.op, Exchange):
                self.exchange(node, node.op)
            elif not isinstance(node.op, IN_STAGES):
                self.run_whole(node)
            elif node.output in self.choices.stored:
                self.store(node)
        self.deliver()
        return tuple(self.steps)

    def add(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            if not _is_in_place(stage) and all(axis.extent != 0 for axis in stage.axes):
                self.steps.append(tidy(stage, self.hints))

    def inliner(self) -> Inliner:
        return Inliner(self.places.held, self.copy)

    def copy(self, value: Value) -> Place:
        place = Place.new(value.type)
        self.add([self.writer(value)(place)])
        return place

    def writer(self, value: Value, window: Slice | None = None, source: Slice | None = None) -> Writer:
        """Writes a value, or its `source` part, to a place, or to a `window` of one."""
        axes, index = fresh_index(source.shape if source else value.shape)
        inliner = self.inliner()
        element = inliner.element(value, source.source_index(index, ()) if source else index)
        index = window.source_index(index, ()) if window else index
        nodes = tuple(inliner.nodes)
        return lambda place: Stage(axes, place.element(index), element, nodes=nodes)

    # Values made by stages

    def store(self, node: Node) -> None:
        value, op = node.output, node.op
        if isinstance(op, Update):
            self.update(node, op)
        elif isinstance(op, Scatter):
            self.scatter(node, op)
        elif isinstance(op, Concatenate):
            writers, shapes = [*self.pieces(node, op)], [part.shape for part in node.inputs]
            stages = [writer(Place.new(value.type)) for writer in writers]
            order = order_of_pieces(stages, shapes, op.axis, self.hints)
            self.settle(node, writers, None if value in self.choices.in_c_order else order)
        else:
            axes, index = fresh_index(value.shape)
            inliner = self.inliner()
            if isinstance(op, Scan):
                element = inliner.element(node.inputs[0], index)
                (scanned,) = (axis for axis in axes if axis.dim == index[op.axis])
                stage = Stage(axes, _UNSET, element, op.kind, scanned=scanned, nodes=(*inliner.nodes, node))
            else:
                element = inliner.compute(node, index)
                stage = _lift_reduction(Stage(axes, _UNSET, element, nodes=tuple(inliner.nodes)))
            order = None if value in self.choices.in_c_order else order_of_reads(stage, index, self.hints)
            self.settle(node, [lambda place: replace(stage, target=place.element(index))], order)

    def pieces(self, node: Node, op: Concatenate) -> Iterator[Writer]:
        start: Dim = 0
        for part in node.inputs:
            starts = tuple(start if axis == op.axis else 0 for axis in range(part.type.rank))
            yield self.writer(part, Slice(starts, part.shape, (1,) * len(starts)))
            start = start + part.shape[op.axis]

    def update(self, node: Node, op: Update) -> None:
        base, part = node.inputs
        window = op.window(part.shape)
        write_part = self.writer(part, window)
        is_large = 2 * estimate(part.type.count, self.hints) > estimate(base.type.count, self.hints)
        around = _around(window, base.shape) if is_large and set(op.steps) == {1} else None
        place = self.places.of(base)
        if place and self.places.may_overwrite(node, place):
            stages = [write_part(place)]
            overlaps = not _reads_only_what_it_writes(stages, place.buffer)
            if overlaps and around is None:
                stages = [*_through_temporary(stages[0])]
            if not overlaps or around is None:
                self.add([replace(stage, nodes=(*stage.nodes, node)) for stage in stages])
                self.places.hold(node.output, place)
                return
        rest = [self.writer(base)] if around is None else [self.writer(base, box, box) for box in around]
        rest = [] if is_filled_by_updates(node, self.graph) else rest
        order = None
        if place and node.output not in self.choices.in_c_order:
            order = sorted(range(base.type.rank), key=lambda a: -estimate(place.strides[a], self.hints))
        self.settle(node, [*rest, write_part], order)

    def scatter(self, node: Node, op: Scatter) -> None:
        base, updates, *indices = node.inputs
        place, fill = self.places.of(base), self.writer(base)
        if not place or not self.places.may_overwrite(node, place):
            place = self.new_place(node, [fill])
        axes, index = fresh_index(updates.shape)
        inliner = self.inliner()

        def operand(value: Value) -> Expr:
            element = inliner.element(value, index[: value.type.rank])
            if any(isinstance(x, Element) and x.buffer is place.buffer for x in postorder(element)):
                return self.copy(value).element(index[: value.type.rank])  # it must be read before any write
            return element

        update, (at, picks) = operand(updates), positions([*map(operand, indices)], base.shape, clip=False)
        at = (*at, *index[indices[0].type.rank :])
        value = Scattered(op.kind, tuple(picks), place.element(at), update, *picks.values())
        start = fill(place)
        nodes = (*inliner.nodes, node)
        self.add(
            [replace(start, nodes=(*start.nodes, node)), Stage(axes, place.element(at), value, nodes=nodes)]
        )
        self.places.hold(node.output, place)

    def new_place(self, node: Node, writers: Sequence[Writer], order: Sequence[int] | None = None) -> Place:
        """The place that is wanted for a node's result, if the writers can use it, or else a new buffer."""
        place = self.places.wanted.get(node.output)
        if (
            place
            and self.places.is_free(place.buffer)
            and _reads_only_what_it_writes([writer(place) for writer in writers], place.buffer)
        ):
            return place
        return Place.new(node.output.type, order)

    def settle(self, node: Node, writers: Sequence[Writer], order: Sequence[int] | None = None) -> None:
        place = self.new_place(node, writers, order)
        stages = (writer(place) for writer in writers)
        self.add([s if node in s.nodes else replace(s, nodes=(*s.nodes, node)) for s in stages])
        self.places.hold(node.output, place)

    # Values made by other steps

    def run_whole(self, node: Node) -> None:
        op = node.op
        inputs = [self.places.held[value] for value in node.inputs]
        inherited = self.places.inherited(node, inputs)
        outputs = [
            inherited.get(value) or self.places.unused(value, isinstance(op, NativeCall))
            for value in node.outputs
        ]
        if isinstance(op, Cond):
            branches = (self.region(region, inputs[1:], outputs) for region in op.regions)
            self.steps.append(Branch(inputs[0].buffer, *branches))
        elif isinstance(op, While):
            self.start_state(node, outputs)
            state, flag = outputs + inputs[len(outputs) :], Place.new(op.test.outputs[0].type)
            test = self.region(op.test, state, [flag])
            self.steps.append(Repeat(flag.buffer, test, self.region(op.body, state, outputs)))
        elif isinstance(op, Loop):
            self.start_state(node, outputs[: op.carried])
            position, stacks = Symbol(f"_turn{self.depth}"), tuple(p.buffer for p in outputs[op.carried :])
            body = self.region(loop_turn(op, position.dim), outputs + inputs[op.carried :], outputs)
            self.steps.append(Count(position, op.length, op.reverse, body, stacks))
        elif isinstance(op, NativeCall):
            pairs = zip(node.inputs, inputs, strict=True)
            dense = [place if is_c_order(place, x.shape) else self.copy(x) for x, place in pairs]
            self.steps.append(CallNative(node, tuple(p.buffer for p in dense + outputs), Buffer(I64, 1)))
        elif isinstance(op, Require):
            failure = Raise(node, tuple(place.buffer for place in inputs[1:]))
            self.steps.append(Branch(inputs[0].buffer, (), (failure,)))
        elif isinstance(op, DefineSize):
            self.steps.append(ReadSize(op.defines[0], inputs[0].buffer))
        else:
            self.steps.append(RunOnHost(node, tuple(inputs), tuple(outputs)))
        for value, place in inherited.items():
            self.places.hold(value, place)

    def exchange(self, node: Node, op: Exchange) -> None:
        (value,) = node.inputs
        source = self.places.held[value]
        if not is_c_order(source, value.shape) or (op.in_place and not self.places.is_free(source.buffer)):
            source = self.copy(value)
        target = source if op.in_place else self.places.unused(node.output, in_c_order=True)
        self.steps.append(RunOnHost(node, (source,), (target,)))
        self.places.hold(node.output, target)

    def region(self, graph: Graph, inputs: Sequence[Place], outputs: Sequence[Place]) -> tuple[Step, ...]:
        return _StageBuilder(graph, inputs, outputs, self.hints, self.refused, self.depth + 1).build()

    def start_state(self, node: Node, state: Sequence[Place]) -> None:
        for value, place in zip(node.inputs, state, strict=False):
            self.add([self.writer(value)(place)])

    def deliver(self) -> None:
        """Copy the outputs that could not be made in their places."""
        copies = [
            self.writer(value)(place) for value, place in zip(self.graph.outputs, self.outputs, strict=True)
        ]
        copies = [stage for stage in copies if not _is_in_place(stage)]
        overwritten = {stage.target.buffer for stage in copies}
        last = []
        for stage in copies:
            if any(read.buffer in overwritten for read in stage.reads):  # as when two arguments are swapped
                first, stage = _through_temporary(stage)
                self.add([first])
            last.append(stage)
        self.add(last)


_UNSET = Element(Buffer(U64, 0), 0)


def _through_temporary(stage: Stage) -> tuple[Stage, Stage]:
    """Two stages: one computes every element, and only then the other writes them to the target."""
    element = dense_element(stage.target.dtype, stage.axes)
    return replace(stage, target=element), Stage(stage.axes, stage.target, element)


def _is_in_place(stage: Stage) -> bool:
    source, target = stage.value, stage.target
    if stage.combine or not isinstance(source, Element):
        return False
    return (source.buffer, source.offset) == (target.buffer, target.offset)


def _reads_only_what_it_writes(stages: Sequence[Stage], buffer: Buffer) -> bool:
    """Whether stages can write to a buffer that they may also read."""
    return all(
        stage is stages[0] and not stage.reduced and read.offset == stage.target.offset
        for stage in stages
        for read in stage.reads
        if read.buffer is buffer
    )


def _lift_reduction(stage: Stage) -> Stage:
    """Make a reduction's loops the stage's own, so that they can be reordered and shared among threads."""
    value: Expr = stage.value
    if not isinstance(value, Reduction) or value.contraction or value.is_short:
        return stage
    if value.kind.startswith("arg") or not may_reorder(value.kind, value.dtype):
        return stage
    return replace(
        stage,
        axes=stage.axes + value.over,
        value=value.body,
        combine=value.kind,
        reduced=frozenset(value.over),
    )


def _around(window: Slice, shape: Shape) -> list[Slice]:
    """Boxes that cover what a window with unit steps leaves of an array."""
    boxes = []
    for axis, (start, count, dim) in enumerate(zip(window.starts, window.shape, shape, strict=True)):
        for first, length in ((0, start), (start + count, dim - start - count)):
            starts = (*window.starts[:axis], first, *(0 for _ in shape[axis + 1 :]))
            if length != 0:
                boxes.append(Slice(starts, (*window.shape[:axis], length, *shape[axis + 1 :]), window.steps))
    return boxes
