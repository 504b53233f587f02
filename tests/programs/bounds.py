"""How far a right answer may lie from NumPy's, for each element of the result of one line.

A bound of 0 asks for the same bits. Infinity means that the value is unspecified, or that rounding may have
decided a branch. Each rule takes the step, a function that evaluates its formula, the operands, their bounds
and NumPy's result.
"""

import itertools

import numpy as np
from ml_dtypes import finfo

_ELEMENTARY = """cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh
    arcsinh arccosh arctanh erf erfc expit power float_power hypot arctan2 logaddexp logaddexp2 linspace"""
# Ours err by 2 ULP and NumPy's by up to 4. A product may stay unrounded, in a fused multiply-add.
_ULPS = dict.fromkeys(_ELEMENTARY.split(), 6) | dict.fromkeys(["multiply", "square", "deg2rad", "rad2deg"], 1)
# The ends of an interval tell nothing about what these give inside it.
_JUMPY = {"equal", "not_equal", "remainder", "fmod"}
_TIES = {"maximum", "minimum", "fmax", "fmin", "clip"}
_WITHOUT_POLES = {"add", "subtract", "multiply", "negative", "absolute", "square", "where", *_TIES}


def is_float(x):
    return np.asarray(x).dtype.kind in "fV"


def wide(x):
    return np.asarray(x).astype(np.float64)


def distance(a, b):
    """0 between equal infinities and between NaNs, and infinite from either to anything else."""
    a, b = wide(a), wide(b)
    gap = np.abs(a - b)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(gap), np.inf, gap))


def _unsure(where, bound):
    return np.where(where, np.inf, bound)


def _ulp(x):
    info = finfo(x.dtype)
    size = np.maximum(np.abs(wide(x)) * float(info.eps), float(info.smallest_subnormal))
    return np.where(np.isfinite(size), size, 0)


def _points(x, bound):
    """The ends of each element's interval, and its point nearest to 0."""
    if not is_float(x) or not np.any(bound):
        return [x]
    centre, radius = wide(x), np.where(np.isinf(bound), 0, bound)
    low, high = (np.where(radius > 0, centre + sign * radius, centre) for sign in (-1, 1))
    points = [low, high, np.where((low < 0) & (high > 0), 0, centre)]
    return [point.astype(x.dtype)[() if isinstance(x, np.generic) else ...] for point in points]


def _swing(evaluate, operands, bounds, result):
    swing = np.zeros(np.shape(result))
    if any(np.any(bound) for bound in bounds):
        for corner in itertools.product(*map(_points, operands, bounds)):
            moved = evaluate(*corner)
            gap = distance(moved, result)
            if is_float(result):  # the sign of a zero may have changed
                gap = np.maximum(gap, (np.signbit(wide(moved)) != np.signbit(wide(result))) * _ulp(result))
            swing = np.maximum(swing, gap)
    return swing if is_float(result) else _unsure(swing > 0, 0.0)


def after_cast(value, bound, dtype):
    value = np.asarray(value)
    if value.dtype == dtype:
        return bound
    bound = np.broadcast_to(bound, value.shape)
    swing = _unsure(np.isinf(bound), _swing(lambda x: x.astype(dtype), [value], [bound], value.astype(dtype)))
    if is_float(value) and dtype.kind in "iu":
        limits, whole = np.iinfo(dtype), np.trunc(wide(value))
        return _unsure(~((whole >= limits.min) & (whole < limits.max + 1.0)), swing)
    return swing


