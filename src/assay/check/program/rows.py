"""Windows of a sort, an argsort, a top-k or a nonzero whose row is too long to hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from assay.check.program import ties
from assay.check.program.boxes import Box
from assay.check.program.cells import Cell, OverBudget, Request
from assay.check.program.layers import Layers, doubted, unsure
from assay.ir.graph import Array
from assay.ops import Nonzero, Sort, TopK
from assay.ops.reduction import widened

_Task = Generator[Any, Any, Any]
_MOST_SAMPLES = 1 << 18
_MOST_CANDIDATES = 3 << 20


class LongRow:
    """A seeded sample tells between which two elements a window lies. One pass then collects those.

    Elements are ordered by value and then by position. A top-k is the end of that order on the reversed row.
    """

    def __init__(
        self,
        cell: Cell,
        row: Box,
        read: Callable[[Sequence[Request]], _Task],
        spend: Callable[[float], None],
        chunk: int,
    ) -> None:
        self._cell, self._row, self._read, self._spend = cell, row, read, spend
        self._length = cell.inputs[0].shape[-1]
        self._chunks = [(low, min(low + chunk, self._length)) for low in range(0, self._length, chunk)]
        self._sample: tuple[Array, Array] | None = None  # values and positions, in order
        self._noise: float | None = None  # the most of any element, in a noisy run
        self._trues = [0]  # before each chunk that has been read
        self._sure_trues = math.inf  # before the first element that rounding may change

    def window(self, start: int, stop: int) -> _Task:
        op, length = self._cell.op, self._length
        if isinstance(op, Nonzero):
            return (yield self._nonzero(start, stop))
        if self._cell.inputs[0].dtype.kind == "c":
            raise OverBudget("a sort would need more memory than the check may use")
        if isinstance(op, TopK):
            start, stop = length - stop, length - start
        first, last = max(start - 1, 0), min(stop + 1, length)  # with the neighbours, which may be rivals
        values, positions = yield self._select(first, last)
        inside = slice(start - first, stop - first)
        if isinstance(op, Sort):
            x = yield self._with_ordered_zeros(values[inside], start)
            return self._shaken(x.astype(self._cell.dtype.numpy), start)
        value: Layers = (positions[inside],)
        if self._noise:
            is_close = np.pad(ties.distance(values[:-1], values[1:]) <= 2 * self._noise, 1)
            value = doubted(value, (is_close[:-1] | is_close[1:])[inside])
        if isinstance(op, TopK):
            value = (*(length - 1 - layer[::-1] for layer in value[:2]), *(d[::-1] for d in value[2:]))
        return value

    def _part(self, low: int, high: int) -> _Task:
        is_reversed = isinstance(self._cell.op, TopK)
        span = (self._length - high, self._length - low) if is_reversed else (low, high)
        self._spend(high - low)
        (value,) = yield self._read([(self._cell.inputs[0], (*self._row, span))])
        return tuple(widened(layer.reshape(-1))[:: -1 if is_reversed else 1] for layer in value)

    def _take_sample(self) -> _Task:
        count = min(max(self._length // 128, 16), _MOST_SAMPLES)
        positions, parts = np.sort(np.random.default_rng(0).integers(0, self._length, count)), []
        for low, high in self._chunks:
            value = yield self._part(low, high)
            parts.append(value[0][positions[slice(*np.searchsorted(positions, (low, high)))] - low])
            if len(value) == 3:
                noise = math.inf if value[2].any() else float(ties.reach(value).max())
                self._noise = max(self._noise or 0.0, noise)
        values = np.concatenate(parts)
        order = np.argsort(values, kind="stable")
        return values[order], positions[order]

    def _select(self, start: int, stop: int) -> _Task:
        """The values and positions of the elements with these ranks."""
        values, positions = self._sample = self._sample or (yield self._take_sample())

        def rank_in_sample(rank: int, side: int) -> int:
            share = rank / self._length
            return int(share * len(values) + side * (8 + 6 * math.sqrt(share * (1 - share) * len(values))))

        def is_before(x: Array, low: int, rank: int) -> Any:
            if not 0 <= rank < len(values):
                return np.full(len(x), rank >= 0)
            pivot, cut = values[rank], max(int(positions[rank]) - low, 0)
            if pivot != pivot:
                return np.concatenate([np.ones(len(x[:cut]), bool), x[cut:] == x[cut:]])
            return np.concatenate([x[:cut] <= pivot, x[cut:] < pivot])

        lowest, highest = rank_in_sample(start, -1), rank_in_sample(stop, 1)
        below, found, places = 0, [], list[Array]()
        for low, high in self._chunks:
            x = (yield self._part(low, high))[0]
            is_below = is_before(x, low, lowest)
            below += int(np.count_nonzero(is_below))
            chosen = np.flatnonzero(is_before(x, low, highest) > is_below)
            found.append(x[chosen])
            places.append(chosen + low)
            if sum(map(len, places)) > _MOST_CANDIDATES:
                raise OverBudget("a sort would need more memory than the check may use")
        candidates = np.concatenate(found)
        if not below <= start <= stop <= below + len(candidates):
            raise OverBudget("a sample of a long row was misleading")
        self._spend(10 * len(candidates))
        ranks = slice(start - below, stop - below)
        if isinstance(self._cell.op, Sort):
            return np.sort(candidates)[ranks], None
        order = np.argsort(candidates, kind="stable")[ranks]
        return candidates[order], np.concatenate(places)[order]

    def _with_ordered_zeros(self, x: Array, start: int) -> _Task:
        if x.dtype.kind != "f" or not (x == 0).any():
            return x
        negative = 0
        for low, high in self._chunks:
            part = (yield self._part(low, high))[0]
            negative += int(np.count_nonzero(np.signbit(part) & (part <= 0)))
        return np.where(x == 0, np.where(np.arange(start, start + len(x)) < negative, -0.0, 0.0), x)

    def _shaken(self, x: Array, start: int) -> Layers:
        """No element of a sorted row moves further than the element that moves most."""
        if not self._noise or math.isinf(self._noise) or not ties.is_inexact(x):
            return doubted((x,)) if self._noise else (x,)
        # All one way, as a sum would notice, and uneven, as a difference of neighbours would.
        shares = 1 + (start + np.arange(len(x))) % 3
        noisy = (ties.computable(x) + shares * (self._noise / ties.REACH)).astype(x.dtype)
        return x, noisy, np.isinf(ties.distance(x, noisy))

    def _nonzero(self, start: int, stop: int) -> _Task:
        result = np.full(stop - start, self._length, np.int64)
        for number, (low, high) in enumerate(self._chunks):
            before, is_new = self._trues[number], number + 1 == len(self._trues)
            if before >= stop:
                break
            if not is_new and self._trues[number + 1] <= start:
                continue
            value = yield self._part(low, high)
            if is_new:
                self._trues.append(before + int(np.count_nonzero(value[0])))
                if (changes := unsure(value)).any():
                    sure = before + int(np.count_nonzero(value[0][: changes.argmax()]))
                    self._sure_trues = min(self._sure_trues, sure)
            if self._trues[number + 1] > start:
                found = np.flatnonzero(value[0])[max(start - before, 0) : stop - before]
                result[max(before - start, 0) :][: len(found)] = found + low
        if self._sure_trues >= stop:
            return (result,)
        return doubted((result,), np.arange(start, stop) >= self._sure_trues)
