"""Scaled dot-product attention, from ordinary ops, in which fusion finds its kernel."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy

from assay.ir.graph import Array
from assay.nn.calls import flag, float_type, named, new_call, promoted, real_array
from assay.nn.composites import softmax
from assay.tracing.arrays import numpy_proxy, traceable
from assay.tracing.control.loops import scan
from assay.tracing.transforms import custom_gradient, grad

np: Any = numpy_proxy

# With more scores than this for a head, a gradient recomputes them, for so many queries at a time.
_MOST_KEPT_SCORES, _QUERIES_AT_ONCE = 1 << 20, 128


@traceable
def attention(
    q: Any, k: Any, v: Any, *, mask: Any = None, causal: bool = False, scale: float | None = None
) -> Array:
    """`softmax(q @ k.mT * scale + mask) @ v`, for arrays of the shape [..., heads, length, size].

    A bool `mask` is True where a query attends to a key; a float one is added. With `causal`, query i attends
    to the keys up to i. A query that attends to no key gives zeros. `k` and `v` may have fewer heads than
    `q`: each then serves a run of its heads. The default `scale` is `1 / sqrt(size)`.
    """
    with named("attention"):
        q, k, v, causal = real_array(q, "q"), real_array(k, "k"), real_array(v, "v"), flag(causal, "causal")
        mask = None if mask is None else real_array(mask, "mask")
        leading, groups = _checked(q, k, v, mask)
        if scale is not None and real_array(scale, "scale").ndim:
            raise TypeError("scale must be one number")
        dtype, shape = float_type(promoted(q, k, v)), (*leading, q.shape[-2], v.shape[-1])
        if k.shape[-2] == 0:
            return np.zeros(shape, dtype.numpy)  # type: ignore[no-any-return]
        inner = numpy.float32 if dtype.is_half else dtype.numpy
        q, k, v = (x.astype(inner, copy=False) for x in (q, k, v))
        if mask is not None and mask.dtype != bool:
            mask = mask.astype(inner, copy=False)
        if mask is not None and mask.ndim < 2:
            mask = mask.reshape((1,) * (2 - mask.ndim) + mask.shape)
        if groups is not None:
            q, k, v, mask = (_grouped(x, q.shape[-3], groups) for x in (q, k, v, mask))
        if scale is None:
            scale = 1.0 if q.shape[-1] == 0 else 1 / np.sqrt(q.shape[-1])
        factor = np.asarray(scale).astype(inner)

        is_differentiated = new_call().is_differentiated
        if is_differentiated and not keeps_scores(q, k):
            arrays = q, k, v, factor, *([] if mask is None else [mask])
            result = custom_gradient(functools.partial(_recomputing, causal))(*arrays)
        else:
            result = _attend(
                q, k, v, factor, mask, rows=_rows(q, causal), is_differentiated=is_differentiated
            )
        return result.reshape(shape).astype(dtype.numpy, copy=False)  # type: ignore[no-any-return]


def keeps_scores(q: Any, k: Any) -> bool:
    """Whether a gradient may hold all the scores at once."""
    return bool(q.shape[-2] * k.shape[-2] <= _MOST_KEPT_SCORES)


def _checked(q: Any, k: Any, v: Any, mask: Any) -> tuple[tuple[Any, ...], Any]:
    """The result's leading axes, and the number of groups of heads, if there are groups."""

    def mismatch(problem: str) -> ValueError:
        shapes = ", ".join(f"{name} {_plain(x.shape)}" for name, x in zip("qkv", (q, k, v), strict=True))
        return ValueError(f"{problem}; the shapes are {shapes}, each [..., heads, length, size]")

    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise mismatch("q, k and v each need a length and a size")
    if q.shape[-1] != k.shape[-1]:
        raise mismatch("q and k must have the same size")
    if k.shape[-2] != v.shape[-2]:
        raise mismatch("k and v must have the same length")
    shared, groups = _broadcast(k.shape[:-2], v.shape[:-2]), None
    if shared is None:
        raise mismatch("the heads and leading axes of k and v don't broadcast")
    if shared and q.ndim > 2 and _broadcast(q.shape[-3:-2], shared[-1:]) is None:
        if shared[-1] == 0 or q.shape[-3] % shared[-1] != 0:
            raise mismatch("the heads of q must be a multiple of those of k and v")
        shared, groups = (*shared[:-1], 1), shared[-1]
    leading = _broadcast(q.shape[:-2], shared)
    if leading is None:
        raise mismatch("the leading axes of q, k and v don't broadcast")
    if mask is not None:
        if mask.dtype.kind in "iu":
            raise TypeError(f"mask must hold bools or floats, not {mask.dtype}; `mask != 0` gives bools")
        scores = (*leading, q.shape[-2], k.shape[-2])
        pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
        if mask.ndim > len(scores) or not all(own == wanted or own == 1 for own, wanted in pairs):
            raise ValueError(
                f"a mask of shape {_plain(mask.shape)} does not broadcast to {_plain(scores)}, "
                "which is [..., heads, queries, keys]"
            )
    return leading, groups


