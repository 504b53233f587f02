"""Refuses a model that can't run: when it is loaded or, where that takes types, when it is traced."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx

from assay.onnx.model import Graph, Node
from assay.onnx.parsing import Damaged
from assay.onnx.reference import is_known

OLDEST_OPSET = 7
_MOST_NODES_SHOWN = 20  # for each op
_GRAPHS: dict[str, tuple[str, ...]] = {"If": ("then_branch", "else_branch")} | dict.fromkeys(
    ("Loop", "Scan", "SequenceMap"), ("body",)
)
# Some runtimes take any number but 0 as true in these, and others only 1.
_FLAGS = (
    "interleaved",
    "is_causal",
    "keepdims",
    "largest",
    "noop_with_empty_axes",
    "saturate",
    "sorted",
    "training_mode",
)


class Unsupported(Damaged):
    """The model may well be right."""


def check_opsets(opsets: Mapping[str, int]) -> None:
    version, newest = opsets.get(""), onnx.defs.onnx_opset_version()
    if version is not None and version > newest:
        problem = f"and onnx {onnx.__version__} knows only those up to {newest}"
        raise Unsupported(f"uses opset {version}, {problem}; pip install --upgrade onnx")


def check_graph(graph: Graph) -> None:
    for name in graph.free:
        reader = next((node for node in _nodes(graph) if name in node.inputs), None)
        user = f"has {reader.location}, which reads {name!r}" if reader else f"has the output {name!r}"
        raise Damaged(f"{user}, but nothing defines that")
    unknown: dict[str, list[Node]] = defaultdict(list)
    nodes = list(_nodes(graph))
    for node in nodes:
        if node.domain not in node.opsets:
            raise Damaged(f"has {node.location}, but imports no opset of its domain {node.domain!r}")
        if not node.domain and node.version < OLDEST_OPSET:
            advice = "onnx.version_converter can bring it up to date"
            raise Unsupported(
                f"uses opset {node.version}, and the oldest that runs is {OLDEST_OPSET}; {advice}"
            )
        if not is_known(node.domain, node.op, node.version):
            unknown[f"{node.title!r} of opset {node.version}"].append(node)
    if unknown:
        lines = (f"\n  {op}: {_listed(users)}" for op, users in unknown.items())
        raise Unsupported(f"has {len(unknown)} unknown op{'s' * (len(unknown) > 1)}:{''.join(lines)}")
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    for node in nodes:
        _check_node(node, context)
        _check_unseen(node)


def _check_node(node: Node, context: onnx.checker.C.CheckerContext) -> None:
    """Its inputs, outputs and attributes, against its op's definition."""
    if node.op == "Constant" or node.graphs or not onnx.defs.has(node.op, node.version, node.domain):
        return
    context.opset_imports = {node.domain: node.version}
    try:
        onnx.checker.check_node(node.proto, context)
    except onnx.checker.ValidationError as cause:
        if "deprecated" not in str(cause) and "No Op registered" not in str(cause):  # these still run
            raise Damaged(f"has a malformed {node.location}: {str(cause).splitlines()[0]}") from None
    for name in _FLAGS:
        if (flag := node.attributes.get(name, 0)) not in (0, 1):
            raise Damaged(f"has a malformed {node.location}: {name} must be 0 or 1, not {flag!r}")


def _check_unseen(node: Node) -> None:
    """ONNX's checker does not see a Constant, a node with graphs, or one whose op is newer than its opset."""
    if node.op == "Constant" and len(node.outputs) != 1:
        raise Damaged(f"has a malformed {node.location}: it must have one output, not {len(node.outputs)}")
    for name in () if node.domain else _GRAPHS.get(node.op, ()):
        if not isinstance(node.attributes.get(name), Graph):
            raise Damaged(f"has a malformed {node.location}: it needs a graph as its attribute {name!r}")


def require_integers(node: Node, operands: Sequence[Any]) -> None:
    """Where the op's definition takes nothing else, as for axes, indices and counts."""
    for place, name in _integer_inputs(node.domain, node.op, node.version):
        dtype = getattr(operands[place], "dtype", None) if place < len(operands) else None
        if dtype is not None and ("float" in dtype.name or dtype.kind == "c"):
            raise ValueError(f"its input {name!r} must hold integers, not {dtype}")


@functools.lru_cache(maxsize=1024)
def _integer_inputs(domain: str, op: str, version: int) -> list[tuple[int, str]]:
    inputs = onnx.defs.get_schema(op, version, domain).inputs if onnx.defs.has(op, version, domain) else []
    return [(place, x.name) for place, x in enumerate(inputs) if all("int" in kind for kind in x.types)]


def _nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for inner in node.graphs:
            yield from _nodes(inner)


def _listed(nodes: list[Node]) -> str:
    names = ", ".join(repr(node.name or next(iter(node.outputs), "")) for node in nodes[:_MOST_NODES_SHOWN])
    more = f" and {len(nodes) - _MOST_NODES_SHOWN:,} more" * (len(nodes) > _MOST_NODES_SHOWN)
    return f"node{'s' * (len(nodes) > 1)} {names}{more}"
