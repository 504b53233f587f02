"""Ops that read a shape, or give a tensor another."""

from __future__ import annotations

import math
from typing import Any

from assay.ir.size import product
from assay.onnx.ops.common import Lowering, int_tensor, np
from assay.onnx.ops.moving import axes_of, dims_of, moves, sizes_of, with_room
from assay.onnx.ops.table import lowers
from assay.tracing.arrays.axes import tiled
from assay.tracing.arrays.broadcasting import broadcast_dims
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.arrays.traced_scalar import from_dim


@lowers("Identity", narrow=True)
def identity(node: Lowering, x: Any) -> Any:
    return x


@lowers("Shape", narrow=True)
def shape_of(node: Lowering, x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return int_tensor([from_dim(active(), dim) for dim in dims_of(x)[start:end]])


@lowers("Size", narrow=True)
def size_of(node: Lowering, x: Any) -> Any:
    return new_array(active().size_value(product(dims_of(x))))


@moves("Reshape")
def reshape(node: Lowering, x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    sizes, own = node.ints(shape), x.shape
    copied = [] if allowzero else [axis for axis, n in enumerate(sizes) if n == 0]
    if copied and copied[-1] >= x.ndim:
        raise ValueError(f"the shape copies axis {copied[-1]} of a tensor with {x.ndim} axes")
    if any(type(n) is int and n < -1 for n in sizes):
        raise ValueError(f"the shape {sizes} has a size below -1")
    if any(x.dims[axis] == 0 for axis in copied):  # the other axes still tell what a -1 is
        count = math.prod(n for axis, n in enumerate(own) if axis not in copied)
        rest = math.prod(n for n in sizes if n > 0)
        sizes = [count // rest if n < 0 else n for n in sizes]
    return x.reshape([own[axis] if axis in copied else n for axis, n in enumerate(sizes)])


@moves("Flatten")
def flatten(node: Lowering, x: Any, *, axis: int = 1) -> Any:
    if not -x.ndim <= axis <= x.ndim:
        raise ValueError(f"axis {axis} is out of range for {x.ndim} axes")
    return new_array(active().reshape(x.read(), (product(x.dims[:axis]), product(x.dims[axis:]))))


@moves("Transpose")
def transpose(node: Lowering, x: Any, *, perm: Any = None) -> Any:
    return np.transpose(x, perm)


@moves("Unsqueeze")
def unsqueeze(node: Lowering, x: Any, given: Any = None, *, axes: Any = None) -> Any:
    if given is None and axes is None:
        raise ValueError("it has no axes")
    return np.expand_dims(x, axes if given is None else tuple(node.value(given).ravel().tolist()))


@moves("Squeeze")
def squeeze(node: Lowering, x: Any, given: Any = None, *, axes: Any = None) -> Any:
    return np.squeeze(x, axes or None if given is None else tuple(axes_of(node, given, x.ndim)))


@moves("Expand")
def expand(node: Lowering, x: Any, shape: Any) -> Any:
    dims = with_room(broadcast_dims([x.dims, sizes_of(node.ints(shape))]), x.itemsize)
    return new_array(active().broadcast(x.read(), dims))


@moves("Tile")
def tile(node: Lowering, x: Any, repeats: Any) -> Any:
    counts = sizes_of(node.ints(repeats))
    if len(counts) != x.ndim:
        raise ValueError(f"it has {len(counts)} repeats for {x.ndim} axes")
    with_room(tuple(count * dim for count, dim in zip(counts, x.dims, strict=True)), x.itemsize)
    return tiled(x, counts)


def _blocks(x: Any, blocksize: int, mode: str) -> bool:
    """Whether the channel comes before the place in a block."""
    if x.ndim != 4 or blocksize < 1 or mode not in ("DCR", "CRD"):
        raise ValueError(f"it can't take {x.ndim} axes, blocks of {blocksize} and the mode {mode!r}")
    return mode == "CRD"


@moves("DepthToSpace")
def depth_to_space(node: Lowering, x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    channel_first, (batch, depth, height, width) = _blocks(x, blocksize, mode), x.shape
    channels = depth // blocksize**2
    if channel_first:
        x = x.reshape(batch, channels, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    else:
        x = x.reshape(batch, blocksize, blocksize, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    return x.reshape(batch, channels, height * blocksize, width * blocksize)


@moves("SpaceToDepth")
def space_to_depth(node: Lowering, x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    channel_first, (batch, channels, height, width) = _blocks(x, blocksize, mode), x.shape
    rows, columns = height // blocksize, width // blocksize
    x = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    x = x.transpose((0, 1, 3, 5, 2, 4) if channel_first else (0, 3, 5, 1, 2, 4))
    return x.reshape(batch, channels * blocksize**2, rows, columns)
