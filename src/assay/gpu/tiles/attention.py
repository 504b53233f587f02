"""Attention in one pass. A block takes some queries through the keys, with a running maximum.

For each block of keys there are two products in the tile of a matmul. The first makes the scores in
registers. Their weights go to shared memory, where they are the left factor of the second.
"""

from __future__ import annotations

import math

from assay.gpu.conditions import all_of, only_if
from assay.gpu.expressions import Expressions
from assay.gpu.launch import LaunchBuilder, divide
from assay.gpu.rows import stage_phases
from assay.gpu.tiles.attention_shapes import AttentionConfig, block_columns, key_parts, word_size
from assay.gpu.tiles.factors import WIDEST, Group, factor_of
from assay.gpu.tiles.finish import Epilogue
from assay.gpu.tiles.hidden import Hidden, Peaks, peaks_of
from assay.gpu.tiles.parts import PARTS, span_of_part
from assay.gpu.tiles.places import block_indices, nearest_point
from assay.gpu.tiles.softmax import ABREAST, Softmax
from assay.gpu.tiles.staging import Route, Staging, route, stream
from assay.gpu.tiles.tile import Sums, Tile, share_registers
from assay.ir.dtypes import I32, I64, U32, DType
from assay.ir.size import Dim, Symbol, ceil_divide, product
from assay.kernels.attention import Attention, Product, take_apart
from assay.kernels.expr import Buffer, Element, Expr, Pick, extent, postorder
from assay.kernels.kernel import Kernel
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase
from assay.loops.ranges import Range

_SLICE_BYTES = 64  # of the depth


def schedule_attention(kernel: Kernel, machine: Machine, config: AttentionConfig) -> list[Phase]:
    parts = take_apart(kernel.stages[0])
    peaks, count = peaks_of(parts, machine), key_parts(parts, machine)
    phases = stage_phases(peaks.stages if peaks else (), machine)
    if count == 1:
        return [*phases, _Block(parts, machine, config, peaks).whole()]
    first = _Block(parts, machine, config, peaks, count, is_part=True)
    states = Buffer(parts.node.dtype, product(first.grid) * len(first.softmax.state) * first.launch.threads)
    return [*phases, first.part(states), _Block(parts, machine, config, None, count).whole(states)]


def _is_lean(parts: Attention) -> bool:
    """Whether the scores take few registers, as when no mask is stored for each of them."""
    nodes = postorder(parts.node.body, into_bodies=False)
    looks_up = any(isinstance(x, Element | Pick) and parts.query in x.axes for x in nodes)
    return parts.product is not None and not looks_up


