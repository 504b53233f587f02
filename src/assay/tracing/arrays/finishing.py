"""From a trace and the function's results to a recipe."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from assay.ir.graph import Graph, GraphBuilder, TensorType, Value
from assay.ir.signature import Result, Signature
from assay.ir.size import Dim, Shape
from assay.ops import Bitcast, Broadcast, Reshape, Slice, Transpose
from assay.ops.restride import Restride, restrided
from assay.tracing.arrays.inputs import ArrayInput, has_distinct_elements
from assay.tracing.arrays.layout import copy_layout
from assay.tracing.arrays.prelude import input_name
from assay.tracing.arrays.recipe import Recipe
from assay.tracing.arrays.sizes import FOUND, STRIDE, Sizes, mentions
from assay.tracing.arrays.state import Overlap, Untraceable, active, is_traced, original
from assay.tracing.arrays.storage import Order, Step, Storage
from assay.tracing.arrays.traced_array import TracedArray
from assay.tracing.arrays.traced_range import TracedRange
from assay.tracing.arrays.traced_scalar import TracedScalar
from assay.transforms.expand_markers import without_markers

if TYPE_CHECKING:
    from assay.tracing.arrays.trace import Trace


def take_window(array: Any, starts: Shape, shape: Shape, steps: tuple[int, ...]) -> Any:
    return Slice(starts, shape, steps).reference(array)


class _Outputs:
    """The graph's outputs, and the source that makes the result leaves of them."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.values: list[Value] = []
        self.results: list[Result] = []
        self.statements: list[str] = []
        self._names: dict[int, str] = {}  # by the traced array's id

    def output(self, value: Value, order: Order | None = None, is_scalar: bool = False) -> str:
        self.values.append(value)
        self.results.append(Result(None if order == tuple(range(len(value.shape))) else order, is_scalar))
        return f"_t_out[{len(self.values) - 1}]"

    def size(self, dim: Dim) -> str:
        if mentions(dim, FOUND):
            return f"{self.output(self.trace.size_value(dim), is_scalar=True)}.item()"
        return self.trace.sizes.source(dim)

    def sizes(self, dims: Shape) -> str:
        return f"({''.join(self.size(dim) + ', ' for dim in dims)})"

    def view(self, source: str, step: Step) -> str:
        name = self.trace.prelude.name
        if isinstance(step, Slice):
            starts, shape = self.sizes(step.starts), self.sizes(step.shape)
            return f"{name(take_window)}({source}, {starts}, {shape}, {step.steps})"
        if isinstance(step, Transpose):
            return f"{source}.transpose({step.axes})"
        if isinstance(step, Bitcast):
            return f"{source}.view({name(step.dtype.numpy)})"
        if isinstance(step, Restride):
            return f"{name(restrided)}({source}, {self.sizes(step.shape)}, {step.sums})"
        if isinstance(step, Broadcast):
            return f"{name(np.broadcast_to)}({source}, {self.sizes(step.shape)})"
        return f"{source}.reshape({self.sizes(step.shape)})"

    def add_arrays(self, storage: Storage, arrays: list[TracedArray], roots: set[int]) -> None:
        """The distinct returned arrays that share one storage."""
        active(storage.trace)
        if storage.doubt is not None:
            storage.doubt.settle()
        first = arrays[0]
        if not storage.source and len(arrays) == 1 and not first.is_read_only:
            # Nobody else can see the rest of the storage, so only this part is computed.
            self._names[id(first)] = self.output(first.read(), copy_layout(first)[0], first.is_scalar)
            return
        base = storage.source or self.output(storage.value, storage.order)
        for array in arrays:
            source = base
            for step in array.steps:
                source = self.view(source, step)
            if id(array) not in roots:
                if array.is_read_only:
                    source = f"{self.trace.prelude.name(np.broadcast_to)}({source}, {self.sizes(array.dims)})"
                self.statements.append(
                    f"_t_r{len(self.statements)} = {source}{'' if array.steps else '[...]'}"
                )
                source = f"_t_r{len(self.statements) - 1}"
            self._names[id(array)] = source

    def leaf(self, leaf: Any) -> str:
        if type(leaf) is TracedArray:
            return self._names[id(leaf)]
        if type(leaf) is TracedRange:
            bounds = ", ".join(map(self.leaf, (leaf.start, leaf.stop, leaf.step)))
            return f"{self.trace.prelude.name(range)}({bounds})"
        if type(leaf) is TracedScalar:
            active(leaf.trace)
            if leaf.value is not None:
                return f"{self.output(leaf.value, is_scalar=True)}.item()"
            return self.size(leaf.dim) if leaf.dim is not None and mentions(leaf.dim, FOUND) else leaf.source
        return self.trace.prelude.name(original(leaf))


