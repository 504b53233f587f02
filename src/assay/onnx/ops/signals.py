"""Windows, mel filters and Fourier transforms."""

from __future__ import annotations

import math
from typing import Any

import numpy

from assay.onnx.ops.common import Lowering, axis_of, dtype_of, np, widened
from assay.onnx.ops.table import lowers
from assay.tracing.arrays import is_traced
from assay.tracing.arrays.operands import new_shape
from assay.tracing.arrays.state import NoLowering

# A transform is a product with a matrix. A longer one is two shorter ones, if its length has factors.
_DIRECT, _LONGEST_PRIME, _LONGEST = 256, 1024, 2**20


def _cosine_window(node: Lowering, size: Any, periodic: int, code: int, *weights: float) -> Any:
    (count,) = node.ints(size)
    node.scope.trace.require_room(new_shape([count]), 8, may_grow=True)
    angles = np.arange(count) * (2 * math.pi) / np.asarray(count if periodic else count - 1)
    window: Any = sum(weight * np.cos(n * angles) for n, weight in enumerate(weights))
    return window.astype(dtype_of(code))


@lowers("HannWindow")
def hann(node: Lowering, size: Any, *, periodic: int = 1, output_datatype: int = 1) -> Any:
    return _cosine_window(node, size, periodic, output_datatype, 0.5, -0.5)


@lowers("HammingWindow")
def hamming(
    node: Lowering,
    size: Any,
    *,
    periodic: int = 1,
    output_datatype: int = 1,
    alpha: float = 0.5400000214576721,
    beta: float = 0.46000000834465027,
) -> Any:
    weights = (alpha, -beta) if node.version >= 29 else (25 / 46, -21 / 46)
    return _cosine_window(node, size, periodic, output_datatype, *weights)


@lowers("BlackmanWindow")
def blackman(node: Lowering, size: Any, *, periodic: int = 1, output_datatype: int = 1) -> Any:
    return _cosine_window(node, size, periodic, output_datatype, 0.42, -0.5, 0.08)


