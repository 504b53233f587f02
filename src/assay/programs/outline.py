"""An exact text of a graph for its key, and the objects for which that text has only a stand-in."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from assay.cache.key import exact_text
from assay.errors import Location
from assay.ir.dtypes import DType
from assay.ir.graph import Array, Graph, TensorType, Value
from assay.ir.size import Size, Symbol

_LARGEST_SHOWN = 4


class Outline:
    """Graphs with the same `text` differ only in their `outside` objects, which correspond by position.

    Those are the source locations, the callables and the arrays. The text tells which of them are the same,
    since a pass may merge those, and it has a digest of each array.
    """

    def __init__(self, graph: Graph, like: Outline | None = None) -> None:
        """`like` has the same arrays, which then need not be read again."""
        self.graph = graph
        self.outside: list[Any] = []
        self._numbers: dict[Hashable, int] = {}
        self._arrays: dict[int, str] = like._arrays if like else {}
        self.text = self._graph(graph)

    def describe(self, value: Any) -> str | None:
        """For the key of a description that holds the graph."""
        return self.text if value is self.graph else repr(value) if type(value) in (Size, Symbol) else None

    def _graph(self, graph: Graph) -> str:
        names: dict[Value, str] = {}

        def declare(values: tuple[Value, ...]) -> str:
            return ", ".join(f"{names.setdefault(v, f'v{len(names)}')}: {v.type}" for v in values)

        lines = [f"given {declare(graph.inputs)}"]
        for node in graph.nodes:
            kind, operands = type(node.op).__qualname__, [names[value] for value in node.inputs]
            for name, item in node.op.attributes().items():
                operands.append(f"{name}={exact_text(item, self._attribute, kind)}")
            place = self._attribute(node.location) or ""
            lines.append(f"{declare(node.outputs)} = {kind}({', '.join(operands)}) {place}")
        lines.append(f"return {', '.join(names[value] for value in graph.outputs)}")
        return "\n".join(lines)

    def _attribute(self, item: Any) -> str | None:
        if isinstance(item, Location):
            return f"@{self._number(item)}"
        if isinstance(item, Size | Symbol | DType):
            return f"<{item}>"
        if isinstance(item, TensorType):
            return f"<{item.dtype}{list(item.shape)}>"
        if isinstance(item, Graph):
            return "{\n" + self._graph(item) + "\n}"
        if type(item) is np.ndarray and not item.dtype.hasobject:
            self.outside.append(item)
            if id(item) not in self._arrays:
                self._arrays[id(item)] = f"array{len(self._arrays)}({_content(item)})"
            return self._arrays[id(item)]
        if isinstance(item, np.number | np.bool_):
            return f"scalar({_content(np.asarray(item))})"
        if callable(item):
            name = getattr(item, "__name__", type(item).__name__)
            return f"python{self._number(item)}({name!r})"
        return None

    def _number(self, item: Any) -> int:
        self.outside.append(item)
        try:
            return self._numbers.setdefault(item, len(self._numbers))
        except TypeError:  # it is not hashable
            return self._numbers.setdefault(id(item), len(self._numbers))


def _content(array: Array) -> str:
    """Bytes, which tell NaNs apart and 0.0 from -0.0. Generated code also depends on the layout."""
    distinct = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    data = distinct.ravel("K").view(np.uint8)
    shown = f"{distinct.tolist()} " if distinct.size <= _LARGEST_SHOWN else ""
    content = data.tobytes().hex() if shown else hashlib.sha256(data.data).hexdigest()
    layout = f"{array.dtype.str} {array.dtype.type.__name__} {array.shape} {array.strides}"
    return f"{shown}{layout}{'' if array.flags.aligned else ' unaligned'} {content}"
