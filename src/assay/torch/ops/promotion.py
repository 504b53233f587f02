"""PyTorch's casts and type promotion, and the dtype in which an op does its arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy
import torch

from assay.ir.dtypes import BOOL, F32, F64, I32, I64, U64, DType
from assay.ir.graph import Value
from assay.torch.crossing import numpy_type
from assay.torch.ops.common import Lowering, widened
from assay.torch.ops.table import lowers
from assay.torch.ops.versions import ignores_far_bounds, rounds_float64_once
from assay.tracing.arrays import TracedArray, TracedScalar
from assay.tracing.arrays.operands import element_type, integer_range, value_of
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array


def is_tensor(x: Any) -> bool:
    return type(x) is TracedArray


def is_plain(x: Any) -> bool:
    """Whether it is a number that is the same in every call."""
    return type(x) in (bool, int, float)


def cast(x: Any, dtype: Any) -> Any:
    """A tensor or a number as an array of a dtype. An integer that does not fit wraps round."""
    trace, element = active(), element_type(dtype)
    if is_tensor(x):
        return x if x.element is element else new_array(_converted(x.read(), element))
    if isinstance(x, complex):
        raise NoLowering("compiled code can't hold a complex number")
    if is_plain(x):
        return new_array(trace.literal(_rounded(x, element), element))
    return new_array(_converted(value_of(x, _own_type(x)), element))


def _own_type(number: Any) -> DType:
    return BOOL if number.__class__ is bool else F64 if isinstance(number, float) else I64


def _rounded(number: Any, element: DType) -> Any:
    own = _own_type(number)
    with numpy.errstate(all="ignore"):
        array = numpy.array(number, (U64 if own is I64 and number >= 2**63 else own).numpy)
        for step in _steps(own, element):
            array = array.astype(step.numpy)
    return array.item()


def _steps(source: DType, target: DType) -> tuple[DType, ...]:
    if target.is_half and not (source is F64 and rounds_float64_once()):  # PyTorch rounds twice
        return F32, target
    if source.is_float and target.is_integer and target.size < 4:  # -1.0 becomes 255 as uint8
        return I32, target
    return (target,)


def _converted(value: Value, element: DType) -> Value:
    for step in _steps(value.dtype, element):
        value = active().convert(value, step)
    return value


def fitted(x: Any, dtype: Any) -> Any:
    """`cast`, for an argument that PyTorch refuses if it is a number out of the dtype's range."""
    element = element_type(dtype)
    is_known = is_plain(x) or (type(x) is TracedScalar and not x.is_from_data)
    if is_known and not _fits(x, element):
        raise NoLowering(f"a number does not fit {element.numpy_name}")
    return cast(x, dtype)


def as_bound(x: Any, dtype: Any, is_upper: bool) -> Any:
    """`fitted`, for a bound of `clamp` or `hardtanh`."""
    element = element_type(dtype)
    if is_tensor(x) or not element.is_integer or element.size == 8 or not ignores_far_bounds():
        return fitted(x, dtype)
    low, high = integer_range(element)
    if is_plain(x) or not x.is_from_data:
        if x < low if is_upper else x > high:
            raise NoLowering(f"a number does not fit {element.numpy_name}")
        if is_plain(x):
            return cast(min(max(x, low), high), dtype)
    return cast(cast(x, I64.numpy).clip(low, high), dtype)


def _fits(number: Any, element: DType) -> bool:
    is_float = isinstance(number, float)
    if element in (BOOL, F64) or (element in (I64, F32) and not is_float):
        return True
    if element.is_float:
        return not torch.finfo(getattr(torch, element.numpy_name)).max < abs(number) < math.inf
    low, high = integer_range(element)
    return bool((low if is_float else low or -high) <= number <= high)


def arithmetic_type(dtype: Any) -> Any:
    return F32.numpy if element_type(dtype).is_half else dtype


def _promoted(x: Any, dtype: Any) -> Any:
    if is_plain(x):  # it stays a literal, which a power looks for
        return cast(_rounded(x, element_type(dtype)), arithmetic_type(dtype))
    return widened(cast(x, dtype))


def promoted(dtype: Any, *operands: Any) -> list[Any]:
    """Each rounded to the dtype, and then in the one that PyTorch does that dtype's arithmetic in."""
    return [_promoted(x, dtype) for x in operands]


def with_dtype(node: Lowering, x: Any) -> Any:
    """`promoted` to the result's dtype."""
    return _promoted(x, node.dtype)


def common_type(a: Any, b: Any) -> Any:
    """A 0-d tensor counts only if it is of a higher kind than the others, and a number less still."""
    if is_tensor(a) and is_tensor(b) and a.element is b.element:
        return a.dtype

    def sample(x: Any) -> Any:
        if not is_tensor(x):
            return x.__class__()
        return torch.empty((0,) * min(x.ndim, 1), dtype=getattr(torch, x.element.numpy_name), device="cpu")

    return numpy_type(torch.result_type(sample(a), sample(b)))


def pointwise(*ops: Any) -> Callable[[Callable[..., Any]], Any]:
    """Lowers ops by a formula, which gets all their arguments `promoted` to the result's dtype."""

    def register(formula: Callable[..., Any]) -> Any:
        lowers(*ops)(lambda node, *operands: formula(*promoted(node.dtype, *operands)))
        return formula

    return register
