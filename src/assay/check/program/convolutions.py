"""Parts of a convolution: what each reads, the op that computes it, and what its error is relative to."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from assay.check.program.boxes import Box
from assay.ir.graph import Array
from assay.ops import Conv

# Winograd's F(4, 3) makes four results together, so each shares in the errors of three neighbours a side.
_NEIGHBOURS = 3
_STEP_WORK = 20_000  # Python's own time for one step of the reference


def tiled_axes(op: Conv, weights: tuple[int, ...]) -> list[int]:
    """The spatial axes on which compiled code may mix the terms of neighbouring results."""
    if _is_filter_gradient(op, weights):
        return [0, 1]
    is_depthwise = op.groups > 1 and weights[-2] == 1
    forms = zip(weights, op.strides, op.dilations, strict=False)
    return [axis for axis, form in enumerate(forms) if form == (3, 1, 1) and not is_depthwise]


def _is_filter_gradient(op: Conv, weights: tuple[int, ...]) -> bool:
    """Whether it may be a part of the gradient of 3x3 filters, whose tiles lie along its taps."""
    is_plain = (op.strides, op.dilations, op.groups) == ((1, 1), (1, 1), 1)
    return is_plain and max(cast(tuple[int, ...], op.shape)) <= 3 and math.prod(weights[:2]) > 9


@dataclass(frozen=True)
class Part:
    """A box of the result, summed over a box of the taps and of a group's channels.

    Its outputs are whole groups, or lie in one.
    """

    op: Conv
    image: tuple[int, ...]
    weights: tuple[int, ...]
    box: Box
    terms: Box

    @classmethod
    def of(cls, op: Conv, shapes: list[tuple[int, ...]], box: Box) -> Part:
        return cls(op, shapes[0], shapes[1], box, tuple((0, length) for length in shapes[1][:-1]))

    @property
    def groups(self) -> range:
        (start, stop), each = self.box[-1], self.weights[-1] // self.op.groups
        return range(start // each, -(-stop // each))

    def _reads(self, axis: int) -> tuple[int, int]:
        """The first and last places on a spatial axis, which may be outside the image."""
        op, before = self.op, cast(int, self.op.before[axis])
        ends = zip(self.box[1 + axis], self.terms[axis], (0, 1), strict=True)
        first, last = ((p - end) * op.strides[axis] + (k - end) * op.dilations[axis] for p, k, end in ends)
        return min(first, last) - before, max(first, last) - before

    def sources(self) -> list[Box]:
        tiled, space = tiled_axes(self.op, self.weights), []
        neighbours = _NEIGHBOURS + _is_filter_gradient(self.op, self.weights)
        for axis, length in enumerate(self.image[1:-1]):
            (first, last), more = self._reads(axis), neighbours * (axis in tiled)
            space.append((min(max(first - more, 0), length), min(max(last + 1 + more, 0), length)))
        (low, high), groups, each = self.terms[-1], self.groups, self.weights[-2]
        channels = groups[0] * each + low, groups[-1] * each + high
        return [(self.box[0], *space, channels), (*self.terms, self.box[-1])]

    def local_op(self) -> Conv:
        """The op that makes this part from its `sources`."""
        op, origin = self.op, self.sources()[0][1:-1]
        starts = zip(origin, op.before, self.box[1:], op.strides, self.terms, op.dilations, strict=False)
        before = tuple(at[0] + old - p[0] * stride - k[0] * gap for at, old, p, stride, k, gap in starts)
        shape = tuple(stop - start for start, stop in self.box[1:-1])
        return replace(op, shape=shape, before=before, groups=len(self.groups))

    def halves(self, for_image: bool) -> tuple[int | None, Part, Part] | None:
        """Two parts that each read less of the image, or else of the weights.

        They are to be joined on the axis given first, or added if that is None.
        """
        last, groups = len(self.box) - 1, self.groups
        if len(groups) > 1:
            return last, *self._cut(
                "box", last, groups[len(groups) // 2] * self.weights[-1] // self.op.groups
            )
        if for_image and (batch := range(*self.box[0]))[1:]:  # images share no work, as neighbours do
            return 0, *self._cut("box", 0, batch[len(batch) // 2])
        tiled = [] if _is_filter_gradient(self.op, self.weights) else tiled_axes(self.op, self.weights)
        choices = [("box", axis) for axis in (range(last) if for_image else [last])]
        choices += [("terms", axis) for axis in range(last) if axis not in tiled]
        field, axis = max(choices, key=lambda choice: len(range(*getattr(self, choice[0])[choice[1]])))
        start, stop = getattr(self, field)[axis]
        if stop - start < 2:
            return None
        return axis if field == "box" else None, *self._cut(field, axis, (start + stop) // 2)

    def _cut(self, field: str, axis: int, middle: int) -> tuple[Part, Part]:
        box = getattr(self, field)
        sides = (box[axis][0], middle), (middle, box[axis][1])
        changes: list[Any] = [{field: (*box[:axis], side, *box[axis + 1 :])} for side in sides]
        low, high = (replace(self, **change) for change in changes)
        return low, high


def whole_groups(op: Conv, outputs: int, box: Box) -> Box:
    (start, stop), each = box[-1], outputs // op.groups
    return box if op.groups == 1 else (*box[:-1], (start - start % each, stop + -stop % each))


def conv_work(weights: tuple[int, ...], result: tuple[int, ...], product_work: float) -> float:
    """The reference makes a product of matrices for each tap, or for each position if those are fewer."""
    taps, positions = math.prod(weights[:-2]), math.prod(result[1:-1])
    each = product_work * weights[-2] if weights[-2] > 1 else 1
    return min(taps, positions) * _STEP_WORK + taps * math.prod(result) * (each + 0.5 * (taps <= positions))


def magnitudes(op: Conv, x: Array, w: Array) -> Array:
    """For each result, the sum of its terms, or on tiled axes of the largest terms near it.

    The operands must not be negative.
    """
    before: Any = list(op.before)
    is_gradient = _is_filter_gradient(op, w.shape)
    for axis in tiled_axes(op, w.shape):
        count = cast(int, op.shape[axis]) + (w.shape[axis] - 1) * is_gradient
        x = _nearby_maxima(x, 1 + axis, before[axis] + _NEIGHBOURS + is_gradient, count)
        w, before[axis] = w if is_gradient else w.sum(axis, keepdims=True), 0
    return replace(op, before=tuple(before)).reference(x, w)


def _nearby_maxima(x: Array, axis: int, before: int, count: int) -> Array:
    """Of `count` windows of nine elements, the first of which starts at `-before`."""
    x = np.moveaxis(x, axis, 0)
    padded = np.zeros((count + 8, *x.shape[1:]), x.dtype)
    inside = x[max(-before, 0) : max(len(padded) - before, 0)]
    padded[max(before, 0) :][: len(inside)] = inside
    for gap in (1, 3):
        padded = np.maximum(np.maximum(padded[: -2 * gap], padded[gap:-gap]), padded[2 * gap :])
    return np.moveaxis(padded, 0, axis)
