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
    count, first, second = math.prod(shape), key[0], key[1]
    places = np.arange(count)
    if count > WORD:
        second = second ^ _mixed((places >> 32).astype(uint32))
    # After one round, the bits of two keys would be one sequence, shifted.
    return _mixed(_mixed(places.astype(uint32) + first) ^ second).reshape(shape)


@traceable
def kept(key: Any, shape: Sequence[Any], rate: float) -> Any:
    """Dropout's mask: each element is False with the probability `rate`, to within 2^-32."""
    return random_bits(key, shape) >= uint32(min(round(rate * WORD), WORD - 1))


def _mixed(x: Any) -> Any:
    """MurmurHash3's finaliser: a bijection in which each input bit flips each output bit half of the time."""
    x = (x ^ (x >> uint32(16))) * uint32(0x85EBCA6B)
    x = (x ^ (x >> uint32(13))) * uint32(0xC2B2AE35)
    return x ^ (x >> uint32(16))
