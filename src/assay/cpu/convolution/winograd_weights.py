"""The weights of a Winograd convolution: for each group and each point of a tile, the panels of a matrix."""

from __future__ import annotations

from assay.cpu.convolution.winograd_transforms import (
    TAPS,
    TransformedPanels,
    both_ways,
    evaluated,
    transforms,
)
from assay.cpu.task import PhaseBuilder
from assay.cpu.tile import lanes_of
from assay.ir.dtypes import I64
from assay.ir.size import Dim, ceil_divide, product
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Buffer, extent, step_of
from assay.loops.phase import Argument, Machine, Phase


class Weights:
    """Constant weights are transformed once. Others are transformed in each call, by `phases`."""

    def __init__(self, geometry: Geometry, machine: Machine, size: int, vectors: int) -> None:
        self.geometry, self.machine, self.size, self.vectors = geometry, machine, size, vectors
        w, (self.output,) = geometry.w, geometry.outputs
        self.lanes = lanes_of(machine.target, w.dtype)
        self.width = vectors * self.lanes
        self.panels = ceil_divide(extent(self.output), self.width)
        self.panel_step: Dim = extent(geometry.channel) * self.width
        self.output_step, self.outputs = extent(geometry.channel), transforms(size).outputs
        self.point_step = self.panels * self.panel_step
        self.group_step = (size + TAPS - 1) ** 2 * self.point_step
        self.taps = tuple(direction.tap for direction in geometry.directions)
        layout = machine.constant_layout(w, (*geometry.groups, *self.taps, geometry.channel, self.output))
        self.argument: Argument = (
            TransformedPanels(w.buffer, *layout, self.width, size=size)
            if layout
            else Buffer(w.dtype, product(map(extent, geometry.groups)) * self.group_step)
        )

    def phases(self) -> list[Phase]:
        if not isinstance(self.argument, Buffer):
            return []
        geometry, lanes, builder = self.geometry, self.lanes, PhaseBuilder(self.machine.target)
        scope, b, size, w = builder.main, builder.main.b, builder.main.size, geometry.w
        shape = tuple(map(extent, geometry.groups))
        group, panel = scope.unflatten(builder.task, (product(shape), self.panels))
        place = dict(zip(geometry.groups, scope.unflatten(group, shape), strict=True))
        start = group * size(self.group_step) + panel * size(self.panel_step)
        first = b.offset(scope.operand(self.argument), start, w.dtype)
        step = size(step_of(w, self.output))
        with b.loop(0, size(extent(geometry.channel))) as channel, b.loop(0, self.width, lanes) as lane:
            column = panel * self.width + lane
            mask = b.first_lanes(b.maximum(b.minimum(size(extent(self.output)) - column, lanes), 0), lanes)
            place |= {
                geometry.channel: channel,
                self.output: column,
                **dict.fromkeys(self.taps, b.constant(0)),
            }
            corner = b.offset(scope.pointer(w.buffer), size(w.offset, place), w.dtype)
            down, across = (step_of(w, tap) for tap in self.taps)
            spread = 0 if step.constant == 1 else b.vector(range(lanes), I64) * step
            window = [
                [
                    b.load(
                        b.offset(corner, size(i * down + j * across), w.dtype), spread, w.dtype, lanes, mask
                    )
                    for j in range(TAPS)
                ]
                for i in range(TAPS)
            ]
            target = b.offset(first, channel * self.width + lane, w.dtype)
            for row in both_ways(evaluated, transforms(self.size).weights, window):
                for value in row:
                    b.store(target, 0, value)
                    target = b.offset(target, size(self.point_step), w.dtype)
        return [builder.finish(product(shape) * self.panels)]
