"""`unfold`, which makes a column of each window of an image, and `fold`, which adds the columns up again."""

from __future__ import annotations

from typing import Any

from assay.ir.size import Shape
from assay.lowering.patches import folded, unfolded
from assay.nn.calls import new_call
from assay.nn.options import per_axis, place_windows
from assay.nn.pooling import Axes
from assay.torch.ops.common import Lowering, aten, widened
from assay.torch.ops.images import channels_last
from assay.torch.ops.table import lowers
from assay.tracing.arrays.arguments import as_dims
from assay.tracing.arrays.traced_array import new_array


def _placed(space: Shape, window: Any, dilation: Any, padding: Any, stride: Any) -> Axes:
    return place_windows(new_call(), space, per_axis(window, "kernel_size", 2), stride, padding, dilation)


@lowers(aten.im2col.default)
def _unfold(node: Lowering, x: Any, window: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    b, image = new_call(), channels_last(x, 2)
    axes = _placed(image.shape[1:-1], window, dilation, padding, stride)
    columns = new_array(unfolded(b, image, axes))
    return columns if x.ndim == 4 else columns[0]


@lowers(aten.col2im.default)
def _fold(node: Lowering, x: Any, size: Any, window: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    b, axes = new_call(), _placed(as_dims(size), window, dilation, padding, stride)
    columns = widened(x if x.ndim == 3 else x[None]).read()
    image = new_array(b.move_axis(folded(b, columns, axes), -1, 1))
    return image if x.ndim == 3 else image[0]
