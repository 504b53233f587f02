"""The stand-in for an object. It holds nothing itself and passes every use on to `Objects`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from assay.tracing.guards import Source

if TYPE_CHECKING:
    from assay.tracing.objects import Objects

MISSING: Any = object()

_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHERS = (
    "call eq ne lt le gt ge hash bool len iter next reversed contains getitem setitem delitem enter exit "
    "neg pos abs invert int float complex index round trunc floor ceil repr str format dir"
)
_OPERATORS = (
    *(f"__{prefix}{name}__" for name in _BINARY.split() for prefix in ("", "r", "i")),
    *(f"__{name}__" for name in _OTHERS.split()),
)


class Handle(NamedTuple):
    objects: Objects
    real: Any
    source: Source | None  # None for an object that the traced function made, and so may change

    @property
    def label(self) -> str:
        return self.source.label if self.source else type(self.real).__name__


class Proxy:
    __slots__ = ("__weakref__", "_handle")

    def __getattribute__(self, name: str) -> Any:
        return _handle(self).objects.get(self, _handle(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        _handle(self).objects.set(self, _handle(self), name, value)

    def __delattr__(self, name: str) -> None:
        _handle(self).objects.refuse_change(f"{_handle(self).label}.{name}")


def make_proxy(handle: Handle) -> Any:
    # Python looks for operators on the class, so the proxy's class has just those of the real one.
    members: dict[str, Any] = {}
    for base in reversed(type(handle.real).__mro__):
        members.update(vars(base))
    operators = tuple((name, members[name] is not None) for name in _OPERATORS if name in members)
    proxy = _proxy_class(type(handle.real).__name__, operators)()
    object.__setattr__(proxy, "_handle", handle)
    return proxy


def handle_of(value: Any) -> Handle | None:
    return _handle(value) if issubclass(type(value), Proxy) else None


def lookup(kind: type, name: str, after: type | None = None) -> Any:
    """What a class or its bases hold under a name, or MISSING. With `after`, as `super` finds it."""
    bases = kind.__mro__
    for base in bases if after is None else bases[bases.index(after) + 1 :]:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def _handle(proxy: Proxy) -> Handle:
    return object.__getattribute__(proxy, "_handle")


@functools.lru_cache(maxsize=256)
def _proxy_class(title: str, operators: tuple[tuple[str, bool], ...]) -> type:
    members = {name: _forward(name) if enabled else None for name, enabled in operators}
    return type(title, (Proxy,), {"__slots__": (), **members})


def _forward(name: str) -> Callable[..., Any]:
    def operator(proxy: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        return _handle(proxy).objects.operate(proxy, _handle(proxy), name, args, kwargs)

    return operator
