"""From a `TensorProto` to an array, with its data in the model or in an external file."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from assay.ir.graph import Array
from assay.onnx.model import ExternalFile, Tensor
from assay.onnx.parsing import Damaged
from assay.onnx.room import refuse_past_memory

External: TypeAlias = Callable[[str], ExternalFile] | None

_PACKED_BITS = {"INT4": 4, "FLOAT4": 4, "INT2": 2, "FLOAT6": 6}


def read_tensor(proto: TensorProto, external: External = None) -> Tensor:
    """It holds no part of the protocol buffer, since any part keeps the whole in memory."""
    dtype, size = _layout(proto)
    if proto.data_location != TensorProto.EXTERNAL:
        array = _decoded(proto, size)
        return lambda: array
    file, offset = _located(proto, size, external)
    shape, code = tuple(proto.dims), proto.data_type

    def read() -> Array:
        data = file.read(offset, size)
        if size == math.prod(shape) * dtype.itemsize and not _packed_bits(code):
            return data.view(dtype).reshape(shape)
        return _decoded(TensorProto(dims=shape, data_type=code, raw_data=data.tobytes()), size)

    return read


def embed(proto: TensorProto, external: External) -> None:
    """Brings external data into a tensor that ONNX's reference may come to see."""
    if proto.data_location == TensorProto.EXTERNAL:
        size = _layout(proto)[1]
        file, offset = _located(proto, size, external)
        proto.raw_data = file.read(offset, size).tobytes()
        proto.data_location = TensorProto.DEFAULT
        del proto.external_data[:]


def dense(proto: SparseTensorProto, external: External = None) -> Array:
    values, indices = (read_tensor(part, external)() for part in (proto.values, proto.indices))
    shape, name = tuple(proto.dims), proto.values.name
    refuse_past_memory(shape, values.itemsize)
    try:
        array = np.zeros(shape, values.dtype)
        places = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
        array.reshape(-1)[places] = values
    except (IndexError, TypeError, ValueError) as cause:
        raise Damaged(f"has a damaged sparse tensor {name!r}: {cause}") from None
    return array


def _packed_bits(code: int) -> int | None:
    name = TensorProto.DataType.Name(code)
    return next((bits for part, bits in _PACKED_BITS.items() if part in name), None)


def _layout(proto: TensorProto) -> tuple[np.dtype[Any], int]:
    """The dtype, and the bytes of raw data."""
    try:
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(proto.data_type))
    except KeyError:
        raise Damaged(f"has a tensor {proto.name!r} of the unknown data type {proto.data_type}") from None
    if len(proto.dims) > 32 or min(proto.dims, default=0) < 0:
        raise Damaged(f"has a tensor {proto.name!r} of the impossible shape {list(proto.dims)[:33]}")
    return dtype, -(-math.prod(proto.dims) * (_packed_bits(proto.data_type) or 8 * dtype.itemsize) // 8)


def _decoded(proto: TensorProto, size: int) -> Array:
    try:
        array: Array = numpy_helper.to_array(proto)
    except (IndexError, MemoryError, OverflowError, TypeError, ValueError) as cause:
        problem = f"its shape {list(proto.dims)} takes {size:,} bytes, but its data doesn't fit ({cause})"
        raise Damaged(f"has a damaged tensor {proto.name!r}: {problem}") from None
    return array != 0 if array.dtype == bool and array.view(np.uint8).max(initial=0) > 1 else array


def _located(proto: TensorProto, size: int, external: External) -> tuple[ExternalFile, int]:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location, subject = entries.get("location"), f"keeps the tensor {proto.name!r}"
    if not location or not isinstance(location, str) or proto.data_type == TensorProto.STRING:
        raise Damaged(f"{subject} in external data, but with no usable location")
    if external is None:
        raise Damaged(
            f"{subject} in the file {location!r}; give the model by its path, so that it can be found"
        )
    offset, length = (entries.get(key) or str(default) for key, default in (("offset", 0), ("length", size)))
    if not all(isinstance(text, str) and text.isdecimal() and len(text) < 20 for text in (offset, length)):
        raise Damaged(f"{subject} at the offset {offset!r} with the length {length!r}, which are no sizes")
    if int(length) not in (size, 0):
        raise Damaged(f"{subject} in {int(length):,} bytes, but its shape {list(proto.dims)} takes {size:,}")
    file = external(location)
    if int(offset) + size > file.size:
        problem = f"which is truncated: it has {file.size:,} bytes, and needs at least {int(offset) + size:,}"
        raise Damaged(f"{subject} in the file {location!r}, {problem}")
    return file, int(offset)
