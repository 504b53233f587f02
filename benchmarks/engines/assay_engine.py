"""The program as it is written, under `assay.jit`."""

from importlib import metadata

import numpy as np

import assay
from benchmarks.engines import Call
from benchmarks.rows import Row


def calls(row: Row, arguments: list[np.ndarray]) -> list[Call]:
    # Strict, so that NumPy's time is never reported as Assay's.
    return [Call("source", assay.jit(row.program, strict=True), arguments)]


def version() -> str:
    return f"{metadata.version('assay')} (llvmlite {metadata.version('llvmlite')})"
