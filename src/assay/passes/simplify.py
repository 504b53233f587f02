"""Local rewrites that change no bit of any result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, DType
from assay.ir.graph import Array, Graph, GraphBuilder, Node, Op, TensorType, Value, result_types, rewrite
from assay.ops import (
    Bitcast,
    Broadcast,
    Concatenate,
    Constant,
    Convert,
    Elementwise,
    Gather,
    HostCall,
    Iota,
    Matmul,
    NativeCall,
    Nonzero,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    SearchSorted,
    Slice,
    Transpose,
    Update,
)
from assay.ops.creation import constant_of
from assay.ops.movement import behind_views
from assay.ops.reduction import identity


def simplify(graph: Graph) -> Graph:
    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Value | None:
        if len(node.outputs) != 1 or node.op.regions or isinstance(node.op, HostCall | NativeCall):
            return None
        if isinstance(node.op, Constant):
            return _even_mask(builder, node.op.value, node.output.type)
        if 0 in node.output.shape:
            return _filled(builder, 0, node.output.type)
        return _add(builder, node.op, *inputs)

    return rewrite(graph, rule)


def _add(builder: GraphBuilder, op: Op, *inputs: Value) -> Value:
    rule = _RULES.get(type(op))
    return (rule and rule(builder, op, *inputs)) or builder.add(op, *inputs)


def _made_by(value: Value, kind: type[Op]) -> Any:
    """The node that made a value, if its op is of that kind."""
    return value.node if value.node and isinstance(value.node.op, kind) else None


def _filled(builder: GraphBuilder, number: float, type: TensorType) -> Value:
    return _add(builder, Broadcast(type.shape), builder.add(Constant.scalar(number, type.dtype)))


def _even_mask(builder: GraphBuilder, data: Array, type: TensorType) -> Value | None:
    """Exporters write out a mask that hides nothing."""
    if type.dtype is BOOL and data.ndim and data.size and (data.all() or not data.any()):
        return _filled(builder, data.flat[0], type)
    return None


def _reshape_or_broadcast(builder: GraphBuilder, op: Reshape | Broadcast, x: Value) -> Value | None:
    if x.shape == op.shape:
        return x
    if earlier := _made_by(x, type(op)):
        return _add(builder, op, earlier.inputs[0])
    return _uniform(builder, op, x)


def _uniform(builder: GraphBuilder, op: Op, x: Value) -> Value | None:
    """Any view of an array that repeats one value repeats that value."""
    scalar = _repeated(x)
    return scalar and _add(builder, Broadcast(result_types(op, [x])[0].shape), scalar)


def _repeated(x: Value) -> Value | None:
    spread = _made_by(x, Broadcast)
    return spread.inputs[0] if spread and not spread.inputs[0].shape else None


def _transpose(builder: GraphBuilder, op: Transpose, x: Value) -> Value | None:
    if op.axes == tuple(range(len(op.axes))):
        return x
    if earlier := _made_by(x, Transpose):
        return _add(builder, Transpose(tuple(earlier.op.axes[axis] for axis in op.axes)), earlier.inputs[0])
    return _uniform(builder, op, x)


def _is_whole(window: Slice, x: Value) -> bool:
    return window.shape == x.shape and not any(window.starts) and all(step == 1 for step in window.steps)


def _slice(builder: GraphBuilder, op: Slice, x: Value) -> Value | None:
    if _is_whole(op, x):
        return x
    if earlier := _made_by(x, Slice):
        starts = earlier.op.source_index(op.starts, earlier.inputs[0].shape)
        steps = tuple(a * b for a, b in zip(earlier.op.steps, op.steps, strict=True))
        return _add(builder, Slice(starts, op.shape, steps), earlier.inputs[0])
    if (update := _made_by(x, Update)) and update.op.window(update.inputs[1].shape) == op:
        return update.inputs[1]
    return _uniform(builder, op, x)


def _update(builder: GraphBuilder, op: Update, base: Value, part: Value) -> Value | None:
    if 0 in part.shape:
        return base
    if _is_whole(op.window(part.shape), base):
        return part
    if (read := _made_by(part, Slice)) and read.inputs[0] is base and read.op == op.window(part.shape):
        return base
    if (earlier := _made_by(base, Update)) and earlier.op == op and earlier.inputs[1].shape == part.shape:
        return builder.add(op, earlier.inputs[0], part)
    return None


def _concatenate(builder: GraphBuilder, op: Concatenate, *parts: Value) -> Value | None:
    kept = [part for part in parts if part.shape[op.axis] != 0]
    return kept[0] if len(kept) == 1 else builder.add(op, *kept)


def _convert(builder: GraphBuilder, op: Convert | Bitcast, x: Value) -> Value | None:
    if x.dtype is op.dtype:
        return x
    scalar = _repeated(x)
    return scalar and builder.add(Broadcast(x.shape), builder.add(op, scalar))


def _reduce(builder: GraphBuilder, op: Reduce, x: Value) -> Value | None:
    (result,) = result_types(op, [x])
    if 0 in x.shape:
        return _filled(builder, 0 if op.kind.startswith("arg") else identity(op.kind, x.dtype), result)
    if op.kind.startswith("arg") and x.shape[op.axes[0]] == 1:
        return _filled(builder, 0, result)
    return None


def _scan(builder: GraphBuilder, op: Scan, x: Value) -> Value | None:
    return x if x.shape[op.axis] == 1 else None


def _matmul(builder: GraphBuilder, op: Matmul, a: Value, b: Value) -> Value | None:
    return _filled(builder, 0, op.infer(a.type, b.type)) if a.shape[-1] == 0 else None


def _gather(builder: GraphBuilder, op: Gather, x: Value, *indices: Value) -> Value | None:
    return _filled(builder, 0, op.infer(x.type, *(i.type for i in indices))) if 0 in x.shape else None


def _scatter(
    builder: GraphBuilder, op: Scatter, base: Value, updates: Value, *indices: Value
) -> Value | None:
    return base if 0 in updates.shape else None


def _search(builder: GraphBuilder, op: SearchSorted | Nonzero, x: Value, *values: Value) -> Value | None:
    return _filled(builder, 0, result_types(op, [x, *values])[0]) if x.shape[-1] == 0 else None


def _elementwise(builder: GraphBuilder, op: Elementwise, *inputs: Value) -> Value | None:
    (result,) = result_types(op, inputs)
    operands = [_repeated(value) or value for value in inputs]
    value = _with_constant(builder, op.function, operands) or builder.add(op, *_before_broadcast(operands))
    return _add(builder, Broadcast(result.shape), value)


def _before_broadcast(operands: list[Value]) -> list[Value]:
    """Smaller operands, if all but the scalars repeat theirs in the same way."""
    sources = [spread.inputs[0] if (spread := _made_by(x, Broadcast)) else x for x in operands]
    return sources if len({x.shape for x in sources} - {()}) == 1 else operands


def _with_constant(builder: GraphBuilder, function: str, operands: list[Value]) -> Value | None:
    dtype = operands[-1].dtype
    numbers = [None if x.shape or (data := constant_of(x)) is None else data.item() for x in operands]
    if function == "where" and numbers[0] is not None:
        return operands[1 if numbers[0] else 2]
    if dtype is BOOL and function in ("bitwise_and", "bitwise_or"):
        for side, number in enumerate(numbers):
            if number is not None:
                return operands[1 - side if number == (function == "bitwise_and") else side]
    if (
        function in ("less", "greater_equal")
        and numbers[1] == 0
        and _made_by(behind_views(operands[0]), Iota)
    ):
        return builder.add(Constant.scalar(function == "greater_equal", BOOL))
    if len(operands) != 2 or dtype.kind not in "iuf":
        return None
    for side in (1, 0) if function in ("add", "multiply") else (1,):
        if (number := numbers[side]) is not None and _changes_nothing(function, number, dtype):
            return operands[1 - side]
    if function == "divide" and numbers[1] is not None and (inverse := _exact_inverse(numbers[1], dtype)):
        return builder.add(Elementwise("multiply"), operands[0], builder.add(Constant.scalar(inverse, dtype)))
    return None


def _changes_nothing(function: str, number: float, dtype: DType) -> bool:
    if function in ("add", "subtract"):
        # Among floats only -0.0 is neutral in a sum: -0.0 + 0.0 is 0.0.
        neutral_sign = -1 if function == "add" else 1
        return number == 0 and (dtype.is_integer or math.copysign(1, number) == neutral_sign)
    return function in ("multiply", "divide") and number == 1


def _exact_inverse(number: float, dtype: DType) -> float | None:
    if abs(math.frexp(number)[0]) != 0.5:
        return None
    with np.errstate(all="ignore"):
        inverse = float(np.array(1 / number).astype(dtype.numpy))
    return inverse if inverse * number == 1 else None


_RULES: dict[type[Op], Callable[..., Value | None]] = {
    Bitcast: _convert,
    Broadcast: _reshape_or_broadcast,
    Concatenate: _concatenate,
    Convert: _convert,
    Elementwise: _elementwise,
    Gather: _gather,
    Matmul: _matmul,
    Nonzero: _search,
    Reduce: _reduce,
    Reshape: _reshape_or_broadcast,
    Scan: _scan,
    Scatter: _scatter,
    SearchSorted: _search,
    Slice: _slice,
    Transpose: _transpose,
    Update: _update,
}
