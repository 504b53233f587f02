"""Large constant weights of a Winograd convolution, which are transformed as they are used.

Stored transformed they would take up to four times the memory, and as long to arrive from it as the products
take. So they are only packed, and a task transforms a few at a time in cache.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from assay.cpu.convolution.winograd_transforms import TAPS, evaluated, transforms
from assay.cpu.tile import lanes_of
from assay.ir.size import Shape
from assay.kernels.convolution import Geometry
from assay.kernels.expr import points
from assay.kernels.prepared import Panels
from assay.loops.builder import Builder
from assay.loops.code import Value
from assay.loops.phase import Machine, Phase

_MOST_ADDED_BYTES = 2 << 20  # to one layer's weights, by storing them transformed
# Channels at once. More would leave the level 1 cache, and fewer not pay for setting the sums aside.
PIECE = 32


def keeps_taps(geometry: Geometry, machine: Machine, size: int) -> bool:
    """It depends on the weights alone, so that programs for all sizes of image share them."""
    w = geometry.w
    added = points(w.axes, machine.hints) * w.dtype.size * ((size + TAPS - 1) ** 2 / TAPS**2 - 1)
    return added > _MOST_ADDED_BYTES and _layout(geometry, machine) is not None


def _layout(geometry: Geometry, machine: Machine) -> tuple[Shape, Shape] | None:
    """The taps of a channel lie together, so that a piece is one run of memory."""
    taps = (direction.tap for direction in geometry.directions)
    return machine.constant_layout(geometry.w, (*geometry.groups, geometry.channel, *taps, *geometry.outputs))


class Taps:
    """The weights' matrix lacks its `scales` here, which saves a third of the work. `outputs` has them."""

    def __init__(self, geometry: Geometry, machine: Machine, size: int, vectors: int) -> None:
        self.dtype, self.vectors, (self.output,) = geometry.w.dtype, vectors, geometry.outputs
        self.lanes = lanes_of(machine.target, self.dtype)
        self.width, self.side = vectors * self.lanes, size + TAPS - 1
        layout = _layout(geometry, machine)
        assert layout is not None
        self.argument = Panels(geometry.w.buffer, *layout, self.width, depth_axes=3)
        self.channels, outputs = (points([axis], machine.hints) for axis in (geometry.channel, self.output))
        self.output_step, self.channel_step = TAPS**2 * self.channels, TAPS**2 * self.width
        self.group_step = math.ceil(outputs / self.width) * self.width * self.output_step
        self.piece = PIECE
        self.pieces = math.ceil(self.channels / self.piece)
        matrices = transforms(size)
        self.powers = matrices.powers
        self.outputs = tuple(tuple(np.multiply(row, matrices.scales).tolist()) for row in matrices.outputs)

    def phases(self) -> list[Phase]:
        return []

    def transform(self, b: Builder, piece: Value, row: Value, depth: Value, target: Value) -> None:
        """Fills `target`[channel, point, lane] for one `row` of the points."""
        dtype, lanes = self.dtype, self.lanes

        def column(source: Value, place: int, point: Value | None) -> Value:
            taps = (b.load(source, down * TAPS * self.width + place, dtype, lanes) for down in range(TAPS))
            if point is None:
                return next(taps)
            top, middle, bottom = taps
            return b.fma(b.fma(bottom, point, middle), point, top)

        def sweep(first: Value, point: Value | None) -> None:
            with b.loop(0, depth) as channel:
                source = b.offset(first, channel * self.channel_step, dtype)
                line = b.offset(target, channel * self.side * self.width, dtype)
                vectors = [
                    evaluated(
                        self.powers, [column(source, tap * self.width + lane, point) for tap in range(TAPS)]
                    )
                    for lane in range(0, self.width, lanes)
                ]
                for number, value in enumerate(itertools.chain(*zip(*vectors, strict=True))):
                    b.store(line, number * lanes, value)

        # The points 0 and infinity take the first and the last row of taps as they are.
        with b.when(row.eq(0) | row.eq(self.side - 1)):
            sweep(b.offset(piece, b.minimum(row, TAPS - 1) * (TAPS * self.width), dtype), None)
        with b.otherwise():
            table = b.table(np.array([powers[1] for powers in self.powers], dtype.numpy))
            sweep(piece, b.splat(b.load(table, row, dtype), lanes))
