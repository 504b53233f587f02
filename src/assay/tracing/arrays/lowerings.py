"""Importing this fills the table of lowerings."""

from assay.tracing.arrays import (
    compositions,
    contractions,
    creation,
    einsum,
    indexing,
    joining,
    reductions,
    shapes,
    ufuncs,
)

__all__ = [
    "compositions",
    "contractions",
    "creation",
    "einsum",
    "indexing",
    "joining",
    "reductions",
    "shapes",
    "ufuncs",
]
