"""Nested tuples, lists, dicts, named tuples and dataclasses, whether real or stand-ins."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from assay.tracing import library
from assay.tracing.arrays import is_traced
from assay.tracing.arrays.frameworks import tensor_class, unboxed
from assay.tracing.proxy import Handle, handle_of, make_proxy


class Mismatch(Exception):
    """Two trees differ in structure. Holds the place, and what each has there."""


class Tree(NamedTuple):
    """The structure of a nested value. None and strings are part of it; anything else is a leaf."""

    kind: Any  # the class of the container, or None for a leaf
    keys: tuple[Any, ...] = ()
    parts: tuple[Tree, ...] = ()
    text: str | None = None
    objects: Any = None  # for what a traced function must see through a proxy
    tensor: Any = None  # the class that a leaf's array came wrapped in

    def build(self, leaves: Iterable[Any], *, real: bool = False) -> Any:
        """New containers that hold these leaves. A constructor is not run: it might not expect them."""
        return self._build(iter(leaves), real)

    def match(self, value: Any, path: str = "") -> list[Any]:
        """The leaves of a value that must have this structure, in this tree's order."""
        top, items = outermost(value)
        if (top.kind, top.text) != (self.kind, self.text) or {*top.keys} != {*self.keys}:
            raise Mismatch(path, self.describe(), top.describe())
        if self.kind is None:
            return [unboxed(value)]
        by_key = dict(zip(top.keys, items, strict=True))
        return [
            leaf
            for key, part in zip(self.keys, self.parts, strict=True)
            for leaf in part.match(by_key[key], path + self._step(key))
        ]

    def spread(self, prefix: Any, path: str = "", *, only_none: bool = False) -> list[Any]:
        """An item for each leaf, from a tree that may stop early: at any item, or only at None."""
        top, items = outermost(prefix)
        if prefix is None or (top.kind in (None, str) and (self.kind is None or not only_none)):
            return [prefix] * len(self.paths())
        are_sequences = all(kind and issubclass(kind, list | tuple) for kind in (top.kind, self.kind))
        if (top.kind is not self.kind and not are_sequences) or {*top.keys} != {*self.keys}:
            raise Mismatch(path, self.describe(), top.describe())
        by_key = dict(zip(top.keys, items, strict=True))
        return [
            item
            for key, part in zip(self.keys, self.parts, strict=True)
            for item in part.spread(by_key[key], path + self._step(key), only_none=only_none)
        ]

    def paths(self) -> list[str]:
        """Where each leaf is, such as `[0].weights`."""
        if self.kind is None:
            return [""]
        pairs = zip(self.keys, self.parts, strict=True)
        return [self._step(key) + rest for key, part in pairs for rest in part.paths()]

    def describe(self) -> str:
        if self.kind in (None, type(None), str):
            return "an array or a number" if self.kind is None else repr(self.text)
        if issubclass(self.kind, dict):
            return f"a {self.kind.__name__} with the keys {[*self.keys]}"
        return f"a {self.kind.__name__}" + (f" of {len(self.keys)}" if self.kind in (list, tuple) else "")

    def _step(self, key: Any) -> str:
        if library.is_named_tuple(self.kind):
            return f".{self.kind._fields[key]}"
        return f"[{key!r}]" if issubclass(self.kind, list | tuple | dict) else f".{key}"

    def _build(self, leaves: Iterator[Any], real: bool) -> Any:
        kind = self.kind
        if kind is None:
            leaf = next(leaves)
            return self.tensor(leaf) if self.tensor and isinstance(leaf, np.ndarray | np.generic) else leaf
        if kind in (type(None), str):
            return self.text
        items = [part._build(leaves, real) for part in self.parts]
        if issubclass(kind, list | dict):
            return items if kind is list else kind(zip(self.keys, items, strict=True))
        if issubclass(kind, tuple):
            made = tuple.__new__(kind, items)
        else:
            made = kind() if kind is SimpleNamespace else object.__new__(kind)
            for name, item in zip(self.keys, items, strict=True):
                object.__setattr__(made, name, item)
        return made if real or self.objects is None else make_proxy(Handle(self.objects, made, None))


LEAF = Tree(None)


def flatten(value: Any) -> tuple[Tree, list[Any]]:
    top, items = outermost(value)
    if top.kind is None:
        return top, [unboxed(value)]
    parts = [flatten(item) for item in items]
    return top._replace(parts=tuple(tree for tree, _ in parts)), [x for _, leaves in parts for x in leaves]


def class_of(value: Any) -> Any:
    handle = handle_of(value)
    return value.__class__ if handle is None else type(handle.real)


def outermost(value: Any) -> tuple[Tree, list[Any]]:
    """The outermost container, without its parts, and its items."""
    if is_traced(value):
        return LEAF, []
    if tensor := tensor_class(value):
        return Tree(None, tensor=tensor), []
    kind, handle = class_of(value), handle_of(value)
    objects = None if handle is None else handle.objects
    if value is None or kind is str:
        return Tree(kind, text=value), []
    if kind in (list, tuple) or library.is_named_tuple(kind):
        # A subclass may have its own `__iter__`, but not its own fields.
        items = [*value] if kind in (list, tuple) else [getattr(value, name) for name in kind._fields]
        return Tree(kind, tuple(range(len(items))), objects=objects), items
    if issubclass(kind, dict) and kind.__module__ in ("builtins", "collections"):
        return Tree(OrderedDict if kind is OrderedDict else dict, (*value,)), [*value.values()]
    if kind is SimpleNamespace:
        return Tree(kind, (*value.__dict__,)), [*value.__dict__.values()]
    if dataclasses.is_dataclass(kind) and not library.is_library(kind.__module__):
        own = getattr(value if handle is None else handle.real, "__dict__", ())
        if own:
            len(value.__dict__)  # which, through a proxy, guards against a new attribute
        names = (*dict.fromkeys([*(field.name for field in dataclasses.fields(kind)), *own]),)
        return Tree(kind, names, objects=objects), [getattr(value, name) for name in names]
    return LEAF, []
