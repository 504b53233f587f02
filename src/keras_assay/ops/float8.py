"""The 8-bit floats of Keras's float8 training. Compiled code has no such dtype, so it rounds a float32."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import ml_dtypes
import numpy

from assay.tracing.arrays.state import refuse
from keras_assay.ops.common import np
from keras_assay.ops.hosted import differentiable

_EXPONENT = 0x7F800000  # of a float32


class Float8:
    """What a cast to one of them gives in a trace. Only another cast can read it."""

    def __init__(self, x: Any, dtype: numpy.dtype[Any]) -> None:
        self.values, self.dtype = _rounded(x.astype(numpy.float32), dtype=dtype), dtype
        self.shape, self.ndim = x.shape, x.ndim

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"it uses a tensor of {self.dtype}, which compiled code can only cast to another dtype")


@differentiable
def _rounded(x: Any, *, dtype: numpy.dtype[Any]) -> Any:
    info = ml_dtypes.finfo(dtype)
    power = (x.view(numpy.int32) & _EXPONENT).view(numpy.float32)
    step = np.clip(power, float(info.smallest_normal), float(info.max)) * float(info.eps)
    result = np.rint(x / step) * step
    too_large = float(numpy.float32(math.inf).astype(dtype))  # NaN, if it has no infinity
    result = np.where(np.abs(result) > float(info.max), result * too_large, result)
    return result, lambda g: _rounded(g, dtype=dtype)
