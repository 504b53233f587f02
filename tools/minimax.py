"""Fits polynomials whose coefficients are floats, for the least weighted maximum error."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from mpmath import mp

mp.prec = 200
Curve = Callable[[Any], Any]


def rounded(number: Any, bits: int) -> float:
    """The nearest float32 or float64."""
    with mp.workprec(24 if bits == 32 else 53):
        return float(+number)


def fit(curve: Curve, weight: Curve, low: Any, high: Any, terms: int, bits: int) -> tuple[list[float], float]:
    """Coefficients, the constant first, and the worst weighted error in units of roundoff.

    They are rounded one at a time, lowest degree first, and the others refitted to make up for it.
    """
    count = 12 * terms + 20
    low, high = mp.mpf(low), mp.mpf(high)
    points = [low + (high - low) * (1 + mp.cospi(mp.mpf(2 * i + 1) / (2 * count))) / 2 for i in range(count)]
    weights = [abs(weight(x)) for x in points]
    errors = [w * curve(x) for x, w in zip(points, weights, strict=True)]
    columns = [[w * x**degree for x, w in zip(points, weights, strict=True)] for degree in range(terms)]
    basis, lengths = _orthonormal(columns[::-1])
    coefficients = []
    for column in columns:
        coefficients.append(rounded(_best_last_coordinate(basis, errors) / lengths.pop(), bits))
        errors = _minus(errors, coefficients[-1], column)
        basis.pop()
    return coefficients, float(max(map(abs, errors)) * 2 ** (24 if bits == 32 else 53))


def _minus(vector: list[Any], factor: Any, other: list[Any]) -> list[Any]:
    return [a - factor * b for a, b in zip(vector, other, strict=True)]


def _orthonormal(columns: list[list[Any]]) -> tuple[list[list[Any]], list[Any]]:
    """Gram and Schmidt's basis, and the length of what each column adds to those before it."""
    basis: list[list[Any]] = []
    lengths = []
    for column in columns:
        for unit in basis:
            column = _minus(column, mp.fdot(column, unit), unit)
        lengths.append(mp.sqrt(mp.fdot(column, column)))
        basis.append([a / lengths[-1] for a in column])
    return basis, lengths


def _best_last_coordinate(basis: list[list[Any]], target: list[Any]) -> Any:
    """Least squares at full precision leaves so little that Lawson's reweighting can finish in float64."""
    for unit in basis:
        coordinate = mp.fdot(target, unit)
        target = _minus(target, coordinate, unit)
    matrix, rest = np.array(basis, float).T, np.array(target, float)
    emphasis = np.ones(len(rest))
    for _ in range(100):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(matrix * root[:, None], rest * root)[0]
        emphasis *= np.abs(rest - matrix @ solution) + 1e-300
        emphasis /= emphasis.max()
    return coordinate + solution[-1]
