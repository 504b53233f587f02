"""A loop's body as a region.

The body is traced again until nothing new is learnt of it: the dtype that it gives a Python number, the
leaves that it hands back themselves, and the older arrays that it updates, which become state too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from assay.ir.graph import Value
from assay.ir.size import Dim
from assay.ops import Loop, While
from assay.tracing.arrays.operands import as_array, truth
from assay.tracing.arrays.regions import Region, captured_by, pair_twins
from assay.tracing.arrays.state import active, refuse
from assay.tracing.arrays.storage import Storage
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.control.effects import without_effects
from assay.tracing.control.forms import (
    form_of,
    graph_value,
    in_trace,
    is_in_order,
    leaf_of,
    memory_of,
    truth_of,
)
from assay.tracing.control.state import State, split_step
from assay.tracing.control.trees import Tree, flatten


def traced_while(test: Callable[[Any], Any], body: Callable[[Any], Any], first: Any) -> Any:
    loop = _Loop(State("while_loop", "state", first))
    turn = loop.trace(lambda state, _: (without_effects("while_loop", body, state), None))
    with Region("while_loop") as check:
        given = loop.enter(check)
        before = [x.storage.value for x in given if type(x) is TracedArray]
        flag = without_effects("while_loop", test, loop.state.tree.build(given))
        check.output(truth(truth_of(flag, "while_loop", "the result of the test")))
        is_pure = before == [x.storage.value for x in given if type(x) is TracedArray]
    if not is_pure or not {*check.written.values()} <= {*check.inputs}:
        refuse("the test of assay.while_loop updates an array")
    captured = captured_by(check, turn)
    values = active().add_node(While(check.graph(captured), turn.graph(captured)), *loop.starts, *captured)
    return loop.leave(values, may_not_run=True)


def traced_scan(
    step: Callable[[Any, Any], Any], first: Any, tree: Tree, leaves: Sequence[Any], count: Dim, reverse: bool
) -> tuple[Any, Any]:
    def body(carry: Any, rows: list[Any]) -> tuple[Any, Any]:
        return split_step(without_effects("scan", step, carry, tree.build(rows)))

    trace, loop = active(), _Loop(State("scan", "carry", first), list(map(as_array, leaves)))
    stacks = [trace.reshape(x.read(), (count, *x.dims[1:])) for x in loop.stacks]
    turn = loop.trace(body, stacks)
    captured, carried = turn.captured(), len(loop.starts)
    op = Loop(turn.graph(captured), count, carried, len(stacks), reverse)
    values = trace.add_node(op, *loop.starts, *stacks, *captured)
    may_not_run = not isinstance(count, int) or count == 0
    return loop.leave(values[:carried], may_not_run), loop.extras.build(map(new_array, values[carried:]))


class _Loop:
    def __init__(self, state: State, stacks: Sequence[TracedArray] = ()) -> None:
        self.state, self.stacks, self._title = state, stacks, state.title
        self._first = list(map(in_trace, state.leaves))
        # The places of the leaves that change. The body gets the others themselves.
        self._moving = list(range(len(self._first)))
        self._unordered = {place for place, leaf in enumerate(self._first) if not is_in_order(leaf)}
        self._private: set[int] = set()  # the places whose first array only the loop can see
        self._carried: list[Storage] = []
        self._memories: dict[int, set[Storage]] = {}  # what each moving leaf may be after a turn

    def enter(self, region: Region) -> list[Any]:
        """Makes an open region's inputs for the state, and gives the leaves that it sees."""
        leaves, inputs = list(self._first), [region.input(value) for value in self.starts]
        for place, value in zip(self._moving, inputs, strict=False):
            leaves[place] = leaf_of(value, self.state.forms[place], place not in self._unordered)
        for storage, value in zip(self._carried, inputs[len(self._moving) :], strict=True):
            storage.write((), value)
        return leaves

    def trace(
        self, body: Callable[[Any, list[Any]], tuple[Any, Any]], stacks: Sequence[Value] = ()
    ) -> Region:
        """`body(state, rows)` gives the next state and the extras, which are to be stacked."""
        while True:
            self.starts = [graph_value(self._first[place], self.state.forms[place]) for place in self._moving]
            self.starts += [storage.value for storage in self._carried]
            with Region(self._title) as region:
                given = self.enter(region)
                rows = [
                    new_array(region.input(value, is_stack=True), None, is_in_order(stack), is_scalar=True)
                    for value, stack in zip(stacks, self.stacks, strict=True)
                ]
                new, extras = body(self.state.tree.build(given), rows)
                leaves, forms = self.state.follow(new)
                leaves = list(map(in_trace, leaves))
                for place in self._moving:
                    region.output(graph_value(leaves[place], forms[place]))
                for storage in self._carried:
                    region.output(storage.value)
                self.extras, found = flatten(extras)
                for path, leaf in zip(self.extras.paths(), found, strict=True):
                    region.output(graph_value(leaf, form_of(leaf, self._title, f"y{path}")))
            if any(row.storage.value not in region.inputs for row in rows):
                refuse("the step of assay.scan updates its row of `xs` in place")
            if any(map(region.sets_size_of, region.outputs)):
                refuse(f"a turn of assay.{self._title} gives an array whose size depends on the data")
            if not self._learn(region, given, leaves, forms) and not self._separate(
                region, given, rows, leaves
            ):
                self._region = region
                return region

    def leave(self, values: Sequence[Value], may_not_run: bool) -> Any:
        """The last state, from the results of the loop's op."""
        leaves, memories = list(self._first), {}
        for storage, value in zip(self._carried, values[len(self._moving) :], strict=True):
            storage.write((), value)
        for place, value in zip(self._moving, values, strict=False):
            form = self.state.forms[place]
            leaves[place] = leaf = leaf_of(value, form, place not in self._unordered)
            if form.kind == "array":
                untouched = memory_of(self._first[place]) if may_not_run else set()
                memories[leaf.storage] = self._memories[place] | untouched
        pair_twins(memories, self._region)
        return self.state.tree.build(leaves)

    def _learn(self, region: Region, given: list[Any], leaves: list[Any], forms: list[Any]) -> bool:
        """Whether the body has shown something that calls for another trace."""
        before = self.state.forms, self._moving, self._unordered, self._carried
        if any(leaves[place] is not leaf for place, leaf in enumerate(given) if place not in self._moving):
            refuse(f"the parts of the state of assay.{self._title} share memory in a way that changes")
        self.state.forms = forms
        self._moving = [place for place in self._moving if leaves[place] is not given[place]]
        self._unordered = self._unordered | {
            place for place in self._moving if not is_in_order(leaves[place])
        }
        # What it updates through a leaf that it hands back will be an older array in the next trace.
        kept = [
            self._first[place]
            for place in before[1]
            if _is_updated(given[place], region) and place not in self._moving
        ]
        self._carried = list(dict.fromkeys([*self._carried, *region.written, *(x.storage for x in kept)]))
        for place in self._moving:
            if _is_updated(given[place], region) and forms[place].kind != "array":
                refuse(f"assay.{self._title} updates a 0-d array in place, and then replaces it by a scalar")
        return before != (self.state.forms, self._moving, self._unordered, self._carried)

    def _separate(self, region: Region, given: list[Any], rows: list[TracedArray], leaves: list[Any]) -> bool:
        """The graph holds each leaf apart, so no update may reach one by way of another name.

        Tells whether the body must be traced again.
        """
        places = {given[place].storage: place for place in self._moving if memory_of(given[place])}
        row_sources = {row.storage: memory_of(stack) for row, stack in zip(rows, self.stacks, strict=True)}
        earlier: dict[int, set[int]] = {}  # the places whose array may move to each place
        for place in self._moving:
            memory, earlier[place], pending = set[Storage](), set(), [place]
            while pending:
                for storage in memory_of(leaves[pending.pop()]):
                    memory |= {storage, *row_sources.get(storage, ())}
                    if storage in places and places[storage] not in earlier[place]:
                        earlier[place].add(places[storage])
                        pending.append(places[storage])
                        memory |= memory_of(self._first[places[storage]])
            self._memories[place] = memory

        shared = (
            f"assay.{self._title} updates an array that shares memory with its state or its rows; use a copy"
        )
        seen = [*(memory_of(self._first[p]) | self._memories[p] for p in self._moving), *row_sources.values()]
        if any(not memory.isdisjoint(self._carried) for memory in seen):
            refuse(shared)
        updated = {place for place in self._moving if _is_updated(given[place], region)}
        updated = updated.union(*(earlier[place] for place in updated))
        for place in updated:
            own = memory_of(leaves[place])
            others = (memory_of(leaves[other]) for other in self._moving if other != place)
            if any(region.is_outer(x) or x in row_sources for x in own) or not all(
                map(own.isdisjoint, others)
            ):
                refuse(shared)
        # The first turn, if there is one, changes the caller's arrays, and then the loop lets go of them.
        exposed, self._private = updated - self._private, updated | self._private
        for place in sorted(exposed):
            first = self._first[place]
            if first.is_read_only or first.storage.is_read_only:
                refuse(f"assay.{self._title} updates a read-only array")
            self._first[place] = new_array(first.read(), None, is_in_order(first))
            for storage in memory_of(first):
                storage.spoil(
                    f"assay.{self._title} updates its first state in place and returns another array for it; "
                    "return the updated array, or start from a copy"
                )
        return bool(exposed)


def _is_updated(leaf: Any, region: Region) -> bool:
    """For a leaf that was made of one of the region's inputs."""
    return type(leaf) is TracedArray and leaf.storage.value not in region.inputs
