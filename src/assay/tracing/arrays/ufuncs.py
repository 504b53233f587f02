"""Calling a ufunc: promotion, broadcasting, `out` and `where`. `formulas` has what each one computes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from assay.ir.dtypes import BOOL, F16, I64, U64, DType
from assay.ir.graph import TensorType, Value
from assay.ir.size import Shape
from assay.tracing.arrays import formulas
from assay.tracing.arrays.broadcasting import (
    broadcast_dims,
    broadcastable,
    output_array,
    spread,
    stretchable,
    stretches_to,
)
from assay.tracing.arrays.host_function import HostFunction
from assay.tracing.arrays.layout import common_layout, named_layout, order_letter
from assay.tracing.arrays.operands import (
    Operand,
    as_array,
    dims_of,
    element_type,
    is_in_range,
    operand,
    truth,
    value_of,
    weak_type,
)
from assay.tracing.arrays.state import UNSUPPORTED, NoLowering, active
from assay.tracing.arrays.table import LOWERINGS, implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import COMPARISONS, TracedScalar

_COMPARISONS = frozenset(COMPARISONS.values())


@functools.lru_cache(maxsize=1024)
def loop_types(
    ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: Any, casting: Any
) -> tuple[np.dtype[Any], ...]:
    """The dtypes that NumPy computes in, for inputs and outputs. Raises if a cast is not allowed."""
    # `kinds` holds names for Python's types, which as keys would be equal to the dtypes of that name.
    given = tuple(
        {"int": int, "float": float, "complex": complex}[k[0]] if type(k) is tuple else k for k in kinds
    )
    if dtype is None:
        return ufunc.resolve_dtypes(given, casting=casting)
    return ufunc.resolve_dtypes(given, signature=(None,) * ufunc.nin + (dtype,) * ufunc.nout, casting=casting)


def _kind(value: Operand) -> Any:
    kind = weak_type(value)
    return (kind.__name__,) if isinstance(kind, type) else kind


@implements(np.ufunc.__call__)
def call_ufunc(
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: Any = "K",
    subok: bool = True,
) -> Any:
    if not ufunc.nin <= len(args) <= ufunc.nargs or (out is not None and len(args) > ufunc.nin) or out is ...:
        raise NoLowering(UNSUPPORTED)
    outs = args[ufunc.nin :] + (None,) * (ufunc.nargs - len(args))
    if out is not None:
        outs = out if type(out) is tuple else (out,)
    if len(outs) != ufunc.nout:
        raise ValueError("The 'out' tuple must have exactly one entry per ufunc output")
    if ufunc.signature is not None:
        if ufunc not in LOWERINGS or where is not True or order != "K":
            raise NoLowering("it has no lowering")
        return LOWERINGS[ufunc](*args[: ufunc.nin], outs[0], dtype, casting)

    trace = active()
    operands = [operand(x) for x in args[: ufunc.nin]]
    targets = [None if x is None else output_array(x) for x in outs]
    mask = None if where is True else as_array(where)
    if mask is not None and mask.element is not BOOL:
        if isinstance(where, np.ndarray):
            raise TypeError(
                f"Cannot cast array data from {mask.dtype!r} to dtype('bool') according to the rule 'safe'"
            )
        mask = new_array(truth(mask))
    compares_integers = ufunc in _COMPARISONS and all(map(_is_integer, operands))
    if compares_integers and not any(type(x) is TracedArray for x in operands):
        operands[0] = as_array(operands[0])
    kinds = (*map(_kind, operands), *(None if x is None else x.dtype for x in targets))
    types = [
        element_type(t) for t in loop_types(ufunc, kinds, None if dtype is None else np.dtype(dtype), casting)
    ]

    if targets[0] is None:
        *operands, mask = broadcastable([*operands, mask])
    else:
        *operands, mask = (stretchable(x, targets[0].dims) for x in (*operands, mask))
    arrays = [x for x in (*operands, mask, *targets) if type(x) is TracedArray]
    dims = broadcast_dims(
        [dims_of(x) for x in operands] + [x.dims for x in (mask, *targets) if x is not None]
    )
    for target in targets:
        if target is not None and not stretches_to(dims, target.dims):
            own, wanted = trace.sizes.show(target.dims), trace.sizes.show(dims)
            raise ValueError(
                f"non-broadcastable output operand with shape {own} "
                f"doesn't match the broadcast shape {wanted}"
            )
    if compares_integers:
        results: Sequence[Value] = [_compare_integers(ufunc, operands, types, dims)]
    elif ufunc is np.power:
        if mask is not None and types[0].kind == "i":
            raise NoLowering("only the exponents that `where` selects may raise")
        results = [formulas.power(value_of(operands[0], types[0]), value_of(operands[1], types[1]), dims)]
    else:
        results = _compute(ufunc, list(map(value_of, operands, types)), types[ufunc.nin :], dims)

    letter = "K" if order == "K" else order_letter(order, "K")
    layout = named_layout(letter, len(dims)) if letter in "CF" else common_layout(arrays, len(dims))
    chosen = None if mask is None else spread(mask.read(), dims)
    returned = []
    for result, target in zip(results, targets, strict=True):
        if target is None:
            is_sure = layout[1] and letter != "A"
            returned.append(new_array(trace.broadcast(result, dims), layout[0], is_sure, is_scalar=True))
            continue
        result = trace.convert(result, target.element)
        if chosen is not None:
            result = trace.apply("where", chosen, result, spread(target.read(), dims))
        target.write(result, "output array")
        returned.append(target)
    return returned[0] if ufunc.nout == 1 else tuple(returned)


def _compute(ufunc: np.ufunc, values: list[Value], types: list[DType], dims: Shape) -> Sequence[Value]:
    values = [spread(value, dims) for value in values]
    results = formulas.lower(ufunc, values)
    if results is not None and [result.dtype for result in results] == types:
        return results
    shape = dims if any(value.shape for value in values) else ()
    reason = f"it has no lowering for {values[0].dtype.numpy_name}"
    function = HostFunction(ufunc, [new_array(value) for value in values], {})
    return function.add_pure([TensorType(dtype, shape) for dtype in types], reason, may_raise=False)


def _is_integer(value: Operand) -> bool:
    return value.element.is_integer if type(value) is TracedArray else isinstance(value, int)


def _compare_integers(ufunc: np.ufunc, operands: list[Any], types: list[DType], dims: Shape) -> Value:
    """NumPy compares any two integers by value, even if no dtype holds both."""
    trace = active()
    is_array = [type(x) is TracedArray for x in operands]
    for side, number in enumerate(operands):
        if is_array[side]:
            continue
        if type(number) is TracedScalar and is_in_range(number, I64):  # no guard on the narrower range
            operands[side] = as_array(number)
            types = [U64 if weak_type(x) == np.uint64 else I64 for x in operands]
        elif not is_in_range(number, types[side]):
            sign = 1 if operator.gt(number, 0) else -1
            return trace.literal(bool(ufunc(0, sign) if side else ufunc(sign, 0)), BOOL)
    values = [spread(value_of(x, dtype), dims) for x, dtype in zip(operands, types, strict=False)]
    if types[0] is types[1]:
        return trace.apply(ufunc.__name__, *values)
    signed = 0 if types[0] is I64 else 1
    if_negative = trace.literal(bool(ufunc(0, -1) if signed else ufunc(-1, 0)), BOOL)
    as_unsigned = trace.apply(ufunc.__name__, *(trace.convert(value, U64) for value in values))
    return trace.apply("where", trace.apply("less", values[signed], 0), if_negative, as_unsigned)


@implements(operator.pow)
def power_operator(base: Any, exponent: Any, out: Any = None) -> Any:
    """`**`, which turns to `square` and `sqrt` for arrays, but never does for NumPy scalars."""
    base, exponent = operand(base), operand(exponent)
    if type(base) is TracedArray and not base.is_scalar and type(exponent) is not TracedArray:
        if base.element.kind in "bc" and isinstance(exponent, int) and exponent == 2:
            return call_ufunc(np.square, base, out=out)
        if (
            (base.element is F16 or base.element.kind == "c")
            and isinstance(exponent, float)
            and exponent == 0.5
        ):
            return call_ufunc(np.sqrt, base, out=out)
    if all(type(x) is not TracedArray or x.is_scalar for x in (base, exponent)):
        dtype = element_type(loop_types(np.power, (_kind(base), _kind(exponent), None), None, "same_kind")[0])
        result = formulas.power(value_of(base, dtype), value_of(exponent, dtype), (), half_is_root=False)
        return new_array(result, is_scalar=True)
    return call_ufunc(np.power, base, exponent, out=out)


@implements(np.ufunc.outer)
def outer_ufunc(ufunc: np.ufunc, a: Any, b: Any, /, *, out: Any = None, dtype: Any = None) -> Any:
    if ufunc.nin != 2 or ufunc.signature is not None:
        raise NoLowering("it has no lowering")
    a, b = as_array(a), as_array(b)
    return call_ufunc(ufunc, a[(..., *[None] * b.ndim)], b, out=out, dtype=dtype)
