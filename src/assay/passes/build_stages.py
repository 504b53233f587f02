"""The second part of fusion: a place in memory for each stored value, and the stages that fill it.

A value is made in the caller's array, or over the value that it updates, whenever nothing still needs what
is there.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from assay.ir.dtypes import I64, U64
from assay.ir.graph import Graph, Node, Value
from assay.ir.signature import Signature
from assay.ir.size import Dim, Shape, Symbol, dense_strides, estimate
from assay.kernels.expr import (
    Buffer,
    Element,
    Expr,
    Hints,
    Reduction,
    Scattered,
    dense_element,
    postorder,
)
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
    HostCall,
    Loop,
    NativeCall,
    Require,
    Scan,
    Scatter,
    Slice,
    Transpose,
    Update,
    While,
)
from assay.passes.choose_stored import choose_stored, fresh_index
from assay.passes.inline import Inliner, constant_place, positions
from assay.passes.layout import order_of_pieces, order_of_reads
from assay.passes.loop_turn import loop_turn
from assay.passes.overwritten import is_filled_by_updates
from assay.passes.refusals import Refusals
from assay.passes.wanted import after_effects, is_c_order, is_plain_reshape, updated_input, wanted_places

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
        self.wanted = wanted_places(graph, outputs)
        if not depth:
            self.wanted = after_effects(self.wanted, graph, inputs)
        self.choices = choose_stored(graph, self.wanted, hints)
        refused.update(self.choices.reasons.items())
        self.places = dict(zip(graph.inputs, inputs, strict=True))
        self.read_only = {place.buffer for place in inputs} - {place.buffer for place in outputs}
        self.holders = {place.buffer: value for value, place in self.places.items()}
        self.steps: list[Step] = []
        self.position = 0

    def build(self) -> tuple[Step, ...]:
        for position, node in enumerate(self.graph.nodes):
            self.position = position
            if isinstance(node.op, Constant):
                self.places[node.output] = constant_place(node.op.value, node.output)
                self.read_only.add(self.places[node.output].buffer)
            elif isinstance(node.op, Exchange):
                self.exchange(node, node.op)
            elif isinstance(node.op, HostCall | NativeCall | Cond | While | Loop | Require | DefineSize):
                self.run_whole(node)
            elif node.output in self.choices.stored:
                self.store(node)
        self.deliver()
        return tuple(self.steps)

    def add(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            if not _is_in_place(stage) and all(axis.extent != 0 for axis in stage.axes):
                self.steps.append(tidy(stage, self.hints))

    def hold(self, value: Value, place: Place) -> None:
        self.places[value], self.holders[place.buffer] = place, value

    def inliner(self) -> Inliner:
        return Inliner(self.places, self.copy)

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
        place = self.place_of(base)
        if place and self.may_overwrite(node, place):
            stages = [write_part(place)]
            overlaps = not _reads_only_what_it_writes(stages, place.buffer)
            if overlaps and around is None:
                stages = [*_through_temporary(stages[0])]
            if not overlaps or around is None:
                self.add([replace(stage, nodes=(*stage.nodes, node)) for stage in stages])
                self.hold(node.output, place)
                return
        rest = [self.writer(base)] if around is None else [self.writer(base, box, box) for box in around]
        rest = [] if is_filled_by_updates(node, self.graph) else rest
        order = None
        if place and node.output not in self.choices.in_c_order:
            order = sorted(range(base.type.rank), key=lambda a: -estimate(place.strides[a], self.hints))
        self.settle(node, [*rest, write_part], order)

    def scatter(self, node: Node, op: Scatter) -> None:
        base, updates, *indices = node.inputs
        place, fill = self.place_of(base), self.writer(base)
        if not place or not self.may_overwrite(node, place):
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
        self.hold(node.output, place)

    def may_overwrite(self, node: Node, place: Place) -> bool:
        """Whether a node's result can take the place of the value that it updates."""
        keeps_order = node.output not in self.choices.in_c_order or is_c_order(place, node.output.shape)
        return keeps_order and self.is_free(place.buffer)

    def place_of(self, value: Value) -> Place | None:
        """Where a value lies, if it is stored, or is all of a stored value in another order or shape."""
        views = []
        while value not in self.places:
            if not value.node or not (isinstance(value.node.op, Transpose) or is_plain_reshape(value.node)):
                return None
            views.append(value.node)
            value = value.node.inputs[0]
        place = self.places[value]
        for view in reversed(views):
            if isinstance(view.op, Transpose):
                place = replace(place, strides=tuple(place.strides[axis] for axis in view.op.axes))
            elif is_c_order(place, view.inputs[0].shape):
                place = replace(place, strides=dense_strides(view.output.shape))
            else:
                return None
        return place

    def is_free(self, buffer: Buffer) -> bool:
        """Whether no node after this one needs what a buffer holds."""
        holder = self.holders.get(buffer)
        unread = holder is None or self.choices.last_read.get(holder, 0) <= self.position
        return unread and buffer not in self.read_only

    def new_place(self, node: Node, writers: Sequence[Writer], order: Sequence[int] | None = None) -> Place:
        """The place that is wanted for a node's result, if the writers can use it, or else a new buffer."""
        place = self.wanted.get(node.output)
        if (
            place
            and self.is_free(place.buffer)
            and _reads_only_what_it_writes([writer(place) for writer in writers], place.buffer)
        ):
            return place
        return Place.new(node.output.type, order)

    def settle(self, node: Node, writers: Sequence[Writer], order: Sequence[int] | None = None) -> None:
        place = self.new_place(node, writers, order)
        stages = (writer(place) for writer in writers)
        self.add([s if node in s.nodes else replace(s, nodes=(*s.nodes, node)) for s in stages])
        self.hold(node.output, place)

    # Values made by other steps

    def run_whole(self, node: Node) -> None:
        op = node.op
        inputs = [self.places[value] for value in node.inputs]
        inherited = self.inherited_places(node, inputs)
        outputs = [
            inherited.get(value) or self.unused_place(value, isinstance(op, NativeCall))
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
            self.hold(value, place)

    def exchange(self, node: Node, op: Exchange) -> None:
        (value,) = node.inputs
        source = self.places[value]
        if not is_c_order(source, value.shape) or (op.in_place and not self.is_free(source.buffer)):
            source = self.copy(value)
        target = source if op.in_place else self.unused_place(node.output, in_c_order=True)
        self.steps.append(RunOnHost(node, (source,), (target,)))
        self.hold(node.output, target)

    def inherited_places(self, node: Node, inputs: Sequence[Place]) -> dict[Value, Place]:
        """A branch or loop in a region updates its operands in place, or each outer turn would copy them."""
        op, found = node.op, {}
        if isinstance(op, Cond):
            sources = [
                updated_input(op.if_true, i) or updated_input(op.if_false, i)
                for i in range(len(node.outputs))
            ]
        else:
            count = op.carried if isinstance(op, Loop) else len(node.outputs) if isinstance(op, While) else 0
            sources = [*range(count)]
        uses = Counter(place.buffer for place in inputs)
        for value, source in zip(node.outputs if self.depth else (), sources, strict=False):
            place = None if source is None else inputs[source]
            if place and uses[place.buffer] == 1 and self.is_free(place.buffer):
                found[value] = place
                uses[place.buffer] += 1
        return found

    def region(self, graph: Graph, inputs: Sequence[Place], outputs: Sequence[Place]) -> tuple[Step, ...]:
        return _StageBuilder(graph, inputs, outputs, self.hints, self.refused, self.depth + 1).build()

    def start_state(self, node: Node, state: Sequence[Place]) -> None:
        for value, place in zip(node.inputs, state, strict=False):
            self.add([self.writer(value)(place)])

    def unused_place(self, value: Value, in_c_order: bool) -> Place:
        place = self.wanted.get(value)
        if (
            place is None
            or place.buffer in self.holders
            or (in_c_order and not is_c_order(place, value.shape))
        ):
            place = Place.new(value.type)
        self.hold(value, place)
        return place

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
