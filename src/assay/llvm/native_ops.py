"""Pure ops that only some targets have. Code that uses one checks the target and has a portable form too."""

from __future__ import annotations

from assay.llvm.instructions import Lowering

NATIVE_LOWERINGS: dict[str, Lowering] = {}
