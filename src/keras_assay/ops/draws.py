"""From a Keras seed to random numbers. Each depends only on the seed's state and on its own place."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy
from keras.src.random.seed_generator import draw_seed

from assay.errors import error
from assay.lowering.random_bits import bits_between, key_from, random_bits
from assay.lowering.special import inverse_erf
from assay.tracing.arrays import current_trace
from keras_assay.ops.common import array, np
from keras_assay.ops.options import plain
from keras_assay.tensor import Tensor

Key: TypeAlias = tuple[Any, Any]

_BLOCK = 2**15  # of an eager draw: NumPy's many passes over it stay in the cache


def next_key(seed: Any) -> Key:
    """Advances a seed generator. A tensor is taken for the state that one has given."""
    state = array(seed if type(seed) is Tensor else draw_seed(seed), "uint32")
    if state.shape != (2,):
        raise error(ValueError, f"a tensor used as a seed must have the shape (2,), not {state.shape}")
    return key_from(state[:1], state[1:])  # NumPy's scalars would warn as they wrap round


def subkey(key: Key, number: Any) -> Key:
    """For one of several draws that an op makes."""
    return key_from(key[0], key[1] ^ np.asarray(number).astype(numpy.uint32))


def sizes(shape: Any) -> tuple[Any, ...]:
    found = plain(shape)
    found = found if isinstance(found, tuple) else (found,)
    if any(size is None or size < 0 for size in found):
        raise error(ValueError, f"a tensor can't have the shape {found}")
    return tuple(found)


def drawn(key: Key, shape: tuple[Any, ...], formula: Callable[..., Any], *parameters: Any) -> Any:
    """`formula(bits, *parameters)`, which must be elementwise. The parameters broadcast to the shape."""
    if current_trace() is not None or any(x.ndim for x in parameters) or math.prod(shape) <= _BLOCK:
        return formula(random_bits(key, shape or (1,)), *parameters).reshape(shape)
    count = math.prod(map(int, shape))
    for start in range(0, count, _BLOCK):
        block = formula(bits_between(key, start, min(start + _BLOCK, count)), *parameters)
        if not start:
            result = numpy.empty(count, block.dtype)
        result[start : start + _BLOCK] = block
    return result.reshape(shape)


def long_bits(key: Key, shape: tuple[Any, ...]) -> Any:
    """Uniform uint64s."""
    high, low = (random_bits(subkey(key, half), shape).astype(numpy.uint64) for half in range(2))
    return (high << numpy.uint64(32)) | low


def fraction(bits: Any, digits: int = 24) -> Any:
    """A multiple of 2^-digits in [0, 1), as float32."""
    return (bits >> numpy.uint32(32 - digits)).astype(numpy.int32).astype(numpy.float32) * 2.0**-digits


def fine_fraction(bits: Any) -> Any:
    """A float64 that is strictly between 0 and 1."""
    return (bits.astype(numpy.float64) + 0.5) * 2.0**-32


def standard_normal(bits: Any, limit: float = math.inf) -> Any:
    """A float32 from the part of the normal distribution that is within `limit` of 0."""
    share = math.erf(limit / math.sqrt(2))
    return inverse_erf((fraction(bits) * 2 - (1 - 2.0**-24)) * share, share) * math.sqrt(2)
