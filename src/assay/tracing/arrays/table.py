"""The table from NumPy's functions and methods to their lowerings, and the one way into it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from assay.tracing.arrays.frameworks import tensor_class
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active, located, user_location

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

LOWERINGS: dict[Any, Callable[..., Any]] = {}


def implements(*functions: Any) -> Callable[[Lowering], Lowering]:
    """Register a lowering for functions such as `np.sum`, `np.ndarray.sum` or `np.ufunc.reduce`.

    It takes the arguments that it supports under NumPy's names, and raises NumPy's errors as plain
    exceptions. Any other argument, or `NoLowering` raised before it has written anything, leads to a host
    call.
    """

    def register(lowering: Lowering) -> Lowering:
        assert LOWERINGS.keys().isdisjoint(functions), f"one of {functions} has two lowerings"
        LOWERINGS.update(dict.fromkeys(functions, lowering))
        return lowering

    return register


def lowering_of(function: Any) -> Callable[..., Any] | None:
    """SciPy's functions go by name, since importing them to register them would be slow."""
    is_scipys = str(getattr(function, "__module__", "")).startswith("scipy.special")
    return LOWERINGS.get(f"scipy.special.{function.__name__}" if is_scipys else function)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)` in the running trace."""
    active().count_use()
    if function is np.ufunc.__call__ and (tensor := next(filter(tensor_class, args), None)) is not None:
        return tensor.__array_ufunc__(args[0], "__call__", *args[1:], **kwargs)  # as NumPy would
    try:
        reason = "it has no lowering"
        if lowering := lowering_of(function):
            try:
                return lowering(*args, **kwargs)
            except NoLowering as cause:
                reason = str(cause)
            except TypeError as cause:
                if cause.__traceback__ and cause.__traceback__.tb_next:
                    raise
                reason = UNSUPPORTED  # they did not bind
        from assay.tracing.arrays.host import call_on_host  # which builds on the lowerings

        return call_on_host(function, args, kwargs, reason)
    except (ArithmeticError, IndexError, TypeError, ValueError) as cause:
        raise located(cause, user_location()) from None
