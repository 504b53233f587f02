"""A long row is cut into parts. Each counts what it has, and learns from a scan where its results go."""

from __future__ import annotations

from collections.abc import Iterator

from assay.gpu.counts import at_most
from assay.gpu.launch import LaunchBuilder, divide
from assay.gpu.rows.team import Team
from assay.ir.dtypes import I32, I64
from assay.ir.size import Dim, Symbol, ceil_divide, substitute
from assay.kernels.expr import Buffer
from assay.kernels.ordering import OrderedRows
from assay.loops.code import Operand, Value
from assay.loops.combine import Combiner
from assay.loops.phase import Machine, Phase

THREADS = 256
_PARTS = Symbol("_row_parts")
_LONGEST_PART = 1 << 30  # so that it can count in 32 bits
_COUNTS_IN_LANE = 8


class Parts:
    """There are about `wanted` for all rows together, but none with fewer than `least` elements."""

    def __init__(self, rows: OrderedRows, machine: Machine, wanted: int, least: int) -> None:
        self.rows, self.machine = rows, machine
        length, count = (substitute(dim, machine.fixed) for dim in (rows.length, rows.rows))
        rule = at_most(1 + length // (least + 1), 1 + wanted // (count + 1)) + length // _LONGEST_PART
        self.choices = {} if rule == 1 else {_PARTS: rule}
        self.count: Dim = _PARTS.dim if self.choices else 1
        self.total = rows.rows * self.count

    def launch(self, threads: int = THREADS) -> LaunchBuilder:
        return LaunchBuilder(self.machine, threads, self.choices)

    def stretch(self, launch: LaunchBuilder, part: Value, grain: int) -> tuple[Value, Value]:
        """Where a part starts and stops in its row. The last ones may be empty."""
        length = launch.index(self.rows.length)
        round = launch.size(self.count, dtype=length.dtype) * grain
        size = divide(length + (round - 1), round) * grain
        start = launch.b.minimum(part.to(length.dtype) * size, length)
        return start, launch.b.minimum(start + size, length)


def each_warp(launch: LaunchBuilder, count: Dim) -> Iterator[Value]:
    """Gives a warp's number among `count`, in a branch that the warps past those skip."""
    b, total, warp = launch.b, launch.index(count), launch.target.warp
    own = divide(b.thread(), b.constant(warp, I32)).to(total.dtype)
    number = b.block().to(total.dtype) * (launch.threads // warp) + own
    with b.when(number < total):
        yield number


def blocks_for_warps(launch: LaunchBuilder, count: Dim) -> Dim:
    return ceil_divide(count, launch.threads // launch.target.warp)


class Tally:
    """On each of `lines`, a count for each part. After the `scan`, each includes those before it."""

    def __init__(self, parts: Parts, lines: Dim, is_used: Dim = 1) -> None:
        self.parts, self.lines, self.is_used = parts, lines, is_used
        self.dtype = parts.launch().index_dtype(parts.rows.length)
        self.buffer = Buffer(self.dtype, is_used * lines * parts.count)

    def _address(self, launch: LaunchBuilder, line: Value, part: Operand) -> Value:
        at = line.to(I64) * launch.size(self.parts.count) + (
            part.to(I64) if isinstance(part, Value) else part
        )
        return launch.b.offset(launch.operand(self.buffer), at, self.dtype)

    def store(self, launch: LaunchBuilder, line: Value, part: Value, count: Value) -> None:
        launch.b.store(self._address(launch, line, part), 0, count.to(self.dtype))

    def _load(self, launch: LaunchBuilder, line: Value, part: Operand) -> Value:
        return launch.b.load(self._address(launch, line, part), 0, self.dtype)

    def before(self, launch: LaunchBuilder, line: Value, part: Value) -> Value:
        return launch.b.select(part > 0, self._load(launch, line, launch.b.maximum(part - 1, 0)), 0)

    def total(self, launch: LaunchBuilder, line: Value) -> Value:
        return self._load(launch, line, launch.size(self.parts.count - 1))

    def scan(self) -> list[Phase]:
        """A warp for each line."""
        if self.parts.count == 1:
            return []
        launch = self.parts.launch()
        b, warp, parts = launch.b, launch.target.warp, launch.size(self.parts.count, dtype=I32)
        team, adder = Team(launch, warp, 1, 0), Combiner(b, "sum", self.dtype)
        for line in each_warp(launch, self.lines):
            carry = b.variable(b.constant(0, self.dtype))
            with launch.loop(0, parts, warp * _COUNTS_IN_LANE, breaks=True) as first:
                places = [first + team.member + copy * warp for copy in range(_COUNTS_IN_LANE)]
                counts = [b.variable(b.constant(0, self.dtype)) for _ in places]
                for place, count in zip(places, counts, strict=True):
                    with b.when(place < parts):
                        count.set(self._load(launch, line, place))
                for copy, (place, count) in enumerate(zip(places, counts, strict=True)):
                    b.break_if(first + copy * warp >= parts)
                    ((before, total),) = team.prefixes(adder, [count.get()])
                    with b.when(place < parts):
                        self.store(launch, line, place, carry.get() + before + count.get())
                    carry.set(carry.get() + total)
        return [launch.finish(self.is_used * blocks_for_warps(launch, self.lines))]
