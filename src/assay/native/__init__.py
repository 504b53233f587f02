"""Builds C, C++ and CUDA into shared libraries, with the flags that a framework needs."""

from assay.native.builder import build
from assay.native.library import Library

__all__ = ["Library", "build"]
