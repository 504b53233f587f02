"""`interpolate`, an axis at a time. Its gradients only gather."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from assay.lowering.sampling import cubic_weights, made_now
from assay.torch.interpolating import UPSAMPLE, UPSAMPLE_BACKWARD
from assay.torch.ops.common import Lowering, aten, np, widened
from assay.torch.ops.table import lowers
from assay.tracing.arrays import concrete, is_traced
from assay.tracing.arrays.state import NoLowering
from assay.tracing.arrays.taking import taken
from assay.tracing.arrays.traced_array import new_array

_REACHES = {"linear": 1, "cubic": 2, "lanczos": 3}  # of each filter, to either side
_MOST_WRITTEN_OUT = 12  # taps; more are summed in a loop

_NAMES = [
    *(f"upsample_nearest{rank}d" for rank in (1, 2, 3)),
    *(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)),
    *(f"upsample_{mode}" for mode in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")),
    *(f"_upsample_{mode}2d_aa" for mode in ("bilinear", "bicubic", "lanczos")),
]


class _Axis(NamedTuple):
    """The sizes are traced numbers if they differ between calls."""

    place: int
    length: Any  # of the input
    size: Any  # of the result
    factor: float | None  # if the user gave one
    mode: str
    aligns_corners: bool
    antialiases: bool

    @property
    def repeats(self) -> int:
        """How often each element is repeated, if that is all there is to do. Otherwise 0."""
        is_fixed = not is_traced(self.length) and not is_traced(self.size)
        factor = self.factor or (self.size / self.length if is_fixed else 0)
        if self.mode in ("nearest", "exact") and factor in (1, 2, 4, 8):  # so the step is not rounded
            return int(factor) if self.size == self.length * int(factor) else 0
        return int((self.mode == "linear" or self.antialiases) and is_fixed and self.size == self.length)

    def step(self, dtype: Any) -> Any:
        """The distance in the input between two neighbours of the result, rounded as PyTorch does."""
        length, size = (np.asarray(n).astype(dtype) for n in (self.length, self.size))
        if self.aligns_corners:
            return np.where(size > 1, (length - 1) / (size - 1), 0)
        if self.factor is None:
            return length / size
        is_copy = (length == size) & (self.mode == "linear" or self.antialiases)
        return np.where(is_copy, 1, np.asarray(1 / self.factor, dtype))

    def most_spanned(self, width: Any, is_of_result: bool) -> Any:
        """At most how many elements of the result `width` elements of the input span, or the reverse."""
        if self.factor is not None and not self.aligns_corners:
            return math.ceil(width * (self.factor if is_of_result else 1 / self.factor))
        more, fewer = (self.size, self.length) if is_of_result else (self.length, self.size)
        if self.aligns_corners:
            more, fewer = more - 1, fewer - 1
        return width * (more + 1) if fewer == 0 else (width * more + fewer - 1) // fewer

    def along(self, table: Any, x: Any) -> Any:
        return made_now(table).reshape(*table.shape, *[1] * (x.ndim - self.place - 1))


def _axes(name: str, shape: Any, size: Any, options: tuple[Any, ...]) -> Iterator[_Axis]:
    mode = re.findall("nearest|exact|linear|cubic|lanczos", name)[-1]
    aligns, *factors = (False, *options) if mode in ("nearest", "exact") else options
    for place, (length, count) in enumerate(zip(shape[2:], size, strict=True)):
        factor = concrete(factors[place]) if place < len(factors) else None
        if length < 1 or count < 1:
            raise ValueError("a spatial axis is empty")
        yield _Axis(
            place + 2, length, count, factor if factor and factor > 0 else None, mode, aligns, "_aa" in name
        )


def _table(axis: _Axis, dtype: Any) -> tuple[Any, Any]:
    """A row for each element of the result: the positions that it reads, in order, and their weights."""
    index, last = np.arange(axis.size).astype(dtype)[:, None], axis.length - 1
    if axis.mode in ("nearest", "exact"):
        if axis.mode == "nearest" and (axis.factor or 0) % 1 and axis.size in (axis.length, 2 * axis.length):
            raise NoLowering("PyTorch's kernels differ on whether such a scale factor counts")
        at = (index.astype(np.float32) + 0.5 * (axis.mode == "exact")) * axis.step(np.float32)
        return np.minimum(at.astype(np.int64), last), np.ones_like(index)
    step, reach = axis.step(dtype), _REACHES[axis.mode]
    if axis.antialiases:
        return _wide_table(axis, step * (index + 0.5), np.maximum(step, 1))
    # Rounded once, as by PyTorch's fused multiply-add.
    at = (
        step * index if axis.aligns_corners else (step * (index.astype(np.float64) + 0.5) - 0.5).astype(dtype)
    )
    at = np.maximum(at, 0) if axis.mode == "linear" else at
    below, taps = np.minimum(np.floor(at), last), np.arange(2 * reach) + (1 - reach)
    distance = abs(np.minimum(at - below, 1) - taps.astype(dtype))
    weights = 1 - distance if axis.mode == "linear" else cubic_weights(distance, -0.75)
    return np.clip(below.astype(np.int64) + taps, 0, last), weights


def _wide_table(axis: _Axis, centres: Any, stretch: Any) -> tuple[Any, Any]:
    """The filter is stretched over all the elements that become one."""
    reach = _REACHES[axis.mode]
    first = np.maximum((centres - stretch * reach + 0.5).astype(np.int64), 0)
    end = np.minimum((centres + stretch * reach + 0.5).astype(np.int64), axis.length)
    positions = first + np.arange(max(axis.most_spanned(2 * reach, False), 2 * reach) + 1)
    distance = abs(positions.astype(centres.dtype) - centres + 0.5) / stretch
    if axis.mode == "lanczos":
        weights = np.sinc(distance) * np.sinc(distance / reach)
    else:
        weights = 1 - distance if axis.mode == "linear" else cubic_weights(distance, -0.5)
    weights = np.where((positions < end) & (distance < reach), weights, 0)
    total = weights.sum(axis=1, keepdims=True)
    return np.minimum(positions, end - 1), weights / np.where(total == 0, 1, total)


def _read(x: Any, axis: _Axis, positions: Any) -> Any:
    return new_array(taken(x.read(), made_now(positions).read(), axis.place))


def _weighted(x: Any, axis: _Axis, positions: Any, weights: Any, counts: Any = None) -> Any:
    """`counts` tells which taps do, so that a NaN spreads no further than in PyTorch."""

    def term(taps: Any) -> Any:
        product = _read(x, axis, positions[:, taps]) * axis.along(weights[:, taps], x)
        return product if counts is None else np.where(axis.along(counts[:, taps], x), product, 0)

    if is_traced(positions.shape[1]) or positions.shape[1] > _MOST_WRITTEN_OUT:
        return term(slice(None)).sum(axis=axis.place + 1)
    first, *others = map(term, range(positions.shape[1]))
    return sum(others, first)


@lowers(*(getattr(aten, name).default for name in _NAMES))
def _aten_upsample(node: Lowering, x: Any, size: list[Any], *options: Any) -> Any:
    return _upsample(node, x, size, node.op.name(), (), options)


@lowers(*(getattr(aten, f"{name}_backward").default for name in _NAMES))
def _aten_upsample_backward(node: Lowering, g: Any, size: list[Any], shape: list[Any], *options: Any) -> Any:
    return _upsample_backward(node, g, shape, node.op.name(), (), options)


@lowers(UPSAMPLE)
def _upsample(node: Lowering, x: Any, size: list[Any], name: str, aligns: Any, factors: Any) -> Any:
    for axis in reversed(list(_axes(name, x.shape, size, (*aligns, *factors)))):
        if axis.repeats:
            x = np.repeat(x, axis.repeats, axis.place)
        elif axis.mode in ("nearest", "exact"):
            x = _read(x, axis, _table(axis, np.float32)[0][:, 0])
        elif x.element.is_float:
            x = _weighted(widened(x), axis, *_table(axis, widened(x).dtype))
        else:
            raise NoLowering("it has no lowering for integers")
    return x


@lowers(UPSAMPLE_BACKWARD)
def _upsample_backward(node: Lowering, g: Any, shape: list[Any], name: str, aligns: Any, factors: Any) -> Any:
    g = widened(g)
    for axis in _axes(name, shape, g.shape[2:], (*aligns, *factors)):
        if axis.repeats:
            before, after = g.shape[: axis.place], g.shape[axis.place + 1 :]
            g = g.reshape(*before, axis.length, axis.repeats, *after).sum(axis=axis.place + 1)
        else:
            g = _weighted(g, axis, *_transposed(axis, *_table(axis, g.dtype)))
    return g


def _transposed(axis: _Axis, positions: Any, weights: Any) -> tuple[Any, Any, Any]:
    """A row for each element of the input: a run of the result's that holds all its readers."""
    if axis.factor is not None and axis.size > axis.length * axis.factor + 1:
        raise NoLowering("its size does not follow from its scale factor")
    own = np.arange(axis.length)
    first = made_now(np.searchsorted(positions[:, -1], own))
    if is_traced(axis.length) or is_traced(axis.size):
        longest = axis.most_spanned(positions.shape[1], True) + 2
    else:
        longest = max(int((np.searchsorted(positions[:, 0], own, "right") - first).max()), 1)
    readers = first[:, None] + np.arange(longest)
    reads = np.take(positions, readers, axis=0, mode="clip") == own[:, None, None]
    shares = np.where(reads, np.take(weights, readers, axis=0, mode="clip"), 0).sum(axis=2)
    return readers, shares, reads.any(axis=2) & (readers < axis.size)
