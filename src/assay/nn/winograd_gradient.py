"""The gradient of 3x3 filters by Winograd's algorithm, which takes a quarter of the multiplications.

It is the adjoint of F(4x4, 3x3) in the weights: tiles of the image and of the result's gradient are both
transformed, their products are summed over the tiles at each of the 6x6 points, and the sums are transformed
back. A loop takes one row of points at a time, so that only a sixth of all that is stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy

from assay import config
from assay.cpu.convolution.winograd_transforms import TAPS, transforms
from assay.ir.dtypes import F32
from assay.ir.graph import TensorType, Value
from assay.ir.size import Shape, ceil_divide, product
from assay.llvm.machine import host
from assay.nn.calls import Call, new_call
from assay.ops import Conv, Update
from assay.target import choose_target
from assay.tracing.arrays import numpy_proxy
from assay.tracing.arrays.operands import frozen
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.control.branches import cond
from assay.tracing.control.loops import scan
from assay.tuning.terms import present_terms

np: Any = numpy_proxy

_TILE = 4
_POINTS = _TILE + TAPS - 1
# The transforms stream through memory. In the time of one of a matmul's multiply-adds, they cost about this
# for each element of the two images, and for each pair of channels.
_ELEMENT_COST, _PAIR_COST = 128, 1024
_MOST_SHARE = 2 / 3  # of the direct sum's cost, as it also takes more memory and longer to compile
# The sums are usually some tens of times the largest result. Beyond this, too many digits have cancelled.
_MOST_CANCELLED = 2.0**10


def filter_gradient(b: Call, op: Conv, x: Value, g: Value, shape: Shape) -> Value:
    """As `op.weight_gradient`, in a trace."""
    if not _pays(b, op, g, shape):
        return op.weight_gradient(b, x, g, shape)
    result, largest = _by_winograd(b, op, x, g)

    def directly(_: Any) -> Any:
        return new_array(op.weight_gradient(new_call(), x, g, shape))

    # That is also false for a NaN or an infinity, which the transforms would spread.
    return cond(largest < abs(result).max() * _MOST_CANCELLED, lambda kept: kept, directly, result).read()  # type: ignore[no-any-return]


def _pays(b: Call, op: Conv, g: Value, shape: Shape) -> bool:
    form = shape[:-2], op.strides, op.dilations, op.groups, g.dtype
    if form != ((TAPS, TAPS), (1, 1), (1, 1), 1, F32):
        return False
    batch, height, width, inputs, outputs = map(b.example, (*g.shape[:-1], *shape[-2:]))
    tiles, pairs = batch * -(-height // _TILE) * -(-width // _TILE), inputs * outputs
    cost = (_POINTS**2 * tiles + _PAIR_COST) * pairs + _ELEMENT_COST * _TILE**2 * tiles * (inputs + outputs)
    if cost >= _MOST_SHARE * TAPS**2 * batch * height * width * pairs:
        return False
    terms = present_terms(False, config.denylist_path(), choose_target(host(), config.cpu_name()))
    return not (terms and any(rule.denies("conv", "winograd", "winograd") for rule in terms.denied))


def _by_winograd(b: Call, op: Conv, x: Value, g: Value) -> tuple[Any, Any]:
    """Also the size of the largest sum before the last transform."""
    matrices = transforms(_TILE)
    of_image, of_flow, of_sums = (
        frozen(numpy.array(matrix, numpy.float32))
        for matrix in (matrices.inputs, numpy.transpose(matrices.outputs), numpy.transpose(matrices.weights))
    )
    tiles = [ceil_divide(length, _TILE) for length in op.shape]
    x = _padded(b, x, op.before, [count * _TILE + TAPS - 1 for count in tiles])
    g = _padded(b, g, (0, 0), [count * _TILE for count in tiles])

    def transformed(image: Value, row: Any, matrix: Any) -> Any:
        """[points, tiles, channels]."""
        b, taps = new_call(), range(row.shape[0])
        rows = _mixed(row, [new_array(b.cut(image, 1, tap, tiles[0], _TILE)) for tap in taps]).read()
        points = _mixed(matrix, [new_array(b.cut(rows, 2, tap, tiles[1], _TILE)) for tap in taps]).read()
        return new_array(b.reshape(points, (_POINTS, product(points.shape[1:-1]), image.shape[-1])))

    def row_of_points(_: None, rows: tuple[Any, Any]) -> Any:
        sums = transformed(x, rows[0], of_image).mT @ transformed(g, rows[1], of_flow)
        return None, (_mixed(of_sums, list(sums)), abs(sums).max())

    rows, largest = scan(row_of_points, None, (of_image, of_flow))[1]
    return _mixed(of_sums, list(rows)), largest.max()


def _padded(b: Call, image: Value, before: Shape, space: Sequence[Any]) -> Value:
    shape = (image.shape[0], *space, image.shape[-1])
    if shape == image.shape:
        return image
    return b.add(Update((0, *before, 0), (1,) * 4), b.full(0, TensorType(image.dtype, shape)), image)


def _mixed(weights: Any, parts: Sequence[Any]) -> Any:
    """The sum of the parts by a row of weights, or a stack of such sums for a matrix."""
    first, *others = (
        part * weights[..., place].reshape(*weights.shape[:-1], *[1] * part.ndim)
        for place, part in enumerate(parts)
    )
    return sum(others, first)
