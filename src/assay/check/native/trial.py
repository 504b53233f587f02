"""Runs a custom op between guard zones, beside the user's reference."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from assay.check.faults import Mismatch
from assay.check.floats import format_of
from assay.check.kernel.bounds import wide
from assay.check.kernel.data import pattern
from assay.check.kernel.memory import POISON, shown
from assay.errors import error
from assay.ir.dtypes import DType, from_numpy
from assay.ir.graph import Array
from assay.ops.native import NativeCall

_GUARD_BYTES = 4096
_LARGEST_SEEDED_BYTES = 64 << 20
_RERUNS = 4


def examine(op: NativeCall, inputs: Sequence[Array], results: Sequence[Array]) -> tuple[int, str | None]:
    """The function's status for these inputs, and its fault if it has one. If neither, fills `results`."""
    status, fault, got = _trial(op, inputs, results)
    if status or fault:
        return status, fault
    has_floats = any(_dtype(x).is_float for x in inputs)
    if has_floats and sum(x.nbytes for x in (*inputs, *results)) <= _LARGEST_SEEDED_BYTES:
        # Integers stay as they are, since they may be counts or positions.
        seeded = [_signed(x, seed) if _dtype(x).is_float else x for seed, x in enumerate(inputs)]
        if fault := _trial(op, seeded, results, is_seeded=True)[1]:
            return 0, f"on seeded data, {fault}"
    for result, value in zip(results, got, strict=True):
        result[...] = value
    return 0, None


def reference_results(op: NativeCall, inputs: Sequence[Array], like: Sequence[Array]) -> list[Array]:
    """What the reference gives for copies of the inputs, in the results' dtypes."""
    assert op.function.reference is not None
    with np.errstate(all="ignore"):
        given = op.function.reference(*map(np.array, inputs))
        arrays = [np.asarray(x) for x in (given if isinstance(given, tuple | list) else [given])]
        if (shapes := [x.shape for x in arrays]) != (declared := [x.shape for x in like]):
            problem = f"the reference of {op.title} gives the shapes {shapes}, but `result` says {declared}"
            raise error(ValueError, f"custom_op: {problem}")
        return [x.astype(other.dtype, copy=False) for x, other in zip(arrays, like, strict=True)]


def _dtype(x: Array) -> DType:
    dtype = from_numpy(x.dtype)
    assert dtype is not None
    return dtype


def _signed(like: Array, seed: int) -> Array:
    return np.resize(pattern(_dtype(like), "signed", seed), like.shape)


class _Guarded:
    def __init__(self, like: Array) -> None:
        self.bytes = np.full(like.nbytes + 2 * _GUARD_BYTES, POISON, np.uint8)
        self.array = self.bytes[_GUARD_BYTES:-_GUARD_BYTES].view(like.dtype).reshape(like.shape)

    @property
    def is_whole(self) -> bool:
        return all((zone == POISON).all() for zone in (self.bytes[:_GUARD_BYTES], self.bytes[-_GUARD_BYTES:]))


def _trial(
    op: NativeCall, inputs: Sequence[Array], like: Sequence[Array], is_seeded: bool = False
) -> tuple[int, str | None, list[Array]]:
    copies, results = [*map(_Guarded, inputs)], [*map(_Guarded, like)]
    for copy, x in zip(copies, inputs, strict=True):
        copy.array[...] = x
    status, got = op.function(*(x.array for x in copies + results)), [x.array for x in results]
    faults = [
        f"it wrote outside {kind} {number}"
        for kind, group in (("input", copies), ("result", results))
        for number, x in enumerate(group)
        if not x.is_whole
    ]
    faults += [
        f"it changed input {n}" for n, x in enumerate(inputs) if x.tobytes() != copies[n].array.tobytes()
    ]
    if faults or status:
        return status, next(iter(faults), None), got
    try:
        expected = reference_results(op, inputs, like)
    except Exception:
        if is_seeded:  # the op is not meant for such numbers
            return 0, None, got
        raise
    with np.errstate(all="ignore"):
        return 0, next(map(str, _mismatches(op, inputs, got, expected, is_seeded)), None), got


def _mismatches(
    op: NativeCall, inputs: Sequence[Array], got: Sequence[Array], expected: Sequence[Array], is_seeded: bool
) -> Iterator[Mismatch]:
    reruns: list[list[Array]] = []
    # How the op adds up is not known, and a plain running sum errs by about the root of its length.
    longest = max((dim for x in inputs for dim in x.shape), default=1)
    terms = max([longest, *(x.size // max(y.size, 1) for x in inputs for y in got)])
    for number, (value, right) in enumerate(zip(got, expected, strict=True)):
        wrong = (value != right) & ((value == value) | (right == right))
        wrong &= np.isfinite(right) | (not is_seeded)
        if wrong.any() and not reruns:
            reruns = [*_reruns(op, inputs, expected)]
        others = [results[number] for results in reruns]
        if right.dtype.kind in "biu":
            wrong &= np.logical_and.reduce([wrong, *(other == right for other in others)])
        elif wrong.any():
            wrong &= ~_is_close(value, right, others, 32 + 4 * math.sqrt(terms))
        if wrong.any():
            index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            where = "its result" if len(got) == 1 else f"result {number}"
            yield Mismatch(index, shown(value[index]), right[index], where)


def _reruns(op: NativeCall, inputs: Sequence[Array], like: Sequence[Array]) -> Iterator[list[Array]]:
    """The reference's results for inputs that are off by a rounding, which show how much that matters."""
    for seed in range(_RERUNS):
        moved = [
            (
                wide(x) * (1 + 2 * format_of(_dtype(x)).roundoff * np.sign(wide(_signed(x, 100 * seed + n))))
            ).astype(x.dtype)
            if _dtype(x).is_float
            else x
            for n, x in enumerate(inputs)
        ]
        try:
            yield reference_results(op, moved, like)
        except Exception:  # it may insist on, say, whole numbers
            return


def _is_close(value: Array, right: Array, others: Sequence[Array], slack: float) -> Array:
    common = np.complex128 if right.dtype.kind == "c" else np.float64
    roundoff, tiny, _ = format_of(_dtype(right.real))
    size, deviation = np.abs(right.astype(common)), np.zeros(())
    for other in others:
        deviation = np.fmax(deviation, np.abs(other.astype(common) - right.astype(common)))
    typical = np.median(size[np.isfinite(size)]) if np.isfinite(size).any() else 0
    # 16-bit floats are summed in float32, so only their last rounding is coarse.
    bound = (
        min(slack * roundoff, max(4 * roundoff, slack * 2.0**-24)) * (size + typical) + 8 * deviation + tiny
    )
    return np.asarray((np.abs(value.astype(common) - right.astype(common)) <= bound) & np.isfinite(size))
