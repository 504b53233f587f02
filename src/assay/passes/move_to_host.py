"""Turns ops into host calls of their NumPy references."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from assay.ir.graph import Array, Graph, GraphBuilder, Node, Op, Value, rewrite
from assay.ir.size import Symbol
from assay.ops import Constant, HostCall, NativeCall, SizeValue
from assay.passes.fusion.op_kinds import IN_STAGES


@dataclass(frozen=True)
class _Reference:
    """Takes the op's inputs, and then the values of the sizes in its attributes."""

    op: Op
    sizes: tuple[Symbol, ...]

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        count = len(arrays) - len(self.sizes)
        values = {symbol: int(size) for symbol, size in zip(self.sizes, arrays[count:], strict=True)}
        results = self.op.with_sizes(values).reference(*arrays[:count])
        return results if isinstance(results, tuple) else (results,)


def move_unlowered_to_host(graph: Graph) -> Graph:
    """So a new op works as soon as it has a type rule and a reference."""

    def reason(node: Node) -> str | None:
        if any(value.dtype.kind == "c" for value in (*node.inputs, *node.outputs)):
            return "complex numbers are not compiled"
        return None if isinstance(node.op, IN_STAGES) else "it has no lowering"

    return _move(graph, reason)


def move_everything_to_host(graph: Graph) -> Graph:
    return _move(graph, lambda node: "the compiled program failed its check")


def _move(graph: Graph, reason_to_move: Callable[[Node], str | None]) -> Graph:
    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        op = node.op
        stays = isinstance(op, Constant | HostCall | NativeCall | SizeValue) or op.regions or not node.outputs
        if stays or (reason := reason_to_move(node)) is None:
            return None
        sizes = tuple(sorted({symbol for size in op.sizes() for symbol in size.symbols}, key=repr))
        results = tuple(value.type for value in node.outputs)
        call = HostCall(_Reference(op, sizes), op.label, results, effect=op.has_effect, reason=reason)
        return builder.add_node(call, *inputs, *(builder.add(SizeValue(symbol.dim)) for symbol in sizes))

    return rewrite(graph, rule)
