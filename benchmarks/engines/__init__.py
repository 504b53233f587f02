"""One module an engine, so that a worker imports only its own.

Each has `calls(row, arguments)`, which gives the forms of the row that are worth trying, and `version()`.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

ENGINES = ("numpy", "jax", "inductor", "assay")


class Call(NamedTuple):
    form: str
    function: Callable[..., Any]
    arguments: list[Any]


def with_numpy_as(namespace: object, program: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of the program in which it, and the helpers that it calls, see `namespace` as `np`."""
    original = program.__globals__
    # Without a module name, torch.compile can't look the real `np` up again.
    scope = {name: value for name, value in original.items() if name != "__name__"} | {"np": namespace}
    for name, value in original.items():
        if isinstance(value, FunctionType) and value.__globals__ is original:
            scope[name] = FunctionType(value.__code__, scope, name)
    return scope[program.__name__]
