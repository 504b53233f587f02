"""Branches, loops, maps, slices and gradients."""

import keras
import numpy as np
from keras import ops
from keras_sweep import B, Case, bools, floats, ints


@ops.custom_gradient
def clipped_gradient(x, scale):
    def backward(upstream):
        return ops.clip(upstream, -1, 1) * scale, ops.sum(upstream * x, axis=0)

    return x * scale, backward


@ops.custom_gradient
def two_results(x):
    return (x + 1, ops.sum(x)), lambda upstream: 2 * upstream[0] + 3 * upstream[1]


def linear_recurrence(left, right):
    return left[0] * right[0], right[0] * left[1] + right[1]


def fill_rows(x):
    def body(i, rows):
        row = ops.slice(x, [0, i], [ops.shape(x)[0], 1])
        return ops.slice_update(rows, [0, 2 - i], ops.sin(row))

    return ops.fori_loop(0, 3, body, ops.zeros_like(x))


def halve(x, limit=None):
    return ops.while_loop(lambda _, y: ops.max(y) > 0.3, lambda n, y: (n + 1, y / 2), (0, x), limit)


PLACES = np.array([[0, 1], [2, 3], [0, 1], [-1, 0]], np.int32)

CASES = [
    Case("ops.cond", lambda x: ops.cond(x[0, 0] > 0, lambda: x * x, lambda: ops.sin(x)), floats(B, 3)),
    Case(
        "ops.cond: nests, numbers and None",
        lambda x, flag: ops.cond(flag[0], lambda: ({"a": x}, 1.0, None), lambda: ({"a": -x}, x[0, 0], None)),
        floats(B, 3),
        bools(2),
        sample=True,
    ),
    Case("ops.cond: a Python bool", lambda x: ops.cond(False, lambda: (x, 1), lambda: (-x, 2)), floats(B)),
    Case(
        "ops.switch",
        lambda x, at: [ops.switch(at[n], [ops.sin, ops.cos, ops.square], x) for n in range(4)],
        floats(B, 3),
        np.array([-1, 1, 2, 7], np.int32),
    ),
    Case("ops.while_loop", halve, floats(B, 3), grad=False, sample=True),
    Case("ops.while_loop: maximum_iterations", lambda x: halve(x, 2), floats(B, 3), grad=False),
    Case(
        "ops.while_loop: one variable, which starts as a number",
        lambda x: ops.while_loop(lambda total: total < 5, lambda total: total + x[0], 0),
        floats(B, low=0.5),
        grad=False,
    ),
    Case("ops.fori_loop", fill_rows, floats(B, 3), sample=True),
    Case("ops.fori_loop: no turn", lambda x: ops.fori_loop(3, 1, lambda _, y: y * 2, x), floats(B)),
    Case(
        "ops.fori_loop: over the batch",
        lambda x: ops.fori_loop(1, ops.shape(x)[0], lambda i, total: total * 0.5 + x[i] * i, x[0]),
        floats(B, 3),
    ),
    Case(
        "ops.fori_loop: bounds from data",
        lambda x, n: ops.fori_loop(n[0] - 2, n[0], lambda i, y: y * i, x),
        floats(B),
        ints(1, low=3),
        grad=False,
    ),
    Case("ops.scan", lambda x: ops.scan(lambda c, row: (ops.tanh(c + row), c * row), x[0], x), floats(B, 3)),
    Case(
        "ops.scan: nests, in reverse",
        lambda x, n: ops.scan(
            lambda c, row: ((c[0] + row["x"][0], c[1] + row["n"]), [c[0], None]),
            (0.0, 0),
            {"x": x, "n": n},
            reverse=True,
            unroll=2,
        ),
        floats(B, 3),
        ints(B),
        sample=True,
    ),
    Case("ops.scan: length", lambda x: ops.scan(lambda c, _: (c * 0.5, c), x, length=3), floats(B, 2)),
    Case("ops.scan: no rows", lambda x: ops.scan(lambda c, row: (c, c + row), x, x[:0]), floats(2)),
    Case(
        "ops.map",
        lambda x, y: ops.map(lambda row: (row[0] * row[1], row[1]), (x, y)),
        floats(B, 3),
        floats(B),
    ),
    Case(
        "ops.vectorized_map",
        lambda x, at, w: ops.vectorized_map(lambda row: ops.slice(row[0], [row[1]], [2]) @ w, [x, at]),
        floats(B, 6),
        ints(B),
        floats(2, 3),
        sample=True,
    ),
    Case(
        "ops.vectorized_map: a branch",
        lambda x: ops.vectorized_map(lambda y: ops.cond(y > 0, lambda: y * y, lambda: -y), x),
        floats(B),
    ),
    Case("ops.associative_scan", lambda x: ops.associative_scan(ops.add, x), floats(B, 3)),
    Case(
        "ops.associative_scan: a pair, in reverse",
        lambda a, b: ops.associative_scan(linear_recurrence, (a, b), reverse=True, axis=1),
        floats(B, 7),
        floats(B, 7),
        sample=True,
    ),
    Case("ops.associative_scan: matrices", lambda x: ops.associative_scan(ops.matmul, x), floats(B, 2, 2)),
    Case("ops.associative_scan: one element", lambda x: ops.associative_scan(ops.add, x), ints(1, 2)),
    Case("ops.scatter", lambda at, x: ops.scatter(at, x, (5, 3)), ints(B, 1), floats(B, 3), sample=True),
    Case("ops.scatter: three axes", lambda at, x: ops.scatter(at, x, (5, 5)), ints(B, 2, 2), ints(B, 2)),
    Case("ops.scatter_update", lambda x, y: ops.scatter_update(x, [[2], [0]], y), floats(B, 4), floats(2, 4)),
    *(
        Case(
            f"ops.scatter_update: {reduction}",
            lambda x, y, reduction=reduction: ops.scatter_update(x, PLACES, y, reduction),
            floats(B, 4),
            floats(4),
            grad=reduction != "mul",  # JAX has none
        )
        for reduction in ("add", "max", "min", "mul")
    ),
    Case("ops.slice", lambda x: ops.slice(x, [1, -3], [-1, 2]), floats(B, 5)),
    Case("ops.slice: from data", lambda x, at: ops.slice(x, at, (2, 2)), floats(B, 5), ints(2, high=3)),
    Case("ops.slice: from the end", lambda x, at: ops.slice(x, at, [2]), floats(B), ints(1, low=-4, high=-1)),
    Case("ops.slice_update", lambda x, y: ops.slice_update(x, [0, 1], y), floats(B, 5), floats(B, 2)),
    Case(
        "ops.slice_update: from data",
        ops.slice_update,
        floats(B, 5),
        ints(2, high=3),
        floats(2, 3),
        sample=True,
    ),
    Case("ops.unstack", {"axis": 1}, floats(B, 3)),
    Case("ops.unstack: scalars", {"num": 2}, ints(2)),
    Case("ops.custom_gradient", clipped_gradient, floats(B, 3), floats(3), sample=True),
    Case("ops.custom_gradient: two results", two_results, floats(B, 3)),
    Case("remat", lambda x: keras.remat(ops.tanh)(x), floats(B, 3)),
    Case(
        "ops.jvp", lambda x, y: ops.jvp(lambda a: ops.sin(a) * a[0], (x,), (y,)), floats(B, 3), floats(B, 3)
    ),
    Case(
        "ops.jvp: has_aux",
        lambda x, y: ops.jvp(lambda a, b: ([a @ b, ops.sum(a)], -b), (x, y), (x * x, y + 1), has_aux=True),
        floats(B, 3),
        floats(3),
    ),
    Case("ops.grad", ops.grad(lambda x, y: ops.sin(x) * y, (0, 1)), floats(B, 3), floats(3)),
    Case("ops.stop_gradient", lambda x: ops.stop_gradient(x) * x, floats(B, 3)),
    Case("ops.cast", lambda x: [ops.cast(x, name) for name in ("int32", "bool", "float16")], floats(B, 3)),
    Case(
        "ops.saturate_cast",
        lambda x: [ops.saturate_cast(x * 200, name) for name in ("int8", "uint8")],
        floats(B),
    ),
    Case(
        "ops.convert_to_tensor ops.shape ops.dtype ops.is_tensor",
        lambda x: [ops.convert_to_tensor(ops.shape(x), ops.dtype(x)), ops.is_tensor(x), ops.is_tensor([1])],
        floats(B, 3),
    ),
    Case("ops.convert_to_numpy", lambda x: ops.convert_to_numpy(x), floats(3), grad=False, runs="eager"),
]
