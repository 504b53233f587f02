"""Ops that make shapes, or give a tensor another."""

from __future__ import annotations

from typing import Any

from assay.onnx.ops.common import Lowering, axis_of, int_tensor, np
from assay.onnx.ops.table import lowers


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
    return np.where(np.ones(node.ints(shape), bool), x, x)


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
