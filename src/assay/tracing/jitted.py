"""The object that `jit` returns."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType, FunctionType, MethodType
from typing import Any

from assay.errors import Location
from assay.locks import cached_property
from assay.records import dataclass
from assay.runtime.forwarding import Forwarder, with_native_call


@dataclass(frozen=True)
class Options:
    strict: bool = False
    static: tuple[str, ...] = ()
    check: str | None = None
    tune: bool = False
    device: str = "cpu"


@with_native_call
class Jitted(Forwarder):
    # It forwards to the generated function of its latest variant, so a call reaches the guards with no
    # Python frame in between.
    __slots__ = ("__dict__", "__weakref__", "_binds", "_options", "_program_checks")

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self._options = options
        self._program_checks: list[Any] = []  # one for each checked variant, with a `verdict`
        self._binds: bool = function._binds if type(function) is Jitted else type(function) is FunctionType
        self.__name__ = self.__qualname__ = name_of(function)
        # A callable object's attributes are left behind, since copies of them would go stale.
        functools.update_wrapper(self, function, updated=("__dict__",) if self._binds else ())

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return MethodType(self, instance) if instance is not None and self._binds else self

    @cached_property
    def __annotations__(self) -> dict[str, Any]:  # type: ignore[override]
        """From Python 3.14 on, `update_wrapper` leaves them out, and those of this class would be found."""
        return self.__wrapped__.__annotations__

    def __reduce__(self) -> str | tuple[Any, ...]:
        found: Any = sys.modules.get(self.__module__)
        for part in self.__qualname__.split("."):
            found = getattr(found, part, None)
        if found is self and not _wants_code(sys._getframe().f_back, self.__module__):
            return self.__qualname__
        return self._reduce_by_value()

    def _reduce_by_value(self) -> tuple[Any, ...]:
        from assay.tracing.dispatch import make_jitted

        return make_jitted, (self.__wrapped__, self._options)

    def __repr__(self) -> str:
        return f"<assay.jit of {self.__wrapped__!r}>"


def _wants_code(pickler: FrameType | None, module: str) -> bool:
    """Whether the frame is cloudpickle's, and it sends the functions of this module by value.

    Its receiver can't import them. joblib and Ray have their own copies of it, so no one registry would do.
    """
    registered = pickler and pickler.f_globals.get("list_registry_pickle_by_value")
    if not registered:
        return False
    return any(f"{module}.".startswith(f"{name}.") for name in ("__main__", *registered()))


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", None)
    return name if isinstance(name, str) else type(function).__qualname__


def definition_of(function: Any) -> Location | None:
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, MethodType):
        function = function.__func__
    while isinstance(function, FunctionType) and function.__globals__.get("__package__") == __package__:
        function = getattr(function, "__wrapped__", None)  # such as what `grad` was given
    if not isinstance(function, FunctionType):
        return None
    return Location(function.__code__.co_filename, function.__code__.co_firstlineno)
