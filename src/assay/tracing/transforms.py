"""`grad`, `value_and_grad`, `custom_gradient` and `vmap`: each makes a function from a function.

Unlike the rest of Assay, the functions made here are traced into as the user's are. So `jit` reads their
closures, and guards the wrapped function and the options, however it comes upon them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from assay.tracing.arrays import current_trace, traceable
from assay.tracing.arrays.state import mistake
from assay.tracing.control.custom import call_with_gradient
from assay.tracing.control.forms import require_callable
from assay.tracing.control.gradients import value_and_gradient
from assay.tracing.control.mapping import mapped
from assay.tracing.control.trees import class_of


@traceable
def grad(
    fn: Callable[..., Any], argnums: int | tuple[int, ...] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of `fn`, which returns one float, by the arguments at `argnums`.

    Each gradient has the structure, shape and dtype of its argument. With `has_aux`, `fn` returns
    `(value, aux)` and the result is `(gradient, aux)`. `fn` gets its own copy of those arguments.
    """
    argnums = _checked("grad", fn, argnums)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = value_and_gradient(fn, argnums, has_aux, args, kwargs)
        return (found, value[1]) if has_aux else found

    return _named_after(fn, gradient)


@traceable
def value_and_grad(
    fn: Callable[..., Any], argnums: int | tuple[int, ...] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, but the result is `(value, gradient)`, or `((value, aux), gradient)`."""
    argnums = _checked("value_and_grad", fn, argnums)

    def both(*args: Any, **kwargs: Any) -> Any:
        return value_and_gradient(fn, argnums, has_aux, args, kwargs)

    return _named_after(fn, both)


@traceable
def custom_gradient(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A function that gives the `result` of `fn(*args) -> (result, backward)`, and has that gradient.

    `backward(*result_gradients)` returns one gradient for each positional argument, or None for zero.
    """
    require_callable("custom_gradient", fn=fn)

    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        return call_with_gradient(fn, args, kwargs)

    return _named_after(fn, with_gradient)


@traceable
def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `fn` to each element of a batch, and stacks the results.

    `in_axes` gives the batch axis of each positional argument, or None for one that all elements share;
    keyword arguments are mapped along axis 0. `out_axes` places that axis in the results. One int serves
    for a whole tree.
    """
    require_callable("vmap", fn=fn)

    def batched(*args: Any, **kwargs: Any) -> Any:
        return mapped(fn, in_axes, out_axes, args, kwargs)

    return _named_after(fn, batched)


def _checked(title: str, fn: Any, argnums: Any) -> Any:
    require_callable(title, fn=fn)
    numbers = tuple(argnums) if isinstance(argnums, tuple | list | range) else (argnums,)
    if not numbers or any(class_of(x) is bool or not hasattr(class_of(x), "__index__") for x in numbers):
        raise mistake(TypeError, f"{title}: argnums must be an int or a tuple of ints, not {argnums!r}")
    return numbers if isinstance(argnums, tuple | list | range) else argnums


def _named_after(fn: Callable[..., Any], made: Callable[..., Any]) -> Callable[..., Any]:
    # In a trace `fn` is a stand-in, and each attribute read from it would become a guard.
    return made if current_trace() else functools.update_wrapper(made, fn, updated=())
