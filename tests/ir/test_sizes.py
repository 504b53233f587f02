"""Size algebra against Python's integers."""

import itertools
import operator
import random

import pytest

from assay.ir.size import Symbol, coefficient, divide_exactly, evaluate, never_negative, substitute, symbol

n, m = symbol("n"), symbol("m")
N, M = Symbol("n"), Symbol("m")


def random_expression(rng, leaves, depth):
    """A size, and the same expression as a function of plain integers."""
    if depth == 0 or rng.random() < 0.15:
        if rng.random() < 0.3:
            number = rng.randint(-4, 9)
            return number, lambda values: number
        leaf = rng.choice(leaves)
        return leaf.dim, lambda values: values[leaf]
    left, plain_left = random_expression(rng, leaves, depth - 1)
    op = rng.choice([operator.add, operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
    if op in (operator.floordiv, operator.mod):
        divisor = rng.choice([2, 3, 4, 6, n + 1, 2 * m + 2])
        return op(left, divisor), lambda values: op(plain_left(values), evaluate(divisor, values))
    right, plain_right = random_expression(rng, leaves, depth - 1)
    return op(left, right), lambda values: op(plain_left(values), plain_right(values))


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_keeps_values_and_proofs_are_true(seed):
    rng = random.Random(seed)
    i, j = Symbol("i", 3), Symbol("j", n - 1)
    proven = 0
    for _ in range(150):
        size, plain = random_expression(rng, [N, M, i, j], 3)
        is_proven = never_negative(size, [j])
        proven += is_proven
        for a, b, c in itertools.product(range(6), range(3), range(3)):
            for d in range(a - 1):
                values = {N: a, M: b, i: c, j: d}
                assert evaluate(size, values) == plain(values) == substitute(size, values), size
                assert not is_proven or plain(values) >= 0, size
    assert proven > 30


def test_equal_polynomials_are_equal():
    assert (n + 1) * (n - 1) == n * n - 1
    assert hash(n * m + 2) == hash(2 + m * n)
    assert n - n == 0 and isinstance(n - n + 3, int)


def test_an_index_that_is_split_and_joined_comes_back():
    row, column = Symbol("row", m), Symbol("column", n - 1)
    flat = row.dim * (n - 1) + column.dim
    assert (flat // (n - 1), flat % (n - 1)) == (row.dim, column.dim)
    assert flat // 7 * 7 + flat % 7 == flat


def test_coefficients_and_exact_division():
    i = Symbol("i", 9)
    assert coefficient(i.dim * n * 2 + i.dim + m, i) == 2 * n + 1
    assert coefficient(i.dim // 2, i) is None
    assert divide_exactly(n * m - m, n - 1) == m
    assert divide_exactly(n * m + 1, n) is None
