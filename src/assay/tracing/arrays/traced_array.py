"""The stand-in for an array or a NumPy scalar."""

from assay.tracing.arrays.state import Traced


class TracedArray(Traced):
    pass
