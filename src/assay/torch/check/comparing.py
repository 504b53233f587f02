"""The cheap comparison of a segment's results with eager PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from assay.check.floats import format_of
from assay.check.program.ties import computable, distance, is_inexact
from assay.ir.graph import Array
from assay.torch.crossing import to_array

_CHUNK = 1 << 16  # elements, so that the passes over them stay in cache
_SAMPLE = 512
_FEW = 1e-3  # the share of indices or flags that near ties may well change


def rounding(dtype: np.dtype[Any]) -> float:
    """The `relative_errors` that need no explanation. An op on 16-bit floats rounds only once."""
    return format_of(dtype).roundoff * (16 if dtype.itemsize > 2 else 2)


def relative_errors(ours: Array, eager: Array) -> Array:
    """Relative to each element's size plus three times the median, for the terms of a sum may cancel."""
    errors, sizes = distance(ours, eager), np.abs(computable(eager))
    # Equal elements say nothing of the scale of errors, and may be a mask's huge numbers.
    differing = sizes[errors > 0]
    sample = differing[:: max(len(differing) // _SAMPLE, 1) | 1]
    sample = np.sort(sample[np.isfinite(sample)])
    shared = 3 * float(sample[len(sample) // 2]) if len(sample) else 0.0
    limits = format_of(eager.dtype)
    return np.asarray(errors / np.fmin(sizes + (shared + limits.least_normal), limits.largest))


class Differences:
    def __init__(self) -> None:
        self.compared = 0
        self.unequal = 0  # among integers and flags
        self.largest = 0.0  # of the `relative_errors`
        self.is_rounding = True
        self.is_gross = False  # whatever the dtypes
        self.worst: dict[tuple[int, ...], tuple[int, ...]] = {}  # an index, for each shape that differs

    def add(self, ours: Any, eager: Any) -> None:
        if isinstance(ours, list | tuple):
            for pair in zip(ours, eager, strict=True):
                self.add(*pair)
        elif isinstance(ours, torch.Tensor) and isinstance(eager, torch.Tensor):
            if ours.shape == eager.shape and ours.dtype == eager.dtype:
                self._add_arrays(to_array(ours), to_array(eager))
            elif ours.numel() or eager.numel():
                self.is_rounding, self.is_gross = False, True
        elif isinstance(ours, int | float) and isinstance(eager, int | float):
            self._add_arrays(np.array(ours, float), np.array(eager, float))

    def is_slight(self, unit: float) -> bool:
        """Whether half of the digits agree, when the work was done with this unit roundoff."""
        return not self.is_gross and self.largest <= math.sqrt(unit)

    def _add_arrays(self, ours: Array, eager: Array) -> None:
        self.compared += ours.size
        is_float, unequal = is_inexact(ours), 0
        largest = rounding(ours.dtype) if is_float else 0.0
        for key in _chunks(ours, tuple(slice(0, n) for n in ours.shape)):
            a, b = np.asarray(ours[key]), np.asarray(eager[key])
            if not (errors := np.asarray(a != b)).any():
                continue
            if is_float:
                errors = relative_errors(a, b)
                self.largest = max(self.largest, float(errors.max()))
            else:
                unequal += int(np.count_nonzero(errors))
            if errors.max() > largest:
                largest, index = float(errors.max()), np.unravel_index(errors.argmax(), a.shape)
                self.worst[ours.shape] = tuple(
                    part.start + int(i) for part, i in zip(key, index, strict=True)
                )
                self.is_rounding = False
        self.unequal += unequal
        self.is_gross |= unequal > _FEW * ours.size


def _chunks(x: Array, key: tuple[slice, ...]) -> Iterator[tuple[slice, ...]]:
    lengths = [part.stop - part.start for part in key]
    if math.prod(lengths) <= _CHUNK:
        yield key
        return
    axis = max((axis for axis, n in enumerate(lengths) if n > 1), key=lambda axis: abs(x.strides[axis]))
    middle = key[axis].start + lengths[axis] // 2
    for half in (slice(key[axis].start, middle), slice(middle, key[axis].stop)):
        yield from _chunks(x, (*key[:axis], half, *key[axis + 1 :]))
