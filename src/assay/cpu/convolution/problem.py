"""A convolution as a matrix product: a row for each pixel, and a column for each output of a group."""

from __future__ import annotations

import math
from collections.abc import Mapping

from assay.cpu.convolution.cycles import (
    BYTES_IN_A_CYCLE,
    overlapped,
    tile_step_cycles,
)
from assay.cpu.cutting import even_share
from assay.cpu.finish import suits_registers, with_product
from assay.cpu.tile import DEEPEST_BLOCK, lanes_of, tile_shapes
from assay.ir.size import (
    Dim,
    Shape,
    Symbol,
    ceil_divide,
    coefficient,
    dense_strides,
    estimate,
    product,
    substitute,
)
from assay.kernels.convolution import Geometry
from assay.kernels.expr import extent, new_axis, points, step_of
from assay.loops.phase import Machine

_FEW_CHANNELS = 8  # below this, a run of them is over too soon to pay for finding it
_OTHER_WIDTH = 1.1  # so many times quicker must a tile be, to be worth another copy of the weights


class Problem:
    """A window is made of segments, each a `run` of input elements that are `step` apart.

    A segment is the channels of one tap or, if `is_joined`, those of all the taps along the last direction.
    """

    def __init__(self, geometry: Geometry, machine: Machine) -> None:
        self.geometry, self.machine, self.dtype = geometry, machine, geometry.x.dtype
        self.lanes = lanes_of(machine.target, self.dtype)
        positions = (direction.position for direction in geometry.directions if direction.position)
        pixels = {*geometry.batch, *positions}
        self.pixels = tuple(axis for axis in geometry.stage.axes if axis in pixels) or (new_axis(1),)
        *others, self.n = geometry.outputs or (new_axis(1),)
        self.groups = (*geometry.groups, *others)
        self.taps = tuple(direction.tap for direction in geometry.directions)
        self.depth = product(map(extent, (*self.taps, geometry.channel)))

        last, channels = geometry.directions[-1], extent(geometry.channel)
        tap_step = last.dilation * step_of(geometry.x, last.source)
        self.step = step_of(geometry.x, geometry.channel)
        joined = channels * extent(last.tap)
        step = tap_step if channels == 1 else self.step
        self.is_joined = (
            isinstance(channels, int)
            and isinstance(joined, int)
            and channels < min(_FEW_CHANNELS, joined)
            and joined <= DEEPEST_BLOCK
            and last.position == self.pixels[-1]
            and min(last.stride, last.dilation) > 0
            and tap_step == channels * step
            and isinstance(step, int)
            and 0 < abs(step) <= _FEW_CHANNELS  # a copy at the border has the same step
        )
        self.step = step if self.is_joined else self.step
        self.run = joined if self.is_joined else channels
        self.segment_taps = self.taps[:-1] if self.is_joined else self.taps
        self.segments = product(map(extent, self.segment_taps))

        # One pass over a block covers a piece of one run, or some whole runs.
        self.piece = even_share(self.run, DEEPEST_BLOCK) if isinstance(self.run, int) else DEEPEST_BLOCK
        most = DEEPEST_BLOCK // self.piece if self.piece == self.run else 1
        self.together = even_share(self.segments, most) if isinstance(self.segments, int) else most
        self.is_one_pass = self.together == self.segments and self.piece == self.run
        self.pixel_strides = self._pixel_strides() if suits_registers(geometry.stage, self.n) else None

    def _pixel_strides(self) -> Shape | None:
        """What numbers the pixels so that all the epilogue's offsets have one step, if anything does."""
        stage, fixed = self.geometry.stage, self.machine.fixed
        strides = dense_strides(tuple(substitute(extent(axis), fixed) for axis in self.pixels))
        for offset in with_product(stage, stage.target).offsets:
            steps = [coefficient(offset, axis) for axis in self.pixels]
            if steps[-1] is None or steps != [steps[-1] * stride for stride in strides]:
                return None
        return strides

    @property
    def moves(self) -> Mapping[Symbol, Dim]:
        """The group axes, as symbols to which a task gives values."""
        return {axis: symbol.dim for axis, symbol in zip(self.groups, self.group_symbols, strict=True)}

    @property
    def group_symbols(self) -> tuple[Symbol, ...]:
        return tuple(Symbol(f"_group{level}") for level in range(len(self.groups)))

    def typical(self, dim: Dim) -> int:
        return max(estimate(dim, self.machine.hints), 1)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The typical number of groups, rows, columns and terms."""
        dims = (product(map(extent, axes)) for axes in (self.groups, self.pixels, (self.n,)))
        groups, m, n = map(self.typical, dims)
        return groups, m, n, self.typical(self.depth)

    def with_memory(self, cycles: float) -> float:
        """The cycles of some arithmetic together with the memory traffic."""
        geometry, hints = self.geometry, self.machine.hints
        elements = geometry.x, geometry.w, geometry.stage.target
        traffic = sum(points(x.axes, hints) * x.dtype.size for x in elements) / BYTES_IN_A_CYCLE
        packing = 0 if geometry.w.buffer.frozen else points(geometry.w.axes, hints) / 2
        return overlapped(cycles, traffic) + packing


def width_penalty(geometry: Geometry, machine: Machine, vectors: int) -> float:
    """Favours the panels that suit many pixels, so that programs for all sizes share the packed weights."""
    if not geometry.w.buffer.frozen:
        return 1
    count = points(geometry.outputs[-1:], machine.hints) / lanes_of(machine.target, geometry.w.dtype)
    _, usual = min(
        tile_shapes(machine.target), key=lambda s: math.ceil(count / s[1]) * tile_step_cycles(*s) / s[0]
    )
    return 1 if vectors == usual else _OTHER_WIDTH


def shared_evenly(total: Dim, most: int, machine: Machine, other_cuts: int) -> Dim:
    """The size of a block, at most `most`. Where `total` varies, it gives each thread as many tasks."""
    if isinstance(substitute(total, machine.fixed), int):
        return most
    multiple = machine.threads // math.gcd(machine.threads, other_cuts)
    blocks = multiple * ceil_divide(total, most * multiple)
    return 1 + total * most // (blocks * most + 1)  # total / blocks, rounded up, and 1 if there are none
