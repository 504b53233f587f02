"""Custom gradients, forward derivatives and rematerialisation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from keras.src import tree
from keras.src.backend.common import is_float_dtype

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
def jvp(fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """A gradient is linear in the weights of the results, and its gradient by them is what is wanted."""
    primals, tangents = arrays(tuple(primals)), arrays(tuple(tangents))
    tree.assert_same_structure(primals, tangents)
    starts, directions = tree.flatten(primals), tree.flatten(tangents)
    for start, direction in zip(starts, directions, strict=True):
        if start.shape != direction.shape:
            problem = f"a primal has the shape {start.shape} and its tangent {direction.shape}"
            raise error(ValueError, f"jvp: {problem}")

    def results_of(leaves: list[Any]) -> tuple[Any, Any]:
        found = fun(*tree.pack_sequence_as(primals, wrapped(leaves)))
        return (arrays(found[0]), found[1]) if has_aux else (arrays(found), None)

    def weighted(leaves: list[Any], weights: list[Any]) -> tuple[Any, None]:
        return _inner_product(tree.flatten(results_of(leaves)[0]), weights), None

    def slope(weights: list[Any]) -> tuple[Any, None]:
        gradients = differentiate(lambda leaves: weighted(leaves, weights), starts)[1]
        return _inner_product(gradients, directions), None

    results, aux = results_of(starts)
    zeros = [
        np.zeros(x.shape, x.dtype if is_float_dtype(x.dtype) else "float32") for x in tree.flatten(results)
    ]
    found = tree.pack_sequence_as(results, differentiate(slope, zeros)[1])
    return (results, found, aux) if has_aux else (results, found)


def _inner_product(lefts: Sequence[Any], rights: Sequence[Any]) -> Any:
    return sum(np.sum(array(left) * array(right)) for left, right in zip(lefts, rights, strict=True))
