"""Convolution, with the channels last. Transposed convolutions and gradients are built from this one op."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from assay.ir.graph import Array, Op, TensorType
from assay.ir.size import Shape
from assay.ops.reduction import widened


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
        for tap in np.ndindex(w.shape[:-3]):
            pairs = [self._inside(axis, k, x.shape[1 + axis]) for axis, k in enumerate(tap)]
            written, read = ((slice(None), *part) for part in zip(*pairs, strict=True))
            part = x[read]
            if channels == 1:
                result[written] += part * w[tap][0]
            elif part.size:
                rows = part.reshape(-1, self.groups, channels).swapaxes(0, 1)
                product = (rows @ w[tap].swapaxes(0, 1)).swapaxes(0, 1)
                result[written] += product.reshape(*part.shape[:-1], w.shape[-1])
        return result.reshape(len(x), *shape, outputs).astype(inputs[0].dtype, copy=False)

    def _inside(self, axis: int, tap: int, length: int) -> tuple[slice, slice]:
        """The positions at which a tap reads an element that exists, and those elements."""
        stride, start = self.strides[axis], tap * self.dilations[axis] - cast(int, self.before[axis])
        first = max(-(start // stride), 0)
        count = max(min(cast(int, self.shape[axis]), -((start - length) // stride)) - first, 0)
        start += first * stride
        return slice(first, first + count), slice(start, start + count * stride, stride)
