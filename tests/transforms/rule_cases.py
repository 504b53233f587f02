"""A small graph for each op, in the text form."""

import textwrap

import numpy as np

from assay.ir.text import parse_graph


def graph(inputs, body, **functions):
    return parse_graph(f"def main({inputs}):\n{textwrap.indent(textwrap.dedent(body), '    ')}", functions)


def single(inputs, call):
    return graph(inputs, f"result = {call}\nreturn result")


DRAW = (
    "r = host_call(function=python('draw'), title='numpy.random.random', results=(f64[()],), effect=True)\n"
)

BRANCHES = """
def yes(x: f64[3, 2], w: f64[2, 2], s: f64):
    p = matmul(x, w)
    t = elementwise(p, function='tanh')
    return t, s
def no(x: f64[3, 2], w: f64[2, 2], s: f64):
    e = elementwise(x, s, function='multiply')
    f = elementwise(s, function='sin')
    return e, f
"""

RECURRENT = """
def body(h: f64[1, 2], c: f64, x: f64[1, 2], w: f64[2, 2], k: f64):
    v = elementwise(w, function='sin')
    p = matmul(h, v)
    q = elementwise(p, x, function='add')
    t = elementwise(q, function='tanh')
    s = reduce(h, kind='max', axes=(0, 1))
    d = elementwise(c, s, k, function='multiply_add')
    return t, d, t, s
a, b, y, z = loop(h, c, xs, w, k, body=body, length={length}, carried=2, scanned=1, reverse={reverse})
return a, b, y, z
"""

UNTIL_LARGE = """
def test(x: f64[2], k: f64):
    s = reduce(x, kind='sum', axes=(0,))
    limit = constant(value=f64(1.5))
    more = elementwise(s, limit, function='less')
    return more
def body(x: f64[2], k: f64):
    e = elementwise(k, function='exp')
    c = elementwise(x, function='expit')
    y = elementwise(c, e, x, function='multiply_add')
    return y
"""

POSITIVE_PART = """
zero = constant(value=f64(0))
mask = elementwise(x, zero, function='greater')
ones = convert(mask, dtype=i64)
count = reduce(ones, kind='sum', axes=(0,))
define_size(count, symbol='kept')
places = nonzero(mask, count=kept)
part = gather(x, places)
logs = elementwise(part, function='log')
waves = elementwise(logs, function='sin')
total = reduce(waves, kind='sum', axes=(0,))
"""


def region(name, inputs, body):
    return f"def {name}({inputs}):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"


def _recurrent(length, reverse):
    inputs = f"h: f64[1, 2], c: f64, xs: f64[{length}, 1, 2], w: f64[2, 2], k: f64"
    return graph(inputs, RECURRENT.format(length=length, reverse=reverse))


