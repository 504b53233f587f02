"""The type of a leaf, and the type that serves for two leaves, such as the results of two branches."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from assay.ir.dtypes import from_numpy
from assay.ir.graph import Value
from assay.ir.size import Dim, Shape
from assay.tracing.arrays import TracedArray, current_trace, is_traced
from assay.tracing.arrays.data_numbers import number_of
from assay.tracing.arrays.frameworks import unboxed
from assay.tracing.arrays.layout import is_plain
from assay.tracing.arrays.operands import as_array, element_type, operand, value_of
from assay.tracing.arrays.state import NoLowering, active, located, mistake, refuse, user_location
from assay.tracing.arrays.storage import Storage
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.control.trees import class_of

_PYTHON = {kind: np.dtype(kind) for kind in (bool, int, float, complex)}


@dataclass(frozen=True)
class Form:
    kind: Literal["python", "scalar", "array"]  # a Python number, a NumPy scalar or an ndarray
    dtype: np.dtype[Any]
    shape: Shape

    @property
    def is_loose(self) -> bool:
        """Whether another branch, or a later turn of a loop, may give it another form."""
        return self.kind != "scalar" and not self.shape

    def __str__(self) -> str:
        if self.kind == "python":
            return f"a Python {type(self.dtype.type().item()).__name__}"
        trace = current_trace()
        shape = self.shape if trace is None else tuple(map(trace.sizes.typical, self.shape))
        return f"{self.dtype} with shape {shape}"


def form_of(leaf: Any, title: str, name: str) -> Form:
    """`title` is the public function, and `name` what it calls this leaf."""
    if type(leaf) is TracedArray:
        return Form("scalar" if leaf.is_scalar else "array", leaf.dtype, leaf.dims)
    kind = class_of(leaf)
    if issubclass(kind, np.ndarray | np.generic):
        return Form("array" if issubclass(kind, np.ndarray) else "scalar", leaf.dtype, leaf.shape)
    if kind not in _PYTHON:
        problem = f"{title}: {name} is a {kind.__name__}, where an array or a number is expected"
        raise mistake(TypeError, f"{problem}; tuples, lists, dicts and dataclasses of them work too")
    return Form("python", _PYTHON[kind], ())


def joined(one: Form, other: Form) -> Form | None:
    """A Python number takes the dtype of the other side, if that is of its kind or a wider one."""
    if one == other:
        return one
    if not same_shape(one.shape, other.shape):
        return None
    if one.kind == other.kind == "python":
        return replace(one, dtype=np.promote_types(one.dtype, other.dtype))
    if "python" in (one.kind, other.kind):
        weak, strong = (one, other) if one.kind == "python" else (other, one)
        fits = _rank(weak.dtype) <= _rank(strong.dtype)
        return replace(strong, kind="scalar") if fits else None
    if one.dtype != other.dtype:
        return None
    return one if one.kind == other.kind else replace(one, kind="scalar")


def _rank(dtype: np.dtype[Any]) -> int:
    return {"b": 0, "i": 1, "u": 1, "c": 3}.get(dtype.kind, 2)


def same_shape(one: Shape, other: Shape) -> bool:
    if all(isinstance(dim, int) for dim in (*one, *other)):
        return one == other
    try:
        return active().sizes.same_shape(one, other)
    except NoLowering:
        refuse("a branch or a loop needs two sizes to be equal, and one of them depends on the data")


def common_size(title: str, sizes: dict[str, Dim]) -> Dim:
    """The one value of several named sizes."""
    (first_name, first), *others = sizes.items()
    for name, size in others:
        if not same_shape((first,), (size,)):
            shown = [x if isinstance(x, int) else active().sizes.typical(x) for x in (first, size)]
            problem = f"{first_name} is {shown[0]}, but {name} is {shown[1]}"
            raise mistake(ValueError, f"{title}: the sizes must be equal; {problem}")
    return first


def coerced(leaf: Any, form: Form) -> Any:
    """A leaf in a form that `joined` gave for it."""
    if not form.shape and form_of(leaf, "", "") != form:
        if is_traced(leaf):
            return leaf_of(graph_value(leaf, form), form)
        try:
            scalar = np.asarray(leaf, form.dtype)[()]
        except OverflowError as cause:
            raise located(cause, user_location()) from None
        return scalar.item() if form.kind == "python" else scalar
    return leaf


def graph_value(leaf: Any, form: Form) -> Value:
    try:
        return active().reshape(value_of(operand(leaf), element_type(form.dtype)), form.shape)
    except OverflowError as cause:
        raise located(cause, user_location()) from None


def leaf_of(value: Value, form: Form, is_sure: bool = True) -> Any:
    """A new leaf. `is_sure` tells whether NumPy would have it in C order."""
    if form.kind != "python":
        return new_array(value, None, is_sure, is_scalar=form.kind == "scalar")
    if form.dtype.kind == "c":
        refuse("a Python complex number passes through a branch or a loop")
    return number_of(value)


def in_trace(leaf: Any) -> Any:
    """A real array as a traced one, and anything else itself."""
    return as_array(leaf) if not is_traced(leaf) and class_of(leaf) is np.ndarray else leaf


def copied(leaf: Any) -> Any:
    return leaf.copy(order="K") if isinstance(leaf, np.ndarray) else leaf


def is_float(form: Form) -> bool:
    element = from_numpy(form.dtype)
    return form.dtype.kind == "f" or (element is not None and element.is_float)


def is_in_order(leaf: Any) -> bool:
    return type(leaf) is not TracedArray or is_plain(leaf)


def memory_of(leaf: Any) -> set[Storage]:
    """The storages through which an update could reach a leaf."""
    return leaf.storage.related() if type(leaf) is TracedArray and not leaf.is_scalar else set()


def truth_of(flag: Any, title: str, name: str) -> Any:
    """Checks what decides a branch or ends a loop."""
    flag = unboxed(flag)
    form = form_of(flag, title, name)
    if form.shape:
        raise mistake(TypeError, f"{title}: {name} must be one bool, not {form}; use .any() or .all()")
    return flag


def require_callable(title: str, **functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise mistake(TypeError, f"{title}: {name} must be a function, not {class_of(function).__name__}")
