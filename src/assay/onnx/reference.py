"""Runs one node in ONNX's reference implementation, and tells which ops can run at all."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from assay.errors import AssayError, error
from assay.onnx.model import Node
from assay.onnx.room import refuse_large_result
from assay.onnx.values import map_tensors

# These of `ai.onnx.ml` give float32 for any numbers, where the reference would keep the input's dtype.
_GIVE_FLOAT32 = frozenset(
    ["FeatureVectorizer", "Normalizer", "Scaler"]
    + [
        f"{model}{kind}"
        for model in ("Linear", "SVM", "TreeEnsemble")
        for kind in ("Classifier", "Regressor")
    ]
)

_evaluators: weakref.WeakKeyDictionary[Node, Any] = weakref.WeakKeyDictionary()


def is_known(domain: str, op: str, version: int) -> bool:
    """Whether the op has a lowering, a function body, or an implementation in ONNX's reference."""
    from assay.onnx.ops.table import table

    return (domain, op) in table() or has_reference(domain, op, version)


@functools.lru_cache(maxsize=256)
def has_reference(domain: str, op: str, version: int) -> bool:
    """Whether ONNX's reference can run the op, if only by its function body."""
    import onnx

    from assay.onnx.functions import schema_with_body

    if not onnx.defs.has(op, version, domain):
        return False
    if schema_with_body(domain, op, version):
        return True
    # Its tables of ops are private, but it looks a node up as soon as it is given one.
    node = onnx.helper.make_node(op, [], [], domain=domain)
    try:
        _reference(onnx.helper.make_graph([node], "node", [], []), {domain: version})
    except NotImplementedError:
        return False
    except Exception:  # it was found, and misses its attributes
        return True
    return True


def run_reference(node: Node, operands: Mapping[str, Any]) -> list[Any]:
    """`operands` has all that the node reads. The results are arrays of their own, in C order."""
    if (node.domain, node.op) == ("", "Constant") and isinstance(node.attributes.get("value"), np.ndarray):
        return [owned(node.attributes["value"])]
    try:
        feed = {name: operands[name] for name in node.reads}
        refuse_large_result(node, feed)
        if gives_float32 := node.domain == "ai.onnx.ml" and node.op in _GIVE_FLOAT32:
            feed = {name: x if x.dtype.kind == "f" else x.astype(np.float32) for name, x in feed.items()}
        with np.errstate(all="ignore"):
            results = _evaluator(node).run([name for name in node.outputs if name], feed)
            if gives_float32:
                results = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in results]
        given = iter(results)
        return [map_tensors(owned, next(given)) if name else None for name in node.outputs]
    except AssayError:
        raise
    except MemoryError as cause:
        raise node.blamed(cause) from cause
    except Exception as cause:
        kind = next((x for x in (NotImplementedError, IndexError) if isinstance(cause, x)), ValueError)
        raise error(kind, f"{node.title} failed as a host call: {cause}", node.location) from cause


def owned(result: Any) -> Any:
    if isinstance(result, dict):
        return dict(result)
    array = np.array(result, order="C")
    return array.astype(object) if array.dtype.kind == "U" else array  # as ONNX Runtime gives strings


def _evaluator(node: Node) -> Any:
    if node not in _evaluators:
        from onnx import helper

        inputs, outputs = (
            [helper.make_empty_tensor_value_info(name) for name in names if name]
            for names in (node.reads, node.outputs)
        )
        graph = helper.make_graph([node.proto], "node", inputs, outputs)
        _evaluators[node] = _reference(graph, dict(node.opsets))
    return _evaluators[node]


def _reference(graph: Any, opsets: dict[str, int]) -> Any:
    from onnx.reference import ReferenceEvaluator  # late, as importing it is slow

    from assay.onnx.missing_ops import MISSING_OPS
    from assay.onnx.ml_ops import ML_OPS

    return ReferenceEvaluator(graph, opsets, new_ops=MISSING_OPS + ML_OPS)
