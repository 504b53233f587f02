"""Objects that pass a call on to the function in a slot, as cheaply as a built-in function would.

Python packs the arguments of a call of any other object into a tuple, and looks `__call__` up. That takes as
long as a compiled program on scalars. Only a type made through the C interface can do without (PEP 590).
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from assay.ir.dtypes import I64
from assay.loops.builder import Builder
from assay.loops.code import ADDRESS, POINTER, Function
from assay.runtime import cpython
from assay.target import Target

FORWARD = Function("forward", cpython.VECTORCALL.parameters, POINTER)
PLAIN_CALLS = "plain_calls"  # the word that counts them

_Class = TypeVar("_Class", bound=type)
_WORD_BYTES = ctypes.sizeof(ctypes.c_void_p)
# From Python's stable ABI.
_HAVE_VECTORCALL, _MEMBERS_SLOT, _SIZE_MEMBER, _READ_ONLY = 1 << 11, 72, 19, 1
_ANY_CALL, _PLAIN, _POSITIONAL = range(3)


class Forwarder:
    """Keep alive what has been in a slot: without the GIL, another thread may be just about to call it."""

    # Python puts slots right after the header, in the order of their names.
    __slots__ = ("__call__", "_plain", "_positional")

    __call__: Callable[..., Any]
    _positional: Callable[..., Any]  # does the same for calls without keywords, and needs no dict for them
    _plain: Callable[..., Any]

    # The last two words of an instance, which `with_native_call` adds.
    _native_forward: int  # the address of `FORWARD`; while it is 0, Python hands every call to `__call__`
    _plain_calls_left: int  # so many calls go to `_plain`


class _Member(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Slot(ctypes.Structure):
    _fields_ = (("number", ctypes.c_int), ("members", ctypes.POINTER(_Member)))


class _Spec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("size", ctypes.c_int),
        ("item_size", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


def with_native_call(base: _Class) -> _Class:
    """Replaces a subclass of `Forwarder` by a subclass of it that Python calls through `_native_forward`."""
    end = base.__basicsize__
    members = (_Member * 4)(  # an empty one ends the list
        _Member(b"__vectorcalloffset__", _SIZE_MEMBER, end, _READ_ONLY),
        _Member(b"_native_forward", _SIZE_MEMBER, end),
        _Member(b"_plain_calls_left", _SIZE_MEMBER, end + _WORD_BYTES),
    )
    # A debug build of Python refuses the flag on a type that inherits its `__call__`.
    flags = 0 if hasattr(sys, "gettotalrefcount") else _HAVE_VECTORCALL
    name = f"{base.__module__}.{base.__name__}".encode()
    spec = _Spec(name, end + 2 * _WORD_BYTES, 0, flags, (_Slot * 2)(_Slot(_MEMBERS_SLOT, members)))
    cpython.keep_for_ever(spec)
    make = cpython.api("PyType_FromSpecWithBases", ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
    return make(ctypes.addressof(spec), (base,))


def forward_function(target: Target) -> Function:
    b = Builder(target, FORWARD.name, FORWARD.parameters, POINTER)
    instance, arguments, count, keywords = b.arguments
    slot = b.variable(b.select(cpython.is_null(keywords), _POSITIONAL, _ANY_CALL))
    end = b.offset(instance, cpython.field(b, cpython.field(b, instance, "type"), "instance_size"))
    with b.when((left := b.load(end, -1, I64)) > 0):
        b.store(end, -1, left - 1)
        b.store(b.address(PLAIN_CALLS), 0, b.load(b.address(PLAIN_CALLS), 0, I64) + 1)
        slot.set(_PLAIN)
    held = b.load(b.offset(instance, cpython.HEADER), slot.get(), ADDRESS)
    callee = b.select(cpython.is_null(held), b.address("none_object"), held)  # if the slot was deleted
    b.call(cpython.INCREF, callee)  # the call may refill the slot
    result = b.call(cpython.VECTORCALL, callee, arguments, count, keywords)
    b.call(cpython.DECREF, callee)
    b.ret(result)
    return b.function
