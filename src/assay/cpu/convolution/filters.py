"""A convolution's weights as the register tile's panels: for each group and panel, taps then channels."""

from __future__ import annotations

from assay.cpu.convolution.problem import Problem
from assay.cpu.task import PhaseBuilder, Scope
from assay.cpu.tile import pack_panel
from assay.cpu.transpose import WIDEST
from assay.ir.size import Dim, Symbol, ceil_divide, dense_strides, dot, product, substitute
from assay.kernels.expr import Buffer, extent, step_of
from assay.kernels.prepared import Panels
from assay.loops.code import Value
from assay.loops.phase import Phase

_TRANSPOSED_ROWS = 256  # at once, so that they stay in the level 1 cache


class Filters:
    """Constant weights are packed once. Others are packed in each call, by `phases`."""

    def __init__(self, problem: Problem, width: int) -> None:
        self.problem, self.width = problem, width
        w, along = problem.geometry.w, (*problem.taps, problem.geometry.channel)
        axes = (*problem.groups, *along, problem.n)
        shape = tuple(size for axis in axes if isinstance(size := extent(axis), int))
        strides = tuple(step for axis in axes if isinstance(step := step_of(w, axis), int))
        is_fixed = w.buffer.frozen and len(shape) == len(strides) == len(axes) and w.start == 0
        self.grid = (*map(extent, problem.groups), ceil_divide(extent(problem.n), width))
        # The transposer writes whole squares.
        self.panel_size: Dim = (problem.depth + (0 if is_fixed else WIDEST)) * width
        self.packed: Panels | Buffer = (
            Panels(w.buffer, shape, strides, width, depth_axes=len(along))
            if is_fixed
            else Buffer(w.dtype, product(self.grid) * self.panel_size)
        )

    def first_panel(self, scope: Scope) -> Value:
        """Of the group that the scope works on."""
        panel = dot((symbol.dim for symbol in self.problem.group_symbols), dense_strides(self.grid)[:-1])
        return scope.b.offset(
            scope.operand(self.packed), scope.size(panel * self.panel_size), self.problem.dtype
        )

    def phases(self) -> list[Phase]:
        if isinstance(self.packed, Panels):
            return []
        problem, w, channel = self.problem, self.problem.geometry.w, self.problem.geometry.channel
        builder = PhaseBuilder(problem.machine.target)
        scope, b, dtype, width = builder.main, builder.main.b, problem.dtype, self.width
        *groups, number = scope.unflatten(builder.task, self.grid)
        scope.values.update(zip(problem.group_symbols, groups, strict=True))
        panel = b.offset(self.first_panel(scope), number * scope.size(self.panel_size), dtype)
        column_step, channels = scope.size(step_of(w, problem.n)), scope.size(extent(channel))
        columns = b.minimum(scope.size(extent(problem.n)) - number * width, width)
        start = substitute(
            w.offset, {**problem.moves, **dict.fromkeys((*problem.taps, channel, problem.n), 0)}
        )
        source = b.offset(scope.pointer(w.buffer), scope.size(start) + number * width * column_step, dtype)
        shape = tuple(map(extent, problem.taps))
        count, steps = product(shape), {axis: step_of(w, axis) for axis in (*problem.taps, channel)}

        def pack(
            source: Value, steps: dict[Symbol, Dim], along: Value, size: tuple[Value, Value], to: Value
        ) -> None:
            with b.loop(0, scope.size(count)) as tap:
                taps = dict(zip(problem.taps, scope.unflatten(tap, shape), strict=True))
                offset = scope.size(dot((axis.dim for axis in taps), (steps[axis] for axis in taps)), taps)
                part, rows = b.offset(source, offset, dtype), b.offset(to, tap * channels * width, dtype)
                pack_panel(b, dtype, part, (scope.size(steps[channel]), along), size, rows, width)

        lowest = (
            _lowest_tap(problem.taps, steps) if isinstance(count, int) and steps[channel] == count else None
        )
        if lowest is None or not isinstance(count, int) or not 1 < count <= _TRANSPOSED_ROWS:
            pack(source, steps, column_step, (channels, columns), panel)
            return [builder.finish(product(self.grid))]
        # Each output's weights are dense, taps last. They are transposed as they lie, then reordered.
        most = _TRANSPOSED_ROWS // count
        turned = scope.pointer(builder.add_local(Buffer(dtype, (most * count + WIDEST) * width)))
        with b.loop(0, channels, most) as first:
            length, one = b.minimum(channels - first, most), b.constant(1)
            part = b.offset(source, first * count + lowest, dtype)
            pack_panel(b, dtype, part, (one, column_step), (length * count, columns), turned, width)
            wide = {axis: step * width for axis, step in steps.items()}
            size, rows = (length, b.constant(width)), b.offset(panel, first * width, dtype)
            pack(b.offset(turned, -lowest * width, dtype), wide, one, size, rows)
        return [builder.finish(product(self.grid))]


def _lowest_tap(taps: tuple[Symbol, ...], steps: dict[Symbol, Dim]) -> int | None:
    """The least offset of a tap, if the taps lie side by side, each axis forwards or backwards."""
    lowest = 0
    for axis, dense in zip(taps, dense_strides(tuple(map(extent, taps))), strict=True):
        back = (extent(axis) - 1) * steps[axis]
        if not isinstance(back, int) or (axis.extent != 1 and steps[axis] not in (dense, -dense)):
            return None
        lowest += min(back, 0)
    return lowest
