"""Gradients by tensors and variables, in a compiled step or outside one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from keras.src.backend.common import KerasVariable, get_stateless_scope, is_float_dtype

from assay.errors import error
from assay.tracing.arrays import Untraceable, current_trace
from assay.tracing.arrays.operands import as_array
from assay.tracing.control.eager import LOST_GRADIENT
from assay.tracing.control.gradients import value_and_gradient
from keras_assay.ops.common import array, np
from keras_assay.tensor import Tensor, wrapped
from keras_assay.tracing import EagerKerasTrace, KerasTrace, keras_trace


def differentiate(
    fn: Callable[[list[Any]], tuple[Any, Any]], sources: Sequence[Any]
) -> tuple[Any, list[Any]]:
    """`fn(tensors)` gives `(loss, result)`. Gives that result, and the loss's gradient by each source.

    While `fn` runs, a source that is a variable reads as its tensor. What `fn` makes stays usable after it.
    """
    if current_trace() is not None:
        return _in_trace(fn, sources)
    try:
        with EagerKerasTrace("the differentiated function") as trace:
            found = _in_trace(fn, sources)
            trace.run_now()
    except Untraceable as refusal:
        advice = ". Use keras.ops on it, or its .numpy() if no gradient is meant" * (
            refusal.reason == LOST_GRADIENT
        )
        raise error(
            TypeError, f"no gradient can be taken: {refusal.reason}{advice}", refusal.location
        ) from None
    return found


def _in_trace(fn: Callable[[list[Any]], tuple[Any, Any]], sources: Sequence[Any]) -> tuple[Any, list[Any]]:
    trace, starts, results = keras_trace(), [as_array(array(x)) for x in sources], []
    for source, start in zip(sources, starts, strict=True):
        if not is_float_dtype(start.dtype):
            name = f"the variable {source.path}" if isinstance(source, KerasVariable) else "a tensor"
            raise error(TypeError, f"no gradient can be taken by {name}, whose dtype is {start.dtype}")
    first = len(trace.tensors) if trace else 0

    def total(copies: list[Any]) -> tuple[Any, list[Any]]:
        with _read_as(trace, sources, copies):
            loss, result = fn(wrapped(copies))
        results.append(result)
        # `grad` keeps alive only what is returned to it.
        return np.sum(array(loss)), [x.array for x in trace.living(first)] if trace else []

    gradients = value_and_gradient(total, 0, True, (starts,), {})[1]
    return results[0], wrapped(gradients)


@contextlib.contextmanager
def _read_as(trace: KerasTrace | None, sources: Sequence[Any], copies: list[Any]) -> Iterator[None]:
    pairs = {id(x): copy for x, copy in zip(sources, copies, strict=True) if isinstance(x, KerasVariable)}
    if trace is None:
        yield
        return
    if scope := get_stateless_scope():
        table, pairs = scope.state_mapping, {key: Tensor(copy) for key, copy in pairs.items()}
    else:
        table = trace.differentiated
    before = {key: table[key] for key in pairs if key in table}
    table.update(pairs)
    try:
        yield
    finally:
        for key, copy in pairs.items():
            if table.get(key) is copy:  # else the function has assigned to it
                del table[key]
                table.update({key: before[key]} if key in before else {})
