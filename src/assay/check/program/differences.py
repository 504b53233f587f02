"""What the program check has found: the count of what it compared, and the elements that differ."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from assay.check.floats import format_of
from assay.check.program.boxes import Box, key_of
from assay.check.program.cells import Cell, Readable
from assay.check.program.slack import ROUNDED, SAME_BITS
from assay.check.program.ties import computable, distance, is_inexact
from assay.ir.graph import Array


@dataclass
class Tally:
    """What has been compared so far."""

    compared: int = 0
    total: int = 0
    differing: int = 0  # by more than the cheap comparison allows
    rerun: int = 0  # of those, the ones held against noisy runs
    untraced: int = 0  # those in a long loop that only agree in half of their digits
    unjudged: int = 0  # and of those, the ones that a tie or cancellation left without a sure digit
    mostly_unjudged: bool = False  # in some array
    looseness: float = 0.0  # of a network: the widest tolerance, relative to its array's larger elements
    cancelled: int = 0  # and the few of its arrays that rounding leaves without digits
    gaps: list[str] = field(default_factory=list)  # why something was left out

    def extent(self) -> str:
        if self.compared == self.total and not self.gaps:
            return f"whole: {self.total:,} element{'s' * (self.total != 1)}"
        return f"sampled: {self.compared:,} of {self.total:,} elements"

    def verdict(self) -> str:
        reasons = "; ".join(dict.fromkeys(self.gaps))
        if self.gaps and not self.compared:
            return f"skipped: {reasons}"
        word = "inconclusive" if self.gaps or self.mostly_unjudged else "passed"
        text = f"{word}, {self.extent()}"
        if 0 < self.rerun < self.differing:
            text += f"; of {self.differing:,} that differ, the worst {self.rerun:,} were traced to rounding"
        if self.looseness:
            text += f"; a deep network's arrays were held to {self.looseness:.0e} of their larger elements"
        if self.cancelled:
            text += f", but for {self.cancelled} in which cancellation leaves no digits"
        if self.untraced:
            text += "; some that depend on a long loop were held only to half of their digits"
        if self.unjudged:
            text += f"; cancellation, a near tie or an unspecified value leaves {self.unjudged:,} unjudged"
        return f"{text}; {reasons}" if reasons else text


@dataclass(frozen=True)
class WrongElement:
    position: int  # of its array, among those compared
    index: tuple[int, ...]
    got: Array
    expected: Array
    tolerance: float | None  # None if the bits must match
    window: Box
    wrong: Array  # the elements of the window that are as far out

    def is_right_in(self, array: Readable) -> bool:
        got = np.asarray(array[key_of(tuple((i, i + 1) for i in self.index))]).reshape(())
        with np.errstate(all="ignore"):
            return not differs(got, self.expected, self.tolerance)


class Doubted:
    """A box that has elements outside the cheap tolerance, and what noisy runs have shown of them."""

    def __init__(self, position: int, cell: Cell, box: Box, got: Array, expected: Array, open: Array) -> None:
        self.position, self.cell, self.box, self.got = position, cell, box, got
        self.expected, self.open = np.array(expected), np.array(open)
        self.window: Doubted | None = None  # the box that this one was picked from
        self.differing = np.array(open)
        self.tolerance = np.zeros(got.shape)
        self.unjudged = np.zeros(got.shape, bool)

    def element(self, flat: int) -> Doubted:
        index = np.unravel_index(flat, self.got.shape)
        box = tuple((low + int(i), low + int(i) + 1) for i, (low, _) in zip(index, self.box, strict=True))
        key = key_of(box, self.box)
        one = Doubted(self.position, self.cell, box, self.got[key], self.expected[key], self.open[key])
        one.window, one.tolerance[...] = self.window or self, self.tolerance[key]
        return one

    def open_box(self) -> Box:
        axes = range(self.open.ndim)
        found = [np.flatnonzero(self.open.any(tuple(a for a in axes if a != axis))) for axis in axes]
        return tuple(
            (low + int(f[0]), low + int(f[-1]) + 1) for f, (low, _) in zip(found, self.box, strict=True)
        )

    def is_gross(self) -> bool:
        """Whether it is out by more than half of the digits of the largest value nearby."""
        if not is_inexact(self.expected):
            return True
        nearby = np.abs(computable((self.window or self).expected))
        largest = nearby.max(where=np.isfinite(nearby), initial=0)
        allowed = largest * math.sqrt(format_of(self.expected.dtype).roundoff)
        return bool((distance(self.got, self.expected) > allowed).any())

    def widen(self, box: Box, expected: Array, noisy: Array, doubt: Array) -> None:
        key = key_of(box, self.box)
        factor = 8 if is_inexact(expected) and format_of(expected.dtype).roundoff < 1e-10 else 4
        allowed = factor * distance(expected, noisy) + cheap_tolerance(self.cell, expected)
        tolerance = np.maximum(self.tolerance[key], np.where(doubt, np.inf, allowed))
        error = distance(self.got[key], expected)
        cleared = self.open[key] & (error <= tolerance)
        no_digits = (tolerance > 0) & ~(tolerance < np.abs(computable(expected).astype(complex)))
        self.unjudged[key] |= cleared & no_digits
        self.tolerance[key], self.expected[key] = tolerance, expected
        self.open[key] &= ~cleared

    def first_wrong(self) -> WrongElement:
        one, window = self.element(int(self.open.argmax())), self.window or self
        tolerance = None if self.cell.slack == SAME_BITS else float(one.tolerance.item())
        wrong = window.differing & differs(window.got, window.expected, tolerance)
        index = tuple(start for start, _ in one.box)
        got, expected = (np.array(x).reshape(()) for x in (one.got, one.expected))
        return WrongElement(self.position, index, got, expected, tolerance, window.box, wrong)


def cheap_tolerance(cell: Cell, expected: Array) -> Array | float:
    if cell.slack != ROUNDED or not is_inexact(expected):
        return 0.0
    size = np.abs(computable(expected))
    return np.where(np.isfinite(size), size, 0) * (32 * format_of(expected.dtype).roundoff)


def differs(got: Array, expected: Array, tolerance: Array | float | None) -> Array:
    if not is_inexact(got) and not np.any(tolerance):
        return np.asarray(got != expected)
    mask = distance(got, expected) > (0 if tolerance is None else tolerance)
    if tolerance is None and got.dtype.kind != "c":
        mask |= (expected == 0) & (np.signbit(got) != np.signbit(expected))
    return np.asarray(mask)
