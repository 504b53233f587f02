"""What the values of a trace are for the example arguments, computed only when somebody asks."""

from __future__ import annotations

import math
import mmap
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from assay.interpret import run_node
from assay.ir.graph import Array, GraphBuilder, Node, Value
from assay.ir.regions import all_nodes, sizes_used
from assay.ir.size import Symbol, evaluate
from assay.tracing.arrays.sizes import FOUND, Sizes, mentions

# What a value depends on, at most.
NOTHING, SCALARS, DATA = range(3)

# Recent results are kept so that a loop with a host call in it does not start from the inputs each turn.
_KEPT_BYTES = 256 << 20


class _Untouched(mmap.mmap):
    fetch: Callable[[], Array]


def lazy_example(shape: tuple[int, ...], dtype: np.dtype[Any], fetch: Callable[[], Array]) -> Array:
    """An example that takes no memory. If a trace needs its values, as for a host call, it calls `fetch`."""
    pages = _Untouched(-1, max(math.prod(shape) * dtype.itemsize, 1), mmap.MAP_PRIVATE)
    pages.fetch = fetch
    return np.ndarray(shape, dtype, pages)  # `np.zeros` might clear memory from the heap


class Examples:
    def __init__(self, builder: GraphBuilder, sizes: Sizes) -> None:
        self.builder = builder
        self.sizes = sizes
        self.may_not_run = False  # the nodes that are being added, as in a branch
        self._made_up: set[Value] = set()
        self._varying: set[Value] = set()
        self._given: dict[Value, Array] = {}
        self.fills: dict[Value, Callable[[], None]] = {}  # what fetches the data of an example that is blank
        self._pins: dict[Value, Callable[[], object]] = {}
        self._recent: OrderedDict[Value, Array] = OrderedDict()
        self._recent_bytes = 0
        self._dependence: dict[Value, int] = {}
        self._definers: dict[Symbol, Node] = {}
        self._found: dict[Symbol, int] = {}
        self._scanned = 0

    def give(self, value: Value, example: Array, pin: Callable[[], object] | None = None) -> None:
        self._given[value] = example.view()
        self._given[value].flags.writeable = False
        self._dependence[value] = SCALARS if pin else DATA
        if type(pages := example.base) is _Untouched:
            self.fills[value] = lambda: self.give(value, pages.fetch())
        if pin:
            self._pins[value] = pin

    def make_up(self, value: Value) -> None:
        """Give the result of an effect, which must not run while tracing, an example of the right type."""
        self._made_up.add(value)

    def vary(self, value: Value) -> None:
        """Mark a region's input, of which the example is only the first of many values."""
        self._varying.add(value)

    def rewind(self, count: int) -> None:
        """All but the first `count` nodes have been taken out of the builder."""
        self._scanned = min(self._scanned, count)

    def given(self, inputs: Sequence[Value]) -> list[Array]:
        self._fill(inputs)
        return [self._given[value] for value in inputs]

    def _fill(self, values: Sequence[Value]) -> None:
        for value in values if self.fills else ():
            if fill := self.fills.pop(value, None):
                fill()

    @property
    def has_made_up(self) -> bool:
        """Whether an error on the examples may be one that no call would meet."""
        return bool(self._made_up) or self.may_not_run

    def dependence(self, value: Value) -> int:
        for node in self.builder.nodes[self._scanned :]:
            levels = [DATA if mentions(size, FOUND) else SCALARS for size in node.op.sizes()]
            levels += [self._dependence.get(x, DATA) for x in node.inputs]
            is_plain = self._made_up.isdisjoint(node.outputs) and self._varying.isdisjoint(node.outputs)
            level = max(levels, default=NOTHING) if is_plain and not node.op.regions else DATA
            self._dependence.update(dict.fromkeys(node.outputs, level))
            self._definers.update(dict.fromkeys(node.op.defines, node))
        self._scanned = len(self.builder.nodes)
        return self._dependence.get(value, DATA)

    def known(self, value: Value) -> Array | None:
        """The value in every call, after guarding the scalars and sizes that it depends on.

        None if it depends on an array argument.
        """
        if self.dependence(value) == DATA:
            return None
        pending = [value]
        while pending:
            current = pending.pop()
            if self._dependence[current] == NOTHING:
                continue
            self._dependence[current] = NOTHING
            if current.node is None:
                self._pins[current]()
                continue
            pending += current.node.inputs
            for size in current.node.op.sizes():
                self.sizes.pin(size)
        return self.evaluate([value])[0]

    def evaluate(self, values: Sequence[Value]) -> list[Array]:
        if values:
            self.dependence(values[0])  # brings the definers up to date
        arrays: dict[Value, Array] = {}
        nodes = self._needed(values, arrays)
        uses = Counter([*values, *(x for node in nodes for x in node.inputs)])
        sizes = {**self.sizes.examples, **self._found}
        for node in nodes:
            if node.outputs and node.outputs[0] in self._made_up:
                shape = [evaluate(dim, sizes) for dim in node.output.shape]
                results = [np.random.default_rng(0).random(shape).astype(node.output.dtype.numpy)]
            else:
                results = run_node(node, [arrays[x] for x in node.inputs], sizes)
            self._found.update({symbol: sizes[symbol] for symbol in node.op.defines})
            for output, result in zip(node.outputs, results, strict=True):
                arrays[output] = self.remember(output, result)
            for x in node.inputs:
                uses[x] -= 1
                if not uses[x]:
                    del arrays[x]
        return [arrays[value] for value in values]

    def remember(self, value: Value, example: Array) -> Array:
        example = self._recent[value] = example.view()
        example.flags.writeable = False
        self._recent_bytes += example.nbytes
        while self._recent_bytes > _KEPT_BYTES and len(self._recent) > 8:
            self._recent_bytes -= self._recent.popitem(last=False)[1].nbytes
        return example

    def found(self, symbol: Symbol, size: int) -> None:
        self._found[symbol] = size

    def forget(self) -> None:
        self._given.clear()
        self.fills.clear()
        self._recent.clear()
        self._pins.clear()

    def _needed(self, values: Sequence[Value], arrays: dict[Value, Array]) -> list[Node]:
        """The nodes to run, in order. Puts the examples that they start from in `arrays`."""

        def producers(wanted: Sequence[Value]) -> list[tuple[Node, bool]]:
            self._fill(wanted)
            for value in wanted:
                if (example := self._given.get(value, self._recent.get(value))) is not None:
                    arrays[value] = example
            return [(value.node, False) for value in wanted if value.node and value not in arrays]

        ordered: list[Node] = []
        seen: set[Node] = set()
        pending = producers(values)
        while pending:
            node, is_ready = pending.pop()
            if is_ready:
                ordered.append(node)
            elif node not in seen:
                seen.add(node)
                pending += [(node, True), *producers(node.inputs)]
                if self._definers:
                    missing = (_sizes_needed(node) - self._found.keys()) & self._definers.keys()
                    pending += [(self._definers[symbol], False) for symbol in missing]
        return ordered


def _sizes_needed(node: Node) -> set[Symbol]:
    """The symbols that must have a value before a node runs."""
    return sizes_used(node) - {symbol for inner in all_nodes([node]) for symbol in inner.op.defines}
