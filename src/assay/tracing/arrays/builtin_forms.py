"""Stand-ins for the builtins that would otherwise force a traced size or scalar to one value."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from assay.tracing.arrays.data_numbers import python_number
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import StandIn, active, count_use, original
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_range import TracedRange
from assay.tracing.arrays.traced_scalar import TracedScalar, compute, is_python_number, settled


class _ClassForm(StandIn, type):
    """Stands for a builtin class: calls go to `make`, and it is the class for every other purpose."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        count_use()
        return cls.make(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(original(instance), cls.__wrapped__)

    def __subclasscheck__(cls, subclass: Any) -> bool:
        return issubclass(original(subclass), cls.__wrapped__)

    def __eq__(cls, other: object) -> Any:
        return cls.__wrapped__ == original(other)

    def __hash__(cls) -> int:
        return hash(cls.__wrapped__)

    def __repr__(cls) -> str:
        return repr(cls.__wrapped__)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.__wrapped__, name)


def _class_form(real: type, make: Callable[..., Any]) -> Any:
    members = {"__wrapped__": real, "make": staticmethod(make), "__module__": "builtins"}
    if real in (int, float):
        members["dtype"] = np.dtype(real)  # which lets NumPy take it as a dtype
    return _ClassForm(real.__name__, (), members)


def _number(kind: type) -> Callable[..., Any]:
    def make(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and (number := python_number(args[0], kind)) is not None:
            return number
        if len(args) != 1 or kwargs or type(args[0]) is not TracedScalar:
            return kind(*args, **kwargs)
        return args[0] if args[0].__class__ is kind else compute(kind, args[0])

    return make


def _range(*args: Any) -> Any:
    bounds = [settled(x) for x in args]
    if not any(type(x) is TracedScalar for x in bounds[:2]) or len(bounds) > 3:
        return range(*bounds)
    start, stop, step = (*[0][: 2 - len(bounds)], *bounds, 1)[:3]
    range(*[x.example if type(x) is TracedScalar else x for x in (start, stop, step)])  # to raise its errors
    return TracedRange(start, stop, operator.index(step))


class _FunctionForm(StandIn):
    def __init__(self, real: Callable[..., Any], make: Callable[..., Any]) -> None:
        self.__wrapped__, self._make, self.__name__ = real, make, real.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        count_use()
        return self._make(*args, **kwargs)


def _len(sized: Any, /) -> Any:
    # A list of numbers from outside is a run-time array, so its length may be symbolic too.
    if hasattr(type(sized), "__traced_array__") and (whole := sized.__traced_array__()) is not None:
        sized = whole
    return sized.shape[0] if type(sized) is TracedArray and sized.dims else len(sized)


def _are_like_scalars(items: Any) -> bool:
    """Whether they are NumPy scalars of one real type, so that the type of the winner is known."""
    return (
        any(type(x) is TracedArray for x in items)
        and all(isinstance(x, np.generic) and x.__class__ is items[0].__class__ for x in items)
        and items[0].dtype.kind != "c"
    )


def _winner(beats: str, items: Any) -> TracedArray:
    """As Python chooses: the earlier one stays at a tie, and if either is NaN."""
    trace = active()
    best, *others = (as_array(x).read() for x in items)
    for other in others:
        best = trace.apply("where", trace.apply(beats, other, best), other, best)
    return new_array(best, is_scalar=True)


def _is_size(number: Any) -> bool:
    return isinstance(number, int) and not (type(number) is TracedScalar and number.is_from_data)


def _extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    def make(*args: Any, **kwargs: Any) -> Any:
        items = args[0] if len(args) == 1 else args
        if not kwargs and type(items) in (list, tuple) and _are_like_scalars(items):
            return _winner("greater" if function is max else "less", items)
        # Sizes are compared, so that the answer is one of them and keeps its symbolic form.
        if len(args) > 1 and not kwargs and all(map(is_python_number, args)) and not all(map(_is_size, args)):
            return compute(function, *args)
        return function(*args, **kwargs)

    return make


BUILTINS: dict[str, Any] = {
    "int": _class_form(int, _number(int)),
    "float": _class_form(float, _number(float)),
    "range": _class_form(range, _range),
    "len": _FunctionForm(len, _len),
    "min": _FunctionForm(min, _extreme(min)),
    "max": _FunctionForm(max, _extreme(max)),
}
