"""How `Scan` arranges its operands, which is the same for traced arrays and for real ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from assay.onnx.model import Node
from assay.onnx.values import map_tensors


def scan_inputs(operands: Sequence[Any], attributes: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """The state, and the stacks whose rows the turns take from first to last."""
    count = attributes["num_scan_inputs"]
    if not 0 < count <= len(operands):
        raise ValueError(f"it can't scan {count} of {len(operands)} inputs")
    axes = attributes.get("scan_input_axes") or (0,) * count
    backwards = attributes.get("scan_input_directions") or attributes.get("directions") or (0,) * count
    stacks = [
        _reversed(_moved(x, axis, 0), is_backwards)
        for x, axis, is_backwards in zip(operands[-count:], axes, backwards, strict=True)
    ]
    return list(operands[:-count]), stacks


def scan_outputs(stacks: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
    axes = attributes.get("scan_output_axes") or (0,) * len(stacks)
    backwards = attributes.get("scan_output_directions") or (0,) * len(stacks)
    return [
        _moved(_reversed(x, is_backwards), 0, axis)
        for x, axis, is_backwards in zip(stacks, axes, backwards, strict=True)
    ]


def _moved(item: Any, source: int, destination: int) -> Any:
    return map_tensors(lambda x: np.moveaxis(x, source, destination), item)


def _reversed(item: Any, is_backwards: int) -> Any:
    return map_tensors(lambda x: x[::-1], item) if is_backwards else item


def declared_body(node: Node) -> Any:
    """The protocol buffer of a loop's body, which has the types of its inputs and outputs."""
    return next(attribute.g for attribute in node.proto.attribute if attribute.name == "body")


def counter_shapes(node: Node) -> list[tuple[int, ...]]:
    """A `Loop`'s body may declare its turn and its condition as vectors of one element."""
    inputs = declared_body(node).input
    if len(inputs) < 2:
        raise ValueError("its body must take the turn and the condition")
    return [(1,) * len(x.type.tensor_type.shape.dim) for x in inputs[:2]]
