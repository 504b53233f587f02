"""The users' own candidates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from assay.cache.key import Described
from assay.check.summaries import REFERENCE
from assay.errors import error
from assay.tuning.fingerprint import fingerprint

_OPS = ("matmul", "conv")
_functions: dict[tuple[str, str], Callable[..., Any]] = {}


def add_candidate(op: str, name: str, fn: Callable[..., Any]) -> None:
    """Enter `fn(out, *inputs, **attrs)`, which fills `out`, for "matmul" or "conv" under `tune=True`.

    It is checked and timed as Assay's own candidates are, in functions that are compiled from now on. It
    takes the place of an earlier candidate with this op and name.
    """
    _require_op("add_candidate", op)
    if not isinstance(name, str):
        raise error(TypeError, f"add_candidate: the name must be a str, not {type(name).__name__}")
    if not name.strip() or not name.isprintable() or name == REFERENCE:
        raise error(ValueError, f"add_candidate: {name!r} can't be a name; give one line such as 'my_blas'")
    if not callable(fn):
        raise error(
            TypeError, f"add_candidate: expected a function fn(out, *inputs), not {type(fn).__name__}"
        )
    _functions[op, name] = fn


def remove_candidate(op: str, name: str) -> None:
    """Withdraw a candidate from the functions that are compiled from now on."""
    _require_op("remove_candidate", op)
    if not isinstance(name, str) or _functions.pop((op, name), None) is None:
        names = ", ".join(repr(other) for kind, other in list(_functions) if kind == op) or "none"
        raise error(ValueError, f"remove_candidate: {op} has no added candidate {name!r}; it has {names}")


def _require_op(caller: str, op: object) -> None:
    if not isinstance(op, str) or op not in _OPS:
        raise error(ValueError, f"{caller}: op must be 'matmul' or 'conv', not {op!r}")


class Added(Described):
    """A candidate as it is now. Another `digest` makes it another candidate, whatever its name."""

    def __init__(self, op: str, name: str, function: Callable[..., Any]) -> None:
        self.op, self.name, self.function = op, name, function
        self.digest, self.modules = fingerprint(function)
        self.key_text = f"{op} {name} {self.digest}"

    def __str__(self) -> str:
        return self.name


def added_names() -> list[str]:
    return [name for _, name in list(_functions)]


def added_now() -> tuple[Added, ...]:
    return tuple(Added(op, name, function) for (op, name), function in list(_functions.items()))
