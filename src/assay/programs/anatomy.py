"""What a report draws of a fused program: each kernel's work, and whose results each step reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from assay.ir.dtypes import F64
from assay.ir.size import Dim, Symbol, estimate, product
from assay.kernels.expr import Apply, Attended, Buffer, Element, Hints, Pick, Reduction, Scattered, extent
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage
from assay.kernels.steps import Branch, CallNative, Count, Program, Repeat, RunOnHost, Step
from assay.ops import FUNCTIONS, Elementwise
from assay.passes.fusion.refusals import Refusals
from assay.programs.image import Anatomy, Refusal, Work

# Of a buffer that is filled piece by piece, a reader is linked to so many of the last writers.
_MOST_WRITERS = 32
_COSTS = {name: function.cost for name, function in FUNCTIONS.items()} | {"multiply_add": 2}


def anatomy(
    program: Program, refusals: Refusals, hints: Hints, is_host_call: Callable[[Step], object]
) -> Anatomy:
    work: list[Work] = []
    order: list[int] = []
    edges: dict[tuple[int, int], None] = {}
    refused: dict[Stage, Refusal] = {}
    writers: dict[Buffer, list[tuple[int, Stage | None]]] = defaultdict(list)

    def writers_of(buffers: Iterable[Buffer]) -> list[tuple[int, Stage | None]]:
        return [writer for buffer in buffers for writer in writers.get(buffer, ())]

    for step, turns in _with_turns(program.steps, 1):
        if isinstance(step, Kernel):
            own = len(work)
            read = dict.fromkeys(element.buffer for stage in step.stages for element in stage.reads)
            for source, stage in writers_of(read):
                edges[source, own] = None
                if stage and stage not in refused:
                    apart = refusals.get(step.stages[0]) if source == order[-1] else None
                    if refusal := _refusal(source, own, stage, apart, refusals):
                        refused[stage] = refusal
            for stage in step.stages:
                buffer = stage.target.buffer
                earlier = [] if buffer in read else writers[buffer][1 - _MOST_WRITERS :]
                writers[buffer] = [*earlier, (own, stage)]
            work.append(_work(step, turns, hints))
            order.append(own)
        elif isinstance(step, RunOnHost | CallNative):
            count = len(step.node.inputs)
            buffers = (
                step.buffers
                if isinstance(step, CallNative)
                else [place.buffer for place in (*step.inputs, *step.outputs)]
            )
            sources = [source for source, _ in writers_of(buffers[:count])]
            if is_host_call(step):
                order.append(own := len(work) - len(order) - 1)
                edges |= {(source, own): None for source in sources}
                sources = [own]
            for buffer in buffers[count:]:  # any other step passes on what it was given
                writers[buffer] = [(source, None) for source in sources[-_MOST_WRITERS:]]
    return Anatomy(tuple(work), tuple(order), tuple(edges), tuple(refused.values()))


def _with_turns(steps: Sequence[Step], turns: Dim | None) -> Iterator[tuple[Step, Dim | None]]:
    """In the order of `all_steps`, with how often each runs if it is reached. None if data decides that."""
    for step in steps:
        yield step, turns
        if isinstance(step, Count):
            yield from _with_turns(step.body, None if turns is None else turns * step.length)
        elif isinstance(step, Repeat):
            yield from _with_turns((*step.test, *step.body), None)
        elif isinstance(step, Branch):
            yield from _with_turns((*step.if_true, *step.if_false), 1 if turns == 1 else None)


def _refusal(source: int, reader: int, stage: Stage, apart: str | None, refusals: Refusals) -> Refusal | None:
    for node in reversed(stage.nodes):
        if node in refusals:
            return source, reader, node.op.label, node.location, refusals[node], apart
    return None  # a copy


def _work(kernel: Kernel, turns: Dim | None, hints: Hints) -> Work:
    if turns is None:
        return None
    costs: dict[frozenset[Symbol], int] = defaultdict(int)  # of one point of these loops
    touched: dict[tuple[Buffer, bool], Dim] = defaultdict(int)  # elements that are read, and that are written
    for stage in kernel.stages:
        reads: dict[Element, Iterable[Symbol]] = {}
        for node in stage.expressions:
            if isinstance(node, Apply):
                costs[node.axes] += _COSTS[node.op.function] if isinstance(node.op, Elementwise) else 0
            elif isinstance(node, Element):
                reads[node] = node.axes
            elif isinstance(node, Reduction):
                costs[node.axes.union(node.over)] += 1
            elif isinstance(node, Attended):
                costs[node.body.axes] += _COSTS["exp"]
                costs[node.body.axes | node.values.axes] += 2
            elif isinstance(node, Pick):  # it reads what it picks, and not the whole table
                reads[node.body] = node.axes
        if stage.combine or isinstance(stage.value, Scattered):
            costs[frozenset(stage.axes)] += 1
        for element, axes in reads.items():
            if (element.buffer, True) not in touched:
                touched[element.buffer, False] += _points(axes)
        touched[stage.target.buffer, True] += _points(stage.target.axes)
    operations: Dim = 0
    moved: Dim = 0
    for loops, cost in costs.items():
        operations += cost * _points(loops)
    for (buffer, _), count in touched.items():
        if buffer not in kernel.local:
            is_part = estimate(count, hints) < estimate(buffer.count, hints)
            moved += (count if is_part else buffer.count) * buffer.dtype.size
    return operations * turns, moved * turns, any(x.dtype == F64 and x.count != 1 for x, _ in touched)


def _points(axes: Iterable[Symbol]) -> Dim:
    return product(map(extent, axes))
