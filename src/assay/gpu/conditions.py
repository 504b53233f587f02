"""Tests that cost nothing where their outcome is known when the code is written."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from assay.ir.dtypes import BOOL
from assay.loops.builder import Builder
from assay.loops.code import Value


def both(a: Value, b: Value) -> Value:
    if a.constant is not None or b.constant is not None:
        return b if a.constant or b.constant is False else a
    return a & b


def all_of(b: Builder, tests: Iterable[Value]) -> Value:
    open_tests = [test for test in dict.fromkeys(tests) if test.constant is not True]
    return functools.reduce(operator.and_, open_tests) if open_tests else b.constant(True, BOOL)


def only_if(condition: Value) -> AbstractContextManager[None]:
    return nullcontext() if condition.constant else condition.builder.when(condition)
