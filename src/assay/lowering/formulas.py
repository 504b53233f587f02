"""Short formulas on traced arrays, for where ONNX and PyTorch agree and NumPy has no such function."""

from __future__ import annotations

from typing import Any

import numpy

from assay.ops import Reduce
from assay.tracing.arrays import numpy_proxy
from assay.tracing.arrays.broadcasting import broadcast_dims, spread
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array

np: Any = numpy_proxy


def widened(x: Any) -> Any:
    """A 16-bit float as float32, in which an op of several steps works. Also for a real array."""
    return x.astype(numpy.float32) if x.dtype.itemsize == 2 and "float" in x.dtype.name else x


def apply(function: str, *operands: Any) -> Any:
    """One of the graph's elementwise functions, on arrays of one dtype that broadcast."""
    dims = broadcast_dims([x.dims for x in operands])
    return new_array(active().apply(function, *(spread(x.read(), dims) for x in operands)))


def tanh_of_softplus(x: Any) -> Any:
    """With one exponential. Beyond 20 it is 1 even in float64."""
    power = np.exp(np.minimum(x, 20))
    grown = power * (power + 2)
    return grown / (grown + 2)


def reduced(kind: str, x: Any, axes: tuple[int, ...], keepdims: Any = True) -> Any:
    """Unlike NumPy's reductions, it keeps the dtype of small integers, and takes the extreme of nothing."""
    if not axes:
        return x
    trace = active()
    value = trace.add(Reduce(kind, tuple(sorted(axes))), x.read())
    kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.dims))
    return new_array(trace.reshape(value, kept) if keepdims else value)


def log_sum_exp(x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    greatest = reduced("max", x, axes)
    shift = np.where(np.isfinite(greatest), greatest, 0)
    result = np.log(reduced("sum", np.exp(x - shift), axes)) + shift
    return result if keepdims else np.squeeze(result, axes)


def moments(x: Any, axes: tuple[int, ...] | None) -> tuple[Any, Any, Any]:
    """The deviations from the mean, the mean and the variance."""
    mean = x.mean(axis=axes, keepdims=True)
    deviations = x - mean
    return deviations, mean, (deviations * deviations).mean(axis=axes, keepdims=True)


def reversed_keys(x: Any) -> Any:
    """Integers in the opposite order, with the same ties. Negation would leave NaN the greatest."""
    if not x.element.is_float:
        return ~x
    magnitude = np.abs(widened(x))
    bits = magnitude.view(f"i{magnitude.itemsize}")
    return np.where(x != x, numpy.iinfo(bits.dtype).min, np.where(x < 0, bits, -bits))
