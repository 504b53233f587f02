"""Compiles maths functions as small loops, runs them, and measures their errors."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from assay.check.faults import Mismatch, lane_pattern
from assay.check.selftest import reference
from assay.check.selftest.inputs import operands
from assay.check.selftest.script import UNWRITTEN, script
from assay.ir.dtypes import F32, I64, DType
from assay.ir.graph import Array
from assay.llvm import machine, module
from assay.loops.builder import Builder
from assay.loops.code import POINTER, Function, Type, Value
from assay.loops.conversion import register_dtype
from assay.loops.elementwise import apply
from assay.ops import FUNCTIONS
from assay.target import Target


class Subject(NamedTuple):
    function: str
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype.numpy_name} {self.function}"

    @property
    def symbol(self) -> str:
        return f"selftest_{self.function}_{self.dtype.name}"

    @property
    def as_computed(self) -> Subject:
        return Subject(self.function, F32) if self.dtype.is_half else self

    def lanes(self, target: Target) -> int:
        return target.vector_bytes // self.as_computed.dtype.size


class Failure(NamedTuple):
    mismatch: Mismatch
    script: Callable[[], str]


@dataclass(frozen=True)
class Trial:
    worst_ulp: float
    failure: Failure | None


def run_trials(target: Target, subjects: Sequence[Subject]) -> list[Trial]:
    """Tests each function in the form that the target gives it. They share a module, to save time."""
    text = module.module_text([_loop(target, subject) for subject in subjects], target)
    library = machine.Library([machine.object_code(text, target)], [subject.symbol for subject in subjects])
    with np.errstate(all="ignore"):
        return [_trial(target, subject, library[subject.symbol], text) for subject in subjects]


def _loop(target: Target, subject: Subject) -> Function:
    """`(rows, length, out, *operands)`: whole vectors along each row, and then a tail as kernels have it."""
    function, dtype = subject
    b = Builder(target, subject.symbol, [Type(I64)] * 2 + [POINTER] * (1 + FUNCTIONS[function].arity))
    rows, length, out, *inputs = b.arguments
    lanes = subject.lanes(target)

    def step(position: Value, width: int, mask: Value | None = None) -> None:
        values = [b.load(pointer, position, register_dtype(dtype), width, mask) for pointer in inputs]
        b.store(out, position, apply(b, function, dtype, *values), mask)

    with b.loop(0, rows * length, length) as start:
        rest = length % lanes
        tail = start + length - rest
        with b.loop(start, tail, lanes) as position:
            step(position, lanes)
        if target.can_mask(dtype.size):
            step(tail, lanes, b.first_lanes(rest, lanes))
        else:
            with b.loop(tail, tail + rest) as position:
                step(position, 1)
    return b.function


def _trial(target: Target, subject: Subject, address: int, text: str) -> Trial:
    function, dtype = subject
    cases, lanes = operands(function, dtype), subject.lanes(target)
    # A row is a vector and the longest tail. Each starts one case later, so every case visits every place.
    # 16-bit floats have too many cases for that, and their float32 function has been through it.
    count, length = len(cases[0]), 2 * lanes - 1
    picks = np.arange(0, count, length if dtype.is_half else 1)[:, None] + np.arange(length)
    picks[picks >= count] -= count

    def source(row: int, mismatch: Mismatch, tolerance: float) -> str:
        return script(target, text, subject.symbol, [x[picks[row]] for x in cases], mismatch, tolerance)

    return judged(target, subject, picks, _run(address, [x[picks] for x in cases]), lanes, source)


def judged(
    target: Target,
    subject: Subject,
    picks: Array,
    got: Array,
    lanes: int,
    source: Callable[[int, Mismatch, float], str],
) -> Trial:
    """`got` has the result for each of the cases that `picks` names. `source` writes a script for a row."""
    (function, dtype), cases = subject, operands(*subject)
    most_lanes = target.most_lanes(function, subject.as_computed.dtype.name)
    limit = reference.limit(function, dtype, from_library=most_lanes == 0)
    exact = reference.by_numpy(function, cases).astype(np.longdouble if dtype.size == 8 else np.float64)
    errors = _errors(subject, cases, picks, got, exact)
    if errors.max() > limit:
        disputed = np.flatnonzero(np.bincount(picks[errors > limit]))
        exact[disputed] = reference.by_scalars(function, [x[disputed] for x in cases])
        errors = _errors(subject, cases, picks, got, exact)
    wrong = errors > limit
    if not wrong.any():
        return Trial(float(errors.max()), None)

    row, column = map(int, np.argwhere(wrong)[0])
    case = picks[row, column : column + 1]
    shown = [x[case] for x in cases]
    mismatch = Mismatch((column,), got[row, column], exact[case].astype(np.float64).astype(dtype.numpy)[0])
    where = f"the self-test's {function}({', '.join(str(x[0]) for x in shown)})"
    mismatch = replace(mismatch, where=where, pattern=_pattern(wrong, picks, lanes))
    # The script compares with the rounded value, so it allows for half an ULP less.
    tolerance = float((limit - 0.5) * reference.ulp(function, dtype, shown, exact[case])[0])
    return Trial(float(errors.max()), Failure(mismatch, partial(source, row, mismatch, tolerance)))


def _run(address: int, inputs: Sequence[Array]) -> Array:
    rows, length = inputs[0].shape
    # Spare rows on both sides, so that a stray store harms nothing.
    out = np.full((rows + 2, length), UNWRITTEN, inputs[0].dtype)[1:-1]
    parameters = [ctypes.c_int64] * 2 + [ctypes.c_void_p] * (1 + len(inputs))
    ctypes.CFUNCTYPE(None, *parameters)(address)(rows, length, *(x.ctypes.data for x in (out, *inputs)))
    return out


def _errors(subject: Subject, cases: Sequence[Array], picks: Array, got: Array, exact: Array) -> Array:
    """The error in each place. A case usually has the same result in all, and that is measured once."""
    bits = f"u{got.itemsize}"
    usual = np.empty_like(cases[0])
    usual[picks] = got
    errors = reference.errors(*subject, cases, usual, exact)[picks]
    odd = got.view(bits) != usual.view(bits)[picks]
    if odd.any():
        odd_cases = picks[odd]
        errors[odd] = reference.errors(*subject, [x[odd_cases] for x in cases], got[odd], exact[odd_cases])
    return errors


def _pattern(wrong: Array, picks: Array, lanes: int) -> str | None:
    if wrong[:, :lanes].any():  # a scalar tail has no lanes, and would blur the pattern
        wrong, picks = wrong[:, :lanes], picks[:, :lanes]
    if wrong.any(axis=0).all():
        return lane_pattern(wrong, lanes)
    # A fault in some lanes may show for few inputs, so only those count.
    return lane_pattern(wrong, lanes, judged=np.isin(picks, picks[wrong]))
