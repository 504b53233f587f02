"""How a node runs when it can't be a part of a segment."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from assay.onnx.model import Node
from assay.onnx.reference import run_reference

if TYPE_CHECKING:
    from assay.onnx.runner import Runner

BODY_NEEDS_STEPS = "the function that defines it needs the value of computed data"


class Way(NamedTuple):
    run: Callable[[dict[str, Any]], list[Any]]  # from all that the node reads to its outputs
    host_call: str | None  # the reason, or None if all its work is still done by compiled code


def way_to_run(node: Node, reason: str, runner: Runner) -> Way:
    """`runner.inner(graph)` runs one of the node's graphs."""
    return Way(lambda operands: run_reference(node, operands), reason)
