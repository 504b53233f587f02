"""The tensor that Keras sees: a real or traced array that never changes, with Keras's operators.

A bare array would not do. `x += y` would change it under its other users, and its operators widen to 64 bits.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras.src import backend
from keras.src.backend.common import KerasTensor, KerasVariable

from assay.errors import error
from assay.tracing.arrays import TracedArray, current_trace, is_traced, stand_in
from assay.tracing.arrays.traced_array import new_array


class Tensor:
    def __init__(self, array: Any) -> None:
        self.array = array
        if type(array) is TracedArray:
            if (tensors := getattr(array.storage.trace, "tensors", None)) is not None:
                tensors.append(weakref.ref(self))
            else:  # a function under `jit` or `grad` may go on to update the array
                self.array = new_array(array.read())

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def size(self) -> Any:
        return self.array.size

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return backend.ops.numpy.swapaxes(self, -1, -2)

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy, through which no gradient flows."""
        return np.array(self.array.pin("a NumPy array", is_harmless=True) if self._is_traced else self.array)

    def item(self) -> Any:
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def astype(self, dtype: Any) -> Any:
        return backend.ops.cast(self, dtype)

    def reshape(self, *shape: Any) -> Any:
        return backend.ops.numpy.reshape(self, _one_or_many(shape))

    def transpose(self, *axes: Any) -> Any:
        return backend.ops.numpy.transpose(self, _one_or_many(axes) or None)

    @property
    def _is_traced(self) -> bool:
        return type(self.array) is TracedArray

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        view = np.asarray(self.array.pin("a NumPy array") if self._is_traced else self.array).view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _in_numpy(stand_in(function), args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        # `array + tensor` arrives here too.
        if method == "__call__" and not kwargs and ufunc.__name__ in _BINARY.values():
            return _binary(ufunc.__name__, *args)
        if any(type(x) is Tensor for x in (*kwargs.get("out", ()), *args[: method == "at"])):
            raise error(TypeError, "a Keras tensor never changes, so NumPy can't write into it")
        return _in_numpy(getattr(stand_in(ufunc), method), args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        return backend.ops.core.get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        advice = "keras.ops.slice_update and keras.ops.scatter_update make a changed copy"
        raise error(TypeError, f"a Keras tensor never changes; {advice}")

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.array)

    def __index__(self) -> int:
        return operator.index(self.array)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __pos__(self) -> Tensor:
        return self

    def __round__(self, digits: int | None = None) -> Any:
        return backend.ops.numpy.round(self, digits or 0)

    def __copy__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self

    def __repr__(self) -> str:
        trace = self.array.storage.trace if self._is_traced else None
        if trace is None or (trace.is_eager and trace is current_trace()):
            return "Tensor" + np.array_repr(self.numpy()).removeprefix("array").replace("\n", "\n ")
        return f"<traced tensor {self.dtype} {trace.sizes.show(self.array.dims)}>"

    def __format__(self, specification: str) -> str:
        return format(self.numpy(), specification) if specification else repr(self)


def wrapped(result: Any) -> Any:
    """Arrays as tensors, at any depth."""
    return Tensor(result) if isinstance(result, np.ndarray | np.generic) else _each(wrapped, result)


def unwrapped(given: Any) -> Any:
    """Tensors and variables as arrays, at any depth."""
    if isinstance(given, KerasVariable):
        given = given.value
    return given.array if type(given) is Tensor else _each(unwrapped, given)


def _each(function: Callable[[Any], Any], holder: Any) -> Any:
    if is_traced(holder):
        return holder
    if isinstance(holder, tuple) and hasattr(holder, "_fields"):
        return type(holder)(*map(function, holder))
    if isinstance(holder, tuple | list):
        return (tuple if isinstance(holder, tuple) else list)(map(function, holder))
    if isinstance(holder, dict):
        return {key: function(item) for key, item in holder.items()}
    if type(holder) is slice:
        return slice(function(holder.start), function(holder.stop), function(holder.step))
    return holder


def _in_numpy(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """NumPy's functions compile in a layer. Outside a trace they give what NumPy gives."""
    if current_trace() is None:
        return function(*_read_only(args), **_read_only(kwargs))
    result = function(*unwrapped(args), **unwrapped(kwargs))
    return wrapped(result) if hasattr(current_trace(), "tensors") else result


def _read_only(given: Any) -> Any:
    return np.asarray(given) if type(given) is Tensor else _each(_read_only, given)


def _one_or_many(items: tuple[Any, ...]) -> Any:
    return items[0] if len(items) == 1 and isinstance(items[0], tuple | list) else items


def _binary(name: str, left: Any, right: Any) -> Any:
    for x in (left, right):
        if x is None or isinstance(x, KerasTensor | str):
            return NotImplemented
    return getattr(backend.ops.numpy, _KERAS_NAMES.get(name, name))(left, right)


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(backend.ops.numpy, name)(self, *args, **kwargs)


# By NumPy's names. With no `__iadd__`, `x += y` makes a new tensor.
_BINARY = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"},
    **{"floordiv": "floor_divide", "mod": "remainder", "matmul": "matmul"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"lshift": "left_shift", "rshift": "right_shift", "eq": "equal", "ne": "not_equal"},
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
}
_KERAS_NAMES = {"remainder": "mod"}
_METHODS = """
    all any argmax argmin argsort clip conjugate copy cumprod cumsum diagonal dot max mean min nonzero prod
    ptp ravel repeat round searchsorted sort squeeze std sum swapaxes take trace var
"""

for _short, _name in _BINARY.items():
    setattr(Tensor, f"__{_short}__", lambda self, other, name=_name: _binary(name, self, other))
    if _short not in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(Tensor, f"__r{_short}__", lambda self, other, name=_name: _binary(name, other, self))
for _short, _name in {
    **{"__neg__": "negative", "__abs__": "absolute", "__invert__": "bitwise_not"},
    **{"flatten": "ravel", "conj": "conjugate"},
    **{_name: _name for _name in _METHODS.split()},
}.items():
    setattr(Tensor, _short, _method(_name))
for _name in ("real", "imag"):
    setattr(Tensor, _name, property(_method(_name)))
