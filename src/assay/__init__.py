"""Assay compiles NumPy functions into fused, vectorised, multi-threaded machine code.

The names in `__all__` are the public interface, with `assay.keras`, `assay.onnx` and `assay.torch`, which
`import *` leaves out as they would hide the packages of those names. Everything else is internal.
"""

import importlib as _importlib
import typing as _typing

from assay.counters import stats
from assay.errors import AssayError, AssayWarning
from assay.tracing.arrays import constant
from assay.tracing.arrays.bincount import bincount
from assay.tracing.jit import jit

if _typing.TYPE_CHECKING:
    from assay import keras, native, nn, onnx, parallel, torch, tuning  # noqa: F401
    from assay.tracing.control.branches import cond
    from assay.tracing.control.gradients import stop_gradient
    from assay.tracing.control.loops import scan, while_loop
    from assay.tracing.custom_op import custom_op
    from assay.tracing.explain import explain
    from assay.tracing.transforms import custom_gradient, grad, value_and_grad, vmap

__version__ = "0.1.0"

__all__ = [
    "AssayError",
    "AssayWarning",
    "__version__",
    "bincount",
    "cond",
    "constant",
    "custom_gradient",
    "custom_op",
    "explain",
    "grad",
    "jit",
    "native",
    "nn",
    "parallel",
    "scan",
    "stats",
    "stop_gradient",
    "tuning",
    "value_and_grad",
    "vmap",
    "while_loop",
]

# These load on first use, so that `import assay` stays quick.
_PACKAGES = ("keras", "native", "nn", "onnx", "parallel", "torch", "tuning")
_FUNCTIONS = {
    "cond": "control.branches",
    "custom_op": "custom_op",
    "explain": "explain",
    "stop_gradient": "control.gradients",
    **dict.fromkeys(("scan", "while_loop"), "control.loops"),
    **dict.fromkeys(("custom_gradient", "grad", "value_and_grad", "vmap"), "transforms"),
}


def __getattr__(name: str) -> _typing.Any:
    if name in _PACKAGES:
        return _importlib.import_module(f"assay.{name}")
    if name in _FUNCTIONS:
        globals()[name] = getattr(_importlib.import_module(f"assay.tracing.{_FUNCTIONS[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module 'assay' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_PACKAGES})