@lowers("MelWeightMatrix")
def mel_filters(
    node: Lowering, bands: Any, length: Any, rate: Any, low: Any, high: Any, *, output_datatype: int = 1
) -> Any:
    """Triangles whose corners are whole bins, evenly spaced in the logarithm of 700 Hz plus the frequency."""
    (count,), (points,) = node.ints(bands), node.ints(length)
    node.scope.trace.require_room(new_shape([points // 2 + 1, count + 2]), 8, may_grow=True)
    first, last = (np.log1p(hertz.astype(np.float64) / 700) for hertz in (low, high))
    hertz = 700 * np.expm1(first + np.arange(count + 2) * ((last - first) / (count + 2)))
    corners, bins = (points + 1) * hertz // rate, np.arange(points // 2 + 1)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return np.where(bins == peak, 1, np.maximum(slopes, 0)).astype(dtype_of(output_datatype))


def _turns(rows: int, columns: int, length: int) -> Any:
    """exp(-2 pi i * row * column / length), with exact zeros at the quarter turns."""
    steps = numpy.outer(numpy.arange(rows), numpy.arange(columns)) % length
    roots = numpy.exp(-2j * math.pi / length * numpy.arange(length))
    return numpy.where(numpy.arange(length) * 4 % length == 0, roots.round(), roots)[steps]


def _factors(turns: Any, parts: int, dtype: Any) -> Any:
    """Complex numbers as real matrices on two new last axes, from 1 or 2 parts to 2."""
    matrices = numpy.stack([turns.real, turns.imag, -turns.imag, turns.real], -1)
    return matrices.reshape(*turns.shape, 2, 2)[..., :parts, :].astype(dtype)


def _transform(x: Any, wanted: int) -> Any:
    """The first `wanted` frequencies along the axis before the last, which has the 1 or 2 parts."""
    *batch, length, parts = x.shape
    short = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if length <= _DIRECT or short == 1:
        if length > _LONGEST_PRIME:
            raise NoLowering(f"its length has the large prime factor {length}")
        matrix = _factors(_turns(length, wanted, length), parts, x.dtype).transpose(0, 2, 1, 3)
        result = x.reshape(*batch, length * parts) @ matrix.reshape(length * parts, wanted * 2)
        return result.reshape(*batch, wanted, 2)
    long = length // short
    columns = _transform(np.swapaxes(x.reshape(*batch, short, long, parts), -2, -3), short)
    twists = _factors(_turns(long, short, length), 2, x.dtype)
    twisted = columns[..., :1] * twists[..., 0, :] + columns[..., 1:] * twists[..., 1, :]
    rows = _transform(np.swapaxes(twisted, -2, -3), kept := -(-wanted // short))
    return np.swapaxes(rows, -2, -3).reshape(*batch, kept * short, 2)[..., :wanted, :]


def _fitted(x: Any, length: int) -> Any:
    """Cut or padded with zeros, along the axis before the last."""
    if x.shape[-2] >= length:
        return x[..., :length, :]
    return np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, length - x.shape[-2]), (0, 0)])


def _length(node: Lowering, length: Any) -> int:
    if is_traced(length):
        raise NoLowering("the length of its transform changes")
    if length < 1:
        raise ValueError(f"the length of a transform must be positive, not {length}")
    if length > _LONGEST:
        node.scope.trace.require_room((int(length), 2), 8)
        raise NoLowering("the tables of so long a transform would be too large")
    return int(length)


def _signal(x: Any) -> Any:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError("a signal's last axis must hold a real part, or that and an imaginary part")
    return widened(x)


def _conjugate(x: Any) -> Any:
    return x * numpy.array([1, -1], x.dtype) if x.shape[-1] == 2 else x


@lowers("DFT")
def fourier(
    node: Lowering,
    x: Any,
    given_length: Any = None,
    given_axis: Any = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Any:
    if axis is None:
        axis = node.value(given_axis).item() if given_axis is not None else 1 if node.version < 20 else -2
    if (axis := axis_of(axis, x.ndim)) == x.ndim - 1:
        raise ValueError("the last axis holds the parts of complex numbers, and can't be transformed")
    whole = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = _length(node, whole if given_length is None else node.value(given_length).item())
    signal, half = np.moveaxis(_signal(x), axis, -2), length // 2 + 1
    if not inverse:
        result = _transform(_fitted(signal, length), half if onesided else length)
    elif onesided:  # the frequencies that are left out add as much to the real part as their mirror images
        counts = numpy.where(numpy.arange(half) * 2 % length == 0, 1, 2).astype(signal.dtype)[:, None]
        spectrum = _fitted(_conjugate(_fitted(signal, half)) * counts, length)
        result = _transform(spectrum, length)[..., :1] / length
    else:
        # ONNX's tests of it hold results that should be 0 to the rounding errors of NumPy's FFT.
        raise NoLowering("of the inverse transforms only the one-sided one has a lowering")
    return np.moveaxis(result, -2, axis).astype(x.dtype)


@lowers("STFT")
def short_time_fourier(
    node: Lowering,
    x: Any,
    given_step: Any,
    window: Any = None,
    given_length: Any = None,
    *,
    onesided: int = 1,
) -> Any:
    step, signal = node.value(given_step).item(), _signal(x)
    whole = x.shape[-2] if window is None else window.shape[0]
    length = _length(node, whole if given_length is None else node.value(given_length).item())
    if step < 1:
        raise ValueError(f"frame_step must be positive, not {step}")
    frames = np.swapaxes(
        np.lib.stride_tricks.sliding_window_view(signal, length, -2)[..., ::step, :, :], -1, -2
    )
    frames = frames if window is None else frames * widened(window)[:, None]
    return _transform(frames, length // 2 + 1 if onesided else length).astype(x.dtype)
