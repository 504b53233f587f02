"""The stand-in for an array or a NumPy scalar. Its methods are the table's entries for `ndarray`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from assay.ir.dtypes import DType
from assay.ir.graph import Value
from assay.ir.size import Shape, dense_strides, product
from assay.tracing.arrays.state import Traced, active, mistake, refuse
from assay.tracing.arrays.storage import Order, Step, Storage, extended
from assay.tracing.arrays.table import LOWERINGS, call
from assay.tracing.arrays.traced_scalar import ARITHMETIC, COMPARISONS, from_dim


class TracedArray(Traced):
    __slots__ = ("dims", "element", "is_read_only", "is_scalar", "steps", "storage", "view_strides")

    def __init__(self, storage: Storage, is_scalar: bool = False) -> None:
        self.storage = storage
        self.steps: tuple[Step, ...] = ()
        self.dims: Shape = storage.value.shape
        self.element: DType = storage.value.dtype
        self.view_strides: Shape | None = None  # None while it is dense in its storage's order
        self.is_scalar = is_scalar  # a NumPy scalar, which can't change, rather than a 0-d array
        self.is_read_only = False  # even if its storage is writable, as a broadcast view is

    def read(self) -> Value:
        active(self.storage.trace)
        return self.storage.read(self.steps)

    def write(self, value: Value, role: str = "assignment destination") -> None:
        """Replace the contents by a value of this dtype that is known to broadcast to this shape."""
        trace = active(self.storage.trace)
        self.require_writable(role)
        self.storage.write(self.steps, trace.broadcast(value, self.dims))

    def require_writable(self, role: str = "assignment destination") -> None:
        if self.is_read_only or self.storage.is_read_only:
            raise ValueError(f"{role} is read-only")

    def derive(self, step: Step | None, dims: Shape, strides: Shape) -> TracedArray:
        """A view. That of a scalar has memory of its own."""
        trace = active(self.storage.trace)
        view = TracedArray(Storage(trace, self.read()) if self.is_scalar else self.storage)
        view.steps = self.steps if step is None else extended(self.steps, step, self.dims)
        view.dims, view.view_strides = dims, strides
        view.element, view.is_read_only = self.element, self.is_read_only
        return view

    def element_strides(self) -> Shape:
        return (
            dense_strides(self.dims, self.storage.order) if self.view_strides is None else self.view_strides
        )

    def pin(self, use: str = "a Python value", *, is_harmless: bool = False) -> Any:
        """The real array or scalar, if it follows from constants, sizes and scalars, which get guards."""
        example = self.storage.trace.reveal(self.read(), is_harmless)
        if example is None:
            refuse(f"it turns array data into {use}")
        return example[()] if self.is_scalar else example

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.element.numpy.type if self.is_scalar else np.ndarray

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.numpy

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(from_dim(self.storage.trace, dim) for dim in self.dims)

    @shape.setter
    def shape(self, shape: Any) -> None:
        refuse("it assigns to an array's shape; `reshape` can be traced")

    @property
    def size(self) -> Any:
        return from_dim(self.storage.trace, product(self.dims))

    @property
    def itemsize(self) -> int:
        return self.element.size

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        return "cpu"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.__class__, name):
            kind = self.__class__.__name__
            raise mistake(AttributeError, f"'numpy.{kind}' object has no attribute {name!r}")
        active(self.storage.trace)
        member = getattr(np.ndarray, name, None)
        if name == "item" and not self.dims:
            from assay.tracing.arrays.data_numbers import python_number  # which builds on this class

            if python_number(self) is not None:
                return functools.partial(python_number, self)
        if name in ("item", "tolist") or member is None:
            return getattr(self.pin(f"Python's with `.{name}`"), name)
        if callable(member):
            return functools.partial(call, member, self)
        if member not in LOWERINGS:
            refuse(f"it reads an array's `{name}`")
        return call(member, self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        active(self.storage.trace)
        return call(getattr(np.ufunc, method), ufunc, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        active(self.storage.trace)
        return call(function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        active(self.storage.trace)
        if self.storage.trace.is_eager:
            return np.array(self.pin("a real array"), dtype, copy=copy)
        refuse("it hands an array to code that needs its data")

    def __array_namespace__(self, *, api_version: Any = None) -> Any:
        from assay.tracing.arrays.stand_ins import numpy_proxy

        return numpy_proxy

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__array__()

    def __copy__(self) -> Any:
        return call(np.ndarray.copy, self, "K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __getitem__(self, key: Any) -> Any:
        active(self.storage.trace)
        return call(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        active(self.storage.trace)
        call(operator.setitem, self, key, value)

    def __len__(self) -> int:
        if not self.dims:
            raise mistake(TypeError, "len() of unsized object")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        if not self.dims:
            raise mistake(TypeError, "iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(call(np.any, operator.eq(self, item)))

    def __bool__(self) -> bool:
        if any(isinstance(dim, int) and dim != 1 for dim in self.dims):
            problem = (
                "the truth value of an array without exactly one element is ambiguous. Use a.any() or a.all()"
            )
            raise mistake(ValueError, problem)
        use = "a Python bool, as `if`, `while`, `min` and `max` do; np.where and np.maximum compile"
        return bool(self.pin(use, is_harmless=True))

    def __index__(self) -> int:
        if self.dims or not self.element.is_integer:
            raise TypeError(f"'numpy.{self.__class__.__name__}' object cannot be interpreted as an integer")
        return operator.index(self.pin("a Python int"))

    def __int__(self) -> int:
        return int(self.pin("a Python int", is_harmless=True))

    def __float__(self) -> float:
        return float(self.pin("a Python float"))

    def __complex__(self) -> complex:
        return complex(self.pin("a Python complex"))

    def __round__(self, digits: Any = None) -> Any:
        if self.is_scalar and digits is not None:
            return call(np.round, self, digits)
        return round(self.pin("a Python int"), digits)

    def __hash__(self) -> int:
        if not self.is_scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(self.pin("a hash"))

    def __repr__(self) -> str:
        if not self.storage.trace.is_open:
            return f"<traced array {self.element}{list(self.dims)}>"
        return repr(self.pin("text", is_harmless=True))

    def __str__(self) -> str:
        return str(self.pin("text", is_harmless=True))

    def __format__(self, specification: str) -> str:
        return format(self.pin("text", is_harmless=True), specification)


def new_array(
    value: Value, order: Order | None = None, is_sure: bool = True, *, is_scalar: bool = False
) -> TracedArray:
    """An array with memory of its own. With `is_scalar`, a 0-d one is a NumPy scalar."""
    if len(value.shape) < 2:
        order, is_sure = None, True
    elif order == tuple(range(len(value.shape))):
        order = None
    return TracedArray(Storage(active(), value, order, is_sure), is_scalar and not value.shape)


def _operator(ufunc: np.ufunc, form: str) -> Callable[..., Any]:
    # `**` is more than `np.power`, and has an entry of its own.
    function: tuple[Any, ...] = (operator.pow,) if ufunc is np.power else (np.ufunc.__call__, ufunc)

    def method(self: TracedArray, *others: Any) -> Any:
        active(self.storage.trace)
        if len(others) > 1:  # `pow` with a modulus
            return NotImplemented
        if others:
            other = others[0]
            repeats = self.is_scalar and ufunc is np.multiply and isinstance(other, list | tuple | str)
            defers = getattr(type(other), "__array_ufunc__", True) is None
            if repeats or (self.is_scalar if form == "in place" else defers):
                return NotImplemented
        if form == "in place":
            return call(*function, self, *others, out=(self,))
        return call(*function, *others, self) if form == "reflected" else call(*function, self, *others)

    return method


_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
for _name, _ufunc in {**_UNARY, **COMPARISONS}.items():
    setattr(TracedArray, f"__{_name}__", _operator(_ufunc, "plain"))
for _name, _ufunc in {**ARITHMETIC, "matmul": np.matmul, "divmod": np.divmod}.items():
    for _prefix, _form in (("", "plain"), ("r", "reflected"), ("i", "in place")):
        setattr(TracedArray, f"__{_prefix}{_name}__", _operator(_ufunc, _form))
