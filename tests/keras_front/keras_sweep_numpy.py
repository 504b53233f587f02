"""The NumPy-style ops, with those that Keras composes of others. test_keras_dtypes.py has their dtypes."""

import numpy as np
from keras import ops
from keras_sweep import B, Case, bools, floats, ints, public

X, ROW, CUBE, SQUARES = floats(B, 5), floats(5), floats(B, 3, 5), floats(B, 3, 3)
POSITIVE, UNIT = floats(B, 5, low=0.2, high=3), floats(B, 5, low=-0.9, high=0.9)
SIGNED, DIVISORS = ints(B, 5, low=-20, high=20), np.int32([3, -4, 7, -1, 2])
EDGES = np.float32([-np.inf, -2.5, -1, -0.5, -0.0, 0, 0.5, 1, 1.5, 2.5, np.inf, np.nan])
TIES = np.float32([[0, 1, 1, -1, 0], [2, 2, 2, 0, 0], [0, 0, 0, 0, 0]])


def each(names, *inputs, remark="", by=None, options=None, **settings):
    """A case for each op. `by(op, *inputs)` calls it; by default it gets the inputs and the options."""

    def case(name):
        op = public(f"ops.{name}")
        function = (lambda *xs: by(op, *xs)) if by else options or {}
        return Case(f"ops.{name}: {remark or options or ''}", function, *inputs, **settings)

    return [case(name) for name in names.split()]


def over(*axes, **options):
    return lambda op, x: [op(x, axis=axis, **options) for axis in axes]


def with_nans(x):
    return ops.where(ops.logical_and(x > 0.8, ops.arange(5) > 0), np.nan, x)


ANYWHERE = """
    abs absolute fabs negative sign square exp exp2 expm1 sin cos tan sinh cosh tanh arcsinh arctan ceil floor
    trunc round cbrt deg2rad rad2deg sinc real imag conj conjugate angle copy nan_to_num
"""
TESTS = "isfinite isinf isnan isneginf isposinf isreal signbit logical_not"
ARITHMETIC = """
    add subtract multiply divide true_divide divide_no_nan maximum minimum fmax fmin arctan2 hypot logaddexp
    logaddexp2 mod fmod floor_divide copysign heaviside
"""
COMPARISONS = """
    equal not_equal less less_equal greater greater_equal isclose logical_and logical_or logical_xor
"""
STATISTICS = "sum prod mean var std max min amax amin ptp median"
NAN_STATISTICS = "nansum nanprod nanmean nanvar nanstd nanmax nanmin nanmedian"
EINSUMS = {
    "abc,cde->abde": [(B, 3, 5), (5, 2, 4)],
    "abcd,cde->abe": [(B, 3, 2, 4), (2, 4, 5)],
    "aecd,abcd->acbe": [(B, 3, 2, 4), (B, 5, 2, 4)],
    "...x,xy->...y": [(B, 3, 5), (5, 2)],
    "bi,ij,bj->b": [(B, 3), (3, 5), (B, 5)],
    "bii->bi": [(B, 3, 3)],
    "ij,kj": [(B, 3), (5, 3)],
}
METHODS = ("linear", "lower", "higher", "midpoint", "nearest")

