"""Constant int8 weights in the order in which the tile reads them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from assay.cpu.cutting import round_up
from assay.cpu.integer.forms import Form
from assay.cpu.task import CACHE_LINE
from assay.ir.graph import Array
from assay.kernels.prepared import Prepared, aligned_zeros
from assay.ops.integer_matmul import may_overflow


@dataclass(frozen=True)
class BytePanels(Prepared):
    """The source's shape ends in (depth, columns). The copy has three parts, each starting on a cache line.

    1. The panels, as (..., panel, step, part, column, group), padded with zeros.
    2. For each panel, and for the end, the int64 offset at which its extra steps start.
    3. The extra steps. Each is a cache line that starts with the int64 number of a step, and then weights.

    Weights with which a 16-bit sum could overflow are cut in halves until none can. One piece stays in the
    panel and the others become extra steps, so the sums are exact whatever the weights are.
    """

    form: Form
    width: int

    def arranged(self, array: Array) -> Array:
        *batch, depth, columns = array.shape
        form, width = self.form, self.width
        steps, panels = math.ceil(depth / form.depth), math.ceil(columns / width)
        padded = np.zeros((math.prod(batch), steps * form.depth, panels * width), np.int8)
        padded[:, :depth, :columns] = array.reshape(len(padded), depth, columns)
        rows = padded.reshape(len(padded), steps, form.depth, panels * width)
        places, extras = self._cut(rows, panels)

        step_bytes, count = form.depth * width, len(padded) * panels
        table = round_up(count * steps * step_bytes, CACHE_LINE)
        first = table + round_up(8 * (count + 1), CACHE_LINE)
        result = aligned_zeros((first + len(extras) * (CACHE_LINE + step_bytes),), padded)
        words = self._interleaved(rows).reshape(len(padded), steps * form.parts, panels, width).swapaxes(1, 2)
        result[: words.nbytes].view(words.dtype).reshape(words.shape)[...] = words
        before = np.searchsorted(places, steps * np.arange(count + 1))
        result[table:first].view(np.int64)[: count + 1] = first + before * (CACHE_LINE + step_bytes)
        records = result[first:].reshape(len(extras), CACHE_LINE + step_bytes)
        records[:, :8].view(np.int64)[:, 0] = places % max(steps, 1)
        records[:, CACHE_LINE:] = self._interleaved(extras).view(np.int8).reshape(len(extras), step_bytes)
        return result

    def _cut(self, rows: Array, panels: int) -> tuple[Array, Array]:
        """Makes `rows` safe. Gives the pieces taken from them, in order, and their places among all steps."""
        matrices, steps, depth, _ = rows.shape
        places, extras = np.zeros(0, np.int64), np.zeros((0, depth, self.width), np.int8)
        if self.form.narrow_terms == 1:
            return places, extras
        blocks = rows.reshape(matrices, steps, depth, panels, self.width).transpose(0, 3, 1, 2, 4)
        unsafe = may_overflow(rows).any(2).reshape(matrices, steps, panels, self.width).any(3)
        at = np.nonzero(np.swapaxes(unsafe, 1, 2))
        places, pieces = np.ravel_multi_index(at, blocks.shape[:3]), blocks[at]
        while (large := may_overflow(pieces).any((1, 2))).any():
            halves = pieces[large] >> 1
            pieces[large] -= halves
            places, pieces = np.concatenate([places, places[large]]), np.concatenate([pieces, halves])
        kept = len(at[0])
        blocks[at] = pieces[:kept]
        order = kept + np.argsort(places[kept:], kind="stable")
        return places[order], pieces[order]

    def _interleaved(self, rows: Array) -> Array:
        """Joins the bytes of each group of rows into one row of words."""
        group, (*outer, depth, columns) = self.form.group, rows.shape
        words = np.empty((*outer, depth // group, columns, group), np.int8)
        for number in range(group):
            words[..., number] = rows[..., number::group, :]
        return words.view(f"i{group}")[..., 0]
