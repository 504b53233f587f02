"""Where an op jumps, so that a rounding error in its input makes any difference in its result.

Noise alone would seldom land on the far side of a jump, and never on an exact equality. So a noisy run asks
whether the jump lies within a few times the noise that has reached the input.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from assay.check.program.layers import Layers, is_stored, searched, unsure
from assay.ir.dtypes import DType
from assay.ir.graph import Array, Op
from assay.ops import (
    FUNCTIONS,
    Bitcast,
    Convert,
    Elementwise,
    Nonzero,
    Ordering,
    Reduce,
    SearchSorted,
    TopK,
)
from assay.ops.reduction import widened

REACH = 4
_STEPS = ("floor", "ceil", "trunc", "rint", "sign")
_GUARDED = ("guarded_multiply", "guarded_divide")  # they jump at 0 if the other factor is not finite
# For each operand, the points at which a function jumps, has a pole or leaves its domain.
_EDGES: dict[str, tuple[tuple[int, ...], ...]] = {
    **dict.fromkeys(("sqrt", "log", "log2", "log10", "signbit", "heaviside"), ((0,),)),
    **dict.fromkeys(("arcsin", "arccos", "arctanh"), ((-1, 1),)),
    **dict.fromkeys(("divide", "copysign", "floor_divide", "remainder", "fmod"), ((), (0,))),
    "guarded_divide": ((), (0,)),
    "log1p": ((-1,),),
    "arccosh": ((1,),),
    "arctan2": ((0,), (0,)),
}
_GENTLE_ON_INTEGERS = ("add", "subtract", "multiply", "negative", "absolute", "maximum", "minimum", "where")


def is_inexact(x: Array) -> bool:
    return x.dtype.kind not in "biu"  # bfloat16 has the kind V


def computable(x: Array) -> Array:
    return x.astype(np.float32) if x.itemsize == 2 and is_inexact(x) else x


def distance(a: Array, b: Array) -> Array:
    """0 between equal infinities and between NaNs; infinite between those and anything else."""
    if not is_inexact(a):
        if a.dtype == bool:
            return np.asarray(a != b, np.float64)
        gap = np.asarray(np.maximum(a, b) - np.minimum(a, b))
        return gap.view(f"u{a.itemsize}").astype(np.float64)
    a, b = computable(a), computable(b)
    gap = np.asarray(np.abs(a - b))
    if np.isfinite(gap).all():
        return gap
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(gap), np.inf, gap))


def reach(value: Layers) -> Array:
    """How far from the reference compiled code may have taken each element."""
    return REACH * distance(value[0], value[1])


def is_lost(value: Layers) -> bool:
    """Whether some element may differ by more than rounding."""
    mask = np.asarray(value[2] if is_inexact(value[0]) else unsure(value))
    return is_stored(mask) and bool(mask.any())


def stretched(value: Layers, factor: float = REACH) -> Array:
    """The noisy layer, with `factor` times its noise."""
    if not is_inexact(value[0]) or value[0] is value[1]:
        return value[1]
    x, noisy = computable(value[0]), computable(value[1])
    far = x + factor * (noisy - x)
    return np.where(np.isfinite(far) & (noisy != x), far, noisy).astype(value[0].dtype)


def may_jump(op: Op, result: DType, is_loose: Sequence[bool]) -> bool:
    """Whether rounding in the inputs that are loose can make more than a small difference."""
    if result.kind not in "fc" or isinstance(op, Bitcast):
        return any(is_loose)
    name = op.function if isinstance(op, Elementwise) else ""
    if name in (*_STEPS, *_GUARDED, "tan", "power", "floor_divide", "remainder", "fmod"):
        return any(is_loose)
    return any(loose and points for loose, points in zip(is_loose, _EDGES.get(name, ()), strict=False))


def other_side(op: Op, values: Sequence[Layers], result: Array, upwards: Array) -> Array | None:
    """For comparisons and roundings to whole numbers: the result if each near tie went the other way."""
    x = values[0][0]
    name = op.function if isinstance(op, Elementwise) else ""
    if name and FUNCTIONS[name].gives_bool and len(values) == 2:
        both = reach(values[0]) + reach(values[1])
        return result ^ ((both > 0) & (distance(x, values[1][0]) <= both))
    if isinstance(op, Convert) and op.dtype.kind == "b":
        return result ^ _near(values[0], 0)
    if is_inexact(x) and (name in _STEPS or (isinstance(op, Convert) and op.dtype.is_integer)):
        step = np.where(upwards, 1, -1) * reach(values[0])
        one, other = (op.reference(np.asarray(computable(x) + s).astype(x.dtype)) for s in (step, -step))
        return np.where(step == 0, op.reference(values[0][1]), np.where(one != result, one, other))
    return None


def unspecified(op: Op, values: Sequence[Layers]) -> Any:
    """The elements of an elementwise result that may be anything."""
    x, noisy, _ = values[0]
    if isinstance(op, Bitcast):
        bits = f"V{x.itemsize}"
        return (x.view(bits) != noisy.view(bits)) | (x != x)
    if isinstance(op, Convert):
        if not is_inexact(x) or not op.dtype.is_integer:
            return False
        limits, x, margin = np.iinfo(op.dtype.numpy), np.real(x).astype(np.float64), reach(values[0])
        return ~((np.trunc(x - margin) >= float(limits.min)) & (x + margin < float(limits.max + 1)))
    assert isinstance(op, Elementwise)
    name, doubt = op.function, np.False_
    if not is_inexact(values[-1][0]):
        if name not in _GENTLE_ON_INTEGERS and x.dtype != bool and not FUNCTIONS[name].gives_bool:
            for value in values:
                doubt = doubt | (value[0] != value[1])
        return doubt
    for value, points in zip(values, _EDGES.get(name, ()), strict=False):
        for point in points:
            doubt = doubt | _near(value, point)
    x, y = computable(x), computable(values[-1][0])
    if name in ("signbit", "copysign"):
        return doubt | np.isnan(y)
    if name == "guarded_multiply":
        for value, other in zip(values, (y, x), strict=True):
            if not np.isfinite(other).all():
                doubt = doubt | (_near(value, 0) & ~np.isfinite(other))
    if name == "guarded_divide":
        return (doubt & ((x != 0) | (reach(values[0]) > 0))) | (_near(values[0], 0) & ~(np.abs(y) > 0))
    if name == "tan":
        return np.abs(np.cos(x)) < reach(values[0])
    if name == "power" and x.dtype.kind != "c":
        is_polynomial = (y >= 0) & (y == np.rint(y))
        return (_near(values[0], 0) & ~is_polynomial) | ((x <= 0) & (reach(values[1]) > 0))
    if name in ("floor_divide", "remainder", "fmod"):
        quotient = x.astype(np.float64) / y
        margin = (reach(values[0]) + np.abs(quotient) * reach(values[1])) / np.abs(y)
        moved = (reach(values[0]) > 0) | (reach(values[1]) > 0)
        return doubt | (moved & ~(np.abs(quotient - np.rint(quotient)) > margin))
    return doubt


def contested(op: Reduce, value: Layers) -> Any:
    """The results of an argmax or argmin that another element might have won."""
    margin, axis = reach(value), op.axes[0]
    if not is_inexact(value[0]):
        return (margin > 0).any(axis)
    x = computable(value[0]) if op.kind == "argmax" else -computable(value[0])
    rivals = x + margin >= (x - margin).max(axis, keepdims=True)
    return (rivals.sum(axis) > 1) & (rivals & (margin > 0)).any(axis)


def reordered(op: Ordering, value: Layers) -> Any:
    """The positions that an ordering gives, where they may be anything."""
    x, spoiled = value[0], value[2].any(-1, keepdims=True)
    if isinstance(op, Nonzero):
        changes = np.broadcast_to(unsure(value), x.shape)
        sure = np.count_nonzero(x & ~np.logical_or.accumulate(changes, -1), axis=-1, keepdims=True)
        return (np.arange(cast(int, op.count)) >= sure) & changes.any(-1, keepdims=True)
    margin = reach(value)
    if x.dtype.kind == "c" or not margin.any():
        return spoiled | margin.any(-1, keepdims=True)
    order = np.argsort(widened(x), kind="stable")
    x, margin = (np.take_along_axis(each, order, -1) for each in (_ranked(x), margin))
    highest, lowest = _bounds(x + margin, x - margin)
    # Two neighbours that are both free of noise keep their order, even if they are equal.
    up, down = _bounds(np.where(margin > 0, x + margin, -np.inf), np.where(margin > 0, x - margin, np.inf))
    swaps = (up[..., :-1] >= lowest[..., 1:]) & (up[..., :-1] > -np.inf)
    swaps |= (highest[..., :-1] >= down[..., 1:]) & (down[..., 1:] < np.inf)
    doubt = np.zeros(x.shape, bool)
    doubt[..., :-1] |= swaps
    doubt[..., 1:] |= swaps
    return spoiled | (doubt[..., ::-1][..., : cast(int, op.count)] if isinstance(op, TopK) else doubt)


def other_place(op: SearchSorted, table: Layers, value: Layers, result: Array) -> tuple[Array, Any]:
    """The result if each near tie went the other way, and where it may be anything."""

    def of_row(mask: Array) -> Array:
        return mask.any(-1).reshape(mask.shape[:-1] + (1,) * (result.ndim - mask.ndim + 1))

    margin, doubt, x = reach(value), value[2], value[0].astype(np.float64)
    is_moved, highest, lowest = margin > 0, table[0], table[0]
    if table[0] is not table[1] or is_stored(table[2]):
        table_margin = reach(table)
        doubt, is_moved = doubt | of_row(table[2]), is_moved | of_row(table_margin > 0)
        entries = table[0].astype(np.float64)
        highest, lowest = _bounds(entries + table_margin, entries - table_margin)
    if table[0].dtype.kind not in "fV":
        return result, doubt | is_moved
    first = searched(op, highest, np.asarray(x - margin).astype(highest.dtype))
    last = searched(op, lowest, np.asarray(x + margin).astype(lowest.dtype))
    return np.where(is_moved, np.where(result - first > last - result, first, last), result), doubt


def _ranked(x: Array) -> Array:
    x = x.astype(np.float64)
    return np.where(np.isnan(x), np.inf, x)


def _bounds(upper: Array, lower: Array) -> tuple[Array, Array]:
    """The most that any element up to each place may be, and the least of those from there on."""
    return np.maximum.accumulate(upper, -1), np.fmin.accumulate(lower[..., ::-1], -1)[..., ::-1]


def _near(value: Layers, point: int) -> Any:
    x, noisy, margin = computable(value[0]), computable(value[1]), reach(value)
    near = (margin > 0) & (distance(x, np.array(point).astype(x.dtype)) <= margin)
    return near | ((x == 0) & (np.signbit(x) != np.signbit(noisy))) if x.dtype.kind == "f" else near
