"""Python's object model, for proxies: attributes, descriptors, operators, calls and construction."""

from __future__ import annotations

import enum
import functools
import sys
import threading
from types import (
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from assay.errors import error
from assay.tracing import library
from assay.tracing.arrays import user_location
from assay.tracing.draws import is_generator
from assay.tracing.guards import Source
from assay.tracing.jitted import Jitted
from assay.tracing.proxy import MISSING, Handle, handle_of, lookup, make_proxy

if TYPE_CHECKING:
    from assay.tracing.reader import Reader

# Built-in classes that find attributes in the usual way, which `get` repeats.
_ORDINARY = (object, type, dict, tuple, FunctionType, ModuleType, SimpleNamespace)
_ORDINARY += (functools.partial, threading.local)  # type: ignore[assignment]
_PLAIN_GETTERS = ("__dict__", "__name__", "__qualname__", "__module__", "__doc__")
_ORDERINGS = ("__lt__", "__le__", "__gt__", "__ge__")


class Objects:
    """No code of the user's runs here on a real object: methods and properties run as traced copies."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._guards = reader.guards
        self._refuse = reader.trace.refuse

    def refuse_change(self, label: str) -> NoReturn:
        self._refuse(f"it changes `{label}`, which is a side effect")

    def get(self, proxy: Any, handle: Handle, name: str) -> Any:
        real, source, kind = handle.real, handle.source, type(handle.real)
        if name == "__class__":
            return self._reader.fixed(kind, kind.__name__)
        if source and (is_generator(real) or _is_own_package(real, name)):
            return self._reader.attribute(real, source, name)
        if getattr(lookup(kind, "__getattribute__"), "__objclass__", None) not in _ORDINARY:
            self._refuse(f"it uses `{handle.label}.{name}`, and jit can't see inside a {kind.__name__}")
        if source and issubclass(kind, type):
            return self._class_attribute(real, source, name)
        member = lookup(kind, name)
        if name in ("name", "value") and member is lookup(enum.Enum, name):
            return self.get(proxy, handle, f"_{name}_")
        stored = type(member) in (MemberDescriptorType, library.TUPLE_FIELD) or (
            type(member) is GetSetDescriptorType and name in _PLAIN_GETTERS
        )
        if stored and not _is_set(member, real):
            self._refuse(f"it reads `{handle.label}.{name}`, which has no value yet")
        if not stored and hasattr(type(member), "__set__"):
            return self.member(kind, name, proxy, handle.label)
        shared = member is not MISSING and not hasattr(type(member), "__get__")
        if stored or name in _own_attributes(real) or (shared and source):
            return self._reader.attribute(real, source, name) if source else getattr(real, name)
        if source and _has_dict(real):
            self._guards.require(f"{self._guards.constant(name)} not in {source.name}.__dict__")
        if member is not MISSING:
            return self.member(kind, name, proxy, handle.label)
        self._require_missing(kind, name)
        if lookup(kind, "__getattr__") is not MISSING:
            return self.member(kind, "__getattr__", proxy, handle.label)(name)
        if issubclass(kind, ModuleType) and "__getattr__" in vars(real):
            self._refuse(f"it reads `{handle.label}.{name}`, which that module computes on demand")
        raise _mistake(AttributeError, f"{kind.__name__!r} object has no attribute {name!r}")

    def set(self, proxy: Any, handle: Handle, name: str, value: Any) -> None:
        kind = type(handle.real)
        if getattr(lookup(kind, "__setattr__"), "__objclass__", None) in _ORDINARY:
            self._store(proxy, handle, name, value)
        else:
            self.member(kind, "__setattr__", proxy, handle.label)(name, value)

    def operate(self, proxy: Any, handle: Handle, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if name == "__call__":
            return self._call(proxy, handle, args, kwargs)
        if name == "__enter__":  # its `__exit__` could swallow errors, as a `try` statement can
            self._refuse(f"it uses `{handle.label}` in a `with` statement")
        kind = type(handle.real)
        member = lookup(kind, name)
        if member is vars(object).get(name) or member is enum.Enum.__hash__:
            if name in ("__eq__", "__hash__"):
                self._reader.identity_matters = True
                return id(proxy) if name == "__hash__" else proxy is args[0] or NotImplemented
            if name == "__ne__":
                equal = self.operate(proxy, handle, "__eq__", args, kwargs)
                return equal if equal is NotImplemented else not equal
            if name in _ORDERINGS:
                return NotImplemented
        return self.member(kind, name, proxy, handle.label)(*args, **kwargs)

    def member(self, kind: type, name: str, instance: Any, label: str, after: type | None = None) -> Any:
        """What a class holds under a name, bound to the proxy of an instance, or else to the class."""
        reader, guards = self._reader, self._guards
        member = lookup(kind, name, after)
        if after is None and type(member) in (FunctionType, property):
            expression = guards.attribute(guards.constant(kind), name)
        else:
            arguments = ", ".join(map(guards.constant, (kind, name, after)))
            expression = f"{guards.constant(lookup)}({arguments})"
        source = Source(guards.variable(expression), f"{label}.{name}")
        form = type(member)
        if member is MISSING:
            self._refuse(f"it reads `{source.label}`, which does not exist")
        if form in (staticmethod, classmethod, property, functools.cached_property):  # noqa: TID251
            reader.require_type(member, source)
        if form is staticmethod:
            return reader.part(member, source, "__func__")
        if form is classmethod:
            return MethodType(reader.part(member, source, "__func__"), reader.fixed(kind, kind.__name__))
        if form is functools.cached_property:  # noqa: TID251
            self._refuse(f"it fills the cached property `{source.label}`; later calls can be compiled")
        if form is property and instance is not None:
            try:
                return reader.part(member, source, "fget")(instance)
            except AttributeError as raised:  # `hasattr` would hide it, though tracing may be its cause
                self._refuse(f"the property `{source.label}` raised AttributeError: {raised}")
        found = reader.stand_in(member, source)
        if form in (FunctionType, MethodDescriptorType, WrapperDescriptorType, Jitted):
            binds = instance is not None and (form is not Jitted or member._binds)
            return MethodType(found, instance) if binds else found
        if hasattr(form, "__get__") and form not in (MethodType, functools.partial):
            return self.member(form, "__get__", found, source.label)(
                instance, reader.fixed(kind, kind.__name__)
            )
        return found

    def _class_attribute(self, kind: type, source: Source, name: str) -> Any:
        member = lookup(kind, name)
        listed = isinstance(kind, enum.EnumType) and name in kind.__members__
        if name in _PLAIN_GETTERS or listed:
            return self._reader.attribute(kind, source, name)
        if hasattr(type(lookup(type(kind), name)), "__set__"):
            self._refuse(f"it reads `{source.label}.{name}`, which the class's own class computes")
        if member is not MISSING:
            if not hasattr(type(member), "__get__"):
                return self._reader.attribute(kind, source, name)
            return self.member(kind, name, None, source.label)
        if lookup(type(kind), name) is not MISSING or lookup(type(kind), "__getattr__") is not MISSING:
            self._refuse(f"it reads `{source.label}.{name}`, which the class's own class supplies")
        self._require_missing(kind, name)
        raise _mistake(AttributeError, f"type object {kind.__name__!r} has no attribute {name!r}")

    def _require_missing(self, kind: type, name: str) -> None:
        finder, *arguments, missing = map(self._guards.constant, (lookup, kind, name, MISSING))
        self._guards.require(f"{finder}({', '.join(arguments)}) is {missing}")

    def _store(self, proxy: Any, handle: Handle, name: str, value: Any) -> None:
        real, source, kind = handle.real, handle.source, type(handle.real)
        member = lookup(kind, name)
        if type(member) is property and member.fset is not None:
            found = self._guards.variable(self._guards.attribute(self._guards.constant(kind), name))
            self._reader.part(member, Source(found, f"{handle.label}.{name}"), "fset")(proxy, value)
        elif hasattr(type(member), "__set__") and type(member) is not MemberDescriptorType:
            self.refuse_change(f"{handle.label}.{name}")
        elif source is None:
            object.__setattr__(real, name, value)
        elif not self._reader.has_read(self._guards.attribute(source.name, name), value):
            if isinstance(value, np.ndarray) and type(_own_attributes(real).get(name)) is np.ndarray:
                label = f"{handle.label}.{name}"
                self._refuse(
                    f"it changes `{label}`, which is a side effect; `{label}[...] = ` can be compiled"
                )
            self.refuse_change(f"{handle.label}.{name}")
        elif type(member) is not MemberDescriptorType:
            # `self.w -= step` puts back what it read. That changes nothing, unless `w` was the class's.
            if name not in _own_attributes(real):
                self.refuse_change(f"{handle.label}.{name}")
            self._guards.require(f"{self._guards.constant(name)} in {source.name}.__dict__")

    def _call(self, proxy: Any, handle: Handle, args: Any, kwargs: dict[str, Any]) -> Any:
        reader, real, source, kind = self._reader, handle.real, handle.source, type(handle.real)
        if source and kind is FunctionType and not library.is_library_function(real):
            return reader.functions.call(real, source, args, kwargs)
        if source and kind is Jitted:
            return reader.part(real, source, "__wrapped__")(*args, **kwargs)
        if source and kind is functools.partial:
            keywords = {**reader.attribute(real, source, "keywords"), **kwargs}
            return reader.part(real, source, "func")(
                *reader.attribute(real, source, "args"), *args, **keywords
            )
        if issubclass(kind, type) and lookup(kind, "__call__") is vars(type)["__call__"]:
            return self._construct(real, handle.label, args, kwargs)
        if kind in (MethodDescriptorType, WrapperDescriptorType) and args and handle_of(args[0]):
            return self._call_inherited(real, handle.label, args, kwargs)
        if type(lookup(kind, "__call__")) in (FunctionType, Jitted) and not library.is_library_class(kind):
            return self.member(kind, "__call__", proxy, handle.label)(*args, **kwargs)
        self._refuse_call(handle.label)

    def _refuse_call(self, label: str) -> NoReturn:
        self._refuse(f"it calls `{label}`, which may have a side effect or give another answer each time")

    def _call_inherited(self, method: Any, label: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """A built-in method that a class of the user's inherits."""
        (proxy, *rest), owner, name = args, method.__objclass__, method.__name__
        handle = handle_of(proxy)
        assert handle is not None
        if owner is object and name == "__init__" and not rest and not kwargs:
            return None
        if owner is object and name == "__setattr__":
            return self._store(proxy, handle, *rest)
        if owner in (tuple, dict) and name not in ("__getattribute__", "__eq__", "__ne__", "__repr__"):
            if handle.source is None:
                return method(handle.real, *rest, **kwargs)
            items = dict.items if owner is dict else tuple.__iter__
            expression = f"{owner.__name__}({self._guards.constant(items)}({handle.source.name}))"
            content = self._reader.read(
                owner(items(handle.real)), expression, handle.source.label, handle.source
            )
            return getattr(content, name)(*rest, **kwargs)
        self._refuse_call(label)

    def _construct(self, kind: Any, label: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if issubclass(kind, BaseException):
            raise _mistake(
                RuntimeError, f"it makes a {kind.__name__}"
            )  # plain Python will raise the real one
        if (library.is_library_class(kind) and kind is not object) or hasattr(kind, "__del__"):
            self._refuse_call(label)
        if library.has_generated_constructor(kind):
            real = kind.__new__(kind, *args, **kwargs)
        elif kind.__new__ is object.__new__:
            real = object.__new__(kind)
        else:
            self._refuse(f"it makes a {kind.__name__}, which has its own __new__ or a built-in base class")
        proxy = make_proxy(Handle(self, real, None))
        if not issubclass(kind, tuple) or kind.__init__ is not object.__init__:
            self.member(kind, "__init__", proxy, label)(*args, **kwargs)
        return proxy


def _mistake(kind: type[Exception], message: str) -> Exception:
    return error(kind, message, user_location())


def _is_own_package(real: Any, name: str) -> bool:
    """Whether this is a part of Assay that is loaded on first use, such as `assay.nn`."""
    return real is sys.modules["assay"] and hasattr(real, name)


def _has_dict(real: Any) -> bool:
    return bool(type(real).__dictoffset__) or isinstance(real, threading.local)


def _own_attributes(real: Any) -> Any:
    return vars(real) if _has_dict(real) else {}


def _is_set(slot: Any, real: Any) -> bool:
    try:
        slot.__get__(real)
    except AttributeError:
        return False
    return True
