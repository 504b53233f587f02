"""All that generated code depends on, besides what is being compiled."""

from __future__ import annotations

import functools
import os
import sys
from contextlib import suppress
from dataclasses import field

import llvmlite
import numpy as np

from assay.cache import about, sources
from assay.llvm.machine import host, llvm_version
from assay.records import dataclass
from assay.target import Host


@dataclass(frozen=True)
class Toolchain:
    assay: str | None = field(metadata=about("Assay's own code (it was upgraded or edited)"))
    llvm: str = field(metadata=about("the version of LLVM"))
    llvmlite: str = field(metadata=about("the version of llvmlite"))
    numpy: str = field(metadata=about("the version of NumPy"))
    # NumPy computes the constants that are folded.
    numpy_features: frozenset[str] = field(metadata=about("the CPU features that NumPy uses"))
    python: str = field(metadata=about("the version of Python"))
    libc: str | None = field(metadata=about("the version of the C library"))
    host: Host = field(metadata=about("this machine's CPU"))


@functools.cache
def toolchain() -> Toolchain:
    features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    libc = None
    with suppress(ValueError, OSError):  # only glibc tells
        libc = os.confstr("CS_GNU_LIBC_VERSION")
    return Toolchain(
        sources.DIGEST,
        llvm_version(),
        llvmlite.__version__,
        np.__version__,
        frozenset(name for name, is_used in features.items() if is_used),
        f"{sys.implementation.name} {sys.version.split()[0]}{sys.abiflags}",
        libc,
        host(),
    )
