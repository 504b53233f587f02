"""Takes a traced function's result apart, and writes the code that builds the real one."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

from assay.tracing import library
from assay.tracing.arrays import is_traced, original
from assay.tracing.arrays.frameworks import tensor_class
from assay.tracing.proxy import handle_of
from assay.tracing.reader import Reader


class Results:
    """Only what is known to be real or rebuilt gets out, so no stand-in can reach the user."""

    def __init__(self, reader: Reader, result: Any) -> None:
        self.leaves: list[Any] = []
        self._reader = reader
        self._constant = reader.guards.constant
        self._lines: list[str] = []
        self._built: dict[int, tuple[str, Any]] = {}  # holds each value, so that its id stays its own
        self._result = self._expression(result)

    def source(self, leaves: Sequence[str]) -> list[str]:
        """Statements that return the result, given an expression for each leaf."""
        fetches = [f"leaf{index} = {leaf}" for index, leaf in enumerate(leaves)]
        return [*fetches, *self._lines, f"return {self._result}"]

    def _expression(self, value: Any) -> str:
        if id(value) not in self._built:
            self._built[id(value)] = self._build(value), value
        return self._built[id(value)][0]

    def _build(self, value: Any) -> str:
        kind = type(value)
        if (source := self._reader.source_of(value)) is not None:
            return source.name
        if is_traced(value) or kind is np.ndarray:
            self.leaves.append(value)
            return f"leaf{len(self.leaves) - 1}"
        if tensor_class(value) and len(vars(value)) == 1:
            return self._assign(f"{self._constant(kind)}({self._expression(value.array)})")
        if kind is tuple:
            return self._assign(f"({self._listed(value)})")
        if kind is list:
            return self._assign(f"[{self._listed(value)}]")
        if kind is slice:
            return self._assign(f"slice({self._listed((value.start, value.stop, value.step))})")
        if kind is dict:
            return self._assign(self._mapping(value))
        if kind is OrderedDict:
            return self._assign(f"{self._constant(kind)}({self._mapping(value)})")
        if kind is SimpleNamespace:
            return self._assign(f"{self._constant(kind)}(**{self._mapping(vars(value))})")
        if library.is_named_tuple(kind):
            return self._instance(value)
        if (handle := handle_of(value)) is not None:
            return self._instance(handle.real)
        real = original(value)
        if real is value and not library.is_immutable(value):
            self._reader.trace.refuse(f"it returns a {kind.__name__}, which a compiled call can't make")
        return self._constant(real)

    def _instance(self, instance: Any) -> str:
        """An object that the function made. Its `__init__` has been traced, and must not run again."""
        kind = type(instance)
        if isinstance(instance, tuple):
            items = self._listed(tuple.__iter__(instance))
            name = self._assign(f"tuple.__new__({self._constant(kind)}, ({items}))")
        else:
            name = self._assign(f"object.__new__({self._constant(kind)})")
        if kind.__dictoffset__ and vars(instance):
            self._lines.append(f"{name}.__dict__.update({self._mapping(vars(instance))})")
        for slot in (member for base in kind.__mro__ for member in vars(base).values()):
            if type(slot) is MemberDescriptorType:
                try:
                    content = slot.__get__(instance)
                except AttributeError:
                    continue
                self._lines.append(f"{self._constant(slot)}.__set__({name}, {self._expression(content)})")
        return name

    def _assign(self, expression: str) -> str:
        name = f"made{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def _listed(self, items: Iterable[Any]) -> str:
        return "".join(f"{self._expression(item)}, " for item in items)

    def _mapping(self, items: dict[Any, Any]) -> str:
        return (
            "{" + ", ".join(f"{self._expression(k)}: {self._expression(v)}" for k, v in items.items()) + "}"
        )
