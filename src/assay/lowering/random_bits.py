"""Random bits as a function of a key and of each element's place.

It is elementwise, so it fuses and vectorises, and neither threads nor layout can change its result.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numpy import uint32

from assay.tracing.arrays import numpy_proxy
from assay.tracing.arrays.traceable import traceable

np: Any = numpy_proxy

WORD = 2**32


def random_bits(key: Any, shape: Sequence[Any]) -> Any:
    """Uniform uint32s. `key` is two random uint32s, which no other array may be drawn with."""
    return bits_between(key, 0, math.prod(shape)).reshape(shape)


def bits_between(key: Any, start: int, stop: Any) -> Any:
    """A part of the key's sequence."""
    places, first, second = np.arange(start, stop), key[0], key[1]
    if stop > WORD:
        second = second ^ _mixed((places >> 32).astype(uint32))
    # After one round, the bits of two keys would be one sequence, shifted.
    return _mixed(_mixed(places.astype(uint32) + first) ^ second)


def key_from(first: Any, second: Any) -> tuple[Any, Any]:
    """A key for any two uint32 arrays, such as a seed and a step. No two pairs get the same one."""
    for constant in (0x9E3779B9, 0x3C6EF372, 0xDAA66D2B, 0x78DDE6E4):  # a Feistel network
        first, second = second, first ^ _mixed(second + uint32(constant))
    return first, second


@traceable
def kept(key: Any, shape: Sequence[Any], rate: float) -> Any:
    """Dropout's mask: each element is False with the probability `rate`, to within 2^-32."""
    return random_bits(key, shape) >= uint32(min(round(rate * WORD), WORD - 1))


def _mixed(x: Any) -> Any:
    """MurmurHash3's finaliser: a bijection in which each input bit flips each output bit half of the time."""
    x = (x ^ (x >> uint32(16))) * uint32(0x85EBCA6B)
    x = (x ^ (x >> uint32(13))) * uint32(0xC2B2AE35)
    return x ^ (x >> uint32(16))
