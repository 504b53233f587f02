"""Two ops that keep more digits when they find a softmax before them."""

from __future__ import annotations

from typing import Any

from assay.ir.dtypes import F32
from assay.ir.graph import Value
from assay.lowering.formulas import reduced
from assay.onnx.ops.common import np, widened
from assay.onnx.ops.numbers import made_by
from assay.ops import Broadcast, Convert, Reduce, Reshape
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array


def _before(value: Value, kind: type) -> Value:
    return value.node.inputs[0] if value.node and isinstance(value.node.op, kind) else value


def _reduction(value: Value, kind: str) -> tuple[Value, tuple[int, ...]] | None:
    """The operand and the axes, if the value is such a reduction that keeps its axes."""
    node = _before(value, Reshape).node
    if node and isinstance(op := node.op, Reduce) and op.kind == kind:
        kept = tuple(1 if axis in op.axes else dim for axis, dim in enumerate(node.inputs[0].shape))
        return (node.inputs[0], op.axes) if value.shape == kept else None
    return None


def log_of_total(x: Any) -> Any:
    """The logarithm of `x` if it is `sum(exp(y - max(y)))`, and otherwise None.

    The maximum's own term, 1, would drown small ones, and with them a log probability near 0.
    """
    if not (total := _reduction(x.read(), "sum")) or made_by(total[0])[0] != "exp":
        return None
    (difference,), axes = made_by(total[0])[1], total[1]
    function, operands = made_by(difference)
    if function != "subtract" or _reduction(_before(operands[1], Broadcast), "max") != (operands[0], axes):
        return None
    shifted = widened(new_array(difference))
    ones = reduced("sum", (shifted == 0).astype(shifted.dtype), axes)
    others = reduced("sum", np.where(shifted == 0, 0, np.exp(shifted)), axes)
    return np.log1p(others + (ones - 1)).astype(x.dtype)


def unrounded_weights(value: Value) -> Value | None:
    """A 16-bit softmax, perhaps masked, as it was in float32. Fused attention multiplies by that too."""
    trace, (function, operands) = active(), made_by(value)
    if function == "where":
        weights = _unrounded(operands[2])
        return weights and trace.apply("where", operands[0], trace.convert(operands[1], F32), weights)
    return _unrounded(value)


def _unrounded(value: Value) -> Value | None:
    function, operands = made_by(wide := _before(value, Convert))
    is_softmax = function == "divide" and made_by(operands[0])[0] == "exp"
    return wide if value.dtype.is_half and wide.dtype is F32 and is_softmax else None
