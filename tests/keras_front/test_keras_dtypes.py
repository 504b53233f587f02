"""The NumPy-style ops over a grid of dtypes and Python numbers, against Keras on JAX."""

import itertools

import numpy as np
import pytest
from keras import ops, tree
from keras_cases import compiled
from keras_oracle import assert_same, on_jax, real

DTYPES = ["bool", "uint8", "int8", "uint32", "int32", "bfloat16", "float16", "float32"]
NUMBERS = [2, 1.5]
UNARY = """
    absolute all angle any arccos arccosh arcsin arcsinh arctan arctanh argmax argmin argsort average
    bitwise_not cbrt ceil conjugate copy corrcoef cos cosh count_nonzero cov cumprod cumsum deg2rad diag
    diagflat diff exp exp2 expm1 fabs floor i0 imag isfinite isinf isnan isneginf isposinf isreal log log10
    log1p log2 logical_not max mean median min nan_to_num nanargmax nancumprod nancumsum nanmax nanmean
    nanmedian nanprod nanstd nansum nanvar negative ones_like prod ptp real reciprocal round sign signbit sin
    sinc sinh sort sqrt square std sum tan tanh trace trapezoid tril trunc var
"""
BINARY = """
    add arctan2 bitwise_and bitwise_xor copysign divide divide_no_nan equal float_power floor_divide fmax fmod
    gcd greater heaviside hypot isclose isin kron lcm ldexp left_shift logaddexp logical_and maximum mod
    multiply nextafter outer power right_shift subtract append dot inner matmul tensordot vdot
"""
FORMS = {
    "clip": lambda x, y: ops.clip(x, y, 3),
    "where": lambda x, y: ops.where(np.eye(2, dtype=bool), x, y),
    "select": lambda x, y: ops.select([np.eye(2, dtype=bool)], [x], y),
    "concatenate": lambda x, y: ops.concatenate([x, y]),
    "einsum": lambda x, y: ops.einsum("ij,jk->ik", x, y),
    "average": lambda x, y: ops.average(x, 0, y),
    "quantile": lambda x, y: ops.quantile(x, y / 8),
    "full_like": lambda x, y: ops.full_like(x, y),
    "linspace": lambda x, y: ops.linspace(x, y, 3),
}
OPS = [(name, 1) for name in UNARY.split()] + [(name, 2) for name in (*BINARY.split(), *FORMS)]
SAMPLE = [("sum", 1), ("mean", 1), ("multiply", 2)]


def operand(kind, place):
    values = [[[1, 4], [0, 2]], [[3, 1], [2, 5]]][place]
    return np.array(values).astype(kind) if isinstance(kind, str) else kind


def kinds_for(arity):
    if arity == 1:
        return [(dtype,) for dtype in DTYPES]
    pairs = itertools.product(DTYPES, NUMBERS)
    return [*itertools.product(DTYPES, repeat=2), *(x for pair in pairs for x in (pair, pair[::-1]))]


def results(name, kinds, tensors):
    """`tensors` has each dtype's two operands."""
    op = FORMS[name] if name in FORMS and len(kinds[0]) == 2 else getattr(ops, name)
    return [op(*(tensors[x][place] if x in DTYPES else x for place, x in enumerate(kind))) for kind in kinds]


def operands(convert):
    return {dtype: [convert(operand(dtype, place)) for place in range(2)] for dtype in DTYPES}


def expected_of(name, arity):
    """The kinds of operand that JAX takes, and its results."""
    import jax

    def is_taken(kind):
        try:
            jax.eval_shape(lambda tensors: results(name, [kind], tensors), operands(np.asarray))
        except (TypeError, ValueError, IndexError, AttributeError):
            return False
        return True

    kinds = list(filter(is_taken, kinds_for(arity)))
    return kinds, jax.jit(lambda tensors: results(name, kinds, tensors))(operands(np.asarray))


def differences(name, arity):
    kinds, expected = on_jax(expected_of, name, arity)
    assert kinds
    alike = [number for number, kind in enumerate(kinds) if len(set(kind) & set(DTYPES)) == 1]
    found = dict(enumerate(results(name, kinds, operands(ops.convert_to_tensor))))
    in_step = compiled(
        lambda tensors: results(name, [kinds[x] for x in alike], tensors), operands(np.asarray)
    )
    for number, result in [*found.items(), *zip(alike, in_step, strict=True)]:
        result = real(result)
        tolerance = {"float16": 4e-3, "bfloat16": 3e-2}.get(tree.flatten(result)[0].dtype.name, 1e-5)
        try:
            assert_same(result, expected[number], tolerance)
        except AssertionError:
            yield f"{kinds[number]}: {result!r}, and not {expected[number]!r}"


@pytest.mark.parametrize(
    ("name", "arity"), [pytest.param(*op, marks=() if op in SAMPLE else pytest.mark.full) for op in OPS]
)
def test_dtypes_and_values_are_those_of_jax(name, arity):
    assert list(differences(name, arity)) == []
