"""Assay compiles NumPy functions into fused, vectorised, multi-threaded machine code.

The names in `__all__` are the public interface. Everything else is internal.
"""

from assay.counters import stats
from assay.errors import AssayError, AssayWarning
from assay.tracing.arrays import constant
from assay.tracing.explain import explain
from assay.tracing.jit import jit

__version__ = "0.1.0"

__all__ = ["AssayError", "AssayWarning", "__version__", "constant", "explain", "jit", "stats"]
