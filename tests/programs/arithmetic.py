"""Random lines that compute: ufuncs, reductions and products. Each function adds to a `Draft`."""

import numpy as np

from .calls import DTYPES

_UNARY = """negative positive absolute fabs sign square sqrt cbrt reciprocal floor ceil trunc rint invert
    logical_not isnan isinf isfinite signbit conjugate deg2rad rad2deg exp exp2 expm1 log log2 log10 log1p
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh erf erfc expit exp tanh
    absolute"""
_BINARY = """add subtract multiply divide floor_divide remainder fmod power float_power maximum minimum fmax
    fmin copysign hypot arctan2 logaddexp logaddexp2 equal not_equal less less_equal greater greater_equal
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor left_shift right_shift maximum
    minimum"""
_OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%"},
    **{"power": "**", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"},
    **{"left_shift": "<<", "right_shift": ">>"},
}
_COMPARISONS = {
    **{"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="},
    **{"greater": ">", "greater_equal": ">="},
}
_PREFIXES = {"negative": "-{0}", "positive": "+{0}", "invert": "~{0}", "absolute": "abs({0})"}
_COMMON = ["add", "subtract", "multiply"]


def _ufunc(name):
    return f"special.{name}" if name in ("erf", "erfc", "expit") else f"np.{name}"


def binary_name(rng):
    return rng.choice(_COMMON if rng.random() < 0.45 else _BINARY.split())


def unary(draft):
    name = draft.rng.choice(_UNARY.split())
    formula = _PREFIXES.get(name) if draft.rng.random() < 0.6 else None
    draft.define("map", formula or _ufunc(name) + "({0})", draft.pick(), name=name)


def binary(draft, operands=None):
    rng = draft.rng
    name, operands = binary_name(rng), operands or rng.sample([draft.pick(), draft.operand()], 2)
    symbol = (_OPERATORS | _COMPARISONS).get(name)
    formula = f"{{0}} {symbol} {{1}}" if symbol and rng.random() < 0.8 else f"np.{name}({{0}}, {{1}})"
    return draft.define("map", formula, *operands, name=name)


def condition(draft):
    name, symbol = draft.rng.choice(list(_COMPARISONS.items()))
    return draft.define("map", f"{{0}} {symbol} {{1}}", draft.pick(), draft.operand(), name=name)


def select(draft):
    chooser = condition(draft) if draft.rng.random() < 0.6 else draft.pick()
    draft.define("map", "np.where({0}, {1}, {2})", chooser, draft.operand(), draft.operand(), name="where")


def other_map(draft):
    rng, x, y, z = draft.rng, draft.pick(), draft.operand(), draft.operand()
    part, power = rng.randrange(2), rng.choice(["2", "3", "4", "0.5", "-1", "-2", "0", "1", "1.5", "2.0"])
    name, formula, *operands = rng.choice(
        [
            ("clip", rng.choice(["np.clip({0}, {1}, {2})", "{0}.clip({1}, {2})"]), x, y, z),
            ("clip", rng.choice(["np.clip({0}, None, {1})", "{0}.clip({1})"]), x, y),
            ("round", rng.choice(["np.round({0})", "{0}.round(1)", "np.round({0}, 2)", "{0}.round(-1)"]), x),
            ("power", "{0} ** {1}", x, power),
            (("floor_divide", "remainder")[part], f"divmod({{0}}, {{1}})[{part}]", x, y),
            ("remainder", f"np.modf({{0}})[{part}]", x),
        ]
    )
    draft.define("map", formula, *operands, name=name)


def cast(draft):
    dtype = draft.rng.choice(DTYPES)
    forms = ["{0}.astype(%s)"] * 4 + ["{0}.astype(%s, copy=False)", "np.asarray({0}, %s)"]
    draft.define("move", "{0}", draft.pick(), text=draft.rng.choice(forms) % dtype)


def scalar_arithmetic(draft):
    rng, x = draft.rng, draft.pick(1)
    size = rng.choice([f"len({x})", f"{x}.size", f"{x}.shape[{draft.axis(x)}]"])
    left, right = rng.sample([draft.scalar(), rng.choice([size, draft.scalar()])], 2)
    binary(draft, [draft.pick(), draft.define("exact", f"{left} {rng.choice('+-*')} {right}")])


_REDUCTIONS = {
    **dict.fromkeys(["sum", "mean", "cumsum"], "sum"),
    **dict.fromkeys(["prod", "cumprod"], "product"),
    **dict.fromkeys(["min", "max", "any", "all"], "extreme"),
    **dict.fromkeys(["argmin", "argmax"], "search"),
    **dict.fromkeys(["var", "std", "norm"], "spread"),
}


