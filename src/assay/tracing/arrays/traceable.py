"""The mark on those of Assay's own functions that a traced function may call."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

Marked = TypeVar("Marked", bound=Callable[..., Any])

_MARKED: weakref.WeakSet[Any] = weakref.WeakSet()


def traceable(target: Marked) -> Marked:
    """Mark a function, or a class whose instances are callable and never change.

    Under `jit` it is called as it is, with traced arguments, and only its identity is guarded. It tells a
    trace from a plain call by `current_trace()`. Code in plain NumPy serves both if it takes `numpy_proxy`
    for `np`.
    """
    _MARKED.add(target)
    return target


def is_traceable(value: Any) -> bool:
    kind = type(value)
    # Hashing anything else could run the user's code.
    return value in _MARKED if kind is FunctionType else type(kind) is type and kind in _MARKED
