"""What is known about Python's and NumPy's own objects: which are pure, and which can't change."""

from __future__ import annotations

import builtins
import cmath
import collections
import enum
import functools
import itertools
import operator
import sys
import types
import typing
from typing import Any

import numpy as np

from assay.tracing import arrays

TUPLE_FIELD = type(collections.namedtuple("Example", "field").field)  # type: ignore[attr-defined]

_LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "scipy", "ml_dtypes", "assay"}) - {"__main__"}
# The closures that these make hold the user's functions, and so are traced into as those are.
_WRAPPERS = ("assay.tracing.transforms", "assay.tracing.custom_op")
_HEAP_TYPE = 1 << 9  # set for a class that was made at run time
_NAMED_TUPLE_MEMBERS = ("_fields", "_field_defaults", "_make", "_replace", "_asdict")

# These act only on their arguments, and only through the methods that a stand-in has.
_PURE_BUILTINS = """
    abs all any ascii bin bool bytes callable chr complex delattr dict divmod enumerate filter float format
    frozenset getattr hex int iter len list map max min next oct ord pow range repr reversed round set
    setattr slice sorted str sum tuple vars zip NotImplemented
"""
_PURE = {
    id(value): value
    for value in (
        *(getattr(builtins, name) for name in _PURE_BUILTINS.split()),
        *(getattr(operator, name) for name in operator.__all__ if not name.startswith("is_")),
        *(value for name, value in vars(itertools).items() if not name.startswith("_")),
        *(value for value in vars(cmath).values() if type(value) is types.BuiltinFunctionType),
        *(collections.OrderedDict, collections.defaultdict, collections.deque),
        *(functools.partial, functools.reduce, types.SimpleNamespace, typing.cast),
    )
}


def tracing_form(value: Any) -> tuple[Any] | None:
    """What a trace may use for a module, function or class that needs no guards beyond its identity."""
    kind = type(value)
    if id(value) in _traced_builtins():
        return (_traced_builtins()[id(value)],)
    if id(value) in _PURE or arrays.is_traceable(value):
        return (value,)
    if issubclass(kind, enum.Enum):
        return (value,) if is_plain_class(kind) else None
    if issubclass(kind, type) and issubclass(value, BaseException | enum.Enum) and is_plain_class(value):
        return (value,)
    if issubclass(kind, type) and is_named_tuple(value) and is_plain_class(value):
        return (value,)
    if is_library_own(value) and (traced := arrays.stand_in(value)) is not value:
        return (traced,)
    if issubclass(kind, type) and issubclass(value, np.generic | np.ndarray | np.dtype):
        # `np.datetime64("now")` reads the clock.
        return (value,) if is_library(value.__module__) and value is not np.datetime64 else None
    return None


def is_library_own(value: Any) -> bool:
    """Whether this is a library's module, class or function, with no state or code of the user's in it."""
    kind = type(value)
    if kind is types.FunctionType:
        return is_library_function(value)
    if kind is types.BuiltinFunctionType:
        return value.__self__ is None or is_library_own(value.__self__)
    if kind is np.ufunc:
        return not value.__name__.endswith("(vectorized)")  # made by np.frompyfunc
    if kind is types.ModuleType:
        return is_library(value.__name__)
    if issubclass(kind, type):
        return is_library_class(value)
    return kind is type(np.sum) or any(value is own for own in (np.r_, np.c_, np.s_, np.mgrid, np.ogrid))


@functools.cache
def _traced_builtins() -> dict[int, Any]:
    return {id(getattr(builtins, name)): form for name, form in arrays.BUILTINS.items()}


def is_library(module: Any) -> bool:
    """Whether a module's code is never traced into. Its functions are either known here or opaque."""
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def is_library_class(kind: type) -> bool:
    # A class made by `exec` or by a factory may bear a library's name, but that module doesn't hold it.
    module = sys.modules.get(kind.__module__) if is_library(kind.__module__) else None
    return module is not None and (not kind.__flags__ & _HEAP_TYPE or vars(module).get(kind.__name__) is kind)


def is_library_function(function: types.FunctionType) -> bool:
    module = function.__globals__.get("__name__")
    return is_library(module) and module not in _WRAPPERS


def is_scalar(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, np.generic):  # a record can be a view of an array
        return is_library(kind.__module__) and not issubclass(kind, np.void)
    return kind in (int, float, complex, str, bytes, range) or issubclass(kind, np.dtype)


def spelling(value: Any) -> Any:
    """Equal for two scalars of one type only if nothing tells them apart."""
    return (value.dtype, value.tobytes()) if isinstance(value, np.generic) else repr(value)


def is_immutable(value: Any) -> bool:
    """Whether a real value may be shared by all calls."""
    kind = type(value)
    if kind in (tuple, frozenset):
        return all(map(is_immutable, value))
    if value is None or value is Ellipsis or kind is bool or is_scalar(value):
        return True
    return kind is np.ufunc or issubclass(kind, type | enum.Enum) or tracing_form(value) is not None


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and any("_fields" in vars(base) for base in kind.__mro__)


def has_generated_constructor(kind: Any) -> bool:
    """Whether a class is a named tuple whose `__new__` only stores its arguments, or unchanging defaults."""
    new = kind.__new__
    return is_named_tuple(kind) and not _is_users(new) and is_immutable(getattr(new, "__defaults__", None))


def is_plain_class(kind: Any) -> bool:
    """Whether a named tuple, enum or exception class has nothing of the user's to read or run.

    Such a class needs no proxy, which matters because Python and NumPy accept only the real thing.
    """
    members = kind.__members__ if issubclass(kind, enum.Enum) else {}
    for member in members.values():
        if not is_immutable(member._value_) or not all(name[0] == name[-1] == "_" for name in vars(member)):
            return False
    if is_named_tuple(kind) and (kind.__dictoffset__ or not has_generated_constructor(kind)):
        return False
    return all(
        not _is_users(member)
        if name[0] == name[-1] == "_" or name in _NAMED_TUPLE_MEMBERS
        else name in members or type(member) is TUPLE_FIELD
        for base in kind.__mro__
        if not is_library_class(base)
        for name, member in vars(base).items()
    )


def _is_users(member: Any) -> bool:
    if type(member) in (staticmethod, classmethod):
        member = member.__func__
    if type(member) is not types.FunctionType:
        return type(member) is property
    generated = str(member.__globals__.get("__name__")).startswith("namedtuple_")
    return not generated and not is_library_function(member)