def _map(step, evaluate, operands, bounds, result):
    name, values = step.name, [wide(x) for x in operands]
    bound = _swing(evaluate, operands, bounds, result)
    reach = 0 if name in _JUMPY else 0.1 if name in ("sin", "cos", "tan") else np.finfo(float).max
    for given in bounds:
        bound = _unsure(given > reach, bound)
    if name in ("signbit", "copysign"):  # the sign of a NaN is unspecified
        bound = _unsure(np.isnan(values[-1]), bound)
    if name in ("power", "float_power") and len(values) == 2:  # a whole exponent may lie between the ends
        bound = _unsure((values[0] < 0) & (bounds[1] > 0), bound)
    if not is_float(result):
        return bound
    size, zeros = np.abs(wide(result)), sum(x == 0 for x in values)
    if name not in _WITHOUT_POLES:
        bound = _unsure((bound > size / 2) & (bound > 4 * _ulp(result)), bound)
    if name in _TIES:  # which of 0.0 and -0.0 NumPy gives depends on its vector width
        return bound + ((size == 0) & (zeros > 1)) * _ulp(result)
    ulps = _ULPS.get(name, 0)
    if result.itemsize == 2:  # computed in float32, so only the last rounding can differ
        ulps = int(ulps > 1 or name in ("deg2rad", "rad2deg"))
    if ulps and name in ("multiply", "square", "power"):  # an unrounded product does not overflow
        bound = _unsure(np.isinf(size) & (sum(np.isinf(x) for x in values) == 0) & (zeros == 0), bound)
    if name.startswith("logaddexp"):  # the larger operand may cancel against the logarithm
        bound = bound + ulps * _ulp(np.maximum(*values).astype(result.dtype))
    if name in ("erfc", "expit"):  # SciPy rounds x * x before it takes the exponential, and underflows early
        bound = bound + np.minimum(np.nan_to_num(values[0] ** 2), 750) * (name == "erfc") * _ulp(result)
        bound = bound + float(finfo(result.dtype).tiny)
    if name == "erfc":  # below 1, SciPy subtracts erf from 1
        bound = bound + (np.abs(values[0]) < 1) * _ulp(np.ones_like(result))
    return bound + np.where((size == 0) & (zeros > 0), 0, ulps * _ulp(result))


def _move(step, evaluate, operands, bounds, result):
    dtype = result.dtype
    return evaluate(*(np.asarray(after_cast(x, b, dtype)) for x, b in zip(operands, bounds, strict=True)))


def _magnitude(x):
    return np.nan_to_num(np.abs(wide(x)), nan=0, posinf=0)


def _roundoff(result):
    """16-bit floats accumulate in float32."""
    return min(float(finfo(result.dtype).eps), 2.0**-23) / 2


def _own_error(evaluate, operands, result):
    """NumPy's distance from the answer in a higher precision. Ours may lie on the other side."""
    higher = np.longdouble if result.itemsize == 8 else np.float64
    error = distance(evaluate(*(np.asarray(x).astype(higher) for x in operands)), result)
    return error * (1 + float(finfo(result.dtype).eps))  # and is rounded, where NumPy's may be 0


def _growth(terms):
    return 2 + (np.minimum(terms, 64) + 8 * np.log2(np.maximum(terms, 1))) / 2


def _sum(step, evaluate, operands, bounds, result):
    """Sums and contractions, which are linear in each operand."""
    sizes = [_magnitude(x) for x in operands]
    upper = evaluate(*(np.where(np.isinf(b), np.nan, x + b) for x, b in zip(sizes, bounds, strict=True)))
    if not is_float(result):
        return _unsure(np.isnan(upper), 0.0)
    terms = evaluate(*map(np.ones_like, sizes))
    if step.name == "mean":
        terms = sizes[0].size / max(result.size, 1)
    growth = {"cumsum": 2 + terms / 2, "matmul": 4 + np.minimum(terms, 512) / 2}.get(
        step.name, _growth(terms)
    )
    info, total = finfo(result.dtype), upper * (terms if step.name == "mean" else 1)
    bound = (upper - evaluate(*sizes)) + growth * _roundoff(result) * upper + _ulp(result)
    bound += terms * min(float(info.smallest_subnormal), 2.0**-149)
    if len(operands) > 2 or (step.name == "matmul" and "einsum" in step.formula):
        # Partial results, in whichever order they are taken, round, underflow and overflow in the dtype.
        largest = [max(x.max(initial=0), 1) for x in sizes]
        bound += float(info.eps) * upper + terms * float(info.smallest_subnormal) * np.prod(largest)
        total = total + np.prod(largest) * terms * (len(operands) > 2)
    is_finite = np.isfinite(wide(result))
    may_vanish = len(operands) > 1 and any(
        np.any((b > 0) & (b >= x)) for x, b in zip(sizes, bounds, strict=True)
    )
    if len(operands) > 1 and "einsum" in step.formula:
        # As with NumPy's `optimize=True`, factors move out of sums, and inf * (2 - 1) is not 2 inf - inf.
        may_vanish, is_finite = True, is_finite & (terms > 0)
    bound = np.where(is_finite, bound, np.inf if may_vanish else 0) + _own_error(evaluate, operands, result)
    return _unsure(~(total < float(info.max) * 0.99) & (terms > 0), bound)


