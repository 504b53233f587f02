"""Runs ops twice: as the reference does, and with errors of the size that compiled code may make."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from assay.check.floats import ELEMENTARY, EXTREMES, format_of
from assay.check.program import ties
from assay.check.program.convolutions import magnitudes, tiled_axes
from assay.check.program.layers import Layers, ScanEnd, is_stored, reference, scattered, three_layers, unsure
from assay.check.program.shaking import Shaker
from assay.check.program.slack import ARITHMETIC, EXACT_ON_WHOLE_NUMBERS
from assay.check.program.ties import computable, distance, is_inexact
from assay.ir.graph import Array, Op
from assay.ops import (
    Argsort,
    Conv,
    Convert,
    Elementwise,
    Gather,
    Matmul,
    Ordering,
    Reduce,
    Scan,
    Scatter,
    SearchSorted,
    Sort,
)

APPETITE = 16  # memory for one op, in multiples of an operand
DEEPEST_CHAIN = 512  # terms that a compiled matmul adds in a row
_TILE_UNITS = 16  # roundings of the largest terms nearby, for each axis that Winograd's method may take


class NoisyRun(Shaker):
    """An `Apply` that gives three layers."""

    def __call__(self, op: Op, values: Sequence[Layers], number: int) -> Layers:
        self._number = number
        clean = all(len(value) == 1 for value in values)
        makes_floats = isinstance(op, Convert) and op.dtype.kind in "fc"
        is_exact = isinstance(op, Gather | SearchSorted | Ordering)
        if clean and not makes_floats and (is_exact or not any(is_inexact(value[0]) for value in values)):
            return reference(op, values, number)
        values = [three_layers(value) for value in values]
        if isinstance(op, Matmul):
            result, noisy, doubt = self._matmul(op, *values)
        elif isinstance(op, Conv):
            result, noisy, doubt = self._conv(op, *values)
        elif isinstance(op, Reduce | Scan):
            result, noisy, doubt = self._fold(op, values[0])
        elif isinstance(op, Scatter):
            result, noisy, doubt = self._scatter(op, *values)
        elif isinstance(op, Sort):
            result, noisy, doubt = self._sort(op, values[0])
        elif is_exact:
            result, noisy, doubt = _picked(op, *values)
        else:
            result, noisy, doubt = self._map(op, values, clean)
        result, noisy = np.asarray(result), np.asarray(noisy)
        if is_inexact(result) and not (np.isfinite(result).all() and np.isfinite(noisy).all()):
            doubt = doubt | np.isinf(distance(result, noisy))
            if result.dtype.kind == "c":
                doubt = doubt | ~np.isfinite(result)
        return result, noisy, np.broadcast_to(doubt, result.shape)

    def _map(self, op: Op, values: Sequence[Layers], clean: bool) -> tuple[Any, Any, Any]:
        inputs, shaken, doubts = zip(*values, strict=True)
        name = op.function if isinstance(op, Elementwise) else ""
        dtype = inputs[-1].dtype
        carried = doubts[0] | np.where(*inputs[:1], *doubts[1:]) if name == "where" else _any_of(doubts)
        doubt = carried | ties.unspecified(op, values)
        if name in ELEMENTARY and dtype.kind in "fV":
            precise = _precisely(name, inputs)
            result, noisy = precise.astype(dtype), precise if clean else _precisely(name, shaken)
            scale = np.abs(noisy)
            if name.startswith("logaddexp"):  # the larger operand and the logarithm may cancel
                scale = scale + np.abs(np.maximum(*shaken).astype(noisy.dtype))
            return result, self._shake(result, noisy, scale, 6, noisy != 0), doubt
        result = np.asarray(op.reference(*inputs))
        noisy = result if clean else np.asarray(op.reference(*shaken))
        if isinstance(op, Convert) and is_inexact(result):
            if clean and result.itemsize > 2:  # only the way down to 16 bits may round twice
                return result, noisy, doubt
            rounds: Any = (noisy.astype(dtype) != shaken[0]) if result.dtype.kind != "c" else np.True_
            if result.itemsize < dtype.itemsize:
                rounds = rounds | (inputs[0] != shaken[0])
            return result, self._shake(result, noisy, np.abs(computable(noisy)) * rounds, 2, rounds), doubt
        if is_inexact(result) and (name in ARITHMETIC or name in ELEMENTARY):
            return result, *self._arithmetic(name, shaken, result, noisy, doubt)
        if name in EXTREMES and is_inexact(result):
            return result, self._either_zero(noisy, (shaken[0] == 0) & (shaken[1] == 0)), doubt
        if not clean and (flipped := ties.other_side(op, values, result, self._draw(result) > 0)) is not None:
            # Flips in both directions could cancel in a sum, so most runs take only some.
            noisy = flipped if self._run % 4 == 0 else np.where(self._draw(result, 1) > 0, flipped, result)
        return result, noisy, doubt

    def _arithmetic(
        self, name: str, inputs: Sequence[Array], result: Array, noisy: Array, doubt: Any
    ) -> tuple[Array, Any]:
        scale, underflows = np.abs(computable(noisy)), noisy != 0
        if name in ("multiply", "guarded_multiply", "multiply_add"):
            a, b = map(computable, inputs[:2])
            product = np.abs(a * b) if name == "multiply_add" else scale
            scale, underflows = np.maximum(scale, product), (a != 0) & (b != 0)
            if not np.isfinite(product).all():  # a fused multiply-add does not overflow here
                doubt = doubt | (np.isinf(product) & np.isfinite(a) & np.isfinite(b))
        if name in EXACT_ON_WHOLE_NUMBERS and all(map(all_whole, inputs)):
            scale, underflows = scale * (scale * format_of(result.dtype).roundoff >= 1), False
        return self._shake(result, noisy, scale, 8 if result.dtype.kind == "c" else 2, underflows), doubt

    def _fold(self, op: Reduce | Scan, value: Layers) -> tuple[Any, Any, Any]:
        def over(kind: str, array: Array) -> Any:
            if isinstance(op, ScanEnd):  # only the reference itself must add in sequence
                return np.expand_dims(Reduce(kind, (op.axis,)).reference(array), op.axis)
            return replace(op, kind=kind).reference(np.asarray(array))

        x, shaken, carried = value
        result = np.asarray(op.reference(x))
        doubt: Any = over("max", carried) if is_stored(carried) and carried.any() else np.False_
        if isinstance(op, Reduce) and op.kind.startswith("arg"):
            return result, result, doubt | ties.contested(op, value)
        if x.dtype == bool:
            deciding = x if op.kind in ("sum", "max") else ~x
            return result, result, doubt | (over("max", x != shaken) & ~over("max", deciding & (x == shaken)))
        if not is_inexact(x):
            return result, op.reference(shaken), doubt | (op.kind == "prod" and over("max", x != shaken))
        if op.kind in ("max", "min"):
            return result, self._either_zero(np.asarray(op.reference(shaken)), True), doubt
        # NumPy sums down a column in sequence, so the reference may be the less accurate side.
        precise, limits = np.asarray(over(op.kind, _wide(shaken))), format_of(x.dtype)
        terms: Any = max(x.size // max(result.size, 1), 1)
        if type(op) is Scan:
            terms = np.arange(1, x.shape[op.axis] + 1).reshape(-1, *[1] * (x.ndim - 1 - op.axis))
        if op.kind == "prod":
            logs = np.log(np.abs(shaken).astype(np.float64))
            logs = np.where(np.isfinite(logs), logs, 0)
            doubt = doubt | (over("sum", np.maximum(logs, 0)) > math.log(limits.largest) - 1)
            doubt = doubt | (over("sum", np.minimum(logs, 0)) < math.log(limits.least_normal) + 1)
            scale, units = np.abs(precise), 2 + terms / 4
        else:
            scale = over("sum", np.abs(shaken))
            if not np.all(scale < limits.largest / 2):  # whether a partial sum overflows depends on the order
                doubt = doubt | (over("sum", np.abs(_finite(shaken))) >= limits.largest / 2)
            chain = np.minimum(terms, 64) + 8 * np.log2(terms)
            units = 2 + chain / 16 + (np.sqrt(terms) if isinstance(op, Scan) else 0)
        if all_whole(shaken):
            scale = scale * (scale * limits.roundoff >= 1)
        noisy = self._shake(result, precise, scale, units, False)
        if op.kind == "sum":
            noisy = self._maybe_zero(noisy, precise, scale * (units * limits.roundoff))
        return result, self._either_zero(noisy, True), doubt

    def _matmul(self, op: Matmul, left: Layers, right: Layers) -> tuple[Any, Any, Any]:
        result, a, b = op.reference(left[0], right[0]), left[1], right[1]
        noisy = result if a is left[0] and b is right[0] else op.reference(a, b)
        doubt: Any = np.False_
        for side, axis in ((left, -1), (right, -2)):
            if is_stored(side[2]):
                doubt = doubt | side[2].any(axis, keepdims=True)
        if not is_inexact(result):
            return result, noisy, doubt
        if (depth := a.shape[-1]) > DEEPEST_CHAIN:  # a BLAS may add all terms in a row, and be less accurate
            cuts = (slice(start, start + DEEPEST_CHAIN) for start in range(0, depth, DEEPEST_CHAIN))
            noisy = sum(_wide(op.reference(a[..., cut], b[..., cut, :])) for cut in cuts)
        scale, limits = np.abs(a) @ np.abs(b), format_of(result.dtype)
        if not np.all(scale < limits.largest / 2):
            doubt = doubt | (np.abs(_finite(a)) @ np.abs(_finite(b)) >= limits.largest / 2)
        underflows: Any = False
        if all_whole(a) and all_whole(b):
            scale = scale * (scale * limits.roundoff >= 1)
        elif (scale < limits.least_normal).any():
            underflows = (a != 0).astype(np.float32) @ (b != 0).astype(np.float32) > 0
        noisy = self._shake(result, noisy, scale, 2 + min(depth, DEEPEST_CHAIN) / 16, underflows)
        return result, self._either_zero(noisy, True), doubt

    def _conv(self, op: Conv, image: Layers, weights: Layers) -> tuple[Any, Any, Any]:
        def reached(*masks: Array) -> Array:
            return magnitudes(op, *(mask.astype(np.float32) for mask in masks)) > 0

        result, x, w = op.reference(image[0], weights[0]), image[1], weights[1]
        noisy = result if x is image[0] and w is weights[0] else op.reference(x, w)
        doubt: Any = np.False_
        if is_stored(image[2]) and image[2].any():
            doubt = reached(image[2], np.ones_like(w))
        if is_stored(weights[2]):
            doubt = doubt | weights[2].any(tuple(range(w.ndim - 1)))
        if not is_inexact(result):
            return result, noisy, doubt
        tiled, limits = len(tiled_axes(op, w.shape)), format_of(result.dtype)
        scale = magnitudes(op, np.abs(x), np.abs(w))
        largest = limits.largest / (2 * _TILE_UNITS**tiled)  # a tile's transforms magnify what they mix
        if not np.all(scale < largest) or not np.isfinite(w).all():
            # A tile spreads an infinity as NaN, and an infinite weight may or may not meet the padding.
            spread = scale if tiled else magnitudes(op, np.abs(_finite(x)), np.abs(_finite(w)))
            doubt = doubt | ~(spread < largest) | ~np.isfinite(w).all(tuple(range(w.ndim - 1)))
        underflows: Any = False
        if not tiled and all_whole(x) and all_whole(w):
            scale = scale * (scale * limits.roundoff >= 1)
        elif (scale < limits.least_normal).any():
            underflows = reached(x != 0, w != 0)
        depth = math.prod(w.shape[:-1])
        units = 2 + max(min(depth, DEEPEST_CHAIN) / 16, _TILE_UNITS * tiled)
        return result, self._either_zero(self._shake(result, noisy, scale, units, underflows), True), doubt

    def _sort(self, op: Sort, value: Layers) -> tuple[Any, Any, Any]:
        result, noisy = op.reference(value[0]), op.reference(value[1])
        if is_inexact(result):
            # Among close values the noise evens out, where real errors need not. So it is drawn anew.
            own = np.take_along_axis(distance(*value[:2]), Argsort().reference(value[0]), -1)
            step = np.maximum(own, distance(result, noisy)) * np.sign(self._draw(result))
            noisy = np.where(np.isfinite(step) & (step != 0), computable(result) + step, noisy).astype(
                result.dtype
            )
        return result, noisy, value[2].any(-1, keepdims=True)

    def _scatter(self, op: Scatter, base: Layers, updates: Layers, *indices: Layers) -> tuple[Any, Any, Any]:
        own, other = [index[0] for index in indices], [index[1] for index in indices]
        result, x = scattered(op, base[0], updates[0], *own), updates[1]
        # An update with an unsure index lands next door if the noise sends it there, or else anywhere.
        strays = _strays(indices)
        lost = np.zeros(strays.shape, bool)
        for index in indices if strays.any() else ():
            lost |= index[2] | (distance(index[0], index[1]) > 1)

        def of_strays(kind: str, values: Array) -> Array:
            """For each element, combined over the updates that may or may not land on it."""
            near, anywhere = strays & ~lost, Reduce(kind, (0,)).reference(values[lost])
            total = np.array(np.broadcast_to(anywhere, result.shape))
            for side in (own, other):
                total = Scatter(kind).reference(total, values[near], *(index[near] for index in side))
            return total

        doubt, spoiled = base[2], updates[2]
        is_sum = op.kind == "sum" and x.dtype != bool
        if op.kind != "set" and not is_inexact(x) and not is_sum:
            doubt, spoiled = _strays([base]), _strays([updates])
        if is_stored(doubt) or is_stored(spoiled):
            doubt = Scatter("set" if op.kind == "set" else "max").reference(doubt, spoiled, *own)
        if strays.any():
            doubt = doubt | of_strays("sum", spoiled if is_sum else np.ones(x.shape, bool))
        if is_inexact(x) and op.kind in ("sum", "prod"):
            noisy, overflows = self._accumulated(op, result, base[1], x, own)
            doubt = doubt | overflows
        else:
            noisy = op.reference(base[1], x, *own)
        if is_sum and strays.any():
            # It keeps the direction that it has, or the chunks of a long scatter would cancel.
            so_far = np.real(computable(base[1])), np.real(computable(base[0]))
            is_up = np.where(so_far[0] == so_far[1], self._draw(result) > 0, so_far[0] > so_far[1])
            spread, noisy = of_strays("sum", np.abs(computable(x))), computable(noisy)
            noisy = np.where(is_up | (x.dtype.kind == "u"), noisy + spread, noisy - spread).astype(x.dtype)
        is_free = is_inexact(x) and op.kind in ("sum", "max", "min")
        return result, self._either_zero(noisy, True) if is_free else noisy, doubt

    def _accumulated(
        self, op: Scatter, result: Array, base: Array, x: Array, indices: Sequence[Array]
    ) -> tuple[Array, Any]:
        """Compiled code may take the terms in sequence, so the error can grow with their number."""
        limits, count = format_of(x.dtype), len(indices)
        terms = Scatter("sum").reference(np.zeros(base.shape[:count]), np.ones(indices[0].shape), *indices)
        terms = terms.reshape(terms.shape + (1,) * (base.ndim - count))
        noisy = scattered(op, base, x, *indices)
        if op.kind == "prod":
            return self._shake(result, noisy, np.abs(computable(noisy)), terms, terms > 0), np.False_
        scale = op.reference(np.abs(_finite(computable(base))), np.abs(_finite(computable(x))), *indices)
        overflows = scale >= limits.largest / 2
        if all_whole(x) and all_whole(base):
            scale = scale * (scale * limits.roundoff >= 1)
        units = np.minimum(terms, 2) + terms / 6
        shaken = self._shake(result, noisy, scale, units, False)
        return self._maybe_zero(shaken, computable(noisy), scale * (units * limits.roundoff)), overflows


def _picked(op: Op, x: Layers, *others: Layers) -> tuple[Any, Any, Any]:
    """A gather, a search or an ordering. They add no error, but a near tie may change what they pick."""
    rest = [value[0] for value in others]
    (result,) = reference(op, [x, *others], 0)
    if isinstance(op, SearchSorted):
        return result, *ties.other_place(op, x, others[0], result)
    if isinstance(op, Ordering):
        return result, result, ties.reordered(op, x)
    strays = _strays(others)
    doubt = strays.reshape(strays.shape + (1,) * (result.ndim - strays.ndim))
    doubt = doubt | op.reference(x[2], *rest) if is_stored(x[2]) else doubt
    return result, result if x[0] is x[1] else op.reference(x[1], *rest), doubt


def _strays(values: Sequence[Layers]) -> Array:
    """Where any of these integers or bools is unsure."""
    return np.broadcast_to(functools.reduce(operator.or_, map(unsure, values)), values[0][0].shape)


def _any_of(masks: Sequence[Array]) -> Any:
    return functools.reduce(operator.or_, filter(is_stored, masks), np.False_)


def all_whole(x: Array) -> bool:
    return all(np.array_equal(part, np.rint(part)) for part in (x.flat[:4], x))


def _finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


def _wide(x: Array) -> Array:
    if x.dtype.kind == "c":
        return x.astype(np.complex128 if x.itemsize == 8 else np.clongdouble)
    return x.astype(np.float64 if x.itemsize < 8 else np.longdouble)


def _precisely(name: str, inputs: Sequence[Array]) -> Array:
    """A maths function in a wider type. That takes other code than the reference, which may be at fault."""
    operands = np.broadcast_arrays(*inputs)
    x, *rest = (_wide(operand.reshape(-1)) for operand in operands)
    if name in ("erf", "erfc"):
        result = np.fromiter(map(getattr(math, name), x.astype(np.float64).tolist()), x.dtype, x.size)
    elif name == "expit":
        small = np.exp(-np.abs(x))
        result = np.where(x < 0, small, 1) / (1 + small)
    elif name == "power":  # NumPy takes a square root for a lone 0.5, which differs at -0.0 and -inf
        result = np.power(np.where((rest[0] == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), x), *rest)
    else:
        result = getattr(np, name)(x, *rest)
    return result.reshape(operands[0].shape)
