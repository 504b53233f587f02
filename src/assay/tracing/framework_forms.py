"""The stand-ins for a framework's tensors and functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from assay.tracing.arrays import original
from assay.tracing.arrays.frameworks import Framework
from assay.tracing.arrays.state import refuse
from assay.tracing.control.trees import flatten
from assay.tracing.guards import Source
from assay.tracing.proxy import handle_of

if TYPE_CHECKING:
    from assay.tracing.reader import Reader


def framework_form(reader: Reader, framework: Framework, value: Any, source: Source) -> Any:
    guards = reader.guards
    if type(value) is not FunctionType:
        reader.require_type(value, source)
    if issubclass(type(value), framework.variable):
        refuse(f"it uses the variable `{source.label}`, which may change; pass its value as an argument")
    guards.require(f"{guards.constant(framework.settings)}() == {guards.constant(framework.settings())}")
    # The user's arrays all come as stand-ins, so a real one is a table that the framework has made.
    reader.trace.freezes_arrays = True
    if type(value) is FunctionType:
        guards.require(f"{source.name} is {guards.constant(value)}")
        return _on_real_containers(value)
    guards.require(f"len({source.name}.__dict__) == {len(vars(value))}")
    if len(vars(value)) > 1:
        refuse(f"the tensor `{source.label}` has a mask or another attribute")
    return framework.tensor(reader.part(value, source, "array"))


def _on_real_containers(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        tree, leaves = flatten((args, kwargs))
        for leaf in leaves:
            if (handle := handle_of(leaf)) is not None and not callable(handle.real):
                refuse(f"it passes `{handle.label}` to {function.__name__}, which can't be traced with it")
        args, kwargs = tree.build(map(original, leaves), real=True)
        return function(*args, **kwargs)

    return call
