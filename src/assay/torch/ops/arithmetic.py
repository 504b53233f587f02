"""Elementwise arithmetic."""

from __future__ import annotations

from typing import Any

import numpy
from torch._inductor import inductor_prims

from assay.lowering.formulas import apply
from assay.torch.ops.common import Lowering, aten, np, widened
from assay.torch.ops.promotion import (
    arithmetic_type,
    cast,
    fitted,
    is_plain,
    is_tensor,
    pointwise,
    promoted,
    with_dtype,
)
from assay.torch.ops.table import lowers
from assay.tracing.arrays import formulas
from assay.tracing.arrays.broadcasting import broadcast_dims
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array


def _is_one(factor: Any) -> bool:
    return is_plain(factor) and factor == 1


def _scaled(node: Lowering, x: Any, alpha: Any) -> Any:
    x = with_dtype(node, x)
    return x if _is_one(alpha) else x * widened(fitted(alpha, node.dtype))


@lowers(aten.add.Tensor, aten.add.Scalar)
def _add(node: Lowering, a: Any, b: Any, alpha: Any = 1) -> Any:
    return with_dtype(node, a) + _scaled(node, b, alpha)


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def _subtract(node: Lowering, a: Any, b: Any, alpha: Any = 1) -> Any:
    if any(x.__class__ is bool or (is_tensor(x) and x.dtype == bool) for x in (a, b)):
        raise NoLowering("PyTorch does not subtract bools")
    return with_dtype(node, a) - _scaled(node, b, alpha)


@lowers(aten.rsub)
def _subtract_from(node: Lowering, a: Any, b: Any, alpha: Any = 1) -> Any:
    return _subtract(node, b, a, alpha)


def _is_single(x: Any) -> bool:
    return not is_tensor(x) or all(dim == 1 for dim in x.dims)


def _factor(node: Lowering, x: Any) -> Any:
    """A factor or a divisor that is one number is not rounded to 16 bits, though a term of a sum is."""
    return cast(x, arithmetic_type(node.dtype)) if _is_single(x) else with_dtype(node, x)


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def _multiply(node: Lowering, a: Any, b: Any) -> Any:
    return with_dtype(node, a) * _factor(node, b)


def _require_divisor(a: Any, b: Any, given: Any) -> None:
    """`given` is the divisor `b` before its cast."""
    if b.element.is_float or (is_plain(given) and 0 < abs(given) < 128):
        return
    if all(active().sizes.always_at_least(dim, 1) for dim in a.dims):
        allowed = np.all(b != 0)
    else:  # with no element to divide, nothing is raised
        allowed = np.all(np.broadcast_arrays(a, b)[1] != 0)
    active().require(allowed.read(), RuntimeError, "ZeroDivisionError")