def reduction(draft, x=None, keeps=False):
    rng, x = draft.rng, x or draft.pick(draft.rng.random() < 0.95)
    name, rank = rng.choice([*_REDUCTIONS, "sum", "sum", "sum", "max", "mean"]), draft.rank(x)
    axis = draft.axis(x) if rank and rng.random() < 0.8 else None
    if not name.startswith(("arg", "cum")) and rng.random() < 0.2:
        axis = tuple(rng.sample(range(rank), rng.randint(0, rank)))
    options = [] if axis is None else [f"axis={axis}"]
    if not name.startswith("cum") and (keeps or rng.random() < 0.3):
        options.append("keepdims=True")
    if name in ("var", "std") and rng.random() < 0.3:
        options.append("ddof=1")
    if name == "norm" and isinstance(axis, int) and rng.random() < 0.5:
        options.append(f"ord={rng.choice(['1', '2', 'np.inf', '-np.inf'])}")
    is_method = name != "norm" and rng.random() < 0.6

    def call(*options):
        function = "np.linalg.norm" if name == "norm" else f"np.{name}"
        return (
            f"{{0}}.{name}({', '.join(options)})"
            if is_method
            else f"{function}({', '.join(['{0}', *options])})"
        )

    text = None
    if name in ("sum", "cumsum", "prod", "mean") and rng.random() < 0.12:
        is_whole = draft.value(x).dtype.kind in "biu" and name != "mean"
        text = call(
            *options, f"dtype={rng.choice(['np.int8', 'np.uint16', 'np.int32']) if is_whole else 'float'}"
        )
    return draft.define(_REDUCTIONS[name], call(*options), x, text=text, name=name, axis=axis)


def normalise(draft):
    """A reduction that is broadcast back over its operand, as in softmax."""
    x = draft.pick(1)
    binary(draft, [x, reduction(draft, x, keeps=True)])


def contraction(draft):
    rng, x, y = draft.rng, draft.pick(1), draft.pick(1)
    if draft.rank(y) > 1 and rng.random() < 0.3:
        y = draft.define("move", "np.swapaxes({0}, -1, -2)", y)
    axes = f"({draft.axis(x)}, {draft.axis(y)})"
    forms = ["{0} @ {1}"] * 4 + [
        "np.matmul({0}, {1})",
        "np.dot({0}, {1})",
        "{0}.dot({1})",
        "np.inner({0}, {1})",
    ]
    forms += [f"np.tensordot({{0}}, {{1}}, {axes})"] * 2 + ["np.outer({0}, {1})", "np.vdot({0}, {1})"]
    draft.define("sum", rng.choice(forms), x, y, name="matmul")


def einsum(draft):
    rng = draft.rng
    operands = [draft.pick(1) for _ in range(rng.choice([1, 2, 2, 2, 3]))]
    # Axes of one size share a label, or else the sum would run over too many combinations.
    labels = {}
    terms = [
        "".join(labels.setdefault(size, "ijklmnopqrst"[len(labels)]) for size in np.shape(draft.value(x)))
        for x in operands
    ]
    if len(labels) > 3:
        operands, terms = operands[:1], terms[:1]
    used = sorted(set("".join(terms)))
    output = "".join(rng.sample(used, rng.randint(0, len(used))))
    subscripts = ",".join(terms) + (f"->{output}" if rng.random() < 0.85 else "")
    places = ", ".join(f"{{{number}}}" for number in range(len(operands)))
    draft.define("sum", f"np.einsum({subscripts!r}, {places})", *operands, name="matmul")


def augment(draft, target, index=None):
    """`target += x`, or `target[index] += x`."""
    rng = draft.rng
    name = rng.choice(_COMMON if rng.random() < 0.6 else list(_OPERATORS))
    symbol, place = _OPERATORS[name], target if index is None else f"{target}[{index}]"
    view = target if index is None else f"{target}[{index}, ...]"
    draft.update(
        f"{place} {symbol}= {{1}}", view, "map", f"{{0}} {symbol} {{1}}", view, draft.operand(), name=name
    )


def ufunc_into(draft):
    rng, target = draft.rng, draft.pick(kinds=np.ndarray)
    if rng.random() < 0.3:
        name, operands = rng.choice(_UNARY.split()), [draft.pick()]
    else:
        name, operands = binary_name(rng), rng.sample([draft.pick(), draft.operand()], 2)
    call = f"{_ufunc(name)}({', '.join(['{0}', '{1}'][: len(operands)])}"
    options, mask = f", out={target}", "True"
    if rng.random() < 0.2:
        options += ", casting='unsafe'"
    # SciPy's own ufuncs write out of bounds when they are given `where`.
    if rng.random() < 0.2 and call.startswith("np.") and name != "power":
        mask = condition(draft)
        options += f", where={mask}"
    draft.update(f"{call}{options})", target, "map", f"{call})", *operands, name=name, mask=mask)


def total_into(draft):
    rng, x, target = draft.rng, draft.pick(1), draft.pick(kinds=np.ndarray)
    name, axis = rng.choice(["sum", "max", "cumsum", "matmul", "matmul"]), draft.axis(x)
    operands = [x, draft.pick(1)] if name == "matmul" else [x]
    call = "np.matmul({0}, {1}" if name == "matmul" else f"np.{name}({{0}}, axis={axis}"
    # With another dtype or shape, `out` changes what NumPy computes.
    if draft.is_alike(f"{call})".format(*operands), target):
        rule = _REDUCTIONS.get(name, "sum")
        draft.update(f"{call}, out={target})", target, rule, f"{call})", *operands, name=name, axis=axis)
