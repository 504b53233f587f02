"""Runs one node in ONNX's reference implementation."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from assay.errors import AssayError, error
from assay.onnx.model import Node
from assay.onnx.values import map_tensors


def run_reference(node: Node, operands: Mapping[str, Any]) -> list[Any]:
    """`operands` has all that the node reads. The results are arrays of their own, in C order."""
    try:
        with np.errstate(all="ignore"):
            feed = {name: operands[name] for name in node.reads}
            results = _evaluator(node).run([name for name in node.outputs if name], feed)
    except (AssayError, MemoryError):
        raise
    except Exception as cause:
        kind = NotImplementedError if isinstance(cause, NotImplementedError) else ValueError
        raise error(kind, f"{node.title} failed in ONNX's reference: {cause}", node.location) from cause
    given = iter(results)
    return [map_tensors(_owned, next(given)) if name else None for name in node.outputs]


def _owned(result: Any) -> Any:
    return result if isinstance(result, dict) else np.array(result, order="C")


@functools.lru_cache(maxsize=256)
def _evaluator(node: Node) -> Any:
    from onnx import helper
    from onnx.reference import ReferenceEvaluator

    inputs, outputs = (
        [helper.make_empty_tensor_value_info(name) for name in names if name]
        for names in (node.reads, node.outputs)
    )
    return ReferenceEvaluator(helper.make_graph([node.proto], "node", inputs, outputs), dict(node.opsets))
