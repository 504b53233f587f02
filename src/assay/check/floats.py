"""The limits of each float format, and which functions compiled code may round in its own way."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from assay.ir.dtypes import BF16, C64, C128, F16, F32, F64, DType, from_numpy
from assay.ops import FUNCTIONS

ELEMENTARY = frozenset(name for name, function in FUNCTIONS.items() if function.is_elementary)
EXTREMES = ("maximum", "minimum", "fmax", "fmin")  # of two zeros they may give either

# The bits of fraction, and the power of 2 that overflows. A complex number has those of its parts.
BINARY_FORMATS = {F16: (10, 16), BF16: (7, 128), F32: (23, 128), F64: (52, 1024)}
BINARY_FORMATS |= {C64: BINARY_FORMATS[F32], C128: BINARY_FORMATS[F64]}


class Format(NamedTuple):
    roundoff: float  # the largest relative error of one rounding
    tiny: float  # the least subnormal
    largest: float

    @property
    def least_normal(self) -> float:
        return self.tiny / (2 * self.roundoff)


@functools.cache
def format_of(dtype: DType | np.dtype[Any]) -> Format:
    known = dtype if isinstance(dtype, DType) else from_numpy(dtype)
    assert known is not None
    fraction, top = BINARY_FORMATS[known]
    return Format(
        2.0 ** -(fraction + 1), 2.0 ** (2 - top - fraction), (2 - 2.0**-fraction) * 2.0 ** (top - 1)
    )
