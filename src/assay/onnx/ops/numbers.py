"""Small steps that the ops on numbers share."""

from __future__ import annotations

from typing import Any

from assay.ir.graph import Value
from assay.onnx.ops.common import Lowering, np
from assay.ops import Elementwise
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array


def alike(*operands: Any) -> tuple[Any, ...]:
    """NumPy would promote operands that ONNX forbids."""
    if len({x.element for x in operands}) > 1:
        raise ValueError(
            f"its operands must have one type, not {' and '.join(str(x.dtype) for x in operands)}"
        )
    return operands


def literal(number: float, like: Any) -> Any:
    """In the dtype of `like`. A Python float would widen bfloat16."""
    return new_array(active().literal(number, like.element))


def fixed_number(node: Lowering, x: Any) -> Any:
    """The only element of a constant, or None for any other tensor."""
    data = node.constant(x) if all(dim == 1 for dim in x.dims) else None
    return None if data is None else data.item()


def made_by(value: Value) -> tuple[str, tuple[Value, ...]]:
    """The elementwise function and its operands, or "" and none."""
    node = value.node
    return (node.op.function, node.inputs) if node and isinstance(node.op, Elementwise) else ("", ())


def truncated_quotient(a: Any, b: Any) -> Any:
    """Of integers. For two sizes the correction is provably 0, which leaves a plain symbolic size."""
    if a.element.kind == "u":
        return a // b
    return (a + np.where((a < 0) != (b < 0), b - np.sign(b), literal(0, b))) // b
