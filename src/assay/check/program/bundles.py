"""Work that is done whole and has several results: a run of a loop's turns, or a custom op.

A cell is one array. So the results are packed into one array of bytes, and each is picked from that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from assay.check.program import ties
from assay.check.program.layers import Apply, Layers, doubted, three_layers
from assay.errors import Location
from assay.ir.dtypes import DType
from assay.ir.graph import Array, Op
from assay.ops import NativeCall

_ALIGNMENT = 16


class Failure(Exception):
    """The reference raises. In a noisy run, `is_sure` says that rounding would not change the error."""

    def __init__(self, problem: Exception, location: Location | None, is_sure: bool = True) -> None:
        self.text, self.location, self.is_sure = error_text(problem), location, is_sure


def error_text(problem: BaseException) -> str:
    return f"{type(problem).__name__}: {problem}"


@dataclass(frozen=True)
class Pick(Op):
    """One result of a bundle."""

    start: int
    dtype: DType
    shape: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.start + -(-math.prod(self.shape) * self.dtype.size // _ALIGNMENT) * _ALIGNMENT

    def views(self, packed: Layers) -> Layers:
        dtypes = (self.dtype.numpy, self.dtype.numpy, np.dtype(bool))
        return tuple(
            x[self.start :][: math.prod(self.shape) * dtype.itemsize].view(dtype).reshape(self.shape)
            for x, dtype in zip(packed, dtypes, strict=False)
        )


def picks_of(types: Sequence[tuple[DType, tuple[int, ...]]]) -> tuple[Pick, ...]:
    picks: list[Pick] = []
    for dtype, shape in types:
        picks.append(Pick(picks[-1].end if picks else 0, dtype, shape))
    return tuple(picks)


@dataclass(frozen=True, eq=False)
class Bundle(Op):
    """Its last result is a 0-d integer, which is in doubt if rounding may decide whether it raises."""

    picks: tuple[Pick, ...]
    work: float
    is_long: bool  # too dear for noisy runs, unless a difference is gross

    def run(self, apply: Apply, inputs: Sequence[Layers], number: int) -> list[Layers]:
        raise NotImplementedError

    def packed(self, apply: Apply, inputs: Sequence[Layers], number: int) -> Layers:
        results = self.run(apply, inputs, number)
        count = max(map(len, results))
        packed = tuple(np.empty(self.picks[-1].end, np.uint8) for _ in range(count))
        for pick, result in zip(self.picks, results, strict=True):
            for view, layer in zip(pick.views(packed), three_layers(result), strict=False):
                view[...] = layer
        return packed


@dataclass(frozen=True, eq=False)
class Native(Bundle):
    op: NativeCall
    location: Location | None

    def run(self, apply: Apply, inputs: Sequence[Layers], number: int) -> list[Layers]:
        results, may_fail = call_native(self.op, inputs, self.location)
        return [*results, doubted((np.array(0),)) if may_fail else (np.array(0),)]


def call_native(
    op: NativeCall, inputs: Sequence[Layers], location: Location | None
) -> tuple[list[Layers], bool]:
    """The results, and whether rounding in the inputs might make it fail.

    The function may jump anywhere, so it also gets the inputs as far out as they may be.
    """

    def call(arrays: Sequence[Array]) -> tuple[Exception | None, list[Array]]:
        results = [np.empty(cast(Any, type.shape), type.dtype.numpy) for type in op.results]
        status = op.function(*(np.require(x, requirements=["C", "A"]) for x in arrays), *results)
        return op.failure(status, location) if status else None, results

    problem, results = call([value[0] for value in inputs])
    inputs = [three_layers(value) for value in inputs]
    is_lost, trials = any(map(ties.is_lost, inputs)), []  # made-up integers might send it outside its buffers
    if not is_lost and any(x is not noisy and x.tobytes() != noisy.tobytes() for x, noisy, _ in inputs):
        trials = [call([value[1] for value in inputs]), call([ties.stretched(value) for value in inputs])]
    is_lost = is_lost or any(str(other) != str(problem) for other, _ in trials)
    if problem:
        raise Failure(problem, location, not is_lost)
    if is_lost or not trials:
        return [doubted((x,)) if is_lost else (x,) for x in results], is_lost
    layers: list[Layers] = []
    for x, near, far in zip(results, trials[0][1], trials[1][1], strict=True):
        noisy = np.where(ties.distance(x, near) >= ties.distance(x, far), near, far)
        layers.append((x, noisy, np.isinf(ties.distance(x, noisy))))
    return layers, False
