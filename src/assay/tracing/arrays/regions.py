"""A stretch of a trace that becomes a graph of its own: a branch, a loop's body, a function to transform.

Its nodes are recorded like any others, and are taken out of the trace when the stretch ends. So it can use
any value from before, and whatever it did use becomes an input of its graph.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np

from assay.ir.graph import Array, Graph, GraphBuilder, Node, TensorType, Value
from assay.ir.regions import sizes_in
from assay.ops import Constant, HostCall
from assay.tracing.arrays.state import active, mistake

if TYPE_CHECKING:
    from assay.tracing.arrays.storage import Storage


class Region:
    """Use it as a context manager; entering it again adds to it. Leaving undoes its updates of older arrays.

    `title` is the public function that it serves. Unless it `runs_once`, the examples show only one of the
    ways in which it may run, and so it is not certain.
    """

    def __init__(self, title: str, *, runs_once: bool = False) -> None:
        self.trace = trace = active()
        self.title = title
        self.outer = trace.region
        self.is_certain: bool = runs_once and (self.outer is None or self.outer.is_certain)
        self.gradients: int = 0 if self.outer is None else self.outer.gradients  # being taken through it
        self.differentiated: tuple[Value, ...] = () if self.outer is None else self.outer.differentiated
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.nodes: list[Node] = []
        self.written: dict[Storage, Value] = {}  # the older storages that it updated, and their new values
        self.before: dict[Storage, Value] = {}  # the same while it is open, with their old values
        trace.regions_opened += 1
        self._number = trace.regions_opened

    def __enter__(self) -> Self:
        trace = self.trace
        self._start, self._outer_memo = len(trace.builder.nodes), trace.memo
        trace.region, trace.memo, trace.values.may_not_run = self, {}, not self.is_certain
        for value in self._own_values():
            del trace.ended[value]
        return self

    def __exit__(self, *_: object) -> None:
        trace = self.trace
        made = trace.builder.nodes[self._start :]
        # A constant stays outside, where a global that was first read in here still refers to it.
        trace.builder.nodes[self._start :] = [node for node in made if isinstance(node.op, Constant)]
        self.nodes += [node for node in made if not isinstance(node.op, Constant)]
        trace.values.rewind(self._start)
        trace.region, trace.memo = self.outer, self._outer_memo
        trace.values.may_not_run = self.outer is not None and not self.outer.is_certain
        trace.ended.update(dict.fromkeys(self._own_values(), functools.partial(_escaped, self.title)))
        for storage, value in self.before.items():
            self.written[storage], storage.value = storage.value, value
        self.before.clear()

    def input(self, first: Value, *, is_stack: bool = False) -> Value:
        """A new input, whose example is that of `first`, or of its first row."""
        # The node only supplies the example. It is left out of the graph.
        result = TensorType(first.dtype, first.shape[is_stack:])
        value = self.trace.add(HostCall(_first_row if is_stack else _same, self.title, (result,)), first)
        self.trace.values.vary(value)
        self.inputs.append(value)
        return value

    def differentiate(self, firsts: Iterable[Value]) -> list[Value]:
        """New inputs, by which a gradient will be taken."""
        values = list(map(self.input, firsts))
        self.gradients += 1
        self.differentiated += (*values,)
        return values

    def output(self, value: Value) -> None:
        self.trace.check_alive([value])
        self.outputs.append(value)

    def is_outer(self, storage: Storage) -> bool:
        return storage.born < self._number or bool(storage.source)

    def note_write(self, storage: Storage) -> None:
        if self.is_outer(storage):
            self.before.setdefault(storage, storage.value)

    def final(self, storage: Storage) -> Value:
        """What an older storage holds after this region, once it has been left."""
        return self.written.get(storage, storage.value)

    def captured(self) -> list[Value]:
        """The older values that it uses, without the constants, of which its graph gets copies."""
        own = set(self._own_values())
        used = (*(x for node in self._body() for x in node.inputs), *self.outputs)
        return [x for x in dict.fromkeys(used) if x not in own and not _is_constant(x)]

    def graph(self, captured: Sequence[Value]) -> Graph:
        """Takes its own inputs, and then `captured`, which holds at least all that it uses."""
        builder = GraphBuilder()
        new = {value: builder.input(value.type) for value in (*self.inputs, *captured)}

        def translated(values: Iterable[Value]) -> list[Value]:
            for value in values:
                if value not in new:
                    assert value.node is not None
                    new[value] = builder.add(value.node.op)
            return [new[value] for value in values]

        for node in self._body():
            builder.location = node.location
            new.update(zip(node.outputs, builder.add_node(node.op, *translated(node.inputs)), strict=True))
        return builder.finish(translated(self.outputs))

    def sets_size_of(self, value: Value) -> bool:
        """Whether a value's shape depends on data that is found in here."""
        used = sizes_in([value])
        return bool(used) and any(not used.isdisjoint(node.op.defines) for node in self.nodes)

    def _body(self) -> list[Node]:
        inputs = {value.node for value in self.inputs}
        return [node for node in self.nodes if node not in inputs]

    def _own_values(self) -> list[Value]:
        return [value for node in self.nodes for value in node.outputs]


def captured_by(*regions: Region) -> list[Value]:
    return list(dict.fromkeys(value for region in regions for value in region.captured()))


def pair_twins(memories: dict[Storage, set[Storage]], region: Region) -> None:
    """Tie each result to the older arrays, and to the other results, that it may have come from."""
    results: dict[Storage, list[Storage]] = {}
    for result, sources in memories.items():
        result.add_twins(source for source in sources if region.is_outer(source))
        for source in sources:
            result.add_twins(results.setdefault(source, []))
            results[source].append(result)


def _escaped(title: str) -> NoReturn:
    problem = f"a traced value was used after the function given to assay.{title} had returned"
    raise mistake(RuntimeError, f"{problem}; return it from that function instead of storing it")


def _is_constant(value: Value) -> bool:
    return value.node is not None and isinstance(value.node.op, Constant)


def _same(example: Array) -> list[Array]:
    return [example]


def _first_row(stack: Array) -> list[Array]:
    return [stack[0] if len(stack) else np.zeros(stack.shape[1:], stack.dtype)]
