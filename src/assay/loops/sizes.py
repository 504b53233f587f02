"""Symbolic sizes as loop IR."""

from __future__ import annotations

import operator
from collections.abc import Callable

from assay.ir.dtypes import F64, I64, DType
from assay.ir.size import Atom, Dim, Symbol, never_negative, ordered_terms
from assay.loops.builder import Builder
from assay.loops.code import Value


def emit_size(
    b: Builder,
    dim: Dim,
    value_of: Callable[[Symbol], Value],
    dtype: DType = I64,
    divide: Callable[[Value, Value], Value] = operator.floordiv,
) -> Value:
    """The symbols' values have that `dtype`. `divide` is for numerators that are never negative."""

    def atom(part: Atom) -> Value:
        if isinstance(part, Symbol):
            return value_of(part)
        numerator = emit_size(b, part.numerator, value_of, dtype, divide)
        # Only an empty array has a divisor of 0, and its result is never used.
        divisor = b.maximum(emit_size(b, part.divisor, value_of, dtype, divide), 1)
        if never_negative(part.numerator):
            return divide(numerator, divisor)
        return b.select(numerator < 0, numerator - (divisor - 1), numerator) // divisor

    total = b.constant(0, dtype)
    for monomial, factor in ordered_terms(dim):
        term = b.constant(factor, dtype)
        for part in monomial:
            term = term * atom(part)
        total = total + term
    return total


def emit_size_bound(b: Builder, dim: Dim, value_of: Callable[[Symbol], Value]) -> Value:
    """A float that is at least about as large as every step in computing `dim`, which may overflow."""
    total = b.constant(0, F64)
    for monomial, factor in ordered_terms(dim):
        term = b.constant(abs(factor), F64)
        for part in monomial:
            if isinstance(part, Symbol):
                term = term * value_of(part).to(F64)
            else:
                overflows = emit_size_bound(b, part.numerator, value_of) > 2.0**62
                exact = emit_size(b, part.numerator // part.divisor, value_of).to(F64)
                term = term * b.select(overflows, 2.0**63, abs(exact))
        total = total + term
    return total