CASES = {
    "reshape": single("x: f64[n, 6]", "reshape(x, shape=(2, n, 3))"),
    "transpose": single("x: f64[2, n, 3]", "transpose(x, axes=(1, 2, 0))"),
    "broadcast": single("x: f64[n, 1, 1]", "broadcast(x, shape=(2, n, 1, m))"),
    "broadcast to nothing": single("x: f64[1]", "broadcast(x, shape=(zero,))"),
    "slice": single("x: f64[n, 7]", "slice(x, starts=(n - 1, 1), shape=(n - 1, 3), steps=(-1, 2))"),
    "update": single("x: f64[n, 7], y: f64[2, 3]", "update(x, y, starts=(1, 6), steps=(1, -2))"),
    "conv": single(
        "x: f64[m, n, 4, 2], w: f64[2, 3, 2, 3]",
        "conv(x, w, shape=(n // 2, 4), strides=(2, 1), dilations=(1, 1), before=(0, 1), groups=1)",
    ),
    "conv in groups": single(
        "x: f64[2, n + 3, 4], w: f64[m, 2, 6]",
        "conv(x, w, shape=(n,), strides=(3,), dilations=(2,), before=(m - 2,), groups=2)",
    ),
    "diagonal": single("x: f64[n, n]", "restride(x, shape=(n,), sums=((0,), (0,)))"),
    "windows": single("x: f64[2, n]", "restride(x, shape=(2, n - 1, 2), sums=((0,), (1, 2)))"),
    "concatenate": single("x: f64[2, n], y: f64[2, 0], z: f64[2, 3]", "concatenate(x, y, z, x, axis=1)"),
    "matmul": single("x: f64[n, 2], y: f64[2, 5]", "matmul(x, y)"),
    "stacked matmul": single("x: f64[2, n, m], y: f64[2, m, 1]", "matmul(x, y)"),
    "convert": single("x: f64[3]", "convert(x, dtype=f64)"),
    "bitcast": single("x: f64[3]", "bitcast(x, dtype=i64)"),
    "scalar operand": single("x: f64[n, 2], s: f64", "elementwise(x, s, function='multiply')"),
    "where": single("c: bool[n], x: f64[n], s: f64", "elementwise(c, x, s, function='where')"),
    "where of one flag": single("c: bool, x: f64[n], y: f64[n]", "elementwise(c, x, y, function='where')"),
    "guarded product": single("x: f64[3], y: f64[3]", "guarded(x, y, function='multiply')"),
    "guarded quotient": single("x: f64[3], y: f64", "guarded(x, y, function='divide')"),
    **{
        f"{kind} over {axes}": single("x: f64[n, 2, 3]", f"reduce(x, kind={kind!r}, axes={axes})")
        for kind in ("sum", "prod", "max", "min")
        for axes in ((1,), (0, 2), (0, 1, 2))
    },
    "prod of nothing": single("x: f64[2, zero]", "reduce(x, kind='prod', axes=(1,))"),
    "argmax": single("x: f64[n, 3]", "reduce(x, kind='argmax', axes=(1,))"),
    **{
        f"cum{kind} of {shape}": single(f"x: f64[{shape}]", f"scan(x, kind={kind!r}, axis=1)")
        for kind in ("sum", "prod", "max", "min")
        for shape in ("2, n, 3", "2, zero")
    },
    "gather rows": single("x: f64[n, 2], i: i64[2, 5]", "gather(x, i)"),
    "gather elements": single("x: f64[3, n], i: i64[9], j: i64[9]", "gather(x, i, j)"),
    "gather one row": single("x: f64[n, 2], i: i64", "gather(x, i)"),
    **{
        f"scatter {kind} {name}": single(inputs, f"scatter(x, u, {indices}, kind={kind!r})")
        for kind in ("sum", "prod", "max", "min", "set")
        for name, inputs, indices in (
            ("rows", "x: f64[m, 2], u: f64[2, 6, 2], i: i64[2, 6]", "i"),
            ("elements", "x: f64[3, n], u: f64[30], i: i64[30], j: i64[30]", "i, j"),
            ("one row", "x: f64[n, 2], u: f64[2], i: i64", "i"),
            ("into nothing", "x: f64[zero], u: f64[2], i: i64[2]", "i"),
        )
    },
    "search": single("t: f64[5], x: f64[2, n]", "search_sorted(t, x, side='left')"),
    "search rows": single("t: f64[2, 5], x: f64[2, n]", "search_sorted(t, x, side='right')"),
    "sort": single("x: f64[2, n]", "sort(x)"),
    "argsort": single("x: f64[2, n]", "argsort(x)"),
    "top k": single("x: f64[2, n]", "top_k(x, count=2)"),
    "nonzero": single("x: bool[2, n]", "nonzero(x, count=2)"),
    "overlapping reads": graph(
        "x: f64[6], i: i64[4]",
        """
        a = slice(x, starts=(0,), shape=(4,), steps=(1,))
        b = slice(x, starts=(5,), shape=(4,), steps=(-1,))
        c = gather(x, i)
        d = elementwise(a, b, c, function='multiply_add')
        return d, x, d
        """,
    ),
    "reads through views": graph(
        "x: f64[2, 3, 2], i: i64[4]",
        """
        turned = transpose(x, axes=(1, 2, 0))
        rows = reshape(turned, shape=(6, 2))
        a = gather(rows, i)
        b = slice(turned, starts=(1, 0, 0), shape=(1, 2, 1), steps=(1, 1, 1))
        c = elementwise(x, function='sin')
        return a, b, c
        """,
    ),
    "window from data": graph(
        "x: f64[9, 2], y: f64[2, 2], i: i64",
        """
        start = elementwise(i, function='absolute')
        define_size(start, symbol='at')
        part = slice(x, starts=(at + 2, 0), shape=(2, 2), steps=(-2, 1))
        product = elementwise(part, y, function='multiply')
        z = update(x, product, starts=(at // 2, 1), steps=(3, -1))
        number = size_value(size=at * n + 1)
        range = iota(length=n)
        return z, number, range
        """,
    ),
    "size from data": graph("x: f64[5]", POSITIVE_PART + "return total"),
    "cond": graph(
        "p: bool, x: f64[3, 2], w: f64[2, 2], s: f64",
        BRANCHES + "y, z = cond(p, x, w, s, if_true=yes, if_false=no)\nreturn y, z",
    ),
    "cond in a loop": graph(
        "x: f64[3, 2], s: f64, ps: bool[n], w: f64[2, 2]",
        region(
            "body",
            "x: f64[3, 2], s: f64, p: bool, w: f64[2, 2]",
            BRANCHES + "y, z = cond(p, x, w, s, if_true=yes, if_false=no)\nreturn y, z",
        )
        + "y, z = loop(x, s, ps, w, body=body, length=n, carried=2, scanned=1)\nreturn y, z",
    ),
    "size from data in a branch": graph(
        "p: bool, x: f64[5]",
        region("yes", "x: f64[5]", POSITIVE_PART + "return total")
        + region("no", "x: f64[5]", POSITIVE_PART + "y = elementwise(total, function='cos')\nreturn y")
        + "y = cond(p, x, if_true=yes, if_false=no)\nreturn y",
    ),
    "size from data in a loop": graph(
        "x: f64[5]",
        region("body", "x: f64[5]", POSITIVE_PART + "y = elementwise(x, total, function='add')\nreturn y")
        + "y = loop(x, body=body, length=2, carried=1, scanned=0)\nreturn y",
    ),
    "loop": _recurrent("n", False),
    "reversed loop": _recurrent(3, True),
    "loop of no turns": _recurrent("zero", False),
    "state that changes places": graph(
        "a: f64, b: f64, c: f64",
        """
        def body(a: f64, b: f64, c: f64):
            d = elementwise(a, function='sin')
            return b, c, d
        x, y, z = loop(a, b, c, body=body, length=5, carried=3, scanned=0)
        return x
        """,
    ),
    "lookups in a loop": graph(
        "s: f64[2], i: i64[6], table: f64[n, 2]",
        """
        def body(s: f64[2], i: i64, table: f64[n, 2]):
            row = gather(table, i)
            t = elementwise(s, row, row, function='multiply_add')
            return t
        y = loop(s, i, table, body=body, length=6, carried=1, scanned=1)
        return y
        """,
    ),
    "while": graph("x: f64[2], k: f64", UNTIL_LARGE + "y = while_loop(x, k, test=test, body=body)\nreturn y"),
    "while in a loop": graph(
        "xs: f64[m, 2], k: f64",
        region(
            "outer", "x: f64[2], k: f64", UNTIL_LARGE + "y = while_loop(x, k, test=test, body=body)\nreturn y"
        )
        + "y = loop(xs, k, body=outer, length=m, carried=0, scanned=1)\nreturn y",
    ),
    "custom gradient": graph(
        "x: f64[3], s: f64",
        """
        def forward(x: f64[3], s: f64):
            p = elementwise(x, s, function='multiply')
            y = elementwise(p, function='sin')
            c = elementwise(p, function='cos')
            return y, c, x, s
        def backward(c: f64[3], x: f64[3], s: f64, g: f64[3]):
            h = elementwise(g, c, function='multiply')
            dx = elementwise(h, s, function='multiply')
            parts = elementwise(h, x, function='multiply')
            ds = reduce(parts, kind='sum', axes=(0,))
            return dx, ds
        y, r1, r2, r3 = custom_gradient(x, s, forward=forward, backward=backward, results=1)
        z = elementwise(y, y, function='multiply')
        return z
        """,
    ),
    "custom gradient of a host call": graph(
        "x: f64[3]",
        """
        def forward(x: f64[3]):
            y = host_call(x, function=python('exp'), title='exp', results=(f64[3],))
            return y, y
        def backward(y: f64[3], g: f64[3]):
            dx = elementwise(g, y, function='multiply')
            return dx
        y, residual = custom_gradient(x, forward=forward, backward=backward, results=1)
        return y
        """,
        exp=lambda x: [np.exp(x)],
    ),
    "custom gradient with a size from data": graph(
        "x: f64[5]",
        region("forward", "x: f64[5]", POSITIVE_PART + "return total, places, part, logs")
        + region(
            "backward",
            "places: i64[kept], part: f64[kept], logs: f64[kept], g: f64",
            """
            c = elementwise(logs, function='cos')
            h = elementwise(c, g, function='multiply')
            q = elementwise(h, part, function='divide')
            zeros = constant(value=f64([0, 0, 0, 0, 0]))
            dx = scatter(zeros, q, places, kind='sum')
            return dx
            """,
        )
        + "y, a, b, c = custom_gradient(x, forward=forward, backward=backward, results=1)\nreturn y",
    ),
}
