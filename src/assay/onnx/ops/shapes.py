"""Ops that make shapes, or give a tensor another."""

from __future__ import annotations

import math
from typing import Any

from assay.onnx.ops.common import Lowering, axis_of, int_tensor, np
from assay.onnx.ops.table import lowers
from assay.tracing.arrays.operands import broadcast_dims, new_shape
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array


@lowers("Constant")
def constant(node: Lowering, *, value: Any) -> Any:
    return value


@lowers("Identity", narrow=True)
def identity(node: Lowering, x: Any) -> Any:
    return x


@lowers("Shape")
def shape_of(node: Lowering, x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return int_tensor(x.shape[start:end])


@lowers("Reshape")
def reshape(node: Lowering, x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    sizes = [x.shape[a] if not allowzero and n == 0 else n for a, n in enumerate(node.ints(shape))]
    return x.reshape(sizes)


@lowers("Transpose")
def transpose(node: Lowering, x: Any, *, perm: Any = None) -> Any:
    return x.transpose(perm)


@lowers("Unsqueeze")
def unsqueeze(node: Lowering, x: Any, given: Any = None, *, axes: Any = None) -> Any:
    return np.expand_dims(x, axes if given is None else tuple(node.value(given).ravel().tolist()))


@lowers("Squeeze")
def squeeze(node: Lowering, x: Any, given: Any = None, *, axes: Any = None) -> Any:
    return np.squeeze(x, axes if given is None else tuple(node.value(given).ravel().tolist()))


@lowers("Concat")
def concat(node: Lowering, *parts: Any, axis: int) -> Any:
    return np.concatenate(parts, axis)


@lowers("Expand")
def expand(node: Lowering, x: Any, shape: Any) -> Any:
    dims = broadcast_dims([x.dims, new_shape(node.ints(shape))])
    return new_array(active().broadcast(x.read(), dims))


@lowers("Gather")
def gather(node: Lowering, x: Any, indices: Any, *, axis: int = 0) -> Any:
    fixed = node.constant(indices) if not indices.ndim else None
    return x[(slice(None),) * axis_of(axis, x.ndim) + (indices if fixed is None else int(fixed),)]


@lowers("Slice")
def slice_(node: Lowering, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    first, last, key = node.ints(starts), node.ints(ends), [slice(None)] * x.ndim
    for place, axis in enumerate(range(len(first)) if axes is None else node.value(axes).tolist()):
        key[axis] = slice(first[place], last[place], 1 if steps is None else int(node.value(steps)[place]))
    return x[tuple(key)]


@lowers("Range")
def range_(node: Lowering, start: Any, limit: Any, delta: Any) -> Any:
    return np.arange(*(node.ints(x)[0] for x in (start, limit, delta)), dtype=start.dtype)


@lowers("Split")
def split(
    node: Lowering, x: Any, given: Any = None, *, axis: int = 0, split: Any = None, num_outputs: int = 0
) -> Any:
    part = -(-x.shape[axis] // node.output_count)
    lengths = node.ints(given) if given is not None else split or [part] * node.output_count
    return tuple(np.split(x, [sum(lengths[:end]) for end in range(1, len(lengths))], axis))


@lowers("Flatten")
def flatten(node: Lowering, x: Any, *, axis: int = 1) -> Any:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@lowers("ConstantOfShape")
def constant_of_shape(node: Lowering, shape: Any, *, value: Any = None) -> Any:
    return np.full(node.ints(shape), np.float32(0) if value is None else value.ravel()[0])


@lowers("Tile")
def tile(node: Lowering, x: Any, repeats: Any) -> Any:
    return np.tile(x, node.ints(repeats))


@lowers("GatherND")
def gather_nd(node: Lowering, x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    if batch_dims:
        raise NoLowering("it has batch axes")
    return x[tuple(indices[..., place] for place in range(indices.shape[-1]))]


@lowers("Pad")
def pad(node: Lowering, x: Any, pads: Any, fill: Any = None, *, mode: str = "constant") -> Any:
    widths = node.ints(pads)
    extra = {} if fill is None else {"constant_values": fill}
    return np.pad(x, list(zip(widths[: x.ndim], widths[x.ndim :], strict=True)), mode, **extra)
