"""The parts of CPython's and NumPy's C interfaces that generated code uses."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from assay.ir.dtypes import I32, I64, DType
from assay.loops.builder import Builder
from assay.loops.code import ADDRESS, POINTER, Function, Type, Value

INT, WORD = Type(I32), Type(I64)

# Fields of an object. Python's float and NumPy's scalars keep their value right after the header.
HEADER = object.__basicsize__
_FIELDS: dict[str, tuple[int, DType]] = {
    "type": (HEADER - 8, ADDRESS),
    "data": (HEADER, ADDRESS),
    "rank": (HEADER + 8, I32),
    "shape": (HEADER + 16, ADDRESS),
    "strides": (HEADER + 24, ADDRESS),
    "dtype": (HEADER + 40, ADDRESS),
    "flags": (HEADER + 48, I32),
    "instance_size": (HEADER + 16, I64),  # of a type
}
ALIGNED, WRITABLE = 0x100, 0x400
_METH_FASTCALL = 0x80

INCREF = Function("Py_IncRef", (POINTER,))
DECREF = Function("Py_DecRef", (POINTER,))  # accepts NULL
RELEASE_GIL = Function("PyEval_SaveThread", (), POINTER)
RESTORE_GIL = Function("PyEval_RestoreThread", (POINTER,))
ENSURE_GIL = Function("PyGILState_Ensure", (), INT)
UNDO_ENSURE_GIL = Function("PyGILState_Release", (INT,))
NEW_TUPLE = Function("PyTuple_New", (WORD,), POINTER)
SET_TUPLE_ITEM = Function("PyTuple_SetItem", (POINTER, WORD, POINTER), INT)
NEW_DICT = Function("PyDict_New", (), POINTER)
NEW_INT = Function("PyLong_FromLongLong", (WORD,), POINTER)
READ_INT = Function("PyLong_AsLongLongAndOverflow", (POINTER, POINTER), WORD)
CALL = Function("PyObject_CallOneArg", (POINTER, POINTER), POINTER)
VECTORCALL = Function("PyObject_Vectorcall", (POINTER, POINTER, WORD, POINTER), POINTER)
CHECK_SIGNALS = Function("PyErr_CheckSignals", (), INT)
NO_MEMORY = Function("PyErr_NoMemory", (), POINTER)
SAVE_ERROR = Function("PyErr_Fetch", (POINTER, POINTER, POINTER))
RESTORE_ERROR = Function("PyErr_Restore", (POINTER, POINTER, POINTER))
_PYTHON_FUNCTIONS = (
    *(INCREF, DECREF, RELEASE_GIL, RESTORE_GIL, ENSURE_GIL, UNDO_ENSURE_GIL, NEW_TUPLE, SET_TUPLE_ITEM),
    *(NEW_DICT, NEW_INT, READ_INT, CALL, VECTORCALL, CHECK_SIGNALS, NO_MEMORY, SAVE_ERROR, RESTORE_ERROR),
)

NEW_SCALAR = Function("PyArray_Scalar", (POINTER, POINTER, POINTER), POINTER)
NEW_ARRAY = Function(
    "PyArray_NewFromDescr", (POINTER, POINTER, INT, POINTER, POINTER, POINTER, INT, POINTER), POINTER
)
SAME_DTYPE = Function("PyArray_EquivTypes", (POINTER, POINTER), INT)  # only its low byte is set
SET_BASE = Function("PyArray_SetBaseObject", (POINTER, POINTER), INT)  # it takes the reference
SET_ALLOCATOR = Function("PyDataMem_SetHandler", (POINTER,), POINTER)
# Positions in NumPy's table of functions, which its stable ABI fixes.
_NUMPY_FUNCTIONS = {NEW_SCALAR: 60, NEW_ARRAY: 94, SAME_DTYPE: 182, SET_BASE: 282, SET_ALLOCATOR: 304}

_OBJECTS = {"array_type": np.ndarray, "float_type": float, "int_type": int, "bool_type": bool}
_SINGLETONS = {"not_implemented": NotImplemented, "true_object": True, "none_object": None}


def field(b: Builder, instance: Value, name: str) -> Value:
    offset, dtype = _FIELDS[name]
    return b.load(b.offset(instance, offset), 0, dtype)


def is_null(pointer: Value) -> Value:
    return pointer.to(I64).eq(0)


def api(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    # A prototype of our own, since other packages set the types of the shared `ctypes.pythonapi.name`.
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def capsule_address(capsule: object, name: bytes | None) -> int:
    return int(api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, name))


@functools.cache
def addresses() -> dict[str, int]:
    """Where each function and object named above is in this process."""
    capsule = np._core.multiarray._ARRAY_API  # type: ignore[attr-defined]
    table = ctypes.cast(capsule_address(capsule, None), ctypes.POINTER(ctypes.c_size_t))
    return {
        **{
            f.name: ctypes.cast(ctypes.pythonapi[f.name], ctypes.c_void_p).value or 0
            for f in _PYTHON_FUNCTIONS
        },
        **{function.name: table[position] for function, position in _NUMPY_FUNCTIONS.items()},
        **{name: id(instance) for name, instance in (_OBJECTS | _SINGLETONS).items()},
    }


def keep_for_ever(instance: object) -> None:
    """For what native threads and arrays may still use while the interpreter shuts down."""
    api(INCREF.name, None, ctypes.py_object)(instance)


def new_capsule(address: int, name: bytes) -> object:
    keep_for_ever(name)
    return api("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
        address, name, None
    )


class MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )

    def __init__(self, code: int) -> None:
        super().__init__(b"compiled", code, _METH_FASTCALL, None)

    def function(self, owner: object) -> Callable[..., Any]:
        """A built-in function whose `self` is `owner`, which must keep this definition and its code alive."""
        new = api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        return new(ctypes.addressof(self), owner, None)  # type: ignore[no-any-return]
