"""Gradients for a `train_step` of the user's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from keras.src.backend.common import KerasVariable

from assay.errors import error
from keras_assay.gradients import differentiate
from keras_assay.tensor import Tensor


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
        result = fn()
        loss = result[0] if isinstance(result, tuple) and result else result
        if type(loss) is not Tensor:
            problem = f"the function must return a tensor, or a tuple that starts with one, not {loss!r}"
            raise error(TypeError, f"gradients: {problem}")
        return loss, result

    distinct = {id(x): x for x in variables}
    result, found = differentiate(split, list(distinct.values()))
    by_id = dict(zip(distinct, found, strict=True))
    return result, [by_id[id(x)] for x in variables]