def finish(trace: Trace, leaves: Sequence[Any]) -> Recipe:
    leaves = [trace.captured(x) if not is_traced(x) and isinstance(x, np.ndarray) else x for x in leaves]
    outputs, sizes, prelude = _Outputs(trace), trace.sizes, trace.prelude
    inputs = list(trace.array_inputs.values())
    roots = {id(x) for x in (*(given.traced for given in inputs), *trace.constants.values())}
    by_storage: dict[Storage, dict[int, TracedArray]] = defaultdict(dict)
    for leaf in leaves:
        if type(leaf) is TracedArray:
            by_storage[leaf.storage][id(leaf)] = leaf
    for storage, arrays in by_storage.items():
        outputs.add_arrays(storage, list(arrays.values()), roots)
    sources = tuple(map(outputs.leaf, leaves))

    written = [given for given in inputs if given.traced.storage.written_at]
    places = {value: place for place, value in enumerate(trace.builder.inputs)}
    check_apart(written, inputs)
    for given in written:
        _check_distinct(trace, given)
        outputs.values.append(given.traced.storage.value)
        outputs.results.append(Result(into=places[given.initial]))

    passed = [symbol for symbol in sizes.passed if symbol not in sizes.merged]
    # Whatever may raise on a wrong input is computed in the prelude, where that counts as a miss.
    arguments = [*trace.arguments, *(sizes.sources[symbol.name] for symbol in passed)]
    arguments = [source if source.isidentifier() else prelude.assign(source) for source in arguments]
    signature = Signature(
        tuple(replace(p, strides=p.strides and sizes.resolve_all(p.strides)) for p in trace.parameters),
        tuple(outputs.results),
        tuple(passed),
        sizes.conditions(),
        {symbol: hint for symbol, hint in sizes.hints.items() if symbol not in sizes.merged},
    )
    trace.check_alive(outputs.values)
    graph = trace.builder.finish(outputs.values)
    graph = without_markers(graph) if trace.regions_opened else graph
    return Recipe(
        _with_merged_sizes(graph, sizes) if sizes.merged else graph,
        signature,
        {**prelude.namespace, "_t_Exception": Exception, "_t_NotImplemented": NotImplemented},
        _members(prelude.pinned),
        frozenset(given.number for given in written),
        tuple(prelude.steps.items()),
        tuple(arguments),
        tuple(outputs.statements),
        sources,
    )


def _members(mask: int) -> frozenset[int]:
    return frozenset(index for index, bit in enumerate(reversed(bin(mask))) if bit == "1")


def check_apart(written: list[ArrayInput], inputs: list[ArrayInput]) -> None:
    """An updated input must share no memory with another. In later calls the compiled code checks that."""
    filled = [given for given in inputs if given.example.size] if written else []
    spans = sorted((byte_bounds(given.example), id(given)) for given in filled)
    overlapping, reach, farthest = set[int](), 0, 0
    for (start, stop), number in spans:
        if start < reach:
            overlapping |= {number, farthest}
        if stop > reach:
            reach, farthest = stop, number
    sharing = [given for given in written if id(given) in overlapping]
    if sharing:
        owners = (given.example if given.example.base is None else given.example.base for given in sharing)
        raise Overlap(frozenset(map(id, owners)), sharing[0].traced.storage.written_at)


def _check_distinct(trace: Trace, given: ArrayInput) -> None:
    location = given.traced.storage.written_at
    if given.traced.view_strides is not None:
        if not has_distinct_elements(given.example):
            raise Untraceable("it updates an array whose elements overlap", location, lasting=False)
        if any(mentions(stride, STRIDE) for stride in given.traced.view_strides) or not all(
            isinstance(dim, int) for dim in given.traced.dims
        ):
            trace.prelude.guard(f"{trace.prelude.name(has_distinct_elements)}({input_name(given.number)})")


def _with_merged_sizes(graph: Graph, sizes: Sizes) -> Graph:
    """The graph without merged symbols, and without the reshapes that only changed a shape's spelling."""
    builder = GraphBuilder()
    new = {
        value: builder.input(TensorType(value.dtype, sizes.resolve_all(value.shape)))
        for value in graph.inputs
    }
    for node in graph.nodes:
        builder.location = node.location
        op, inputs = node.op.with_sizes(sizes.merged), [new[value] for value in node.inputs]
        if op.regions:
            regions = {name: x for name, x in op.attributes().items() if isinstance(x, Graph)}
            op = replace(op, **{name: _with_merged_sizes(x, sizes) for name, x in regions.items()})
        is_idle = isinstance(op, Reshape | Broadcast) and op.shape == inputs[0].shape
        new.update(zip(node.outputs, inputs if is_idle else builder.add_node(op, *inputs), strict=True))
    return builder.finish([new[value] for value in graph.outputs])
