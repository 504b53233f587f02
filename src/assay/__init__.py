"""Assay compiles NumPy functions into fused, vectorised, multi-threaded machine code.

The names in `__all__` are the public interface. Everything else is internal.
"""

import importlib as _importlib
import typing as _typing

from assay.counters import stats
from assay.errors import AssayError, AssayWarning
from assay.tracing.arrays import constant
from assay.tracing.arrays.bincount import bincount
from assay.tracing.explain import explain
from assay.tracing.jit import jit

if _typing.TYPE_CHECKING:
    from assay import native, nn

__version__ = "0.1.0"

__all__ = [
    "AssayError",
    "AssayWarning",
    "__version__",
    "bincount",
    "constant",
    "explain",
    "jit",
    "native",
    "nn",
    "stats",
]

# These load on first use, so that `import assay` stays quick.
_PACKAGES = ("native", "nn")


def __getattr__(name: str) -> _typing.Any:
    if name in _PACKAGES:
        return _importlib.import_module(f"assay.{name}")
    raise AttributeError(f"module 'assay' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
