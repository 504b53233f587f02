"""Turns each op on complex numbers into a host call of its NumPy reference."""

from __future__ import annotations

from dataclasses import dataclass

from assay.ir.graph import Array, Graph, GraphBuilder, Node, Op, Value, rewrite
from assay.ir.size import Symbol
from assay.ops import Constant, HostCall, SizeValue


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
    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | None:
        op = node.op
        if isinstance(op, Constant | HostCall) or op.regions:
            return None
        if not any(value.dtype.kind == "c" for value in (*inputs, *node.outputs)):
            return None
        sizes = tuple(sorted({symbol for size in op.sizes() for symbol in size.symbols}, key=repr))
        reason = "complex numbers are not compiled"
        call = HostCall(_Reference(op, sizes), op.label, (node.output.type,), reason=reason)
        return builder.add(call, *inputs, *(builder.add(SizeValue(symbol.dim)) for symbol in sizes))

    return rewrite(graph, rule)