def _plain(shape: tuple[Any, ...]) -> tuple[int, ...]:
    return tuple(map(int, shape))


def _broadcast(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...] | None:
    pairs = list(zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True))
    fits = all(x == y or x == 1 or y == 1 for x, y in pairs)
    return tuple(y if x == 1 else x for x, y in pairs) if fits else None


def _grouped(x: Any, heads: Any, groups: Any) -> Any:
    """With an axis for the groups, and one for the heads in each."""
    if x is None or x.ndim < 3:
        return x
    if x.shape[-3] != heads:
        return x[..., None, :, :]
    return x.reshape(*x.shape[:-3], groups, heads // groups, *x.shape[-2:])


def _rows(q: Any, causal: bool) -> Any:
    return np.arange(q.shape[-2]) if causal else None


def _attend(
    q: Any, k: Any, v: Any, scale: Any, mask: Any = None, *, rows: Any, is_differentiated: bool
) -> Any:
    """`rows` are the positions of the queries, if attention is causal."""
    scores = q @ k.swapaxes(-1, -2) * scale
    if mask is not None:
        scores = np.where(mask, scores, -math.inf) if mask.dtype == bool else scores + mask
    if rows is not None:
        scores = np.where(np.arange(k.shape[-2]) <= rows[:, None], scores, -math.inf)
    if mask is None:
        return softmax(scores) @ v
    is_open = mask if mask.dtype == bool else mask != -math.inf
    attends = is_open.any(axis=-1, keepdims=True)
    if rows is not None:
        attends = attends & (is_open.argmax(axis=-1)[..., None] <= rows[:, None])
    if is_differentiated:  # a row of NaN would reach the gradient of every value
        scores = np.where(attends, scores, 0)
    return np.where(attends, softmax(scores) @ v, 0)


def _recomputing(causal: bool, q: Any, k: Any, v: Any, scale: Any, mask: Any = None) -> Any:
    """The result, and a function for its gradients that keeps no more than a block of scores."""
    length, is_learnt = q.shape[-2], mask is not None and mask.dtype != bool
    has_rows = mask is not None and mask.shape[-2] != 1

    def backward(g: Any) -> tuple[Any, ...]:
        def block(totals: tuple[Any, ...], wanted: Any) -> Any:
            rows = np.minimum(wanted, length - 1)
            weights = np.where(wanted[:, None] < length, g[..., rows, :], 0)

            def weighted(*arrays: Any) -> Any:
                attended = _attend(*arrays, rows=rows if causal else None, is_differentiated=True)
                return (attended * weights).sum()

            arrays = q[..., rows, :], k, v, scale, mask[..., rows, :] if has_rows else mask
            of_q, *shared = grad(weighted, tuple(range(4 + is_learnt)))(*arrays)
            return tuple(map(np.add, totals, shared[:3])), (of_q, *shared[3:])

        count = (length + _QUERIES_AT_ONCE - 1) // _QUERIES_AT_ONCE
        blocks = np.arange(count)[:, None] * _QUERIES_AT_ONCE + np.arange(_QUERIES_AT_ONCE)
        totals, (of_q, *of_mask) = scan(block, tuple(map(np.zeros_like, (k, v, scale))), blocks)
        if is_learnt:
            of_mask = [joined(of_mask[0]) if has_rows else of_mask[0].sum(axis=0)]
        return joined(of_q), *totals, *(of_mask or ([] if mask is None else [None]))

    def joined(stack: Any) -> Any:
        x = np.moveaxis(stack, 0, -3)
        return x.reshape(*x.shape[:-3], x.shape[-3] * _QUERIES_AT_ONCE, x.shape[-1])[..., :length, :]

    return _attend(q, k, v, scale, mask, rows=_rows(q, causal), is_differentiated=False), backward
