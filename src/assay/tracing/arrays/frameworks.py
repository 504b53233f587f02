"""Libraries whose functions a traced function may call, and whose tensors wrap an array."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple


class Framework(NamedTuple):
    tensor: type  # made from a real or traced array, which it holds as `array` and never changes
    variable: type  # holds state that a compiled call can't follow
    is_pure: Callable[[FunctionType], bool]  # whether one of its functions runs as it is on traced values
    settings: Callable[[], Any]  # all that those functions read beside their arguments


_BY_TENSOR: dict[type, Framework] = {}


def add_framework(framework: Framework) -> None:
    _BY_TENSOR[framework.tensor] = framework


def framework_of(value: Any) -> Framework | None:
    """For a tensor, a variable or a pure function."""
    kind = type(value)
    for framework in _BY_TENSOR.values():
        is_data = kind is framework.tensor or issubclass(kind, framework.variable)
        if is_data or (kind is FunctionType and framework.is_pure(value)):
            return framework
    return None


def tensor_class(value: Any) -> type | None:
    # Hashing the class could run the user's code.
    for kind in _BY_TENSOR:
        if kind is type(value):
            return kind
    return None


def unboxed(value: Any) -> Any:
    """The array of a tensor, and anything else itself."""
    return value.array if tensor_class(value) else value
