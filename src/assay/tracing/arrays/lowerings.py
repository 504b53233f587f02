"""Importing this fills the table of lowerings."""

from assay.tracing.arrays import contractions, creation, einsum, indexing, joining, reductions, shapes, ufuncs

__all__ = ["contractions", "creation", "einsum", "indexing", "joining", "reductions", "shapes", "ufuncs"]
