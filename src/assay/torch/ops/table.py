"""The table from ATen's ops to their lowerings, and the ops that are decomposed in place of one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from torch import fx
from torch._ops import OpOverload, OpOverloadPacket

from assay.lowering.tables import import_families, require_form
from assay.tracing.arrays.state import NoLowering

Function = TypeVar("Function", bound=Callable[..., Any])

# What these ask for shows in the result that PyTorch expects.
_PLACEMENT = ("device", "layout", "pin_memory", "memory_format", "non_blocking")

_TABLE: dict[Any, Callable[..., Any]] = {}
OWN_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


class InPython(NoLowering):
    """The node runs between compiled parts, but does too little to count as a host call."""


def _overloads(ops: Sequence[Any]) -> Iterator[Any]:
    """A packet such as `aten.add` stands for all of its overloads that write to no argument."""
    for op in ops:
        if isinstance(op, OpOverloadPacket):
            yield from (x for x in op.op_overloads() if not x._schema.is_mutable)
        else:
            yield op


def lowers(*ops: Any) -> Callable[[Function], Function]:
    """Registers `function(node, *args, **kwargs)`, which takes ATen's arguments with ATen's defaults.

    `node` is a `scope.Lowering`. A tensor is a traced array, and a number is plain or traced. It returns the
    same, or a sequence with None for what nobody `wants`. Results are converted to the dtypes that PyTorch
    expects. A node whose arguments it does not take runs in PyTorch, so none is ever ignored; so does one for
    which it raises `NoLowering`. An op that has a lowering is not decomposed.
    """

    def register(function: Function) -> Function:
        for op in _overloads(ops):
            assert op not in _TABLE, f"{op} has two lowerings"
            _TABLE[op] = function
        return function

    return register


def decomposes(*ops: Any) -> Callable[[Function], Function]:
    """Registers a decomposition in PyTorch's ops. It may return `NotImplemented` to keep the op whole."""

    def register(function: Function) -> Function:
        OWN_DECOMPOSITIONS.update(dict.fromkeys(_overloads(ops), function))
        return function

    return register


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    import_families(__package__)
    return _TABLE


def lowering_of(node: fx.Node) -> Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]:
    if (function := table().get(node.target)) is None:
        is_custom = isinstance(node.target, OpOverload) and node.target.namespace not in ("aten", "prims")
        is_custom |= "auto_functionalized" in str(node.target)
        raise NoLowering("it is a custom op" if is_custom else "it has no lowering")
    return functools.partial(_call, function)


def _call(function: Callable[..., Any], lowering: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    kwargs = {name: x for name, x in kwargs.items() if name not in _PLACEMENT}
    try:
        return function(lowering, *args, **kwargs)
    except TypeError:
        require_form(function, lowering, *args, **kwargs)
        raise
