"""Turns ops into host calls of their NumPy references."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from assay.ir.graph import Array, Graph, GraphBuilder, Node, Op, Value, rewrite
from assay.ir.size import Symbol
from assay.ops import Constant, HostCall, NativeCall, SizeValue


@dataclass(frozen=True)
class _Reference:
    """Takes the op's inputs, and then the values of the sizes in its attributes."""

    op: Op
    sizes: tuple[Symbol, ...]

    def __call__(self, *arrays: Array) -> tuple[Array]:
        count = len(arrays) - len(self.sizes)
        values = {symbol: int(size) for symbol, size in zip(self.sizes, arrays[count:], strict=True)}
        return (self.op.with_sizes(values).reference(*arrays[:count]),)


def move_complex_to_host(graph: Graph) -> Graph:
    def is_complex(node: Node) -> bool:
        return any(value.dtype.kind == "c" for value in (*node.inputs, *node.outputs))

    return _move(graph, is_complex, "complex numbers are not compiled")


def move_everything_to_host(graph: Graph) -> Graph:
    return _move(graph, lambda node: True, "the compiled program failed its check")


def _move(graph: Graph, wanted: Callable[[Node], bool], reason: str) -> Graph:
    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | None:
        op = node.op
        if (
            isinstance(op, Constant | HostCall | NativeCall | SizeValue)
            or op.regions
            or not node.outputs
            or not wanted(node)
        ):
            return None
        sizes = tuple(sorted({symbol for size in op.sizes() for symbol in size.symbols}, key=repr))
        call = HostCall(_Reference(op, sizes), op.label, (node.output.type,), reason=reason)
        return builder.add(call, *inputs, *(builder.add(SizeValue(symbol.dim)) for symbol in sizes))

    return rewrite(graph, rule)
