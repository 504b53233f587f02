"""Random lines that index by data, scatter, sort, branch and loop. Each function adds to a `Draft`."""

import numpy as np

from .arithmetic import condition


def _positions(draft, length):
    """A variable of integers from 0 up to `length`, which often follow from floats."""
    rng, x = draft.rng, draft.pick(draft.rng.random() < 0.9)
    forms = ["({0} * 3).astype(np.int64)", "np.floor({0}).astype(np.int32)", "({0} > 0.5) * 1"]
    if draft.rank(x):
        forms += [
            "np.argsort({0}, kind='stable')",
            f"{{0}}.argmax({draft.axis(x)})",
            "np.arange(len({0})) * 5",
        ]
    form = rng.choice(forms)
    # A cast of a NaN, say, is unspecified.
    rule = "opaque" if "astype" in form and draft.value(x).dtype.kind in "fV" else "picked"
    return draft.define(rule, f"({form}) % {length}", x)


def _key(draft, x):
    """An index with arrays in it, and its operands, which are numbered from 1."""
    rng, axis = draft.rng, draft.rng.randrange(draft.rank(x))
    before = "".join(rng.choices([":, ", ":, ", "1:, ", "::-1, ", "0, "], k=axis))
    first = _positions(draft, f"{x}.shape[{axis}]")
    if axis + 1 < draft.rank(x) and rng.random() < 0.4:
        last = f"{rng.choice(['', '..., '])}{{2}}"
        return f"{before}{{1}}, {last}", [
            first,
            _positions(draft, f"{x}.shape[{-1 if '...' in last else axis + 1}]"),
        ]
    return before + rng.choice(["{1}", "{1}", "{1}", "-1 - {1}"]), [first]


def gathered(draft):
    x, choice = draft.pick(1, np.ndarray), draft.rng.random()
    if choice < 0.7:
        key, operands = _key(draft, x)
        draft.define("picked", f"{{0}}[{key}]", x, *operands)
    else:
        axis, function = draft.axis(x), "take" if choice < 0.85 else "take_along_axis"
        draft.define(
            "picked", f"np.{function}({{0}}, {{1}}, {axis})", x, _positions(draft, f"{x}.shape[{axis}]")
        )


def _mask(draft, x):
    if draft.rng.random() < 0.5:
        return condition(draft)
    return draft.define("opaque", draft.rng.choice(["{0} > {0}.mean()", "{0} * 3 >= {0} + {0} + {0}"]), x)


def masked(draft):
    x = draft.pick(1, np.ndarray)
    forms = ["{0}[{1}]"] * 3 + ["np.nonzero({1})[-1]", "np.flatnonzero({1})", "{0}[..., {1}]"]
    draft.define("sized", draft.rng.choice(forms), x, _mask(draft, x))


def scattered(draft):
    rng, x, choice = draft.rng, draft.pick(1, np.ndarray), draft.rng.random()
    if choice < 0.25:
        text = rng.choice(["{0}[{1}] = {2}", "{0}[{1}] += {2}"])
        return draft.update(text, x, "picked", "{0}", x, _mask(draft, x), draft.scalar())
    key, operands = _key(draft, x)
    values = draft.scalar()
    if rng.random() < 0.7:
        values = draft.define(
            "picked", f"{{0}}[{key}][..., ::-1].copy()", rng.choice([x, draft.pick(1)]), *operands
        )
    last = f"{{{len(operands) + 1}}}"
    name = rng.choice(["add", "add", "add", "multiply", "maximum", "minimum", "=", "=", "+="])
    text = f"{{0}}[{key}] {name} {last}" if "=" in name else f"np.{name}.at({{0}}, np.s_[{key}], {last})"
    return draft.update(text, x, "picked" if "=" in name else "opaque", "{0}", x, *operands, values)


def counted(draft):
    rng, x = draft.rng, draft.pick(1)
    if rng.random() < 0.3:
        bins = rng.choice(["7", "5, (-2, 2)", "np.linspace(0, 2, 9)"])
        return draft.define("opaque", f"np.histogram({{0}}, {bins})[{rng.choice('0001')}]", x, name="inexact")
    bins = draft.define("move", "{0}.ravel()", _positions(draft, rng.choice([3, 40])))
    if rng.random() < 0.5:
        return draft.define("sized", f"np.bincount({{0}}, minlength={rng.choice([0, 40])})", bins)
    return draft.define("opaque", "np.bincount({0}, {1}.ravel(), 40)", bins, x)


def ordered(draft):
    rng, x = draft.rng, draft.pick(1)
    axis, side = draft.axis(x), rng.choice(["left", "right"])
    rule, form = rng.choice(
        [
            ("picked", f"np.sort({{0}}, {axis})"),
            ("picked", f"np.argsort({{0}}, {axis}, kind='stable')"),
            ("picked", f"np.searchsorted(np.sort({{0}}.ravel()), {{1}}, {side!r})"),
            ("picked", "np.digitize({0}, np.array([-1.0, 0.0, 1.0, 1.5]))"),
            ("picked", "assay.nn.top_k({0}, 1)[1]"),
            ("sized", "np.unique({0})"),
        ]
    )
    draft.define(rule, form, x, *[draft.pick()] * ("{1}" in form))


_STEPS = [
    "c + r",
    "c * r + 1",
    "np.tanh(c * 3 - r)",
    "np.maximum(c, r) - c * 0.25",
    "np.where(c > r, c - r, c + 1)",
    "c / (1 + r * r) + c.sum()",
    "3.9 * c - 3.9 * c * c + r * 0",
    "assay.cond(r.sum() > c.sum(), lambda: c + r, lambda: c - r)",
]


def looped(draft):
    rng, x = draft.rng, draft.pick(1, np.ndarray)
    step = f"({rng.choice(_STEPS)}).astype(c.dtype)"
    rows = f"{{0}}[:{rng.choice([12, 150])}], reverse={rng.random() < 0.3}"
    forms = [
        f"assay.scan(lambda c, r: ({step}, c * 2), {{0}}[0].copy(), {rows})[{rng.randrange(2)}]",
        f"assay.scan(lambda c, r: ({step}, c * 2), {{0}}[0].copy(), {rows})[{rng.randrange(2)}]",
        "assay.while_loop(lambda s: (s[0] < 20) & (abs(s[1]).sum() > 1), "
        "lambda s: (s[0] + 1, (s[1] * 0.3).astype(s[1].dtype)), (0, {0}))"
        f"[{rng.randrange(2)}] + np.int8(0)",
        "assay.cond(({0} - {0}.mean()).sum() > 0, lambda: {0} * 2, lambda: {0} - 1)",
    ]
    draft.define("opaque", rng.choice(forms), x, name="inexact" if draft.value(x).dtype.kind in "fV" else "")
