"""Fourier transforms. Keras holds a complex signal as two tensors, and here they share a last axis."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy

from assay.errors import error
from assay.lowering.fourier import LONGEST, conjugate, fitted, transform, whole_spectrum
from assay.tracing.arrays import current_trace, is_traced
from assay.tracing.arrays.state import NoLowering
from keras_assay.ops.common import array, floating, np, promoted, widened
from keras_assay.ops.hosted import differentiable, on_host
from keras_assay.ops.table import MATH, provides
from keras_assay.tensor import unwrapped

_WINDOWS = {"hann": 0.5, "hamming": 0.54}  # the constant, to which a cosine is added


def _by_numpy(x: Any) -> Any:
    spectrum = numpy.fft.fft(x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0])
    return numpy.stack([spectrum.real, spectrum.imag], -1)


@differentiable
def _on_host(x: Any) -> Any:
    result = on_host("numpy.fft.fft", _by_numpy, [x], (*x.shape[:-1], 2))
    return result, lambda g: conjugate(_on_host(conjugate(g)))[..., : x.shape[-1]]


def _spectrum(x: Any, wanted: Any = None) -> Any:
    """The first frequencies. It compiles unless the length changes or has a large prime factor."""
    length = x.shape[-2]
    if length < 1:
        raise error(ValueError, f"the length of a Fourier transform must be positive, not {length}")
    if current_trace() is not None and not is_traced(length) and length <= LONGEST:
        with contextlib.suppress(NoLowering):
            return transform(x, wanted or length)
    return _on_host(x)[..., :wanted, :]


def _parts(x: Any) -> list[Any]:
    if not isinstance(x, tuple | list) or len(x) != 2:
        raise error(ValueError, "a complex signal must be two tensors: its real and its imaginary part")
    real, imaginary = promoted(*x)
    if real.shape != imaginary.shape or "float" not in real.dtype.name:
        found = f"{real.dtype} of the shapes {real.shape} and {imaginary.shape}"
        raise error(ValueError, f"the parts of a complex signal must be floats of one shape, not {found}")
    return [widened(real), widened(imaginary)]


def _apart(x: Any) -> tuple[Any, Any]:
    return x[..., 0], x[..., 1]


@provides(MATH, "_get_complex_tensor_from_tuple")
def as_complex(x: Any) -> Any:
    real, imaginary = _parts(x)
    return real + 1j * imaginary


@provides(MATH)
def fft(x: Any) -> Any:
    return _apart(_spectrum(np.stack(_parts(x), -1)))


@provides(MATH)
def fft2(x: Any) -> Any:
    rows = _spectrum(np.stack(_parts(x), -1))
    return _apart(np.swapaxes(_spectrum(np.swapaxes(rows, -2, -3)), -2, -3))


@provides(MATH)
def ifft2(x: Any) -> Any:
    """With the parts swapped before and after it, a transform is its own inverse."""
    imaginary, real = fft2(_parts(x)[::-1])
    count = real.shape[-1] * real.shape[-2]
    return real / count, imaginary / count


@provides(MATH)
def rfft(x: Any, fft_length: Any = None) -> Any:
    x = widened(floating(x))
    length = x.shape[-1] if fft_length is None else unwrapped(fft_length)
    return _apart(_spectrum(fitted(x[..., None], length), length // 2 + 1))


@provides(MATH)
def irfft(x: Any, fft_length: Any = None) -> Any:
    x = np.stack(_parts(x), -1)
    length = 2 * (x.shape[-2] - 1) if fft_length is None else unwrapped(fft_length)
    if length < 1:
        raise error(ValueError, f"the length of a Fourier transform must be positive, not {length}")
    return _spectrum(whole_spectrum(x, length))[..., 0] / length


def _frames(count: Any, length: Any, stride: Any) -> Any:
    """The place in the signal of each element of each frame."""
    return np.arange(count)[:, None] * stride + np.arange(length)


@provides(MATH)
def extract_sequences(x: Any, sequence_length: Any, sequence_stride: Any) -> Any:
    x = array(x)
    if min(sequence_length, sequence_stride) < 1:
        problem = f"must be positive, not {sequence_length} and {sequence_stride}"
        raise error(ValueError, f"sequence_length and sequence_stride {problem}")
    count = max((x.shape[-1] - sequence_length) // sequence_stride + 1, 0)
    return np.take(x, _frames(count, sequence_length, sequence_stride), -1)


def _window(window: Any, length: int, fft_length: int, dtype: Any) -> Any:
    """In the middle of `fft_length` elements."""
    if fft_length < length:
        raise error(ValueError, f"fft_length, {fft_length}, is less than sequence_length, {length}")
    if window is None:
        return np.ones(fft_length, dtype)
    if isinstance(window, str):
        if window not in _WINDOWS:
            raise error(ValueError, f'window is "hann", "hamming", a tensor or None, not {window!r}')
        wave, level = numpy.cos(numpy.arange(length) * (2 * numpy.pi / length)), _WINDOWS[window]
        window = level - (1 - level) * wave if length > 1 else numpy.ones(1)
    window = array(window, dtype)
    if window.shape != (length,):
        raise error(ValueError, f"window must have the shape ({length},), not {window.shape}")
    before = (fft_length - length) // 2
    return np.pad(window, (before, fft_length - length - before))


@provides(MATH)
def stft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> Any:
    x = array(x)
    if x.dtype.name not in ("float32", "float64"):
        raise error(TypeError, f"stft takes float32 or float64, not {x.dtype}")
    window = _window(window, sequence_length, fft_length, x.dtype)
    if center:
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(fft_length // 2, fft_length // 2)], "reflect")
    return rfft(extract_sequences(x, fft_length, sequence_stride) * window)


def _overlapped(frames: Any, stride: int) -> Any:
    *batch, count, length = frames.shape
    total = np.zeros((*batch, length + stride * (count - 1)), frames.dtype)
    np.add.at(total, (..., _frames(count, length, stride)), frames)
    return total


@provides(MATH)
def istft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: Any = None,
    window: Any = "hann",
    center: bool = True,
) -> Any:
    frames = irfft(x, fft_length)
    if frames.ndim < 2:
        raise error(ValueError, "istft needs an axis of frames and one of frequencies")
    weights = _window(window, sequence_length, fft_length, frames.dtype)
    cover = _overlapped(np.broadcast_to(weights * weights, frames.shape[-2:]), sequence_stride)
    signal = _overlapped(frames * weights, sequence_stride) / np.where(cover > 1e-10, cover, 1)
    signal = signal * (fft_length / sequence_stride) if window is None else signal
    margin = fft_length // 2 if center else 0
    return signal[..., margin : signal.shape[-1] - margin if length is None else margin + length]
