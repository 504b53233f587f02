"""Gradients for a `train_step` of the user's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from keras.src.backend.common import KerasVariable, in_stateless_scope

from assay.errors import error
from keras_assay.gradients import differentiate
from keras_assay.tensor import Tensor
from keras_assay.tracing import keras_trace


def gradients(fn: Callable[[], Any], variables: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Calls `fn()`, which returns a loss or a tuple that starts with one.

    Gives what it returned, and the gradient of the loss's sum by each variable.
    """
    if not callable(fn):
        raise error(
            TypeError, f"gradients: expected a function that computes the loss, not {type(fn).__name__}"
        )
    if not isinstance(variables, list | tuple) or not all(isinstance(x, KerasVariable) for x in variables):
        advice = "keras.ops.grad differentiates by tensors"
        raise error(TypeError, f"gradients: expected a list of Keras variables; {advice}")

    def split(_: object) -> tuple[Any, Any]:
        trace = None if in_stateless_scope() else keras_trace()  # such a scope answers reads itself
        first = len(trace.reads) if trace else 0
        result = fn()
        loss = result[0] if isinstance(result, tuple) and result else result
        if type(loss) is not Tensor:
            problem = f"the function must return a tensor, or a tuple that starts with one, not {loss!r}"
            raise error(TypeError, f"gradients: {problem}")
        if trace and distinct and distinct.keys().isdisjoint(trace.reads[first:]):
            advice = "call the model inside it, as what was computed before is a constant"
            raise error(ValueError, f"gradients: the function reads none of the variables; {advice}")
        return loss, result

    distinct = {id(x): x for x in variables}
    result, found = differentiate(split, list(distinct.values()))
    by_id = dict(zip(distinct, found, strict=True))
    return result, [by_id[id(x)] for x in variables]
