"""Windows, mel filters and Fourier transforms."""

from __future__ import annotations

import math
from typing import Any

from assay.lowering.fourier import LONGEST, fitted, transform, whole_spectrum
from assay.onnx.ops.common import Lowering, axis_of, dtype_of, np, widened
from assay.onnx.ops.table import lowers
from assay.tracing.arrays import is_traced
from assay.tracing.arrays.arguments import new_shape
from assay.tracing.arrays.state import NoLowering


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


def _length(node: Lowering, length: Any) -> int:
    if is_traced(length):
        raise NoLowering("the length of its transform changes")
    if length < 1:
        raise ValueError(f"the length of a transform must be positive, not {length}")
    if length > LONGEST:
        node.scope.trace.require_room((int(length), 2), 8)
        raise NoLowering("the tables of so long a transform would be too large")
    return int(length)


def _signal(x: Any) -> Any:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError("a signal's last axis must hold a real part, or that and an imaginary part")
    return widened(x)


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
        result = transform(fitted(signal, length), half if onesided else length)
    elif onesided:
        result = transform(whole_spectrum(signal, length), length)[..., :1] / length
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
    return transform(frames, length // 2 + 1 if onesided else length).astype(x.dtype)
