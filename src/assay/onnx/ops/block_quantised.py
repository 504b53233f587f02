"""ONNX Runtime's ops on weights of a few bits, with a scale for each block of them."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy

from assay.onnx.ops import narrow
from assay.onnx.ops.common import Lowering, axis_of, np
from assay.onnx.ops.quantisation import dequantised
from assay.onnx.ops.table import MICROSOFT, lowers
from assay.onnx.values import Narrow, map_tensors
from assay.ops import Broadcast
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array


def _codes_in_byte(bits: int) -> int:
    if bits not in (2, 4, 8):
        raise ValueError(f"bits must be 2, 4 or 8, not {bits}")
    return 8 // bits


def _unpacked(packed: Any, bits: int) -> Any:
    """Each byte of the last axis as its codes, the lowest bits first."""
    codes = packed[..., None] >> numpy.arange(0, 8, bits, dtype=numpy.uint8) & (1 << bits) - 1
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * _codes_in_byte(bits))


def _shaped(x: Any, shape: tuple[int, ...], name: str) -> Any:
    if x.size != math.prod(shape):
        raise ValueError(f"{name} has the shape {x.shape}, but K, N, bits and block_size call for {shape}")
    return x.reshape(shape)


def _unfolded(x: Any) -> Any:
    """The same array. What is computed from it is not made a constant, as a broadcast takes no memory."""
    return new_array(active().add(Broadcast(x.dims), x.read()))


@lowers("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    node: Lowering,
    a: Any,
    packed: Any,
    scales: Any,
    zeros: Any = None,
    groups: Any = None,
    bias: Any = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # the least that will do, and float32 is the most
    weight_prepacked: int = 0,
) -> Any:
    if weight_prepacked:
        raise NoLowering("its weights are laid out for a GPU")
    if block_size < 1 or block_size % _codes_in_byte(bits):
        raise ValueError(f"block_size can't be {block_size}")
    if not a.ndim or a.shape[-1] != K:
        raise ValueError(f"the input has the shape {a.shape}, but K is {K}")
    rows = a.reshape(math.prod(a.shape[:-1]), K).astype(np.float32)
    if packed.size == 0:  # a projection that is left out
        result = np.zeros((rows.shape[0], N), np.float32)
    else:
        blocks = -(-K // block_size)
        packed = _unfolded(_shaped(packed, (N, blocks, block_size * bits // 8), "B"))
        scales = _shaped(scales, (N, blocks), "scales").astype(np.float32)
        zeros = _zero_points(zeros, N, blocks, bits)
        if groups is None:
            result = _by_blocks(rows, packed, scales, zeros, bits)
        else:
            at = groups.ravel()[:K]
            codes = _unpacked(packed.reshape(N, -1), bits)[:, :K]
            result = rows @ dequantised(codes, scales[:, at], zeros[:, at]).T
    result = result if bias is None else result + _shaped(bias, (N,), "the bias")
    return result.astype(a.dtype).reshape(*a.shape[:-1], N)


def _zero_points(given: Any, count: int, blocks: int, bits: int) -> Any:
    if given is None:
        return np.full((count, blocks), 1 << bits - 1, np.float32)
    if given.element.is_float:
        return _shaped(given, (count, blocks), "zero_points").astype(np.float32)
    packed = _shaped(given, (count, -(-blocks * bits // 8)), "zero_points")
    return _unpacked(packed, bits)[:, :blocks].astype(np.float32)


def _by_blocks(rows: Any, packed: Any, scales: Any, zeros: Any, bits: int) -> Any:
    """The codes at one place in their bytes make a plane. The rows are put in that order, not the weights."""
    (count, blocks, size), planes = packed.shape, _codes_in_byte(bits)
    depth = blocks * size * planes
    if depth > rows.shape[1]:
        rows = np.pad(rows, ((0, 0), (0, depth - rows.shape[1])))
    terms = rows.reshape(rows.shape[0], blocks, size, planes).transpose(0, 1, 3, 2)
    scales, zeros, words = scales[..., None], zeros[..., None], packed.astype(np.int32)

    def centred(shifted: Any, zeros: Any) -> Any:
        return (shifted & (1 << bits) - 1).astype(np.float32) - zeros

    if rows.shape[0] == 1:  # each weight is used once, so it goes from its byte to a register
        terms = np.concatenate([terms[0, :, plane][None] for plane in range(planes)])
        products = (centred(words >> plane * bits, zeros) * terms[plane] for plane in range(planes))
        return (functools.reduce(operator.add, products) * scales).sum((1, 2))[None]
    shifts = numpy.arange(0, 8, bits, dtype=numpy.int32)[:, None]
    weights = centred(words[:, :, None] >> shifts, zeros[..., None]) * scales[..., None]
    return terms.reshape(rows.shape[0], depth) @ weights.reshape(count, depth).T


@lowers("GatherBlockQuantized", domain=MICROSOFT, narrow=True)
def gather_block_quantized(
    node: Lowering,
    data: Any,
    indices: Any,
    scales: Any,
    zeros: Any = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Any:
    """An index out of range gives zeros."""
    is_packed = type(data) is not Narrow
    shape = list(data.shape if is_packed else data.bits.shape)
    picked, blocked = (axis_of(axis, len(shape)) for axis in (gather_axis, quantize_axis))
    if is_packed and _codes_in_byte(bits) > 1 and picked == len(shape) - 1:
        raise ValueError("the axis along which codes are packed can't be gathered")
    shape[-1] *= _codes_in_byte(bits) if is_packed else 1
    block_size, length = block_size or shape[blocked], shape[picked]
    expected = [-(-n // block_size) if axis == blocked else n for axis, n in enumerate(shape)]
    if scales.ndim != len(shape) or any(n not in (1, m) for n, m in zip(scales.shape, expected, strict=True)):
        raise ValueError(f"scales has the shape {scales.shape}, but the data needs {tuple(expected)}")
    inside, before = (indices >= -length) & (indices < length), (slice(None),) * picked
    at = np.where(inside, np.where(indices < 0, indices + length, indices), 0)

    def taken(x: Any, at: Any) -> Any:
        rows = narrow.decode(map_tensors(lambda part: part[(*before, at)], x))
        return _unpacked(rows, bits) if is_packed and x is not scales else rows

    def for_each_code(x: Any) -> Any:
        if picked == blocked:
            return taken(x, at // block_size)
        axis = blocked + (at.ndim - 1 if blocked > picked else 0)
        return np.repeat(taken(x, at), block_size, axis)[(slice(None),) * axis + (slice(shape[blocked]),)]

    codes, scales = taken(data, at), np.broadcast_to(scales, expected)
    zero = np.float32(1 << bits - 1 if is_packed else 0) if zeros is None else for_each_code(zeros)
    values = dequantised(codes, for_each_code(scales), zero).astype(scales.dtype)
    return np.where(inside.reshape(*at.shape, *(1 for _ in shape[picked + 1 :])), values, 0)
