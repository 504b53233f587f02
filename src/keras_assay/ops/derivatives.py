"""Custom gradients, forward derivatives and rematerialisation."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy
from keras.src import tree
from keras.src.backend.common import is_float_dtype
from keras.src.backend.common.stateless_scope import StatelessScope, in_stateless_scope

from assay.errors import error
from assay.tracing.arrays import current_trace
from assay.tracing.control.custom import call_with_gradient
from keras_assay.gradients import differentiate
from keras_assay.ops.common import array, np
from keras_assay.ops.control import arrays
from keras_assay.ops.table import CORE, LINALG, provides
from keras_assay.tensor import wrapped

Function = Callable[..., Any]


@provides(CORE)
def custom_gradient(fun: Function) -> Function:
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        return _call_with_gradient(fun, args, kwargs)

    return with_gradient if current_trace() else functools.update_wrapper(with_gradient, fun, updated=())


def _call_with_gradient(fun: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def on_arrays(*args: Any, **kwargs: Any) -> tuple[Any, Function]:
        result, backward = fun(*wrapped(args), **kwargs)
        # In a list, so that the gradients of several results come as one argument.
        return [arrays(result)], lambda upstream: arrays(backward(wrapped(upstream)))

    args = arrays(args, keeps_numbers=True)
    if current_trace() is None:
        return wrapped(on_arrays(*args, **kwargs)[0][0])
    return wrapped(call_with_gradient(on_arrays, args, kwargs)[0])


@provides(CORE)
def remat(f: Function) -> Function:
    """A hint, which is not taken: the compiler chooses what to store and what to compute again."""
    return f


@provides(LINALG, calls_back=True)
def jvp(fun: Function, primals: Any, tangents: Any, has_aux: bool = False) -> Any:
    """A gradient is linear in the weights of the results, and its own gradient by them is the product."""

    def call(inputs: list[Any]) -> tuple[Any, ...]:
        found = fun(*tree.pack_sequence_as(primals, inputs))
        return tuple(found) if has_aux else (found,)

    def product(weights: list[Any], tensors: list[Any]) -> Any:
        return sum(np.sum(array(x) * array(y)) for x, y in zip(weights, tensors, strict=True))

    def along_tangents(weights: list[Any]) -> tuple[Any, Any]:
        def weighted(inputs: list[Any]) -> tuple[Any, Any]:
            found = call(inputs)
            return product(weights, tree.flatten(found[0])), found

        found, gradients = differentiate(weighted, starts)
        return product(gradients, tree.flatten(tangents)), found

    tree.assert_same_structure(list(primals), list(tangents))
    starts = wrapped([array(x) for x in tree.flatten(primals)])
    for start, tangent in zip(starts, map(array, tree.flatten(tangents)), strict=True):
        if start.shape != tangent.shape:
            problem = f"a primal has the shape {start.shape} and its tangent {tangent.shape}"
            raise error(ValueError, f"jvp: {problem}")
    # Only for the shapes of the results. The scope drops what the function assigns.
    with contextlib.nullcontext() if in_stateless_scope() else StatelessScope():
        results = map(array, tree.flatten(call(starts)[0]))
    zeros = [np.zeros(x.shape, x.dtype if is_float_dtype(x.dtype) else numpy.float32) for x in results]
    found, products = differentiate(along_tangents, zeros)
    return found[0], tree.pack_sequence_as(found[0], products), *found[1:]
