"""The loops of attention around the register tile.

Queries fill the lanes in both products. So the keys and the values are read where they lie, one element at
a time, and only the queries and the results are transposed. A task takes a few panels of queries through all
blocks of keys.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from assay.cpu.attention import softmax
from assay.cpu.attention.products import most_rows, multiply
from assay.cpu.rows import emit_subroutine
from assay.cpu.task import TASK_COST, TASKS_FOR_EACH_THREAD, PhaseBuilder, Scope
from assay.cpu.tile import Sums, lanes_of, pack_panel
from assay.cpu.transpose import WIDEST
from assay.ir.dtypes import DType
from assay.ir.size import Dim, Symbol, ceil_divide, estimate, product, substitute
from assay.kernels.attention import Attention, Product
from assay.kernels.expr import (
    Apply,
    Buffer,
    Element,
    Expr,
    extent,
    new_axis,
    points,
    postorder,
    step_of,
    with_node,
)
from assay.kernels.stage import Stage
from assay.loops.code import Operand, Value
from assay.loops.combine import Combiner
from assay.loops.elementwise import apply
from assay.loops.phase import Machine, Phase
from assay.loops.ranges import Range, has_index_mask, highest, vanishing
from assay.ops import FUNCTIONS, Elementwise

_MOST_UNIFORM_NODES = 6
_PADDING = WIDEST  # rows; tiles and the transposer write whole squares
_MOST_QUERIES = 256  # in a task
_TRIMMED_TOGETHER = 2  # tiles of keys

_PANELS = Symbol("_panels")  # in a task
# The first query of a task or a panel and how many it has, the same for a block of keys, and a panel's state.
_QUERY, _QUERIES, _KEY, _KEYS, _STATE = map(Symbol, ("_query", "_queries", "_key", "_keys", "_state"))
_FIRST, _IS_REPEAT = Symbol("_first"), Symbol("_is_repeat")


@dataclass(frozen=True)
class AttentionConfig:
    vectors: int  # of queries in a panel
    keys: int  # in a block
    algorithm: str = "blocked"

    def __str__(self) -> str:
        return f"{self.algorithm} attention, {self.vectors} vectors of queries by {self.keys} keys"


class Blocks:
    def __init__(self, parts: Attention, machine: Machine, config: AttentionConfig) -> None:
        self.parts, self.config, self.target = parts, config, machine.target
        self.dtype, self.is_plain = parts.node.dtype, config.algorithm == "plain"
        self.zeroes_nan = parts.node.kind == "zeroed_softmax"
        self.width = config.vectors * lanes_of(self.target, self.dtype)
        self.machine = replace(machine, hints={**machine.hints, _QUERIES: self.width, _KEYS: config.keys})
        self.builder = PhaseBuilder(self.target)
        self.indices = {axis: Symbol(f"_batch{level}") for level, axis in enumerate(parts.batch)}
        self.columns = extent(parts.column)
        self.state_rows = softmax.RESULTS + self.columns + _PADDING
        self.states = self.local(self.dtype, _PANELS.dim * self.state_rows * self.width)
        self.weights = self.local(self.dtype, (config.keys + _PADDING) * self.width)
        self.skips = not self.is_plain and has_index_mask(parts.node.body, parts.key)
        self.is_uniform = not self.is_plain and _is_uniform(parts)
        self.panels = self.choose_panels()

        # Rows that lie far apart fall into a few sets of the cache, so a block of such values is copied.
        values, hints = parts.node.values, machine.hints
        is_spread = abs(estimate(step_of(values, parts.key), hints)) > 2 * estimate(self.columns, hints)
        copies = is_spread and self.panels > 1 and not self.is_plain
        self.copy = self.local(self.dtype, config.keys * self.columns) if copies else None
        if found := parts.product:
            dtype, self.depth_rows = found.node.dtype, extent(found.depth) + _PADDING
            self.packed = self.local(dtype, _PANELS.dim * self.depth_rows * self.width)
            is_same = dtype is self.dtype
            self.products = self.weights if is_same else self.local(dtype, self.weights.count)

    def local(self, dtype: DType, count: Dim) -> Buffer:
        return self.builder.add_local(Buffer(dtype, count))

    def choose_panels(self) -> int:
        """As many as stay in the level 2 cache and leave the threads enough tasks. It changes no bit."""
        parts, hints, threads = self.parts, self.machine.hints, self.machine.threads
        sizes = points([parts.column], hints) + (points([parts.product.depth], hints) if parts.product else 0)
        count = math.ceil(points([parts.query], hints) / self.width)
        fitting = (
            self.target.l2_bytes // 4 // (max(sizes, 1) * self.config.vectors * self.target.vector_bytes)
        )
        shared = count * points(parts.batch, hints) // (TASKS_FOR_EACH_THREAD * threads)
        least = TASK_COST // max(points([parts.key], hints) * (sizes + 16) * self.config.vectors, 1)
        most = max(min(fitting, _MOST_QUERIES // self.width, max(shared, least)), 1)
        return max(math.ceil(count / max(math.ceil(count / most), 1)), 1)

    def phase(self) -> Phase:
        parts, scope, b = self.parts, self.builder.main, self.builder.main.b
        sweep, epilogue = self.sweep(), self.epilogue()
        queries, share = extent(parts.query), _PANELS.dim * self.width
        grid = (
            *map(extent, parts.batch),
            (ceil_divide(queries, self.width) + _PANELS.dim - 1) // _PANELS.dim,
        )
        *batch, number = scope.unflatten(self.builder.task, grid)
        scope.values.update(zip(self.indices.values(), batch, strict=True))
        # Under a causal mask the last queries take longest, so they go first.
        first = scope.values[_FIRST] = (scope.size(grid[-1]) - 1 - number) * scope.size(share)
        stop, columns = b.minimum(first + scope.size(share), scope.size(queries)), scope.size(self.columns)
        shape = self.target, self.dtype, self.config.vectors

        with b.loop(first, stop, self.width) as query:
            b.call(softmax.start(*shape), self.state(scope, query))
            if parts.product:
                self.pack_queries(scope, parts.product, query, b.minimum(stop - query, self.width))
        scope.call(sweep, {_QUERY: first, _QUERIES: stop - first, _IS_REPEAT: 0})
        with b.loop(first, stop, self.width) as query:
            state, count = self.state(scope, query), b.minimum(stop - query, self.width)
            panel: dict[Symbol, Operand] = {_QUERY: query, _QUERIES: count}
            with b.when(scope.size(extent(parts.key)) > 0):
                is_not_finite = b.call(softmax.normalise(*shape, self.zeroes_nan), state, columns, count)
                # Only the true probabilities tell an infinity from a NaN, or from an early overflow.
                with b.when(is_not_finite, rare=True):
                    scope.call(sweep, panel | {_IS_REPEAT: 1})
            scope.call(epilogue, panel | {_STATE: (query - first) * scope.size(self.state_rows)})
        return self.builder.finish(product(grid), {_PANELS: self.panels})

    # Places

    def state(self, scope: Scope, query: Value, row: Operand = 0) -> Value:
        offset = (query - scope.values[_FIRST]) * scope.size(self.state_rows) + row * self.width
        return scope.b.offset(scope.pointer(self.states), offset, self.dtype)

    def queries(self, scope: Scope, query: Value) -> Value:
        offset = (query - scope.values[_FIRST]) * scope.size(self.depth_rows)
        return scope.b.offset(scope.pointer(self.packed), offset, self.packed.dtype)

    def address(self, scope: Scope, element: Element, at: dict[Symbol, Value]) -> Value:
        """Of the current batch, and the start of any other axis that is not given."""
        moves: dict[Symbol, Dim] = {axis: 0 for axis in element.axes if axis not in at}
        offset = substitute(element.offset, moves | {axis: x.dim for axis, x in self.indices.items()})
        return scope.b.offset(scope.pointer(element.buffer), scope.size(offset, at), element.dtype)

    # Stages

    def routine(self, stage: Stage, unroll: int, *symbols: Symbol) -> Scope:
        stand_ins = [axis for axis in stage.written_axes if axis not in stage.target.axes]
        moves = {axis: index.dim for axis, index in self.indices.items()}
        stage = stage.with_axes({**dict.fromkeys(stand_ins, 0), **moves}, {})
        return emit_subroutine(self.builder, stage, (*self.indices.values(), *symbols), self.machine, unroll)

    def part(self, stage: Stage, axis: Symbol, first: Symbol, count: Dim) -> Stage:
        inner = new_axis(count)
        return stage.with_axes({axis: first.dim + inner.dim}, {axis: (inner,)})

    def scores(self) -> Scope:
        """Applies the scale, the mask and whatever else there is to a block of products."""
        parts, value = self.parts, self.parts.node.body
        place = (parts.key.dim - _KEY.dim) * self.width + parts.query.dim - _QUERY.dim
        if parts.product:
            value = with_node(value, parts.product.node, products := Element(self.products, place))
        reads = (x for x in postorder(value) if isinstance(x, Element) and parts.query in x.axes)
        is_bounded = not parts.product or any(read is not products for read in reads)
        stage = Stage((parts.key, parts.query), Element(self.weights, place), value)
        stage = self.part(stage, parts.query, _QUERY, _QUERIES.dim if is_bounded else self.width)
        stage = self.part(stage, parts.key, _KEY, _KEYS.dim)
        return self.routine(stage, self.config.vectors if is_bounded else 4, _QUERY, _QUERIES, _KEY, _KEYS)

    def epilogue(self) -> Scope:
        parts = self.parts
        place = _STATE.dim + (parts.column.dim + softmax.RESULTS) * self.width + parts.query.dim - _QUERY.dim
        value = with_node(parts.stage.value, parts.node, Element(self.states, place))
        stage = Stage((parts.query, parts.column), parts.stage.target, value)
        return self.routine(self.part(stage, parts.query, _QUERY, _QUERIES.dim), 2, _QUERY, _QUERIES, _STATE)

    def copy_values(self, scope: Scope, copy: Buffer) -> None:
        parts = self.parts
        target = Element(copy, (parts.key.dim - _KEY.dim) * self.columns + parts.column.dim)
        stage = Stage((parts.key, parts.column), target, parts.node.values)
        scope.call(self.routine(self.part(stage, parts.key, _KEY, _KEYS.dim), 4, _KEY, _KEYS))

    def largest(self, scope: Scope, element: Element, axes: tuple[Symbol, Symbol], *span: Symbol) -> Value:
        """The greatest size, or a NaN, among the elements in a span of the first axis."""
        result = Element(self.local(element.dtype, 1), 0)
        size = Apply(Elementwise("absolute"), element.dtype, element)
        stage = self.part(Stage(axes, result, size, "max", frozenset(axes)), axes[0], span[0], span[1].dim)
        scope.call(self.routine(stage, 4, *span))
        return scope.b.load(scope.pointer(result.buffer), 0, element.dtype)

    # Blocks

    def pack_queries(self, scope: Scope, found: Product, query: Value, count: Value) -> None:
        along = found.depth, self.parts.query
        source, size = self.address(scope, found.queries, {along[1]: query}), scope.size(extent(found.depth))
        depth_step, query_step = (scope.size(step_of(found.queries, axis)) for axis in along)
        panel = self.queries(scope, query)
        pack_panel(
            scope.b, found.node.dtype, source, (depth_step, query_step), (size, count), panel, self.width
        )

    def sweep(self) -> Scope:
        """Takes some panels through all keys. A repeat keeps their maxima and totals."""
        parts, shape = self.parts, (self.target, self.dtype, self.config.vectors)
        scope = self.builder.subroutine(
            "sweep", (*self.indices.values(), _FIRST, _QUERY, _QUERIES, _IS_REPEAT)
        )
        b, given = scope.b, dict(scope.values)
        first, stop = given[_QUERY], given[_QUERY] + given[_QUERIES]
        keys, weights = scope.size(extent(parts.key)), scope.pointer(self.weights)
        if self.skips and (found := parts.product):
            largest_query = self.largest(scope, found.queries, (parts.query, found.depth), _QUERY, _QUERIES)

        # With no keys there is still one pass, which writes the zeros.
        length = self.block_length(keys)
        with b.loop(0, b.maximum(keys, 1), length) as key:
            count = b.minimum(keys - key, length)
            scope.values |= {_KEY: key, _KEYS: count}
            if self.skips:
                ranges: dict[Expr, Range] = {}
                if found := parts.product:
                    bound = (
                        self.largest(scope, found.keys, (parts.key, found.depth), _KEY, _KEYS) * largest_query
                    )
                    bound *= scope.size(2 * extent(found.depth)).to(bound.dtype)
                    ranges[found.node] = Range(-bound, bound)
                values = self.largest(scope, parts.node.values, (parts.key, parts.column), _KEY, _KEYS)
            if self.copy:
                self.copy_values(scope, self.copy)
            with b.loop(first, stop, self.width) as query:
                state, queries = self.state(scope, query), b.minimum(stop - query, self.width)
                seen = count
                if self.skips:  # a weight of 0 still makes NaN of a value that is not finite
                    seen = b.select(values < math.inf, self.visible(scope, query, queries, ranges), count)
                with b.when((seen > 0) | key.eq(0)):
                    panel: dict[Symbol, Operand] = {_QUERY: query, _QUERIES: queries, _KEYS: seen}
                    if parts.product:
                        scope.call(self.multiply_keys(parts.product), panel)
                    if not self.is_uniform:
                        scope.call(self.scores(), panel)
                        b.call(softmax.find_peaks(*shape), weights, seen, state)
                    with b.when(given[_IS_REPEAT].eq(0)):
                        columns = b.select(key > 0, scope.size(self.columns), 0)
                        b.call(softmax.weigh(*shape, self.is_plain), weights, seen, state, columns)
                    with b.otherwise():
                        b.call(softmax.weigh_again(*shape, self.zeroes_nan), weights, seen, state)
                    scope.call(self.multiply_values(), panel)
        scope.values = given
        return scope

    def block_length(self, keys: Value) -> Value:
        """Blocks of about one length, in whole tiles: each costs a pass over the results, however short."""
        b, most, rows = keys.builder, self.config.keys, most_rows(self.target, self.config.vectors)
        blocks = b.maximum((keys + (most - 1)) // most, 1)
        return b.minimum((keys // (blocks * rows) + 1) * rows, most)

    def visible(self, scope: Scope, query: Value, queries: Value, ranges: dict[Expr, Range]) -> Value:
        """How many keys of the block there are before those whose weights are all sure to be 0."""
        b, parts, lanes = scope.b, self.parts, lanes_of(self.target, self.dtype)
        key, count = scope.values[_KEY], scope.values[_KEYS]
        lowest, maxima = Combiner(b, "min", self.dtype), self.state(scope, query, softmax.MAXIMUM)
        vectors = [(b.load(maxima, lane, self.dtype, lanes),) for lane in range(0, self.width, lanes)]
        (least,) = lowest.merge_lanes(lowest.merge_all(vectors))
        batch = {axis: scope.values[index] for axis, index in self.indices.items()}
        inside = replace(scope, values=scope.values | batch)
        step = _TRIMMED_TOGETHER * most_rows(self.target, self.config.vectors)

        # A search by halves, among whole steps, for the first key from which all are hidden.
        low, high = b.variable(0), b.variable((count + (step - 1)) // step)
        middle = b.variable(high.get() - 1)
        with b.repeat():
            b.break_if(low.get() >= high.get())
            tried = middle.get()
            axes = {
                parts.query: Range(query, query + queries - 1),
                parts.key: Range(key + tried * step, key + count - 1),
            }
            is_hidden = highest(inside, parts.node.body, axes, ranges) - least < vanishing(self.dtype)
            is_first_try = (tried + 1) * step >= count
            low.set(b.select(is_hidden, low.get(), tried + 1))
            high.set(b.select(is_hidden, tried, high.get()))
            middle.set(b.select(is_first_try, 0, (low.get() + high.get()) >> 1))
        return b.minimum(high.get() * step, count)

    def multiply_keys(self, found: Product) -> Scope:
        """If the scores need no stage of their own, it makes them in its registers, and their peaks too."""
        scope = self.builder.subroutine("keys", (*self.indices.values(), _FIRST, _QUERY, _KEY, _KEYS))
        b, dtype, key, query = scope.b, found.node.dtype, self.parts.key, scope.values[_QUERY]
        lanes = lanes_of(self.target, dtype)
        peaks = [b.variable(b.constant(-math.inf, dtype, lanes)) for _ in range(0, self.width, lanes)]

        def finish(sums: Sums, row: Value) -> None:
            for below, vectors in enumerate(sums.rows if self.is_uniform else ()):
                own = scope.values[_KEY] + b.minimum(row + below, scope.values[_KEYS] - 1)
                for total, peak in zip(vectors, peaks, strict=True):
                    total.set(self.uniform_score(scope, found, total.get(), own))
                    peak.set(b.maximum(total.get(), peak.get()))
            sums.store(b.offset(scope.pointer(self.products), row * self.width, dtype), self.width)

        left = self.address(scope, found.keys, {key: scope.values[_KEY]})
        steps = scope.size(step_of(found.keys, key)), scope.size(step_of(found.keys, found.depth))
        size = scope.values[_KEYS], scope.size(extent(found.depth))
        multiply(b, dtype, self.width, left, steps, size, self.queries(scope, query), finish)
        for number, peak in enumerate(peaks if self.is_uniform else ()):
            b.store(self.state(scope, query, softmax.PEAK), number * lanes, peak.get())
        return scope

    def uniform_score(self, scope: Scope, found: Product, product: Value, key: Value) -> Value:
        known: dict[Expr, Value] = {found.node: product}
        for node in postorder(self.parts.node.body, into_bodies=False):
            if isinstance(node, Element):
                address = self.address(scope, node, {self.parts.key: key})
                known[node] = scope.b.load(address, 0, node.dtype, fixed=True)
            elif isinstance(node, Apply) and isinstance(node.op, Elementwise):
                known[node] = apply(scope.b, node.op.function, node.dtype, *(known[x] for x in node.args))
        return known[self.parts.node.body]

    def multiply_values(self) -> Scope:
        scope = self.builder.subroutine("values", (*self.indices.values(), _FIRST, _QUERY, _KEY, _KEYS))
        b, parts, key = scope.b, self.parts, scope.values[_KEY]
        left = self.address(scope, parts.node.values, {parts.key: key})
        steps = step_of(parts.node.values, parts.column), step_of(parts.node.values, parts.key)
        if self.copy:
            left, steps = scope.pointer(self.copy), (1, self.columns)

        def finish(sums: Sums, column: Value) -> None:
            results = self.state(scope, scope.values[_QUERY], column + softmax.RESULTS)
            with b.when(key > 0):
                sums.add(results, self.width)
            sums.store(results, self.width)

        size, weights = (scope.size(self.columns), scope.values[_KEYS]), scope.pointer(self.weights)
        multiply(
            b,
            self.dtype,
            self.width,
            left,
            (scope.size(steps[0]), scope.size(steps[1])),
            size,
            weights,
            finish,
        )
        return scope


def _is_uniform(parts: Attention) -> bool:
    """Whether all queries do the same cheap arithmetic on a product, as with a scale and a mask of keys."""

    def fits(node: Expr) -> bool:
        if isinstance(node, Element):
            return parts.query not in node.axes
        return (
            isinstance(node, Apply)
            and isinstance(node.op, Elementwise)
            and not FUNCTIONS[node.op.function].is_elementary
        )

    if not parts.product or parts.product.node.dtype is not parts.node.dtype:
        return False
    nodes = [node for node in postorder(parts.node.body, into_bodies=False) if node is not parts.product.node]
    return len(nodes) <= _MOST_UNIFORM_NODES and all(x.dtype is parts.node.dtype and fits(x) for x in nodes)
