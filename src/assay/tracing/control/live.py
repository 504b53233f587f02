"""`grad` of a function that can't run on stand-ins, such as one that prints or keeps a log.

The function runs once, on the real objects. Only the differentiated arguments are traced, and NumPy's
protocols carry that on.
"""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from assay.ir.graph import Array, Value
from assay.ir.size import Dim
from assay.tracing import library
from assay.tracing.arrays import TracedArray, current_trace, is_traced, stand_in
from assay.tracing.arrays.creation import scalar_of_type
from assay.tracing.arrays.host_function import leaves_of
from assay.tracing.arrays.operands import frozen
from assay.tracing.arrays.stand_ins import starts_of_calls
from assay.tracing.arrays.state import active, refuse
from assay.tracing.arrays.storage import Step, Storage
from assay.tracing.control.eager import EagerTrace, is_eager_here
from assay.tracing.functions import cell_content, nested_code
from assay.tracing.jitted import Jitted
from assay.tracing.proxy import lookup

# What these make is usually there to be filled, perhaps with differentiated values.
_BLANKS = (
    np.zeros,
    np.ones,
    np.empty,
    np.full,
    np.zeros_like,
    np.ones_like,
    np.empty_like,
    np.full_like,
    np.eye,
)
_CALLED = (ModuleType, FunctionType, BuiltinFunctionType, type(np.sum), np.ufunc, Jitted)


class LiveTrace(EagerTrace):
    def __init__(self) -> None:
        super().__init__()
        self._copies: dict[int, tuple[Array, Storage]] = {}  # by the real array's id

    def captured(self, array: Array) -> TracedArray:
        """The array as it is now: the function may change it before the graph runs."""
        copy, known = self._copies.get(id(array), (None, None))
        if copy is None or known is None or not _is_same(copy, array):
            known = frozen(array).storage
            self._copies[id(array)] = self.values.evaluate([known.value])[0], known
        return TracedArray(_RealStorage(known, array))

    def real_object(self, leaf: Any) -> Any:
        return leaf.pin() if is_traced(leaf) else leaf


def _is_same(one: Array, other: Array) -> bool:
    return (one.dtype, one.shape) == (other.dtype, other.shape) and one.tobytes() == other.tobytes()


class _RealStorage(Storage):
    """Passes updates on to the real array at once."""

    __slots__ = ("_real",)

    def __init__(self, copy: Storage, real: Array) -> None:
        super().__init__(copy.trace, copy.value, copy.order, copy.is_sure)
        self._real, self.is_read_only = real, not real.flags.writeable

    def write(self, steps: tuple[Step, ...], value: Value) -> None:
        super().write(steps, value)
        content = self.trace.reveal(self.value)
        self._real[...] = refuse("it updates a real array") if content is None else content


def is_live_here() -> bool:
    return type(current_trace()) is LiveTrace and is_eager_here()


def seen_size(size: Dim) -> Dim:
    """In a live trace, whose loops run in Python, the value of a size that comes from data."""
    if isinstance(size, int) or not is_live_here():
        return size
    trace = active()
    return int(trace.values.evaluate([trace.size_value(size)])[0])


def live(function: Any) -> Any:
    """In a live trace, a twin of a function in which `np.zeros(n)` and `np.array([a, b])` are traced too."""
    if type(current_trace()) is not LiveTrace:
        return function
    kind = type(function)
    if kind is Jitted:
        return live(function.__wrapped__)
    if kind is MethodType:
        return MethodType(live(function.__func__), function.__self__)
    if kind is functools.partial:
        return functools.partial(live(function.func), *function.args, **function.keywords)
    if type(method := lookup(kind, "__call__")) in (FunctionType, Jitted):
        return MethodType(live(method), function)
    if kind is not FunctionType or type(function.__globals__) is _Globals:
        return function
    if library.is_library_function(function) or not _may_have_twin(function.__code__):
        return function
    code, called = function.__code__, _only_called(function.__code__)
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(_calling_cell(cell) if name in called else cell for name, cell in cells)
    twin = FunctionType(code, _Globals(function.__globals__), None, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


@functools.lru_cache(maxsize=256)
def _may_have_twin(outermost: CodeType) -> bool:
    """Not if it needs its real globals. Nor in an installed package, whose arrays may be meant for C."""
    return "site-packages" not in outermost.co_filename and not any(
        step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_BUILD_CLASS")
        or (step.opname == "LOAD_GLOBAL" and step.argval in ("globals", "eval", "exec"))
        for code in nested_code(outermost)
        for step in dis.get_instructions(code)
    )


class _Globals(dict[str, Any]):
    """Reads the module anew each time. What is only loaded to be called is wrapped, so nobody can keep it."""

    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(
            {name: real[name] for name in ("__builtins__", "__name__", "__package__") if name in real}
        )
        self._real = real

    def __missing__(self, name: str) -> Any:
        frame, value = sys._getframe(1), self._real[name]
        return _callee(value) if frame.f_lasti in starts_of_calls(frame.f_code) else value


@functools.lru_cache(maxsize=256)
def _only_called(outermost: CodeType) -> frozenset[str]:
    """The variables of a closure that are loaded only to be called, and never assigned to."""
    return frozenset(outermost.co_freevars).difference(
        step.argval
        for code in nested_code(outermost)
        for step in dis.get_instructions(code)
        if step.opname.endswith("_DEREF") and step.offset not in starts_of_calls(code)
    )


def _calling_cell(cell: CellType) -> CellType:
    content = cell_content(cell)
    return CellType(_Callee(content)) if type(content) in _CALLED else cell


def _callee(value: Any) -> Any:
    is_wrapped = type(value) in _CALLED or (isinstance(value, type) and issubclass(value, np.number))
    return _Callee(value) if is_wrapped and type(current_trace()) is LiveTrace else value


class _Callee:
    def __init__(self, real: Callable[..., Any]) -> None:
        self.__real = real

    def __getattr__(self, name: str) -> Any:
        return _callee(getattr(self.__real, name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        real = self.__real
        form = stand_in(real) if library.is_library_own(real) else real  # a stand-in is kept for good
        if current_trace() is None or (form is real and not isinstance(real, type)):
            return live(real)(*args, **kwargs)
        if any(map(is_traced, leaves_of((args, kwargs)))):
            return scalar_of_type(real, *args) if isinstance(real, type) else form(*args, **kwargs)
        result = real(*args, **kwargs)
        return frozen(result) if real in _BLANKS and result.dtype.kind == "f" else result
