"""A program that shows a failed self-test with NumPy and llvmlite alone."""

from __future__ import annotations

import re
from collections.abc import Sequence

from assay.check.faults import Mismatch
from assay.ir.graph import Array
from assay.llvm.machine import llvm_version
from assay.target import Target

_TEMPLATE = '''\
"""{where} came out wrong on {target.name} with LLVM {version}. Exits with 1 if it still does."""

import ctypes
import sys

import llvmlite.binding as llvm
import numpy as np
from numpy import inf, nan

INPUTS = np.array({inputs}, np.{dtype})
INDEX, EXPECTED, TOLERANCE = {index}, {expected!r}, {tolerance!r}
TEXT = r"""
{text}"""

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
machine = llvm.Target.from_triple({target.triple!r}).create_target_machine(
    cpu={target.cpu!r}, features={target.features!r}, opt=2, reloc="pic", codemodel="small"
)
module = llvm.parse_assembly(TEXT)
module.data_layout = str(machine.target_data)
passes = llvm.create_new_module_pass_manager()
passes.add_sroa_pass()
passes.add_dead_code_elimination_pass()
passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
engine = llvm.create_lljit_compiler()
linker = llvm.JITLibraryBuilder().add_current_process().add_object_img(machine.emit_object(module))
library = linker.export_symbol({symbol!r}).link(engine, "fault")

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
