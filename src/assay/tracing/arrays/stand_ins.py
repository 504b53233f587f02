"""Tracing forms of NumPy, SciPy's special functions and `math`.

NumPy's protocols reach a trace only when a traced value is among the arguments. These also catch
`np.zeros(n)`, `np.array([a, b])` and `math.sqrt(len(x))`.
"""

from __future__ import annotations

import dis
import functools
import itertools
import math
import sys
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from assay.tracing.arrays.creation import scalar_of_type
from assay.tracing.arrays.data_numbers import MATH_FUNCTIONS, python_number
from assay.tracing.arrays.host_function import leaves_of
from assay.tracing.arrays.operands import frozen
from assay.tracing.arrays.state import StandIn, is_traced, located, original, refuse, running, user_location
from assay.tracing.arrays.table import call
from assay.tracing.arrays.traced_scalar import compute, concrete, settled

_MODULES = frozenset(
    [
        "numpy",
        "numpy.linalg",
        "numpy.fft",
        "numpy.lib",
        "numpy.lib.stride_tricks",
        "scipy",
        "scipy.special",
        "math",
    ]
)
_FUNCTION_TYPES = (FunctionType, BuiltinFunctionType, type(np.sum))
# The classes that have no state and touch no array.
_CLASSES = (np.dtype, np.finfo, np.iinfo, np.ndindex, np.generic, np.ndarray, BaseException)


class _Module(StandIn):
    def __init__(self, module: ModuleType) -> None:
        self.__wrapped__ = module

    def __getattr__(self, name: str) -> Any:
        module, trace = self.__wrapped__, running.trace
        if trace is None or name.startswith("__"):
            return getattr(module, name)
        if module is np and name == "random":
            return trace.random if trace.random is not None else refuse("it draws random numbers")
        member = getattr(module, name)
        if isinstance(member, type) and issubclass(member, np.number | np.bool_):
            # Only the real class passes `x.dtype.type is np.float32`, so anything but a call gets that.
            frame = sys._getframe(1)
            return (
                functools.partial(_make_scalar, member) if frame.f_lasti in _callees(frame.f_code) else member
            )
        form = stand_in(member)
        is_plain = (
            member is None
            or isinstance(member, float | int | str | np.bool_)
            or member in (np.s_, np.index_exp)
        )
        if member is np.datetime64 or (  # `np.datetime64("now")` reads the clock
            form is member
            and not is_plain
            and not (isinstance(member, type) and issubclass(member, _CLASSES))
        ):
            refuse(f"it uses {module.__name__}.{name}, which can't be traced")
        return form

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


@functools.lru_cache(maxsize=256)
def starts_of_calls(code: CodeType) -> frozenset[int]:
    """The offsets of the instructions whose source text begins where that of a call does."""
    # No dict: on newer Pythons an instruction may hold a list, and so has no hash.
    starts = [(x, (p.lineno, p.col_offset)) for x in dis.get_instructions(code) if (p := x.positions)]
    calls = {start for step, start in starts if step.opname.startswith("CALL") and None not in start}
    return frozenset(step.offset for step, start in starts if start in calls)


