"""Runs compiled code on PyTorch's threads."""

from __future__ import annotations

import ctypes
import functools
import os

import torch

from assay.runtime.shared import runtime
from assay.runtime.threads import OPENMP_FUNCTIONS

_IMPORTED_IN = os.getpid()


@functools.cache
def share_pool() -> None:
    """A forked child keeps to Assay's own pool, since OpenMP would wait for the parent's threads."""
    if os.getpid() != _IMPORTED_IN or "ATen parallel backend: OpenMP" not in torch.__config__.parallel_info():
        return
    # In the order in which the loader has looked, for a process with several copies of OpenMP.
    for library in map(ctypes.CDLL, (None, torch._C.__file__)):
        if all(hasattr(library, function.name) for function in OPENMP_FUNCTIONS):
            return runtime().share_openmp(library)
