"""Random draws that need no rejection."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy
from keras.src.random import seed_generator

from assay.errors import error
from assay.lowering.random_bits import WORD, random_bits
from keras_assay.ops.common import array, dtype_of, floating, is_number, np, widened
from keras_assay.ops.draws import drawn, fine_fraction, fraction, long_bits, next_key, sizes, standard_normal
from keras_assay.ops.table import RANDOM, provides

vars(RANDOM).update(
    SeedGenerator=seed_generator.SeedGenerator,
    make_default_seed=seed_generator.make_default_seed,
    seed_dtype=lambda: "uint32",
)


def float_types(dtype: Any) -> tuple[numpy.dtype[Any], numpy.dtype[Any]]:
    """The dtype of a draw, and the one that it is worked out in."""
    dtype = dtype_of(dtype)
    if "float" not in dtype.name:
        raise error(ValueError, f"this distribution needs a floating dtype, not {dtype}")
    return dtype, dtype if dtype == numpy.float64 else numpy.dtype(numpy.float32)


@provides(RANDOM)
def uniform(shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None) -> Any:
    dtype, wide = float_types(dtype)
    digits = ml_dtypes.finfo(dtype).nmant + 1  # with more, a fraction could be rounded up to 1

    def formula(bits: Any, low: Any, high: Any) -> Any:
        share = fine_fraction(bits) if dtype == numpy.float64 else fraction(bits, digits)
        return np.maximum(share * (high - low) + low, low).astype(dtype)

    return drawn(next_key(seed), sizes(shape), formula, array(minval, wide), array(maxval, wide))


def _normal(shape: Any, mean: Any, stddev: Any, dtype: Any, seed: Any, limit: float) -> Any:
    dtype, wide = float_types(dtype)
    key, shape, mean, stddev = next_key(seed), sizes(shape), array(mean, wide), array(stddev, wide)

    def formula(bits: Any, mean: Any, stddev: Any) -> Any:
        return (standard_normal(bits, limit) * stddev + mean).astype(dtype)

    if mean.ndim or stddev.ndim:  # they may enlarge the result
        return formula(random_bits(key, shape), mean, stddev)
    return drawn(key, shape, formula, mean, stddev)


@provides(RANDOM)
def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None) -> Any:
    return _normal(shape, mean, stddev, dtype, seed, math.inf)


@provides(RANDOM)
def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Any:
    return _normal(shape, mean, stddev, dtype, seed, 2.0)


@provides(RANDOM)
def randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: Any = None) -> Any:
    low, high, shape = array(minval, "int64"), array(maxval, "int64"), sizes(shape)
    span = np.maximum(high - low, 1).astype(numpy.uint64)
    offsets = (long_bits(next_key(seed), shape) % span).astype(numpy.int64)
    return (offsets + low).astype(dtype_of(dtype))


@provides(RANDOM)
def dropout(inputs: Any, rate: Any, noise_shape: Any = None, seed: Any = None) -> Any:
    x = array(inputs)
    if is_number(rate):
        if not 0 <= rate <= 1:
            raise error(ValueError, f"the rate of dropout must be from 0 to 1, not {rate}")
        if rate in (0, 1):
            return np.zeros_like(x) if rate else x
        least, scale = numpy.uint32(min(round(rate * WORD), WORD - 1)), 1 / (1 - rate)
    else:
        rate = array(rate, "float64")
        least = np.clip(rate * WORD, 0, WORD - 1).astype(numpy.uint32)
        scale = np.where(rate < 1, 1 / np.where(rate < 1, 1 - rate, 1), 0).astype(widened(floating(x)).dtype)
    x, shape = floating(x), x.shape
    if noise_shape is not None:
        shape = sizes([x.shape[axis] if size is None else size for axis, size in enumerate(noise_shape)])
    is_kept = np.broadcast_to(drawn(next_key(seed), shape, np.greater_equal, least), x.shape)
    return np.where(is_kept, widened(x) * scale, 0).astype(x.dtype)


@provides(RANDOM)
def categorical(logits: Any, num_samples: Any, dtype: Any = "int32", seed: Any = None) -> Any:
    logits = widened(floating(logits))
    totals = np.exp(logits - logits.max(1, keepdims=True)).astype(numpy.float64).cumsum(1)
    chosen = (
        fine_fraction(random_bits(next_key(seed), sizes((logits.shape[0], num_samples)))) * totals[:, -1:]
    )
    return (totals[:, None, :] < chosen[:, :, None]).sum(2, numpy.int32).astype(dtype_of(dtype))


@provides(RANDOM)
def shuffle(x: Any, axis: int = 0, seed: Any = None) -> Any:
    """As on JAX, each line along the axis gets an order of its own."""
    x = array(x)
    return np.take_along_axis(x, np.argsort(long_bits(next_key(seed), x.shape), axis, stable=True), axis)