@functools.lru_cache(maxsize=256)
def _callees(code: CodeType) -> frozenset[int]:
    """Those of them that load an attribute only to call it, and not to read a further one."""
    pairs = itertools.pairwise(dis.get_instructions(code))
    owners = (step.offset for step, following in pairs if following.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    return starts_of_calls(code).difference(owners)


def _make_scalar(kind: type, *args: Any) -> Any:
    if len(args) != 1 or not (is_traced(settled(args[0])) or isinstance(args[0], np.ndarray | list | tuple)):
        return kind(*concrete(args))
    try:
        return scalar_of_type(kind, args[0])
    except (OverflowError, TypeError, ValueError) as cause:
        raise located(cause, user_location()) from None


class _Function(StandIn):
    def __init__(self, function: Any) -> None:
        self.__wrapped__ = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if running.trace is None:
            return self.__wrapped__(*args, **kwargs)
        running.trace.count_use()
        return self._traced(*args, **kwargs)

    def _traced(self, /, *args: Any, **kwargs: Any) -> Any:
        return call(self.__wrapped__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ is original(other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _Ufunc(_Function):
    def _traced(self, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and all(type(x) in (int, float) for x in map(settled, args)):
            with np.errstate(all="ignore"):
                return self.__wrapped__(*map(settled, args))  # a real scalar, which Python can look at
        return call(np.ufunc.__call__, self.__wrapped__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if running.trace is not None and name in ("reduce", "accumulate", "reduceat", "outer", "at"):
            return functools.partial(call, getattr(np.ufunc, name), self.__wrapped__)
        return getattr(self.__wrapped__, name)


class _MathFunction(_Function):
    def _traced(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__
        if kwargs or function is math.prod:  # `prod` only multiplies, which keeps sizes symbolic
            return function(*args, **kwargs)
        if function in MATH_FUNCTIONS and len(args) == 1 and (x := python_number(args[0], float)) is not None:
            return compute(function, x)
        return compute(function, *args)


class _ErrorState(_Function):
    def _traced(self, /, *args: Any, **kwargs: Any) -> Any:
        if any(action not in ("ignore", "warn", None) for action in kwargs.values()):
            refuse("it asks NumPy to act on floating-point errors, which compiled code does not detect")
        return np.errstate(*args, **kwargs)


class _Grid(StandIn):
    """`np.mgrid` or `np.ogrid`."""

    def __init__(self, grid: Any) -> None:
        self.__wrapped__ = grid

    def __getitem__(self, key: Any) -> Any:
        if running.trace is None:
            return self.__wrapped__[key]
        return call(type(self.__wrapped__).__getitem__, self.__wrapped__, key)


class _Joiner(_Grid):
    """`np.r_` or `np.c_`, for arrays and numbers."""

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if running.trace is None or not any(isinstance(x, np.ndarray | np.generic) for x in leaves_of(items)):
            if isinstance(key, str):
                refuse("it passes a string to np.r_ or np.c_")
            result = self.__wrapped__[concrete(key)]
            return result if running.trace is None else frozen(result)
        if any(isinstance(item, slice | str) for item in items):
            refuse("it mixes arrays with slices or strings in np.r_ or np.c_")
        arrays = [
            x
            if isinstance(x, int | float | complex) and not isinstance(x, np.generic)
            else call(np.asarray, x)
            for x in items
        ]
        dtype = call(np.result_type, *arrays)
        parts = [call(np.array, x, dtype, ndmin=1) for x in arrays]
        if self.__wrapped__ is np.r_:
            return call(np.concatenate, parts)
        return call(np.concatenate, [x[:, None] if x.ndim == 1 else x for x in parts], -1)


_FORMS: dict[int, Any] = {}  # one for each real object, so that `is` keeps its meaning


def _form_class(value: Any) -> type | None:
    kind = type(value)
    if kind is ModuleType:
        return _Module if value.__name__ in _MODULES else None
    if kind is np.ufunc:
        return _Ufunc
    if value is np.errstate:
        return _ErrorState
    if value is np.mgrid or value is np.ogrid:
        return _Grid
    if value is np.r_ or value is np.c_:
        return _Joiner
    module = getattr(value, "__module__", None) if kind in _FUNCTION_TYPES else None
    if module == "math":
        return _MathFunction
    is_ours = isinstance(module, str) and f"{module}.".startswith(("numpy.", "scipy.special."))
    return _Function if is_ours and not str(module).startswith("numpy.random") else None


def stand_in(value: Any) -> Any:
    if id(value) not in _FORMS:
        form_class = _form_class(value)
        if form_class is None:
            return value
        _FORMS.setdefault(id(value), form_class(value))
    return _FORMS[id(value)]


numpy_proxy = stand_in(np)
