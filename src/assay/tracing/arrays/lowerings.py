"""Importing this fills the table of lowerings."""

from assay.tracing.arrays import (
    compositions,
    contractions,
    counting,
    creation,
    einsum,
    histogram,
    indexing,
    joining,
    reductions,
    searching,
    shapes,
    sorting,
    taking,
    ufunc_at,
    ufuncs,
)

__all__ = [
    "compositions",
    "contractions",
    "counting",
    "creation",
    "einsum",
    "histogram",
    "indexing",
    "joining",
    "reductions",
    "searching",
    "shapes",
    "sorting",
    "taking",
    "ufunc_at",
    "ufuncs",
]
