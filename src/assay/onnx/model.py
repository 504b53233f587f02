"""A model as plain records, which the rest of the front end reads in place of protocol buffers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, Protocol, TypeAlias

from assay.errors import Location, error
from assay.ir.graph import Array
from assay.locks import cached_property
from assay.onnx.interface import Interface
from assay.records import dataclass

# Gives an initializer's data, which nobody may change.
Tensor: TypeAlias = Callable[[], Array]


class ExternalFile(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, offset: int, length: int) -> Array:
        """Aligned bytes."""


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    domain: str  # "" for ONNX's own
    name: str
    inputs: tuple[str, ...]  # "" for one that is left out; likewise the outputs
    outputs: tuple[str, ...]
    # Numbers, strings, arrays and `Graph`s, and tuples of these. Defaults are not filled in.
    attributes: Mapping[str, Any]
    opsets: Mapping[str, int]
    proto: Any = field(repr=False)  # for ONNX's reference

    @property
    def version(self) -> int:
        """That of its domain's opset."""
        return self.opsets[self.domain]

    @property
    def title(self) -> str:
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @cached_property
    def location(self) -> Location:
        """In angle brackets, so that nothing takes it for a file."""
        return Location(f"<node {(self.name or next(iter(self.outputs), ''))[:200]!r}, {self.op!a}>", 0)

    def blamed(self, cause: Exception) -> Exception:
        """An error of the same built-in kind that names this node."""
        kinds = (IndexError, MemoryError, ValueError, *type(cause).__mro__)
        kind = next(x for x in kinds if x.__module__ == "builtins" and isinstance(cause, x))
        return error(kind, f"{self.title}: {cause}", self.location)

    @property
    def graphs(self) -> list[Graph]:
        return [item for item in self.attributes.values() if isinstance(item, Graph)]

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Its inputs, and what its graphs take from outside."""
        names = (*self.inputs, *(name for graph in self.graphs for name in graph.free))
        return tuple(dict.fromkeys(filter(None, names)))


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[str, ...]  # without those that have an initializer
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]  # each after those that it reads
    initializers: Mapping[str, Tensor]

    @cached_property
    def free(self) -> tuple[str, ...]:
        """The names that it takes from the graphs round it."""
        own = {*self.inputs, *self.initializers, *(name for node in self.nodes for name in node.outputs)}
        read = (*(name for node in self.nodes for name in node.reads), *self.outputs)
        return tuple(name for name in dict.fromkeys(read) if name not in own)


@dataclass(frozen=True)
class Model:
    graph: Graph
    interface: Interface
