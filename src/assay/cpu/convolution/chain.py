"""The schedule of a chain: its convolutions take turns on a band of rows, which stays in cache."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from assay.cpu.convolution.algorithm import ConvConfig
from assay.cpu.convolution.depthwise import DepthwiseConfig
from assay.cpu.convolution.direct import DirectConfig
from assay.cpu.rows import stage_phases
from assay.cpu.task import PhaseBuilder
from assay.ir.dtypes import I64, U8
from assay.ir.size import Dim, Symbol, ceil_divide, estimate, substitute
from assay.kernels.chain import Link, links_of
from assay.kernels.convolution import Geometry, geometry
from assay.kernels.expr import Buffer, extent, new_axis, step_of
from assay.kernels.kernel import Kernel
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

# Rows of the last result: in a task, and in each of its bands.
STRIP, BAND = Symbol("_strip"), Symbol("_band")
_IMAGE, _FIRST_ROW, _ROWS = map(Symbol, ("_image", "_first_row", "_band_rows"))
_LEAST_STRIP = 8  # rows; each strip computes those above it again


@dataclass(frozen=True)
class ChainConfig:
    """With no `configs`, each convolution runs as a plain nest of loops."""

    algorithm = "chain"
    in_bands: bool
    configs: tuple[ConvConfig, ...]

    def __str__(self) -> str:
        parts = "; ".join(map(str, self.configs)) or "rows"
        return f"chain, {'in bands of rows' if self.in_bands else 'one after another'}: {parts}"


def chain_configs(links: list[Link], machine: Machine) -> list[ChainConfig]:
    """The first two add in the same order, so the number of threads may choose between them."""
    bands = _Bands(links, machine)
    found = []
    for in_bands, problems in ((True, bands.problems), (False, [(link.parts, machine) for link in links])):
        configs = tuple(config for problem in problems if (config := _best(*problem)))
        found += [ChainConfig(in_bands, configs)] if len(configs) == len(links) else []
    return [*(found if bands.pay else reversed(found)), ChainConfig(False, ())]


def _best(parts: Geometry, machine: Machine) -> ConvConfig | None:
    kind: type[ConvConfig] = DepthwiseConfig if parts.groups else DirectConfig
    priced = [] if kind.refusal(parts, machine) else kind.configs(parts, machine)
    return min(priced, key=lambda pair: pair[0])[1] if priced else None


def schedule_chain(kernel: Kernel, machine: Machine, config: ChainConfig) -> list[Phase]:
    links = links_of(kernel)
    if config.in_bands:
        return [_Bands(links, machine).phase(config.configs)]
    if config.configs:
        pairs = zip(links, config.configs, strict=True)
        return [phase for link, own in pairs for phase in own.phases(link.parts, machine)]
    return stage_phases((link.parts.stage for link in links), machine)


class _Bands:
    """A task goes down a strip of one image. Of each result but the last it keeps the rows that a band needs.

    Each convolution has its usual code, for some rows. That gets the address at which the whole image would
    start, and so meets the borders where they are.
    """

    def __init__(self, links: list[Link], machine: Machine) -> None:
        self.links, self.machine, hints = links, machine, machine.hints
        last = links[-1]
        self.images, self.height = extent(last.image) if last.image else 1, extent(last.row)
        images, height = substitute(self.images, machine.fixed), max(estimate(self.height, hints), 1)
        self.strips = machine.threads // (math.gcd(machine.threads, images) if isinstance(images, int) else 1)
        self.pay = self.strips <= 2 or height >= self.strips * _LEAST_STRIP
        if not isinstance(images, int) and not self.pay:
            self.strips, self.pay = max(height // _LEAST_STRIP, 1), True

        def kept_bytes(band: int) -> int:
            pairs = zip(links[:-1], self.rows_needed(band), strict=False)
            return sum(estimate(rows * _row_bytes(link), hints) for link, rows in pairs)

        strip = math.ceil(height / self.strips)
        fitting = (band for band in range(1, strip + 1) if kept_bytes(band) <= machine.target.l2_bytes // 2)
        self.band = math.ceil(strip / math.ceil(strip / max(fitting, default=1)))
        self.problems: list[tuple[Geometry, Machine]] = []
        rows = self.band
        for link in reversed(links):
            self.problems.insert(
                0, (_in_band(link), replace(machine, threads=1, hints={**hints, _ROWS: rows}))
            )
            rows *= way.stride if (way := link.direction(link.row)) else 1

    def rows_needed(self, band: Dim) -> list[Dim]:
        """Of each result, for so many of the last."""
        needed = [band]
        for link in reversed(self.links[1:]):
            way = link.direction(link.row)
            reach = (extent(way.tap) - 1) * way.dilation + 1 if way else 1
            needed.insert(0, (needed[0] - 1) * (way.stride if way else 1) + reach)
        return needed

    def phase(self, configs: tuple[ConvConfig, ...]) -> Phase:
        self.builder = builder = PhaseBuilder(self.machine.target)
        self.scope, self.b = scope, b = builder.main, builder.main.b
        size, links = scope.size, self.links
        rooms = [
            scope.scratch_at(builder.reserve(rows * _row_bytes(link) + self.machine.target.vector_bytes))
            for link, rows in zip(links[:-1], self.rows_needed(BAND.dim), strict=False)
        ]
        strips = (self.height + STRIP.dim - 1) // STRIP.dim
        image, strip = scope.unflatten(builder.task, (self.images, strips))
        stop = b.minimum((strip + 1) * size(STRIP.dim), size(self.height))
        # The rows that each room holds.
        starts, stops = ([b.variable(0) for _ in rooms] for _ in range(2))
        with b.loop(strip * size(STRIP.dim), stop, size(BAND.dim)) as first:
            needs = [(first, b.minimum(first + size(BAND.dim), stop))]
            for link in reversed(links[1:]):
                needs.insert(0, self.rows_read(link, *needs[0]))
            places: dict[Buffer, Value] = {}
            for number, (link, config, (low, high)) in enumerate(zip(links, configs, needs, strict=True)):
                if number < len(rooms):
                    room, row, target = rooms[number], size(_row_bytes(link)), link.parts.stage.target
                    kept = b.maximum(stops[number].get() - low, 0)
                    self.move(b.offset(room, (low - starts[number].get()) * row), room, kept * row)
                    starts[number].set(low)
                    stops[number].set(high)
                    above = image * size(step_of(target, link.image) * target.dtype.size if link.image else 0)
                    places[target.buffer] = b.offset(room, -(above + low * row))
                    low += kept
                values = {_IMAGE: image, _FIRST_ROW: low, _ROWS: high - low}
                for phase in config.phases(*self.problems[number]):
                    self.run(phase, places, values)
        choices = {STRIP: ceil_divide(self.height, self.strips), BAND: self.band}
        return builder.finish(self.images * strips, choices)

    def rows_read(self, link: Link, low: Value, high: Value) -> tuple[Value, Value]:
        """The rows of its input that a convolution reads for these of its result."""
        b, size, way = self.b, self.scope.size, link.direction(link.row)
        if way is None:
            return low, high
        reach = (extent(way.tap) - 1) * way.dilation + 1
        ends = low * way.stride - size(way.before), (high - 1) * way.stride + size(reach - way.before)
        low, high = (b.minimum(b.maximum(end, 0), size(extent(way.source))) for end in ends)
        return low, high

    def move(self, source: Value, target: Value, count: Value) -> None:
        """Bytes, to a lower address. Up to a vector more may be written."""
        b, width = self.b, self.machine.target.vector_bytes
        with b.loop(0, count, width) as at:
            b.store(target, at, b.load(source, at, U8, width))

    def run(self, phase: Phase, places: dict[Buffer, Value], values: dict[Symbol, Value]) -> None:
        """All the tasks of a phase, in this thread."""
        b, scope = self.b, self.scope
        words = [scope.scratch_at(self.builder.reserve(phase.scratch_bytes)), b.constant(0)]
        known: dict[object, Value] = dict([*places.items(), *values.items()])
        words += (known[item] if item in known else scope.operand(item) for item in phase.operands)
        arguments = b.local_array(len(words) * I64.size)
        for position, word in enumerate(words):
            b.store(arguments, position, word.to(I64))
        with b.loop(0, scope.size(phase.tasks, values)) as task:
            b.call(phase.function, arguments, task, 0)


def _row_bytes(link: Link) -> Dim:
    target = link.parts.stage.target
    return step_of(target, link.row) * target.dtype.size


def _in_band(link: Link) -> Geometry:
    row = new_axis(_ROWS.dim)
    moves = {link.row: _FIRST_ROW.dim + row.dim, **({link.image: _IMAGE.dim} if link.image else {})}
    parts = geometry(link.parts.stage.with_axes(moves, {link.row: (row,)}))
    assert parts is not None
    return parts
