"""Softmax and the norms, from plain ops, which fuse into one kernel with their neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from assay.ir.dtypes import DType
from assay.ir.graph import Array, Value
from assay.ir.size import product
from assay.nn.calls import Call, float_type, named, new_call, promoted, real_array
from assay.ops import StopGradient
from assay.tracing.arrays import traceable
from assay.tracing.arrays.arguments import as_axes


@traceable
def softmax(x: Any, axis: int | Sequence[int] = -1) -> Array:
    """`exp(x) / sum(exp(x))` along an axis or several, with no overflow."""
    with named("softmax"):
        b, x = new_call(), real_array(x, "x")
        dtype, axes = float_type(promoted(x)), _axes(axis, x)
        powers = b.apply("exp", _shifted(b, b.widen(b.value(x, dtype)), axes))
        sums = b.stretch(b.reduce("sum", powers, axes), powers.shape, axes)
        return b.result(b.convert(b.apply("divide", powers, sums), dtype), x)


@traceable
def log_softmax(x: Any, axis: int | Sequence[int] = -1) -> Array:
    """The logarithm of `softmax`, which stays finite where that is too small to hold."""
    with named("log_softmax"):
        b, x = new_call(), real_array(x, "x")
        dtype, axes = float_type(promoted(x)), _axes(axis, x)
        shifted = _shifted(b, b.widen(b.value(x, dtype)), axes)
        logs = b.apply("log", b.reduce("sum", b.apply("exp", shifted), axes))
        return b.result(
            b.convert(b.apply("subtract", shifted, b.stretch(logs, shifted.shape, axes)), dtype), x
        )


@traceable
def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, *, axis: int | Sequence[int] = -1, eps: float = 1e-5
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` along an axis or several.

    `weight` and `bias` have the shape of those axes.
    """
    with named("layer_norm"):
        return _normalised(x, axis, eps, True, weight=weight, bias=bias)


@traceable
def rms_norm(x: Any, weight: Any = None, *, axis: int | Sequence[int] = -1, eps: float = 1e-6) -> Array:
    """`x / sqrt(mean(x**2) + eps) * weight` along an axis or several. `weight` is as for `layer_norm`."""
    with named("rms_norm"):
        return _normalised(x, axis, eps, False, weight=weight)


def _axes(axis: Any, x: Any) -> list[int]:
    try:
        return sorted(as_axes(axis, x.ndim))
    except TypeError:
        raise TypeError(f"axis must be an int or a tuple of ints, not {axis!r}") from None


def _shifted(b: Call, x: Value, axes: Sequence[int]) -> Value:
    """`x` less its maximum, on which the result does not depend."""
    maxima = b.reduce("max", x, axes)
    return b.apply(
        "subtract",
        x,
        b.stretch(b.add(StopGradient(), maxima) if b.is_differentiated else maxima, x.shape, axes),
    )


def _normalised(x: Any, axis: Any, eps: Any, centres: bool, **parameters: Any) -> Any:
    b, x = new_call(), real_array(x, "x")
    arrays = {name: real_array(given, name) for name, given in parameters.items() if given is not None}
    dtype, axes = float_type(promoted(x, *arrays.values())), _axes(axis, x)
    value = b.widen(b.value(x, dtype))
    shape, others = value.shape, [other for other in range(x.ndim) if other not in axes]
    row = tuple(shape[each] for each in axes)
    count = b.convert(b.size_value(product(row)), value.dtype)

    def mean(terms: Value) -> Value:
        return b.apply("divide", b.reduce("sum", terms, axes), count)

    if centres:
        value = b.apply("subtract", value, b.stretch(mean(value), shape, axes))
    spread = b.apply("add", mean(b.apply("multiply", value, value)), _epsilon(b, eps, value.dtype))
    value = b.apply("multiply", value, b.stretch(b.apply("divide", 1, b.apply("sqrt", spread)), shape, axes))
    for name, array in arrays.items():
        problem = f"{name} has the shape {{}}, but the axes of x that are normalised have {{}}"
        parameter = b.require_shape(b.widen(b.value(array, dtype)), row, problem)
        value = b.apply("multiply" if name == "weight" else "add", value, b.stretch(parameter, shape, others))
    return b.result(b.convert(value, dtype), x)


def _epsilon(b: Call, eps: Any, dtype: DType) -> Value:
    if not isinstance(eps, int | float | np.floating | np.integer):
        raise TypeError(f"eps must be a number, not {eps.__class__.__name__}")
    if eps.__class__ in (int, float) and not eps >= 0:
        raise ValueError(f"eps must not be negative, but is {eps}")
    return b.number_like(eps, dtype)
