"""The table from ONNX's ops to their lowerings."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from assay.lowering.tables import import_families, require_form
from assay.onnx.model import Node
from assay.tracing.arrays.state import NoLowering

if TYPE_CHECKING:
    from assay.onnx.scope import Lowering

MICROSOFT = "com.microsoft"

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    function: Callable[..., Any]
    takes_narrow: bool
    shortcut: Callable[..., Any] | None = None

    def call(self, lowering: Lowering, operands: Sequence[Any]) -> Any:
        operands, attributes = list(operands), lowering.node.attributes
        while len(operands) > 1 and not lowering.node.inputs[len(operands) - 1]:
            operands.pop()
        try:
            if self.shortcut and (result := self.shortcut(lowering, *operands, **attributes)) is not None:
                return result
            return self.function(lowering, *operands, **attributes)
        except TypeError:
            require_form(self.function, lowering, *operands, **attributes)
            raise


_TABLE: dict[tuple[str, str], Entry] = {}
_SHORTCUTS: dict[tuple[str, str], Callable[..., Any]] = {}


def lowers(*ops: str, domain: str = "", narrow: bool = False) -> Callable[[Function], Function]:
    """Registers `function(node, *inputs, **attributes)`, which returns an output or a tuple of them.

    `node` is a `scope.Lowering`, and `values` says what the inputs are; one that is left out is None.
    Attributes are keywords with ONNX's defaults. A node with an attribute that the function does not take
    runs on the host, so none is ever ignored; so does one for which it raises `NoLowering`. A `ValueError`
    blames the model or the feed. Only with `narrow` may an input be a `Narrow`.
    """

    def register(function: Function) -> Function:
        for op in ops:
            assert (domain, op) not in _TABLE, f"{op} has two lowerings"
            _TABLE[domain, op] = Entry(function, narrow)
        return function

    return register


def shortcut(op: str) -> Callable[[Function], Function]:
    """Registers a function that is tried before a standard op's lowering. It gives None to pass."""

    def register(function: Function) -> Function:
        _SHORTCUTS["", op] = function
        return function

    return register


@functools.cache
def table() -> dict[tuple[str, str], Entry]:
    import_families(__package__)
    return {key: replace(entry, shortcut=_SHORTCUTS.get(key)) for key, entry in _TABLE.items()}


def lowering_of(node: Node) -> Entry:
    if entry := table().get((node.domain, node.op)):
        return entry
    raise NoLowering("it has no lowering")
