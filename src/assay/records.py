"""`dataclass`, five times sooner for a plain frozen class.

The standard decorator compiles six methods for each class, and that took half of the time of `import assay`.
This compiles `__init__` alone. Any other kind of class goes to the standard decorator.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]


@dataclasses.dataclass(frozen=True)
class _Frozen:
    """Lends its parameters."""


def _dataclass(cls: type | None = None, /, **options: Any) -> Any:
    if cls is None:
        return functools.partial(_dataclass, **options)
    fields = _plain_fields(cls) if options in ({"frozen": True}, {"frozen": True, "eq": False}) else None
    if fields is None:
        return dataclasses.dataclass(cls, **options)
    parameters = vars(_Frozen)["__dataclass_params__"]
    for name, member in {"__dataclass_fields__": fields, "__dataclass_params__": parameters}.items():
        setattr(cls, name, member)
    has_own_hash = vars(cls).get("__hash__") is not None
    for name, member in _members(cls, options.get("eq", True)).items():
        if name not in vars(cls) or (name == "__hash__" and not has_own_hash):
            setattr(cls, name, member)
    return cls


def _plain_fields(cls: type) -> dict[str, Any] | None:
    """None if one has an option, or is no ordinary field."""
    fields: dict[str, Any] = {}
    for base in reversed(cls.__mro__[1:]):
        fields |= getattr(base, "__dataclass_fields__", {})
    annotations = cls.__annotations__
    defaults = {name: getattr(cls, name) for name in annotations if hasattr(cls, name)}
    if any(isinstance(x, dataclasses.Field) for x in defaults.values()) or any(
        word in str(kind) for kind in annotations.values() for word in ("InitVar", "KW_ONLY")
    ):
        return None
    # With no method to make, the standard decorator is quick.
    body = {**defaults, "__annotations__": annotations, "__module__": cls.__module__, "__doc__": "fields"}
    twin: type = dataclasses.dataclass(type(cls.__name__, (), body), init=False, repr=False, eq=False)
    fields |= vars(twin)["__dataclass_fields__"]
    is_plain = all(
        x.init and x.repr and x.compare and x.hash is None and x.kw_only is not True
        and x.default_factory is dataclasses.MISSING and "InitVar" not in str(x.type)
        for x in fields.values()
    )  # fmt: skip
    return fields if is_plain else None


def _members(cls: type, eq: bool) -> dict[str, Any]:
    fields = dataclasses.fields(cls)
    names = tuple(field.name for field in fields)
    values = _getter(names)

    def shown(self: Any) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{x}={getattr(self, x)!r}' for x in names)})"

    def equal(self: Any, other: Any) -> Any:
        return values(self) == values(other) if other.__class__ is self.__class__ else NotImplemented

    def guarded(method: str) -> Callable[..., None]:
        def change(self: Any, name: str, *value: Any) -> None:
            if type(self) is cls or name in names:
                raise dataclasses.FrozenInstanceError(f"cannot change the field {name!r}")
            getattr(super(cls, self), method)(name, *value)  # type: ignore[arg-type]

        return change

    members = {"__init__": _init(cls, fields), "__repr__": shown, "__match_args__": names}
    members |= {method: guarded(method) for method in ("__setattr__", "__delattr__")}
    return members | {"__eq__": equal, "__hash__": lambda self: hash(values(self))} if eq else members


def _getter(names: tuple[str, ...]) -> Callable[[Any], tuple[Any, ...]]:
    if len(names) == 1:
        return lambda self: (getattr(self, names[0]),)
    return operator.attrgetter(*names) if names else lambda self: ()


def _init(cls: type, fields: tuple[dataclasses.Field[Any], ...]) -> Any:
    defaults = {x.name: x.default for x in fields if x.default is not dataclasses.MISSING}
    parameters = "".join(f", {x.name}={x.name}" if x.name in defaults else f", {x.name}" for x in fields)
    lines = [f"_set_(_self_, {x.name!r}, {x.name})" for x in fields]
    lines.append("_self_.__post_init__()" if hasattr(cls, "__post_init__") else "pass")
    scope = {**defaults, "_set_": object.__setattr__}
    exec(f"def __init__(_self_{parameters}): {'; '.join(lines)}", scope)
    scope["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return scope["__init__"]


if TYPE_CHECKING:
    from dataclasses import dataclass
else:
    dataclass = _dataclass
