"""Forms of the functions that look at an object's class, which a proxy alone could not fool."""

from __future__ import annotations

import copy
import dataclasses
import sys
from types import UnionType
from typing import TYPE_CHECKING, Any

import numpy as np

from assay.tracing import library
from assay.tracing.arrays import constant, is_traced, numpy_proxy, original
from assay.tracing.arrays.state import refuse
from assay.tracing.containers import View
from assay.tracing.proxy import MISSING, handle_of, lookup

if TYPE_CHECKING:
    from assay.tracing.reader import Reader


def substitutes(reader: Reader) -> dict[int, tuple[Any]]:
    """Each substitute, alone in a tuple, by the id of the function that it stands for."""
    from assay.tracing.jit import jit

    forms = _Substitutes(reader)
    pairs = (
        (type, forms.type_of),
        (isinstance, forms.is_instance),
        (issubclass, forms.is_subclass),
        (hasattr, _has_attribute),
        (super, forms.parent),
        (dataclasses.replace, forms.replace),
        (dataclasses.fields, forms.fields),
        (dataclasses.is_dataclass, forms.is_dataclass),
        (copy.copy, forms.shallow_copy),
        (copy.deepcopy, forms.deep_copy),
        (constant, _constant),
        (jit, _inline),
    )
    return {id(real): (form,) for real, form in pairs}


def _has_attribute(value: Any, name: str) -> bool:
    # A traced NumPy scalar has `__len__`, for one, since it shares its class with traced arrays.
    return hasattr(value.__class__ if is_traced(value) else value, name)


def _constant(array: Any) -> Any:
    data = numpy_proxy.array(array)
    return numpy_proxy.broadcast_to(data, data.shape)  # which makes it read-only


def _inline(fn: Any = None, **options: Any) -> Any:
    return _inline if fn is None else fn


class _Substitutes:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def type_of(self, value: Any) -> Any:
        kind = self._class_of(value)
        return self._reader.fixed(kind, kind.__name__)

    def is_instance(self, value: Any, classes: Any) -> bool:
        return issubclass(self._class_of(value), self._real_classes(classes))

    def is_subclass(self, kind: Any, classes: Any) -> bool:
        return issubclass(self._real(kind), self._real_classes(classes))

    def parent(self, *args: Any) -> Any:
        if not args:
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        kind, instance = args
        handle = handle_of(instance)
        if handle is None:
            refuse("it calls `super` for an object that jit can't follow")
        if issubclass(type(handle.real), type):
            return _Parent(self._reader, handle.real, None, self._real(kind))
        return _Parent(self._reader, type(handle.real), instance, self._real(kind))

    def is_dataclass(self, value: Any) -> bool:
        return dataclasses.is_dataclass(self._real(value))

    def fields(self, value: Any) -> Any:
        return self._reader.fixed(dataclasses.fields(self._real(value)), "fields")

    def replace(self, instance: Any, /, **changes: Any) -> Any:
        kind = self._class_of(instance)
        kept = [field.name for field in dataclasses.fields(kind) if field.init and field.name not in changes]
        return self.type_of(instance)(**{name: getattr(instance, name) for name in kept}, **changes)

    def shallow_copy(self, value: Any) -> Any:
        kind = self._class_of(value)
        if kind is np.ndarray:
            return value.copy(order="K")
        if kind in (list, dict):
            return value.copy()
        if not is_traced(value) and kind is not tuple and not library.is_immutable(value):
            refuse(f"it copies a {kind.__name__}")
        return value

    def deep_copy(self, value: Any) -> Any:
        self._reader.identity_matters = True  # what is shared stays shared in the copy
        copies: dict[int, Any] = {}

        def visit(item: Any) -> Any:
            kind = self._class_of(item)
            if id(item) not in copies:
                if kind is dict:
                    copies[id(item)] = {key: visit(content) for key, content in item.items()}
                else:
                    copies[id(item)] = (
                        kind(map(visit, item)) if kind in (list, tuple) else self.shallow_copy(item)
                    )
            return copies[id(item)]

        return visit(value)

    def _real(self, value: Any) -> Any:
        if handle := handle_of(value):
            return handle.real
        return type if getattr(value, "__func__", None) is _Substitutes.type_of else original(value)

    def _class_of(self, value: Any) -> Any:
        if is_traced(value) or issubclass(type(value), View):
            return value.__class__
        real = self._real(value)
        kind = type(real) if real is not value else original(value.__class__)
        if str(kind.__module__).startswith("assay.") and handle_of(value) is None:
            refuse("it asks for the class of something that exists only while tracing")
        return kind

    def _real_classes(self, classes: Any) -> Any:
        if type(classes) in (tuple, UnionType):
            return tuple(map(self._real_classes, getattr(classes, "__args__", classes)))
        real = self._real(classes)
        for name in ("__instancecheck__", "__subclasscheck__"):
            test = lookup(type(real), name)
            if test is MISSING or not library.is_library(getattr(test, "__module__", "builtins")):
                refuse("it tests against a class that has its own rule for instances")
        return real


class _Parent:
    """What `super()` gives."""

    def __init__(self, reader: Reader, kind: type, instance: Any, after: type) -> None:
        self.find = lambda name: reader.objects.member(kind, name, instance, "super()", after)

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "find")(name)
