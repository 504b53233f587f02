"""A branch or a loop's body is traced once, however often it runs, so it may change no Python object.

The stand-ins guard what comes from outside the trace. This guards what the traced function has made itself.
"""

from __future__ import annotations

import functools
import gc
import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from types import BuiltinMethodType, CellType, FunctionType, MethodType, MethodWrapperType, SimpleNamespace
from typing import Any

from assay.tracing.arrays.state import refuse
from assay.tracing.proxy import handle_of

_MAPPINGS = (dict, OrderedDict, defaultdict)
_HOLDERS = (list, set, frozenset, deque, CellType, MethodType, SimpleNamespace, functools.partial)
_HOLDERS += (BuiltinMethodType, MethodWrapperType, type({}.keys()), type({}.values()), type({}.items()))  # type: ignore[assignment]


def without_effects(title: str, function: Callable[..., Any], *args: Any, shared: Iterable[Any] = ()) -> Any:
    """`function(*args)`, unless it changes something that it can reach, or that the `shared` values can."""
    before = _reachable(title, [function, *shared])
    try:
        result = function(*args)
    except Exception:  # the trace may go on, if this is a branch
        _require_unchanged(title, before)
        raise
    _require_unchanged(title, before)
    return result


def _require_unchanged(title: str, before: list[tuple[Any, list[Any]]]) -> None:
    for holder, contents in before:
        now = _contents(holder)
        if len(now) != len(contents) or not all(map(operator.is_, now, contents)):
            what = "assigns to a `nonlocal`" if type(holder) is CellType else "changes a Python object"
            refuse(f"the function given to assay.{title} {what}, which is a side effect")


def _reachable(title: str, pending: list[Any]) -> list[tuple[Any, list[Any]]]:
    found: dict[int, tuple[Any, list[Any]]] = {}
    while pending:
        item = pending.pop()
        if id(item) in found:
            continue
        if handle_of(item) is None and hasattr(type(item), "__next__"):
            refuse(f"the function given to assay.{title} uses an iterator that was made outside it")
        found[id(item)] = item, _contents(item)
        pending += found[id(item)][1]
    return list(found.values())


def _contents(item: Any) -> list[Any]:
    kind = type(item)
    if kind is FunctionType:
        return [*(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__, vars(item)]
    if kind in _MAPPINGS:
        return [*item, *item.values()]
    if issubclass(kind, tuple):
        return [*tuple.__iter__(item)]
    if (handle := handle_of(item)) is not None and handle.source is None:
        getattr(handle.real, "__dict__", None)  # which Python makes on first use
        return gc.get_referents(handle.real)
    return gc.get_referents(item) if kind in _HOLDERS else []
