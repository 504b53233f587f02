"""Holds a record that was read from a file to the types that its fields declare."""

from __future__ import annotations

import functools
import types
import typing
from collections.abc import Callable
from typing import Any

_hints: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def check_fields(record: Any) -> None:
    """Raises a `TypeError` that names the field. It goes on into named tuples."""
    for name, kind in _hints(type(record)).items():
        if typing.get_origin(kind) is not typing.ClassVar and not _fits(value := getattr(record, name), kind):
            raise TypeError(f"{name} can't be {value!r:.60}")


def _fits(value: Any, kind: Any) -> bool:
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is Any:
        return True
    if origin is Callable:
        return callable(value)
    if origin in (types.UnionType, typing.Union):
        return any(_fits(value, part) for part in parts)
    if origin in (int, float):
        return type(value) in (int, origin)
    if not isinstance(value, origin):
        return False
    if origin is dict:
        return all(_fits(key, parts[0]) and _fits(item, parts[1]) for key, item in value.items())
    if origin is list or (origin is tuple and parts[-1] is ...):
        return all(_fits(item, parts[0]) for item in value)
    if origin is tuple:
        return len(value) == len(parts) and all(map(_fits, value, parts))
    if isinstance(value, tuple):
        check_fields(value)
    return True
