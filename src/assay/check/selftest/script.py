"""A program that shows a failed self-test with NumPy and llvmlite alone."""

from __future__ import annotations

import re
from collections.abc import Sequence

from assay.check.faults import Mismatch
from assay.check.scripts import COMPILING
from assay.ir.graph import Array
from assay.llvm.machine import llvm_version
from assay.target import Target

_TEMPLATE = '''\
"""{where} came out wrong on {target.name} with LLVM {version}. Exits with 1 if it still does."""

import ctypes
import sys

import numpy as np
from numpy import inf, nan

INPUTS = np.array({inputs}, np.{dtype})
INDEX, EXPECTED, TOLERANCE = {index}, {expected!r}, {tolerance!r}
MACHINE, NAMES = {machine!r}, [{symbol!r}]
CODE = r"""
{text}"""

{compiling}
out = np.full_like(INPUTS[0], {unwritten})
run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 2, *[ctypes.c_void_p] * (1 + len(INPUTS)))
run(library[{symbol!r}])(1, len(out), out.ctypes.data, *(x.ctypes.data for x in INPUTS))
got = float(out[INDEX])
print("inputs", *INPUTS[:, INDEX], "at index", INDEX)
print(f"got {{out[INDEX]!s}}, expected {{out.dtype.type(EXPECTED)!s}}")
is_close = EXPECTED != 0 and abs(got - EXPECTED) <= TOLERANCE
sys.exit(0 if is_close or repr(got) == repr(EXPECTED) else 1)
'''

# Fills an output beforehand. No case has this result.
UNWRITTEN = -1234.5


def script(
    target: Target, text: str, symbol: str, inputs: Sequence[Array], mismatch: Mismatch, tolerance: float
) -> str:
    """`text` is the module that was compiled, and `inputs` are the row in which `symbol` went wrong."""
    other_loops = rf"^define void @(?!{symbol}\()selftest_.*?^}}\n"
    return _TEMPLATE.format(
        where=mismatch.where.removeprefix("the self-test's "),
        target=target,
        machine=(target.triple, target.cpu, target.features),
        compiling=COMPILING,
        version=llvm_version(),
        inputs=[x.tolist() for x in inputs],
        dtype=inputs[0].dtype.name,
        index=mismatch.index[0],
        expected=float(mismatch.expected),
        tolerance=tolerance,
        text=re.sub(other_loops, "", text, flags=re.MULTILINE | re.DOTALL),
        symbol=symbol,
        unwritten=UNWRITTEN,
    )
