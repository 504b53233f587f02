"""Joins a depthwise convolution of a large image with the convolutions before and after it.

It does little arithmetic, so alone it would wait for memory. In a chain its images stay in cache.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from assay.ir.size import Symbol, product
from assay.kernels.convolution import Geometry, geometry
from assay.kernels.expr import Element, Hints, dense_offset, extent, new_axis, points
from assay.kernels.kernel import Kernel
from assay.kernels.steps import Program, Step, buffers_used, map_blocks
from assay.passes.fusion.users import count_users

_FEW_CHANNELS = 8  # a layer with more, and with a window, may do better with an algorithm for whole images
_FEW_BYTES = 1 << 16  # of weights, which any level 2 cache keeps


def chain_convolutions(program: Program, hints: Hints, cache_bytes: int) -> Program:
    """An image that takes at most `cache_bytes` is left as it is."""
    users = count_users(program)

    def is_large(parts: Geometry) -> bool:
        return points(_input_axes(parts)[-3:], hints) * parts.x.dtype.size > cache_bytes

    def neighbour(step: Step, image: Sequence[Symbol]) -> Geometry | None:
        """Each band reads all the weights, so they must stay in cache beside it."""
        parts = _over_pixels(step, image)
        fits = parts and points(parts.w.axes, hints) * parts.w.dtype.size <= max(cache_bytes // 4, _FEW_BYTES)
        return parts if fits else None

    def passes_on(first: Geometry, second: Geometry) -> bool:
        """Whether the first's result is a dense image that is only the second's input."""
        target, axes, inputs = first.stage.target, first.stage.axes, _input_axes(second)
        reads = [
            read for part in (first, second) for read in part.stage.reads if read.buffer is target.buffer
        ]
        return (
            users[target.buffer] == 2
            and reads == [second.x]
            and [*map(extent, axes)] == [*map(extent, inputs)]
            and _is_dense(target, axes)
            and _is_dense(second.x, inputs)
        )

    def chained(steps: Sequence[Step]) -> list[Step]:
        done: list[Step] = []
        rest = deque(steps)
        while rest:
            step = rest.popleft()
            if (middle := _alone(step)) and _is_depthwise(middle) and is_large(middle):
                before = neighbour(done[-1], _input_axes(middle)) if done else None
                after = neighbour(rest[0], middle.stage.axes) if rest else None
                first = [before.stage] if before and passes_on(before, middle) else []
                last = [after.stage] if after and _is_pointwise(after) and passes_on(middle, after) else []
                stages = [*first, middle.stage, *last]
                *early, final = stages
                # Another task may still need what a result in place would overwrite.
                if early and not any(final.target.buffer in buffers_used(stage) for stage in early):
                    step = Kernel(tuple(stages), 0, frozenset(stage.target.buffer for stage in early))
                    del done[len(done) - len(first) :]
                    if last:
                        rest.popleft()
            done.append(step)
        return done

    return replace(program, steps=map_blocks(program.steps, chained))


def _alone(step: Step) -> Geometry | None:
    """Of a kernel that is one convolution by constant weights, whose windows run forwards."""
    parts = geometry(step.stages[0]) if isinstance(step, Kernel) and len(step.stages) == 1 else None
    if parts is None or not parts.w.buffer.frozen or not parts.x.dtype.is_float:
        return None
    return parts if all(way.stride > 0 and way.dilation >= 0 for way in parts.directions) else None


def _has_image_axes(parts: Geometry, channels: tuple[Symbol, ...]) -> bool:
    positions = tuple(way.position for way in parts.directions)
    is_plain = len(parts.batch) < 2 and len(positions) == 2 and len(channels) == 1
    return is_plain and parts.stage.axes == (*parts.batch, *positions, *channels)


def _is_depthwise(parts: Geometry) -> bool:
    return parts.channel.extent == 1 and _has_image_axes(parts, parts.groups)


def _is_pointwise(parts: Geometry) -> bool:
    return all(way.position is None and way.source.extent == 1 for way in parts.directions)


def _input_axes(parts: Geometry) -> tuple[Symbol, ...]:
    if _is_pointwise(parts):
        return (*parts.batch, parts.channel)
    return (*parts.batch, *(way.source for way in parts.directions), *parts.groups)


def _over_pixels(step: Step, image: Sequence[Symbol]) -> Geometry | None:
    """A convolution that may join a chain, with loops like those over the pixels of that image."""
    parts = _alone(step)
    if parts is None or parts.groups or len(parts.outputs) != 1:
        return None
    if not _is_pointwise(parts):
        has_few = isinstance(parts.channel.extent, int) and parts.channel.extent < _FEW_CHANNELS
        return parts if has_few and _has_image_axes(parts, parts.outputs) else None
    shape, (flat, *others) = tuple(map(extent, image[:-1])), parts.stage.axes
    if tuple(others) != parts.outputs or flat.extent != product(shape):
        return None
    axes = tuple(map(new_axis, shape))
    return geometry(parts.stage.with_axes({flat: dense_offset(axes)}, {flat: axes}))


def _is_dense(element: Element, axes: Sequence[Symbol]) -> bool:
    return element.offset == dense_offset(axes)