CASES = [
    *each(f"{ANYWHERE} i0", X),
    *each("sqrt log log2 log10 log1p reciprocal", POSITIVE),
    *each("arcsin arccos arctanh", UNIT),
    *each("arccosh", floats(B, 5, low=1.1, high=4)),
    *each("i0", np.float32([0, -7, 19.5, 20, 20.5, -35, 80]), remark="far", by=lambda op, x: ops.log(op(x))),
    *each(f"{ANYWHERE} {TESTS} sqrt log log1p reciprocal arcsin arccosh", EDGES, remark="edges", grad=False),
    *each("abs fabs square sign sinc", TIES, remark="at a kink"),
    *each("maximum minimum logaddexp divide_no_nan", TIES, TIES[0], remark="at a kink"),
    *each("max min", TIES, options={"axis": 1}, remark="ties", sample=True),
    *each("prod cumprod sort median", TIES, options={"axis": 1}, remark="ties"),
    Case("ops.clip: at the bounds", lambda x: ops.clip(x, 0, 1), TIES, sample=True),
    Case("ops.clip", ops.clip, X, floats(5, high=0), floats(B, 1, low=0)),
    Case(
        "ops.round: decimals",
        lambda x, i: [ops.round(x, 2), ops.round(x * 40, -1), ops.round(i, -1)],
        X,
        SIGNED,
    ),
    Case("ops.nan_to_num: options", {"nan": 1.0, "posinf": 2.0, "neginf": 3.0}, EDGES),
    *each(ARITHMETIC, X, ROW),
    *each("power float_power", POSITIVE, ROW),
    Case("ops.power: numbers", lambda x, i: [x**2, x**3, x**-1, ops.power(2, x), i**2, x**0], X, SIGNED),
    Case("ops.power: at 0", lambda x: [x**2, x**1, ops.power(x, 2.0)], TIES),
    *each(f"{ARITHMETIC} {COMPARISONS} power nextafter", EDGES[:, None], EDGES, remark="edges", grad=False),
    *each(f"{COMPARISONS} allclose", ints(B, 5), ints(5)),
    Case(
        "ops.isclose ops.allclose: options",
        {"rtol": 0.3, "atol": 0.1, "equal_nan": True},
        EDGES[:, None],
        EDGES,
    ),
    *each(
        "mod fmod floor_divide gcd lcm bitwise_and bitwise_or bitwise_xor", SIGNED, DIVISORS, remark="ints"
    ),
    *each(
        "left_shift right_shift bitwise_left_shift bitwise_right_shift", SIGNED, np.int32([0, 1, 5, 31, 40])
    ),
    *each("bitwise_not bitwise_invert", SIGNED),
    *each("ldexp", X, ints(5, low=-3)),
    Case("ops.where", ops.where, bools(B, 1), X, ROW),
    Case(
        "ops.where: numbers", lambda c, x: [ops.where(c, x, 0), ops.where(c, 1, 0.5)], ints(B, 5, high=2), X
    ),
    Case("ops.nonzero", lambda x: [ops.nonzero(x), ops.where(x)], ints(B, 5, high=2)),
    Case("ops.select", lambda x, y: ops.select([x > 1, x > 0], [x, y], 7), X, ROW),
    Case("ops.vectorize", lambda x, y: ops.vectorize(lambda a, b: a * ops.sin(b))(x, y), X, ROW),
    Case(
        "ops.vectorize: signature",
        lambda x, y: ops.vectorize(ops.dot, signature="(n),(n)->()")(x, y),
        CUBE,
        ROW,
    ),
    # Reductions
    *each(STATISTICS, floats(B, 3, 2, low=0.5), by=over(None, 0, -1)),
    *each(STATISTICS, CUBE, options={"axis": [0, 2], "keepdims": True}),
    *each("max min", X, options={"axis": 1, "initial": 0.9}),
    *each("all any count_nonzero", ints(B, 3, 2, high=3), by=over(None, 1, (0, 2))),
    *each("argmax argmin", ints(B, 3, 5), by=over(None, 0, -1)),
    *each("argmax argmin", X, options={"axis": 1, "keepdims": True}),
    *each("cumsum cumprod sort argsort flip", floats(B, 3, low=0.5), by=over(None, 0, -1)),
    *each("argsort", TIES, remark="ties"),
    *each(f"{NAN_STATISTICS} nanargmax nanargmin", X, by=lambda op, x: over(None, 1)(op, with_nans(x))),
    *each("nancumsum nancumprod", X, by=lambda op, x: op(with_nans(x), axis=1)),
    Case("ops.quantile", lambda x: [ops.quantile(x, [0.1, 0.7], 1, method) for method in METHODS], X),
    Case("ops.percentile", lambda x: ops.percentile(x, 30, keepdims=True), X),
    Case("ops.nanquantile", lambda x: ops.nanquantile(with_nans(x), [0.1, 0.7], axis=1), X),
    Case("ops.nanpercentile", lambda x: ops.nanpercentile(with_nans(x), 30, axis=1), X),
    Case(
        "ops.average",
        lambda x, w: [ops.average(x), ops.average(x, 0, w), ops.average(x, 1, w[0])],
        X,
        POSITIVE,
    ),
    Case("ops.trapezoid", lambda y, x: [ops.trapezoid(y, x), ops.trapezoid(y, dx=0.5, axis=0)], X, ROW),
    Case("ops.diff", lambda x: [ops.diff(x), ops.diff(x, 2, 0)], X),
    *each("trace diagonal", CUBE, options={"offset": 1, "axis1": 1, "axis2": 2}),
    *each("cov corrcoef", floats(3, B)),
    # Products
    Case("ops.matmul", ops.matmul, CUBE, floats(5, 2), sample=True),
    Case("ops.matmul: batches", lambda x, y, z: [x @ y, x @ z, z @ y], CUBE, floats(B, 5, 2), ROW),
    *each("matmul", *[ints(B, 6, 6, low=-128, high=128, dtype="int8")] * 2, remark="quantised"),
    *each("matmul", floats(B, 40, dtype="bfloat16"), floats(40, 3, dtype="bfloat16"), remark="bfloat16"),
    *(
        Case(
            f"ops.einsum: {text}", lambda *xs, text=text: ops.einsum(text, *xs), *(floats(*x) for x in shapes)
        )
        for text, shapes in EINSUMS.items()
    ),
    Case("ops.dot", ops.dot, CUBE, floats(2, 5, 3)),
    Case(
        "ops.tensordot",
        lambda x, y: [ops.tensordot(x, y), ops.tensordot(x, y, [[2], [1]])],
        CUBE,
        floats(3, 5),
    ),
    *each("inner outer kron", X, floats(2, 5)),
    *each("vdot", X, X),
    Case(
        "ops.cross",
        lambda x, y: [ops.cross(x, y), ops.cross(x[:, :2], y), ops.cross(x[:, :2], y[1:])],
        floats(B, 3),
        floats(3),
    ),
    Case("ops.cross: axis", {"axis": 1}, CUBE, CUBE),
    Case(
        "ops.correlate",
        lambda x, y: [ops.correlate(x, y, mode) for mode in ("valid", "same", "full")],
        floats(B),
        floats(3),
    ),
    # Moving elements
    Case(
        "ops.reshape",
        lambda x: [ops.reshape(x, (-1, 5)), ops.reshape(x, [ops.shape(x)[0], -1])],
        CUBE,
        sample=True,
    ),
    Case("ops.reshape: a tensor", lambda x: ops.reshape(x, ops.convert_to_tensor([-1, 3])), CUBE),
    *each("ravel transpose flip fliplr flipud size ndim tril triu zeros_like ones_like array", CUBE),
    *each("empty_like", CUBE, by=lambda op, x: ops.zeros_like(op(x)), grad=False),
    Case("ops.transpose: axes", {"axes": [0, -1, 1]}, CUBE),
    Case("ops.swapaxes", {"axis1": 1, "axis2": -1}, CUBE),
    Case("ops.moveaxis", {"source": [0, 1], "destination": [-1, 0]}, CUBE),
    Case(
        "ops.expand_dims ops.squeeze",
        lambda x: [y := ops.expand_dims(x, (1, -1)), ops.squeeze(y), ops.squeeze(y, 1)],
        X,
    ),
    Case("ops.broadcast_to", lambda x, y: ops.broadcast_to(y, (2, *ops.shape(x))), X, ROW),
    Case("ops.rot90", {"k": 3, "axes": (1, 2)}, CUBE),
    Case("ops.roll", lambda x: [ops.roll(x, 2), ops.roll(x, -1, 0), ops.roll(x, (1, 2), (1, 2))], CUBE),
    Case(
        "ops.roll: by data",
        lambda x, i: [ops.roll(x, i, 1), ops.roll(x, i), ops.roll(x, (i, 1), (0, 1))],
        X,
        np.int32(-7),
    ),
    Case("ops.tile", lambda x, y: [ops.tile(x, [2, 1, 2]), ops.tile(y, (ops.shape(x)[0], 1))], X, ROW),
    Case(
        "ops.repeat", lambda x: [ops.repeat(x, 2), ops.repeat(x, 3, 0), ops.repeat(x, [1, 0, 2, 1, 3], 1)], X
    ),
    Case("ops.repeat: by the batch", lambda x, y: ops.repeat(y, ops.shape(x)[0], 0), X, floats(1, 3)),
    *each("diag diagflat", floats(B), options={"k": -1}),
    *each("diag tril triu", floats(4, 5), options={"k": 1}),
    *each("concatenate stack hstack vstack dstack column_stack", X, X, by=lambda op, x, y: op([x, y, x])),
    *each("concatenate stack", X, SIGNED, by=lambda op, x, y: op((x, y), axis=-1), remark="last axis"),
    Case("ops.append", lambda x, y: [ops.append(x, y), ops.append(x, y, 1)], X, floats(B, 2)),
    *each("split", floats(B, 6), by=lambda op, x: [op(x, 3, axis=1), op(x, [1, 4], axis=-1)]),
    Case("ops.array_split: uneven", lambda x: ops.array_split(x, 3, axis=1), X),
    *each("hsplit vsplit dsplit", floats(B, 3, 4), by=lambda op, x: op(x, [1, 2])),
    *(
        Case(f"ops.pad: {mode}", {"pad_width": [(0, 0), (2, 1), (0, 3)], "mode": mode}, CUBE)
        for mode in ("constant", "reflect", "symmetric")
    ),
    Case(
        "ops.pad: a value",
        lambda x, y: [ops.pad(x, ((1, 2), (0, 1)), constant_values=value) for value in (3, y)],
        X,
        floats(),
    ),
    Case(
        "ops.take",
        lambda x, i: [ops.take(x, i), ops.take(x, i, 0), ops.take(x, -1, 1)],
        floats(5, 3),
        ints(B, 2, low=-5),
        sample=True,
    ),
    Case(
        "ops.take_along_axis",
        lambda x, i: [ops.take_along_axis(x, i, -1), ops.take_along_axis(x, i[0, 0])],
        CUBE,
        ints(B, 1, 2, low=-5),
    ),
    Case(
        "ops.get_item",
        lambda x, i: [ops.get_item(x, (..., slice(1, None, 2))), x[:, i], x[-1, None]],
        X,
        np.int32([4, 0, 0]),
    ),
    Case("ops.view", {"dtype": "int32"}, X),
    Case("ops.view: another width", {"dtype": "uint8"}, X, runs="host"),
    Case(
        "ops.meshgrid", lambda x, y: [ops.meshgrid(x, y), ops.meshgrid(x, y, indexing="ij")], floats(B), ROW
    ),
    Case("ops.rearrange", lambda x: ops.rearrange(x, "b (h w) c -> b c w h", h=2), floats(B, 6, 2)),
    # New tensors
    *each("zeros ones empty", X, by=lambda op, x: [op(ops.shape(x)), op([2], "int8"), op(())]),
    Case(
        "ops.full ops.full_like",
        lambda x, y: [ops.full(ops.shape(x), y), ops.full((2,), 3), ops.full_like(x, 2.5, "int32")],
        X,
        ROW,
    ),
    *each("eye tri", X, by=lambda op, x: [op(ops.shape(x)[0]), op(3, 4, 1, "int32")]),
    Case("ops.identity", lambda x: ops.identity(ops.shape(x)[0]), X),
    Case(
        "ops.arange",
        lambda x: [
            ops.arange(ops.shape(x)[0]),
            ops.arange(1, ops.shape(x)[0], dtype="float32"),
            ops.arange(1, 0, -0.3),
            ops.arange(2, 9, 3, "uint8"),
        ],
        X,
    ),
    Case(
        "ops.linspace",
        lambda x, y: [
            ops.linspace(x, y, 4, axis=-1),
            ops.linspace(0, 1, 5, False, True),
            ops.linspace(-3, 9, 6, dtype="int32"),
            ops.linspace(2, 3, 1),
            ops.linspace(0, 1, ops.shape(x)[0]),
        ],
        X,
        ROW,
    ),
    *each(
        "logspace geomspace", floats(5, low=0.5), floats(5, low=0.5), options={"num": 4, "endpoint": False}
    ),
    *each("bartlett blackman hamming hanning", by=lambda op: [op(7), op(1)]),
    Case("ops.kaiser", lambda: ops.kaiser(7, 3.5)),
    Case("ops.vander", lambda x: [ops.vander(x, 3), ops.vander(x, 4, True)], floats(B)),
    # Searching and counting
    Case(
        "ops.searchsorted ops.digitize",
        lambda x, s: [ops.searchsorted(s, x), ops.searchsorted(s, x, "right"), ops.digitize(x, s)],
        ints(B, 5),
        np.int32([1, 2, 2, 4]),
    ),
    Case("ops.isin", lambda x, y: [ops.isin(x, y), ops.isin(x, y, invert=True)], ints(B, 5), ints(2)),
    Case("ops.argpartition", lambda x: ops.argpartition(x, 2)[:, 2], X),
    Case("ops.unravel_index", lambda x: ops.unravel_index(x, (2, 3, 4)), ints(B, high=24)),
    Case(
        "ops.bincount",
        lambda x, w: [ops.bincount(x[:, 0]), ops.bincount(x, minlength=7), ops.bincount(x, w, 5)],
        ints(B, 5),
        X,
    ),
    Case(
        "ops.histogram", lambda x: [ops.histogram(x, 4), ops.histogram(x, 3, (-1, 1))], floats(B), grad=False
    ),
    Case("ops.unique", {"return_index": True, "return_inverse": True, "return_counts": True}, ints(B, 2)),
    Case(
        "ops.unique: size",
        lambda x: [
            ops.unique(x, True, True, True, True, size=7),
            ops.unique(x, size=2),
            ops.unique(x, size=6, fill_value=-1),
        ],
        ints(B, 2),
    ),
    Case("ops.unique: rows", {"axis": 0, "return_counts": True}, ints(B, 2, high=2)),
]
