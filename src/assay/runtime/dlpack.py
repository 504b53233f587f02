"""A framework's tensors as arrays, through DLPack's table of C functions, as `from_dlpack` is slow."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from assay.errors import error
from assay.ir.dtypes import BF16, I32, I64, U8, DType
from assay.loops.builder import Builder, null
from assay.loops.code import ADDRESS, POINTER, Function, Value
from assay.runtime import cpython
from assay.runtime.cpython import INT, WORD, is_null
from assay.runtime.shared import plain_target, runtime

_DESCRIBE = Function("describe_tensor", (POINTER, POINTER), INT)  # fills a DLTensor; not 0 with an error set
_VERSION, _DESCRIBE_WORD = 1, 5  # of the table
_DATA, _DEVICE, _RANK, _CODE, _BITS, _SHAPE, _STRIDES, _OFFSET = 0, 8, 16, 20, 21, 24, 32, 40
_TENSOR_BYTES = 48
_CPU, _MOST_AXES = 1, 64
_CODES = {"i": 0, "u": 1, "f": 2, "bfloat": 4, "c": 5, "b": 6}
_KINDS, _SIZES = 8, 32  # the sides of the table of dtypes


def type_code(dtype: DType) -> int:
    return _CODES["bfloat" if dtype is BF16 else dtype.kind]


class Viewer:
    """`arrays(*tensors)` gives a tuple of views, with None for each tensor that can't be one."""

    def __init__(self, tensor_class: Any) -> None:
        table = cpython.capsule_address(tensor_class.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
        if (version := ctypes.c_uint32.from_address(table).value) != _VERSION:
            raise error(RuntimeError, f"the framework has version {version} of DLPack, and Assay {_VERSION}")
        self._dtypes = np.zeros((_KINDS, _SIZES), np.int64)
        imports = {
            _DESCRIBE.name: ctypes.c_size_t.from_address(table + 8 * _DESCRIBE_WORD).value,
            "dtypes": self._dtypes.ctypes.data,
        }
        self._definition = cpython.MethodDefinition(runtime().extend(_arrays(), imports))
        self.arrays: Callable[..., tuple[Any, ...]] = self._definition.function(self)

    def admit(self, dtype: DType) -> None:
        """Each dtype when it is first met, as bfloat16 is slow to import."""
        self._dtypes[type_code(dtype), dtype.size] = id(dtype.numpy)


def _arrays() -> Function:
    b = Builder(plain_target(), "arrays", (POINTER, POINTER, WORD), POINTER)
    _, tensors, count = b.arguments
    results, described = b.call(cpython.NEW_TUPLE, count), b.local_array(_TENSOR_BYTES)

    def fail_if(condition: Value) -> None:
        with b.when(condition, rare=True):
            b.call(cpython.DECREF, results)
            b.ret(null(b))

    def read(offset: int, dtype: DType) -> Value:
        value = b.load(b.offset(described, offset), 0, dtype)
        return value if dtype in (ADDRESS, I64) else value.to(I64)

    fail_if(is_null(results))
    strides = b.local_array(8 * _MOST_AXES)
    with b.loop(0, count) as place:
        tensor = b.load(tensors, place, ADDRESS)
        fail_if(b.call(_DESCRIBE, tensor, described).ne(0))
        rank, code, size = read(_RANK, I32), read(_CODE, U8), read(_BITS, U8) >> 3
        dtype = b.load(b.address("dtypes"), b.select(code < _KINDS, code * _SIZES + size, 0), ADDRESS)
        elements = b.variable(b.constant(1))
        with b.loop(0, b.minimum(rank, _MOST_AXES)) as axis:
            b.store(strides, axis, b.load(read(_STRIDES, ADDRESS), axis, I64) * size)
            elements.set(elements.get() * b.load(read(_SHAPE, ADDRESS), axis, I64))
        has_memory = ~is_null(read(_DATA, ADDRESS)) | elements.get().eq(0)
        is_plain = read(_DEVICE, I32).eq(_CPU) & ~is_null(dtype) & (rank <= _MOST_AXES) & has_memory
        result = b.variable(b.address("none_object"))
        with b.when(~is_plain, rare=True):
            b.call(cpython.INCREF, result.get())
        with b.when(is_plain):
            b.call(cpython.INCREF, dtype)  # the array takes this reference
            layout = rank.to(I32), read(_SHAPE, ADDRESS), strides
            data = b.offset(read(_DATA, ADDRESS), read(_OFFSET, I64))
            kind = b.address("array_type"), dtype
            result.set(b.call(cpython.NEW_ARRAY, *kind, *layout, data, cpython.WRITABLE, null(b)))
            fail_if(is_null(result.get()))
            b.call(cpython.INCREF, tensor)
            b.call(cpython.SET_BASE, result.get(), tensor)
        b.call(cpython.SET_TUPLE_ITEM, results, place, result.get())
    b.ret(results)
    return b.function