def _product(step, evaluate, operands, bounds, result):
    size, given = _magnitude(operands[0]), bounds[0]
    upper = evaluate(np.where(np.isinf(given), np.nan, size + given))
    if not is_float(result):
        return _unsure(evaluate(np.where(given > 0, np.nan, 1.0)) != 1, 0.0)
    info, terms = finfo(result.dtype), size.size if step.axis is None or result.size == 0 else None
    terms = terms if terms is not None else np.prod(np.take(size.shape, np.array(step.axis, int)))
    bound = (upper - evaluate(size)) + 2 * terms * _roundoff(result) * upper + _ulp(result)
    bound = np.where(np.isfinite(wide(result)), bound, _unsure(evaluate(1.0 + given) != 1, 0.0))
    # In another order, a partial product may overflow or underflow.
    highest = evaluate(np.maximum(size + given, 1))
    lowest = evaluate(np.where(size + given == 0, 1, np.clip(size - given, 0, 1)))
    is_safe = (highest < float(info.max) / 2) & (lowest > float(info.tiny))
    return _unsure(~is_safe, bound + _own_error(evaluate, operands, result))


def _along(function, step, x, result):
    return function(x, axis=step.axis).reshape(result.shape)


def _extreme(step, evaluate, operands, bounds, result):
    bound = _unsure(
        _along(np.any, step, np.isinf(bounds[0]), result), _swing(evaluate, operands, bounds, result)
    )
    if not is_float(result):
        return bound
    return bound + ((result == 0) & (_along(np.sum, step, operands[0] == 0, result) > 1)) * _ulp(result)


def _search(step, evaluate, operands, bounds, result):
    x, given = wide(operands[0]) * (1 if step.name == "argmax" else -1), bounds[0]
    close = x + given >= np.max(x - given, axis=step.axis, keepdims=True)
    is_tied = (_along(np.sum, step, close, result) > 1) & _along(np.any, step, close & (given > 0), result)
    return _unsure(is_tied | _along(np.any, step, np.isinf(given), result), 0.0)


def _spread(step, evaluate, operands, bounds, result):
    """Variances, standard deviations and norms."""
    size, info = _magnitude(operands[0]), finfo(result.dtype)
    terms, value = max(size.size / max(result.size, 1), 1), np.abs(wide(result))
    relative, least = _growth(terms) * _roundoff(result) + 2 * float(info.eps), float(info.smallest_subnormal)
    if step.name == "norm":
        bound = _along(np.sum, step, bounds[0], result) + relative * value + np.sqrt(terms * least)
    else:
        moved = 2 * _along(lambda x, axis: x.max(axis, initial=0), step, bounds[0], result)
        centre = _growth(terms) * _roundoff(result) * _along(np.sum, step, size, result) / terms
        root = value if step.name == "std" else np.sqrt(value)
        bound = np.sqrt((root + moved) ** 2 + 2 * centre**2 + 4 * least) - root + relative * root
        bound = bound if step.name == "std" else bound * (bound + 2 * root)
    bound = np.where(np.isfinite(value), bound, 0) + _own_error(evaluate, operands, result)
    squares = _along(np.sum, step, (size + bounds[0]) ** 2, result)
    return _unsure(~(4 * squares < float(info.max)), bound)


def _picked(step, evaluate, operands, bounds, result):
    """Exact on exact operands, but for the order of 0.0 and -0.0 in NumPy's sorts."""
    if any(np.any(bound) for bound in bounds):
        return np.full(result.shape, np.inf)
    is_sorted = is_float(result) and ("np.sort" in step.formula or "unique" in step.formula)
    return (result == 0) * _ulp(result) if is_sorted else np.zeros(result.shape)


def _opaque(step, evaluate, operands, bounds, result):
    """Only lines on integers are judged."""
    if step.name == "inexact" or any(map(is_float, (*operands, result))):
        return np.full(result.shape, np.inf)
    return _picked(step, evaluate, operands, bounds, result)


RULES = {
    "exact": lambda *_: 0.0,
    **{"move": _move, "map": _map, "sum": _sum, "product": _product},
    **{"extreme": _extreme, "search": _search, "spread": _spread},
    **{"picked": _picked, "sized": _picked, "opaque": _opaque},
}