class _Block:
    """One launch, while its code is written."""

    def __init__(
        self,
        parts: Attention,
        machine: Machine,
        config: AttentionConfig,
        peaks: Peaks | None,
        count: Dim = 1,
        *,
        is_part: bool = False,
    ) -> None:
        self.parts, self.config, self.hints, self.dtype = parts, config, machine.hints, parts.node.dtype
        self.run, depth = WIDEST // word_size(parts), _SLICE_BYTES // word_size(parts)
        columns, choices = block_columns(parts, machine), {} if count == 1 else {PARTS: count}
        self.score_tile, self.result_tile = (
            Tile(config.queries, width, depth, config.thread_queries, width // ABREAST)
            for width in (config.keys, columns)
        )
        self.launch = launch = LaunchBuilder(machine, self.score_tile.threads, choices)
        self.b, self.expressions = launch.b, Expressions(launch)
        share_registers(launch, parts.stage, _is_lean(parts))
        tiles = ceil_divide(extent(parts.query), config.queries), ceil_divide(extent(parts.column), columns)
        self.grid = (*map(extent, parts.batch), *tiles, PARTS.dim if is_part else 1)
        *at, row, column, self.number = block_indices(launch, self.grid)
        self.batch = dict(zip(parts.batch, at, strict=True))
        # Under a causal mask the last queries take longest, so they go first.
        row = (launch.size(tiles[0] - 1, dtype=row.dtype) - row).to(launch.index_dtype(extent(parts.query)))
        self.corner = row * config.queries, column.to(launch.index_dtype(extent(parts.column))) * columns
        self.keys = launch.index(extent(parts.key))
        self.softmax = Softmax(self.sums(self.result_tile, self.dtype), parts.node.kind == "zeroed_softmax")
        self.hidden = None
        if peaks:
            first = self.corner[0].to(I64)
            stop = self.b.minimum(first + config.queries, launch.size(extent(parts.query)))
            self.hidden = Hidden(self.expressions, parts, peaks, self.batch, Range(first, stop - 1))

        self.factors = []
        if found := parts.product:
            sides = (found.queries, parts.query, config.queries), (found.keys, parts.key, config.keys)
            self.factors = [self.route(x, side, found.depth, width) for x, side, width in sides]
        self.values = self.route(parts.node.values, parts.column, parts.key, columns)
        self.pitch = config.queries + 2 * self.softmax.results.rows.run
        # The weights lie over the slices of the first product, which is done by then.
        size = max(config.keys * self.pitch * self.dtype.size, sum(way.size for way in self.factors))
        self.memory, self.value_memory = map(self.b.shared_array, (size, self.values.size))
        self.votes = self.b.shared_array(launch.threads // launch.target.warp * U32.size)

    def group(self, axis: Symbol) -> Group:
        return Group((axis,), self.run)

    def route(self, element: Element, side: Symbol, depth: Symbol, width: int) -> Route:
        groups, shape = (self.group(side), self.group(depth)), (width, self.score_tile.depth)
        return route(factor_of(element), groups, element.dtype, shape, self.launch.threads, self.hints)

    def sums(self, tile: Tile, dtype: DType) -> Sums:
        return Sums(self.launch, tile, dtype, ABREAST, self.run)

    # Launches

    def whole(self, states: Buffer | None = None) -> Phase:
        """With `states`, their parts of the keys stand in for the first pass."""
        b, parts, softmax, start = self.b, self.parts, self.softmax, self.b.constant(0, self.keys.dtype)
        with b.repeat():
            if states:
                with b.when(softmax.is_repeat.get(), rare=True):
                    self.sweep(start, self.keys)
                with b.otherwise():
                    self.merge(states)
            else:
                self.sweep(start, self.keys)
            b.break_if(softmax.is_repeat.get())
            b.break_if(~self.any_thread(softmax.normalise(self.keys > 0)))
            softmax.start_repeat()
        groups = self.group(parts.query), self.group(parts.column)
        epilogue = Epilogue(self.launch, parts.stage, parts.node, groups, softmax.results)
        epilogue.finish(self.batch, self.corner, softmax.results.take_rows())
        return self.launch.finish(product(self.grid))

    def part(self, states: Buffer) -> Phase:
        first, count = span_of_part(self.launch, extent(self.parts.key), self.number, self.config.keys)
        self.sweep(first, first + count)
        for place, variable in zip(self.places(states, self.b.block()), self.softmax.state, strict=True):
            self.b.store(place, 0, variable.get())
        return self.launch.finish(product(self.grid))

    def merge(self, states: Buffer) -> None:
        b, count = self.b, self.launch.size(PARTS.dim, dtype=I32)
        with self.launch.loop(0, count) as part:
            places = self.places(states, b.block() * count + part)
            self.softmax.merge([b.load(place, 0, self.dtype) for place in places])

    def places(self, states: Buffer, block: Value) -> list[Value]:
        b, threads, count = self.b, self.launch.threads, len(self.softmax.state)
        start = block.to(I64) * (count * threads) + b.thread().to(I64)
        first = b.offset(self.launch.operand(states), start, self.dtype)
        return [b.offset(first, number * threads, self.dtype) for number in range(count)]

    def any_thread(self, flag: Value) -> Value:
        b, warp = self.b, self.launch.target.warp
        thread, vote = b.thread().to(U32), b.ballot(flag).ne(0).to(U32)
        with b.when((thread % warp).eq(0)):
            b.store(self.votes, (thread // warp).to(I64), vote)
        b.barrier()
        for number in range(self.launch.threads // warp):
            vote |= b.load(self.votes, number, U32)
        b.barrier()
        return vote.ne(0)

    # Blocks of keys

    def sweep(self, start: Value, stop: Value) -> None:
        b = self.b
        with self.launch.loop(start, stop, self.config.keys) as key:
            count, tests = b.minimum(stop - key, self.config.keys), []
            if self.hidden:
                keys = Range(key.to(I64), (key + count - 1).to(I64))
                tests.append(self.any_thread(~self.hidden.vanishes(keys, self.softmax.least_maximum())))
            with only_if(all_of(b, tests)):
                products = self.sums(self.score_tile, self.factors[0].dtype if self.factors else self.dtype)
                if self.parts.product:
                    self.multiply_keys(self.parts.product, products, key)
                weights = self.softmax.weigh(self.scores(products, key, count.to(I32)))
                self.multiply_values(weights, products, key, count.to(I32))

    def slices(self, length: Value) -> Value:
        depth = self.score_tile.depth
        return divide(length + (depth - 1), self.b.constant(depth, length.dtype))

    def multiply_keys(self, found: Product, sums: Sums, key: Value) -> None:
        b, launch = self.b, self.launch
        memories, starts = (self.memory, b.offset(self.memory, self.factors[0].size)), (self.corner[0], key)
        left, right = (
            Staging(launch, way, memory, self.batch, (start, b.constant(0, I32)))
            for way, memory, start in zip(self.factors, memories, starts, strict=True)
        )

        def use(_: Value, half: Value) -> None:
            sums.add_products(left.lines(half, sums.rows.first), right.lines(half, sums.columns.first))

        stream(launch, (left, right), self.slices(launch.index(extent(found.depth))), use)

    def scores(self, products: Sums, key: Value, count: Value) -> list[list[Value]]:
        """With the scale, the mask and whatever else there is. A key past the end has -inf."""
        b, parts, first = self.b, self.parts, self.corner[0]

        def nearest(axis: Symbol, start: Value, position: Value) -> dict[Symbol, Value]:
            return nearest_point(self.launch, Group((axis,)), start + position.to(start.dtype))

        queries = [nearest(parts.query, first, position) for position in products.rows.positions]
        keys = [
            (nearest(parts.key, key, position), position < count) for position in products.columns.positions
        ]

        def score(point: dict[Symbol, Value], exists: Value, value: Value) -> Value:
            known: dict[Expr, Value] = {parts.product.node: value} if parts.product else {}
            value = self.expressions.evaluate(parts.node.body, self.batch | point, known)
            return b.select(exists, value, -math.inf)

        return [
            [score(query | point, exists, value) for (point, exists), value in zip(keys, row, strict=True)]
            for query, row in zip(queries, products.get(), strict=True)
        ]

    def multiply_values(self, weights: list[list[Value]], layout: Sums, key: Value, count: Value) -> None:
        """Each block's terms are summed apart, which keeps the chains of additions short."""
        b, rows, columns, depth = self.b, layout.rows, layout.columns, self.score_tile.depth
        # The lines of a run of keys lie apart. Those of neighbouring threads then meet no bank twice.
        apart = self.config.keys // columns.run
        own = b.offset(self.memory, (columns.thread * self.pitch + rows.first).to(I64), self.dtype)
        for column, values in enumerate(zip(*weights, strict=True)):
            line = column % columns.run * apart + column // columns.run * ABREAST
            for number, start in enumerate(rows.runs):
                run = values[number * rows.run : (number + 1) * rows.run]
                b.store(own, line * self.pitch + start, b.pack(run) if rows.run > 1 else run[0])

        sums = self.sums(self.result_tile, self.dtype)
        right = Staging(self.launch, self.values, self.value_memory, self.batch, (self.corner[1], key))

        def use(number: Value, half: Value) -> None:
            start = number * (depth // columns.run * self.pitch) + rows.first
            first = b.offset(self.memory, start.to(I64), self.dtype)
            lines = (step % columns.run * apart + step // columns.run for step in range(depth))
            left = [b.offset(first, line * self.pitch, self.dtype) for line in lines]
            sums.add_products(left, right.lines(half, sums.columns.first))

        stream(self.launch, (right,), self.slices(count), use)
        results = self.softmax.results
        results.set([[*map(Value.__add__, *rows)] for rows in zip(results.get(), sums.get(), strict=True)])
