"""Convolutions with a bias, as the front ends for models have them. Images have their channels last."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

from assay.ir.dtypes import DType
from assay.ir.graph import Value
from assay.ir.size import ceil_divide
from assay.nn.calls import Call
from assay.nn.convolving import taps_first
from assay.ops import Concatenate, Conv, Slice
from assay.ops.convolution import conv_transposed


def with_bias(b: Call, sums: Value, bias: Any, dtype: DType, copies: int = 1) -> Value:
    """The channels may come in several `copies`. A 16-bit result is rounded once, after the bias."""
    if bias is not None:
        problem = "the bias has the shape {}, but the output channels have {}"
        row = b.require_shape(b.value(bias, sums.dtype), (sums.shape[-1] // copies,), problem)
        row = b.add(Concatenate(0), *[row] * copies) if copies > 1 else row
        sums = b.apply("add", sums, b.stretch(row, sums.shape, range(sums.type.rank - 1)))
    return b.convert(sums, dtype)


def transposed_with_bias(b: Call, op: Conv, image: Value, filters: Value, bias: Any, dtype: DType) -> Value:
    """The filters are [channels, outputs / groups, *taps], and `op` has the result's shape."""
    if (
        op.groups == 1
        and set(op.dilations) == {1}
        and not any(map(operator.mod, filters.shape[2:], op.strides))
    ):
        return _by_blocks(b, op, image, filters, bias, dtype)
    return with_bias(b, conv_transposed(b, op, image, taps_first(b, filters)), bias, dtype)


def _by_blocks(b: Call, op: Conv, image: Value, filters: Value, bias: Any, dtype: DType) -> Value:
    """If the stride divides the window, one convolution makes all its phases, as if they were channels."""
    (channels, outputs, *taps), strides, rank = map(b.fixed, filters.shape), op.strides, len(op.strides)
    shares = [tap // step for tap, step in zip(taps, strides, strict=True)]
    filters = b.reshape(filters, (channels, outputs, *itertools.chain(*zip(shares, strides, strict=True))))
    filters = b.transpose(filters, (*range(2, 2 * rank + 2, 2), 0, *range(3, 2 * rank + 2, 2), 1))
    filters = functools.reduce(
        b.flip, range(rank), b.reshape(filters, (*shares, channels, math.prod(strides) * outputs))
    )
    skipped, starts = zip(*map(divmod, map(b.fixed, op.before), strides), strict=True)
    counts = tuple(
        ceil_divide(start + size, step) for start, size, step in zip(starts, op.shape, strides, strict=True)
    )
    before = tuple(share - 1 - blocks for share, blocks in zip(shares, skipped, strict=True))
    blocks = b.add(Conv(counts, op.dilations, op.dilations, before), image, filters)
    blocks, batch = with_bias(b, blocks, bias, dtype, math.prod(strides)), image.shape[0]
    order = itertools.chain(*((axis, axis + rank) for axis in range(1, rank + 1)))
    y = b.transpose(b.reshape(blocks, (batch, *counts, *strides, outputs)), (0, *order, 2 * rank + 1))
    y = b.reshape(y, (batch, *map(operator.mul, counts, strides), outputs))
    return b.add(Slice((0, *starts, 0), (batch, *op.shape, outputs), (1,) * (rank + 2)), y)
