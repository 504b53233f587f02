"""The windows of an image as columns, and the sum that puts columns back. Images have their channels last."""

from __future__ import annotations

from assay.ir.graph import Value
from assay.ir.size import product
from assay.nn.calls import Call
from assay.nn.pooling import Axes, covering, image_windows, over_taps, spread_table


def unfolded(b: Call, image: Value, axes: Axes) -> Value:
    """[batch, channels * taps, windows]."""
    columns = b.transpose(image_windows(b, image, axes, [True, True], 0), (0, 5, 3, 4, 1, 2))
    return b.reshape(columns, (image.shape[0], product(columns.shape[1:4]), product(columns.shape[4:])))


def folded(b: Call, columns: Value, axes: Axes) -> Value:
    """The adjoint of `unfolded`."""
    taps, counts = [axis.taps for axis in axes], [axis.count for axis in axes]
    batch, channels = columns.shape[0], columns.shape[1] // product(taps)
    shape = batch, channels * product(taps), product(counts)
    columns = b.require_shape(columns, shape, "the columns have the shape {}, but the windows need {}")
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
    return over_taps(b, "sum", terms)
