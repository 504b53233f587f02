"""Convolution, with the channels last. Transposed convolutions and gradients are built from this one op."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from assay.ir.graph import Array, Op, TensorType, Value
from assay.ir.layouts import SUM, Way
from assay.ir.size import Dim, Shape, ceil_divide
from assay.ops.movement import Slice, Update
from assay.ops.reduction import widened
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.emitter import Emitter
    from assay.ops.rules import Backward, Batching, Gradients
    from assay.ops.sharding import Shard, Sharding

_BLOCK = 1 << 19  # elements that the reference copies at a time, so that they stay in cache


@dataclass(frozen=True)
class Conv(Op):
    """x[n, *space, groups * c] and w[*taps, c, o] give [n, *shape, o]. Each group has its share of o.

    On each spatial axis, tap k of position p reads x at `p * stride + k * dilation - before`, and finds 0 if
    that is outside. So any sizes go together. Whether that 0 times an infinite weight is NaN is not fixed.
    """

    name = "conv"
    shape: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    groups: int = 1

    def infer(self, *inputs: TensorType) -> TensorType:
        x, w = inputs
        ranks = {x.rank - 2, w.rank - 2, *map(len, (self.shape, self.strides, self.dilations, self.before))}
        self.require(len(ranks) == 1 and x.rank > 2 and x.dtype is w.dtype, "the operands don't match", x, w)
        fits = x.shape[-1] == self.groups * w.shape[-2] and w.shape[-1] % self.groups == 0
        self.require(fits, f"the channels don't make {self.groups} groups", x, w)
        return TensorType(x.dtype, (x.shape[0], *self.shape, w.shape[-1]))

    def reference(self, *inputs: Array) -> Any:
        x, w = map(widened, inputs)
        shape, (channels, outputs) = cast(tuple[int, ...], self.shape), w.shape[-2:]
        x = x.reshape(*x.shape[:-1], self.groups, channels)
        w = w.reshape(*w.shape[:-1], self.groups, outputs // self.groups)
        result = np.zeros((len(x), *shape, *w.shape[-2:]), x.dtype)
        if math.prod(shape) < math.prod(w.shape[:-3]):
            self._by_position(result, x, w)
        elif images := self._images_in_a_block(result, w):
            self._by_window(result, x, w, images)
        else:
            self._by_tap(result, x, w)
        return result.reshape(len(x), *shape, outputs).astype(inputs[0].dtype, copy=False)

    def _images_in_a_block(self, result: Array, w: Array) -> int:
        """For `_by_window`, or 0 if that does not pay. It would multiply infinite weights by the padding."""
        windows = math.prod(result.shape[1:-2]) * math.prod(w.shape[:-2])
        suits = self.groups == 1 and math.prod(w.shape[:-3]) > 1 and w.dtype.kind == "f" and w.size <= _BLOCK
        return _BLOCK // windows if suits and windows and np.isfinite(w).all() else 0

    def _by_window(self, result: Array, x: Array, w: Array, images: int) -> None:
        """One product for copies of the windows, where the taps would each add to all of the result."""
        space, depth = result.shape[1:-2], math.prod(w.shape[:-2])
        windows = np.zeros((min(images, len(x)), *space, *w.shape[:-2]), x.dtype)
        taps = [
            (tap, *self._inside(tap, self.dilations, space, self.strides, x))
            for tap in np.ndindex(w.shape[:-3])
        ]
        for start in range(0, len(x), images):
            part, sums = x[start : start + images, ..., 0, :], result[start : start + images]
            for tap, written, read in taps:
                windows[: len(part), *written, *tap] = part[:, *read]
            sums[...] = (windows[: len(part)].reshape(-1, depth) @ w.reshape(depth, w.shape[-1])).reshape(
                sums.shape
            )

    def _by_tap(self, result: Array, x: Array, w: Array) -> None:
        for tap in np.ndindex(w.shape[:-3]):
            written, read = self._inside(tap, self.dilations, result.shape[1:], self.strides, x)
            part = x[:, *read]
            if w.shape[-3] == 1:
                result[:, *written] += part * w[tap][0]
            elif part.size:
                rows = part.reshape(-1, *part.shape[-2:]).swapaxes(0, 1)
                product = (rows @ w[tap].swapaxes(0, 1)).swapaxes(0, 1)
                result[:, *written] += product.reshape(*part.shape[:-1], w.shape[-1])

    def _by_position(self, result: Array, x: Array, w: Array) -> None:
        """The shorter loop for a weight gradient, whose window is as large as an image."""
        for position in np.ndindex(result.shape[1:-2]):
            taps, read = self._inside(position, self.strides, w.shape, self.dilations, x)
            rows, columns = np.moveaxis(x[:, *read], -2, 0), np.moveaxis(w[taps], -2, 0)
            depth = math.prod(rows.shape[2:])
            product = rows.reshape(*rows.shape[:2], depth) @ columns.reshape(self.groups, depth, w.shape[-1])
            result[:, *position] = product.swapaxes(0, 1)

    def _inside(
        self,
        at: Sequence[int],
        at_steps: Sequence[int],
        counts: Sequence[int],
        steps: Sequence[int],
        x: Array,
    ) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """The positions of one tap, or the taps of one position, that read elements of x; and those."""
        found, read = [], []
        for axis, step in enumerate(steps):
            start = at[axis] * at_steps[axis] - cast(int, self.before[axis])
            first = max(-(start // step), 0)
            count = max(min(counts[axis], -((start - x.shape[1 + axis]) // step)) - first, 0)
            start += first * step
            found.append(slice(first, first + count))
            read.append(slice(start, start + count * step, step))
        return tuple(found), tuple(read)

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        x, w = b.inputs
        return [
            conv_transposed(b, replace(self, shape=x.shape[1:-1]), g, w) if b.wanted[0] else None,
            self.weight_gradient(b, x, g, w.shape) if b.wanted[1] else None,
        ]

    def weight_gradient(self, b: Emitter, x: Value, g: Value, shape: Shape) -> Value:
        """Taps and positions change places, as do the batch and the channels."""
        *taps, channels, outputs = shape
        op = Conv(tuple(taps), self.dilations, self.strides, self.before, self.groups)
        if self.groups == 1:
            turned = b.transpose(x, (len(taps) + 1, *range(1, len(taps) + 1), 0))
            return b.move_axis(b.add(op, turned, b.move_axis(g, 0, -2)), 0, -2)
        # One axis for the groups and the batch would need a copy, so the batch is one more spatial axis.
        op = Conv((1, *taps), (1, *op.strides), (1, *op.dilations), (0, *op.before), self.groups)
        turned = b.move_axis(b.reshape(x, (*x.shape[:-1], self.groups, channels)), -1, 0)
        result = b.add(op, turned, b.reshape(g, (*g.shape[:-1], 1, outputs)))
        return b.reshape(b.move_axis(result, 0, -2), shape)

    def batched(self, b: Batching) -> Value | Sequence[Value]:
        x, w = b.inputs
        *rest, outputs = b.node.output.shape
        if not b.is_batched[1]:
            result = b.add(self, b.reshape(x, (b.size * rest[0], *x.shape[2:])), w)
            return b.reshape(result, (b.size, *rest, outputs))
        if not b.is_batched[0]:
            share = outputs // self.groups
            result = b.add(self, x, _folded(b, w, self.groups))
            result = b.move_axis(b.reshape(result, (*rest, self.groups, b.size, share)), -2, 0)
            return b.reshape(result, (b.size, *rest, outputs))
        if not isinstance(b.size, int) or b.size == 0:  # no number of groups
            return b.one_by_one()
        result = b.add(replace(self, groups=b.size * self.groups), _folded(b, x, 1), _folded(b, w, 1))
        return b.move_axis(b.reshape(result, (*rest, b.size, outputs)), -2, 0)

    def ways(self, s: Sharding) -> Iterator[Way]:
        x, w = s.node.inputs
        last = x.type.rank - 1
        yield Way((0, None), (0,))
        if self.groups > 1:
            yield Way((last, last), (last,), self.groups)
        else:
            yield Way((None, last), (last,))
            yield Way((last, last - 1), (SUM,))
        # An axis that one window covers exactly is a plain sum, as the batch is in a grouped weight gradient.
        for axis, form in enumerate(zip(self.shape, self.dilations, self.before, w.shape, strict=False)):
            if form == (1, 1, 0, x.shape[1 + axis]):
                yield Way((1 + axis, axis), (SUM,))

    def sharded(self, s: Shard) -> Value:
        x, w = s.inputs
        if w.type.count == 0:
            return s.full(0, s.types[0])
        return s.add(replace(self, groups=cast(int, x.shape[-1] // w.shape[-2])), x, w)


def _folded(b: Emitter, x: Value, groups: int) -> Value:
    """Joins the first axis to the last, as the outer part of each group's share."""
    size, *rest, last = x.shape
    split = b.reshape(x, (size, *rest, groups, last // groups))
    return b.reshape(b.move_axis(split, 0, -2), (*rest, size * last))


class _Phase(NamedTuple):
    """On one axis of a transposed convolution, the positions that the same taps reach: one in each stride."""

    start: Dim
    positions: Dim
    last_tap: Dim
    taps: Dim
    tap_step: int  # backwards from the last
    dilation: int
    before: Dim


def _phases(length: Dim, taps: Dim, stride: int, dilation: int, before: Dim) -> Iterator[_Phase]:
    common = math.gcd(stride, dilation)
    period, spacing = stride // common, dilation // common
    for first in range(period):
        reach = first * dilation - before
        start, count = reach % stride, ceil_divide(taps - first, period)
        positions = ceil_divide(length - start, stride)
        if count != 0 and positions != 0:
            last = first + (count - 1) * period
            yield _Phase(
                start, positions, last, count, -period, spacing, reach // stride + (count - 1) * spacing
            )


def conv_transposed(b: Emitter, op: Conv, x: Value, w: Value) -> Value:
    """x[n, *space, o] and w[*taps, c, o] give [n, *op.shape, groups * c]: the adjoint of a convolution by w.

    Tap k of element p adds to the result at `p * stride + k * dilation - before`, if that exists. Each phase
    of the strides is a convolution of its own, so nothing is multiplied by inserted zeros.
    """
    *taps, channels, outputs = w.shape
    share, ones = outputs // op.groups, (1,) * len(taps)
    w = b.move_axis(b.reshape(w, (*taps, channels, op.groups, share)), -3, -1)
    w = b.reshape(b.move_axis(w, -2, -3), (*taps, share, op.groups * channels))
    result = b.full(0, TensorType(x.dtype, (x.shape[0], *op.shape, w.shape[-1])))
    for phase in itertools.product(*map(_phases, op.shape, taps, op.strides, op.dilations, op.before)):
        starts, shape, lasts, counts, steps, dilations, before = zip(*phase, strict=True)
        flipped = b.add(Slice((*lasts, 0, 0), (*counts, *w.shape[-2:]), (*steps, 1, 1)), w)
        part = b.add(Conv(shape, ones, dilations, before, op.groups), x, flipped)
        result = (
            part if op.strides == ones else b.add(Update((0, *starts, 0), (1, *op.strides, 1)), result, part)
        )
    return result
