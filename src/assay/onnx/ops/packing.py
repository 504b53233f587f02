"""The block formats of GGUF files that hold 32 elements. `Pack` and `Unpack` are ONNX functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from assay.onnx.ops import narrow
from assay.onnx.ops.common import Lowering, dtype_of, np
from assay.onnx.ops.table import lowers
from assay.onnx.values import Narrow
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array

_ELEMENTS = 32
_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


def _half(blocks: Any, at: int) -> Any:
    low, high = (blocks[:, byte, None].astype(np.uint16) for byte in (at, at + 1))
    return (low | high << 8).view(np.float16).astype(np.float32)


def _four_bits(blocks: Any) -> Any:
    """The last 16 bytes hold the first half of the codes in their low bits."""
    return np.concatenate([blocks[:, -16:] & 15, blocks[:, -16:] >> 4], 1)


def _five_bits(blocks: Any) -> Any:
    """The 4 bytes before those hold a bit for each."""
    high = blocks[:, -20:-16, None] >> numpy.arange(8, dtype=numpy.uint8) & 1
    return _four_bits(blocks) | high.reshape(blocks.shape[0], _ELEMENTS) << 4


def _non_linear(blocks: Any) -> Any:
    levels = new_array(active().data(numpy.array(_IQ4_LEVELS, numpy.float32)))
    return levels[_four_bits(blocks)] * _half(blocks, 0)


def _microscaled(blocks: Any) -> Any:
    """The first byte is an exponent, of which 255 is not NaN. So codes are doubled and the scale halved."""
    import ml_dtypes

    exponent = blocks[:, :1].astype(np.int32)
    half = np.where(exponent < 2, 1 << 21 + np.minimum(exponent, 1), exponent - 1 << 23).view(np.float32)
    codes = narrow.decode(Narrow(_four_bits(blocks), numpy.dtype(ml_dtypes.float4_e2m1fn)))
    return np.where(codes == 0, 0, codes * 2) * half


# The bytes of a block, and how rows of blocks are decoded.
_FORMATS: dict[str, tuple[int, Callable[[Any], Any]]] = {
    "gguf:q4_0": (18, lambda x: (_four_bits(x).astype(np.float32) - 8) * _half(x, 0)),
    "gguf:q4_1": (20, lambda x: _four_bits(x) * _half(x, 0) + _half(x, 2)),
    "gguf:q5_0": (22, lambda x: (_five_bits(x).astype(np.float32) - 16) * _half(x, 0)),
    "gguf:q5_1": (24, lambda x: _five_bits(x) * _half(x, 0) + _half(x, 2)),
    "gguf:q8_0": (34, lambda x: x[:, 2:].view(np.int8) * _half(x, 0)),
    "gguf:q8_1": (36, lambda x: x[:, 4:].view(np.int8) * _half(x, 0)),
    "gguf:iq4_nl": (18, _non_linear),
    "gguf:mxfp4": (17, _microscaled),
}


@lowers("DequantizePacked")
def dequantize_packed(
    node: Lowering, x: Any, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Any:
    if format not in _FORMATS:
        raise NoLowering(f"it has no lowering for the format {format!r}")
    (size, decode), count = _FORMATS[format], math.prod(shape) // _ELEMENTS
    if not shape or min(shape) < 0 or shape[-1] % _ELEMENTS:
        raise ValueError(f"rows of the shape {list(shape)} are not whole blocks of {_ELEMENTS} elements")
    if x.shape != (count * size,):
        raise ValueError(f"the shape {list(shape)} takes {count * size} bytes, but the input is {x.shape}")
    return decode(x.reshape(count, size)).reshape(shape).astype(dtype_of(output_dtype))
