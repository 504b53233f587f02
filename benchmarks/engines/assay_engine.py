"""The program as it is written, under `assay.jit`."""

from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np

import assay
from benchmarks.engines import Call
from benchmarks.gradients import differentiated
from benchmarks.rows import Row


def program_of(row: Row) -> Callable[..., Any]:
    return differentiated(assay.grad, row.gradient_of) if row.gradient_of else row.program


def calls(row: Row, arguments: list[np.ndarray]) -> list[Call]:
    # Strict, so that NumPy's time is never reported as Assay's.
    return [Call("source", assay.jit(program_of(row), strict=True), arguments)]


def version() -> str:
    return f"{metadata.version('assay')} (llvmlite {metadata.version('llvmlite')})"
