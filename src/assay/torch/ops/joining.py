"""Ops that join, repeat, turn and pad."""

from __future__ import annotations

from typing import Any

from assay.lowering.padding import added_widths, after_cuts
from assay.torch.ops.common import Lowering, aten, axis_of, np
from assay.torch.ops.moving import shaped, zeros
from assay.torch.ops.promotion import cast, fitted
from assay.torch.ops.scattering import scattered
from assay.torch.ops.table import lowers
from assay.tracing.arrays.arguments import new_shape
from assay.tracing.arrays.axes import tiled
from assay.tracing.arrays.state import NoLowering

_MODES = {
    getattr(aten, f"{name}_pad{rank}d{suffix}").default: mode
    for name, mode in (("reflection", "reflect"), ("replication", "edge"))
    for rank in (1, 2, 3)
    for suffix in ("", "_backward")
}
_BACKWARD = [op for op in _MODES if "backward" in op.name()]


@lowers(aten.cat.default)
def _cat(node: Lowering, tensors: list[Any], dim: int = 0) -> Any:
    # An empty row may stand among tensors of any rank.
    parts = [cast(x, node.dtype) for x in tensors if x.dims != (0,)]
    return np.concatenate(parts, dim) if parts else tensors[0]


@lowers(aten.stack.default)
def _stack(node: Lowering, tensors: list[Any], dim: int = 0) -> Any:
    return np.stack([cast(x, node.dtype) for x in tensors], dim)


@lowers(aten.repeat.default)
def _repeat(node: Lowering, x: Any, repeats: list[Any]) -> Any:
    return tiled(x, new_shape(repeats))


@lowers(aten.flip)
def _flip(node: Lowering, x: Any, dims: list[int]) -> Any:
    return np.flip(x, tuple(dims)) if x.ndim else x


@lowers(aten.roll)
def _roll(node: Lowering, x: Any, shifts: list[Any], dims: Any = ()) -> Any:
    if 0 in x.dims or not x.ndim:
        return x
    return np.roll(x, tuple(shifts), tuple(dims)) if dims else np.roll(x, *shifts)


@lowers(aten.tril, aten.triu)
def _triangle(node: Lowering, x: Any, diagonal: Any = 0) -> Any:
    above = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return np.where(above <= diagonal if node.op is aten.tril.default else above >= diagonal, x, zeros((), x))


def _widths(padding: list[Any], rank: int) -> list[tuple[Any, Any]]:
    """PyTorch starts at the last axis."""
    pairs = list(zip(padding[::2], padding[1::2], strict=True))
    return [(0, 0)] * (rank - len(pairs)) + pairs[::-1]


@lowers(aten.constant_pad_nd)
def _constant_pad(node: Lowering, x: Any, pad: list[Any], value: Any = 0) -> Any:
    widths = _widths(pad, x.ndim)
    x = after_cuts(x, widths)
    if all(type(n) is int and n <= 0 for n in pad):
        return x
    return np.pad(x, added_widths(widths), constant_values=fitted(value, x.dtype))


def _continued(x: Any, widths: list[tuple[Any, Any]], mode: str) -> Any:
    """A reflection may reach into what the other end loses."""
    if mode == "reflect" and any(
        n >= size for pair, size in zip(widths, x.shape, strict=True) for n in pair if n
    ):
        raise NoLowering("the padding is wider than the tensor")
    return after_cuts(np.pad(x, added_widths(widths), mode), widths)


@lowers(*(op for op in _MODES if op not in _BACKWARD))
def _pad(node: Lowering, x: Any, padding: list[Any]) -> Any:
    return _continued(x, _widths(padding, x.ndim), _MODES[node.op])


@lowers(*_BACKWARD)
def _pad_backward(node: Lowering, grad: Any, x: Any, padding: list[Any]) -> Any:
    for place, pair in enumerate(zip(padding[::2], padding[1::2], strict=True)):
        axis = axis_of(-1 - place, x.ndim)
        sources = _continued(np.arange(x.shape[axis]), [pair], _MODES[node.op])
        rows = np.moveaxis(grad, axis, 0)
        base, places = zeros((x.dims[axis], *rows.dims[1:]), grad), shaped(sources, rows.dims[:1])
        grad = np.moveaxis(scattered("sum", base, rows, [places.read()]), 0, axis)
    return grad