@lowers(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(node: Lowering, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    x, y = with_dtype(node, a), _factor(node, b)
    if rounding_mode is None:
        return x / y
    _require_divisor(x, y, b)
    if rounding_mode == "floor":
        return apply("floor_divide", x, y)
    if x.element.is_float:
        return np.trunc(x / y if _is_single(b) else with_dtype(node, x / y))
    floor = apply("floor_divide", x, y)
    return floor + ((floor * y != x) & ((x < 0) != (y < 0)))


@lowers(aten.floor_divide)
def _floor_divide(node: Lowering, a: Any, b: Any) -> Any:
    return _divide(node, a, b, "floor")


@lowers(aten.fmod.Tensor, aten.fmod.Scalar)
def _truncated_remainder(node: Lowering, a: Any, b: Any) -> Any:
    x, y = promoted(node.dtype, a, b)
    _require_divisor(x, y, b)
    return apply("fmod", x, y)


@lowers(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _remainder(node: Lowering, a: Any, b: Any) -> Any:
    x, y = promoted(node.dtype, a, b)
    _require_divisor(x, y, b)
    if not x.element.is_float:
        return apply("remainder", x, y)
    rest = apply("fmod", x, y)  # unlike NumPy's, a zero has the sign of x
    return np.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def power(base: Any, exponent: Any) -> Any:
    """Of arrays of one dtype."""
    if base.element.is_float:
        dims = broadcast_dims([base.dims, exponent.dims])
        result = formulas.power(base.read(), exponent.read(), dims, half_is_root=False)
        return new_array(active().broadcast(result, dims))
    if base.element.kind != "i":
        return apply("power", base, exponent)
    inverse = np.where(np.abs(base) == 1, np.where(exponent & 1, base, 1), 0)
    return np.where(exponent < 0, inverse, apply("power", base, exponent))


pointwise(aten.pow.Tensor_Tensor, aten.pow.Scalar)(power)


@lowers(aten.pow.Tensor_Scalar)
def _power_of_number(node: Lowering, x: Any, exponent: Any) -> Any:
    x = with_dtype(node, x)
    if not x.element.is_float:
        if exponent < 0:
            raise NoLowering("PyTorch does not raise integers to negative powers")
        if is_plain(exponent) and exponent <= 2:
            return (np.ones_like(x), x, x * x)[exponent]
        return apply("power", x, fitted(exponent, x.dtype))
    if node.dtype != numpy.float16 and abs(exponent) == 0.5:  # a root differs at -0.0 and -inf
        return np.sqrt(x) if exponent > 0 else 1 / np.sqrt(x)
    return power(x, with_dtype(node, exponent))


@lowers(aten.addcmul)
def _add_product(node: Lowering, x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    x, a, b = promoted(node.dtype, x, a, b)
    return x + (a if _is_one(value) else fitted(value, x.dtype) * a) * b


pointwise(inductor_prims.fma)(lambda a, b, c: a * b + c)  # what Dynamo makes of `addcmul_`


@lowers(aten.addcdiv)
def _add_quotient(node: Lowering, x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    if not (a.element.is_float or b.element.is_float):
        raise NoLowering("PyTorch does not divide integers here")
    x, a, b = promoted(node.dtype, x, a, b)
    return x + (a if _is_one(value) else fitted(value, x.dtype) * a) / b


@lowers(aten.lerp)
def _between(node: Lowering, start: Any, end: Any, weight: Any) -> Any:
    """From the nearer end, so that each end is met exactly."""
    start, end = promoted(node.dtype, start, end)
    share = with_dtype(node, weight) if is_tensor(weight) else cast(weight, start.dtype)
    if is_plain(weight):
        return start + share * (end - start) if abs(weight) < 0.5 else end + (share - 1) * (end - start)
    is_near = np.abs(share) < 0.5
    return np.where(is_near, start, end) + np.where(is_near, share, share - 1) * (end - start)


@lowers(aten.round.decimals)
def _round_to(node: Lowering, x: Any, decimals: int) -> Any:
    if not x.element.is_float:
        raise NoLowering("PyTorch does not round integers to decimals")
    x = widened(x)
    scale = cast(10.0 ** abs(decimals), x.dtype)
    return np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale


@pointwise(aten.round.default)
def _round(x: Any) -> Any:
    return np.rint(x) if x.element.is_float else x


@pointwise(aten.sign, aten.sgn)
def _sign(x: Any) -> Any:
    """That of a NaN is 0."""
    return x if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@lowers(aten.nextafter)
def _next_after(node: Lowering, a: Any, b: Any) -> Any:
    return apply("nextafter", cast(a, node.dtype), cast(b, node.dtype))


@lowers(aten.frexp.Tensor)
def _split_float(node: Lowering, x: Any) -> Any:
    return np.frexp(widened(x))


@lowers(aten.ldexp.Tensor)
def _times_power_of_two(node: Lowering, x: Any, exponent: Any) -> Any:
    if x.element.is_float and exponent.element.is_integer:
        return np.ldexp(widened(x), cast(exponent, numpy.int64))
    x, exponent = promoted(node.dtype, x, exponent)
    return x * with_dtype(node, np.exp2(exponent))


@pointwise(aten.heaviside)
def _step(x: Any, at_zero: Any) -> Any:
    return np.where(x == 0, at_zero, (x > 0).astype(x.dtype))


pointwise(aten.abs)(np.absolute)
pointwise(aten.neg)(np.negative)
pointwise(aten.floor)(np.floor)
pointwise(aten.ceil)(np.ceil)
pointwise(aten.trunc)(np.trunc)
pointwise(aten.frac)(lambda x: x - np.trunc(x))
pointwise(aten.reciprocal)(lambda x: 1 / x)
pointwise(aten.copysign)(np.copysign)
pointwise(aten.gcd)(np.gcd)
pointwise(aten.lcm)(np.lcm)
pointwise(aten._conj_physical)(lambda x: x)
