"""`unfold`, which makes a column of each window of an image, and `fold`, which adds the columns up again."""

from __future__ import annotations

import math
from typing import Any

from assay.ir.size import Shape, product
from assay.nn.calls import new_call
from assay.nn.options import per_axis, place_windows
from assay.nn.pooling import Axes, covering, image_windows, over_taps, spread_table
from assay.torch.ops.common import Lowering, aten, widened
from assay.torch.ops.images import channels_last
from assay.torch.ops.table import lowers
from assay.tracing.arrays.operands import as_dims
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array


def _placed(space: Shape, window: Any, dilation: Any, padding: Any, stride: Any) -> Axes:
    return place_windows(new_call(), space, per_axis(window, "kernel_size", 2), stride, padding, dilation)


@lowers(aten.im2col.default)
def _unfold(node: Lowering, x: Any, window: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    b, image = new_call(), channels_last(x, 2)
    axes = _placed(image.shape[1:-1], window, dilation, padding, stride)
    columns = b.transpose(image_windows(b, image, axes, [True, True], 0), (0, 5, 3, 4, 1, 2))
    return new_array(
        b.reshape(columns, (*x.dims[:-3], product(columns.shape[1:4]), product(columns.shape[4:])))
    )


@lowers(aten.col2im.default)
def _fold(node: Lowering, x: Any, size: Any, window: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    b, axes = new_call(), _placed(as_dims(size), window, dilation, padding, stride)
    columns = widened(x if x.ndim == 3 else x[None]).read()
    taps, counts = [axis.taps for axis in axes], [axis.count for axis in axes]
    batch, channels = columns.shape[0], columns.shape[1] // math.prod(taps)
    if not active().sizes.same_shape(columns.shape[1:], (channels * math.prod(taps), product(counts))):
        raise ValueError("the columns don't fit the windows")
    columns = b.transpose(b.reshape(columns, (batch, channels, *taps, *counts)), (2, 3, 4, 5, 0, 1))
    windows, own_taps, exist = zip(*(covering(b, axis) for axis in axes), strict=True)
    grid = (*(axis.length for axis in axes), *(table.shape[1] for table in windows))
    indices = [
        b.stretch(table, grid, (1 - place % 2, 3 - place % 2))
        for place, table in enumerate(own_taps + windows)
    ]
    terms = b.move_axis(b.gather(columns, *indices), -2, 0)
    for place, exists in enumerate(exist):
        terms = b.apply("where", spread_table(b, exists, place, terms.shape), terms, 0)
    image = new_array(b.move_axis(over_taps(b, "sum", terms), -1, 1))
    return image if x.ndim == 3 else image[0]
