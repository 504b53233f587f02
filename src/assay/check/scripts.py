"""What the scripts that show a fault have in common: where they are saved, and how they compile."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from assay import config

# Source that does what `llvm/machine.py` does, with llvmlite alone. It reads MACHINE and CODE, and gives
# `library`, in which each of NAMES has its address.
COMPILING = """\
import llvmlite.binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
triple, cpu, features = MACHINE
machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, 2, "pic", "small")
module = llvm.parse_assembly(CODE)
module.data_layout = str(machine.target_data)
passes = llvm.create_new_module_pass_manager()
passes.add_sroa_pass()
passes.add_dead_code_elimination_pass()
passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
linker = llvm.JITLibraryBuilder().add_current_process().add_object_img(machine.emit_object(module))
for name in NAMES:
    linker.export_symbol(name)
engine = llvm.create_lljit_compiler()
library = linker.link(engine, "fault")
"""


@contextmanager
def new_file(suffix: str) -> Iterator[tuple[BinaryIO, str]]:
    """An open file and its path, in ASSAY_DUMP_DIR or else the temporary folder."""
    if folder := config.dump_dir():
        folder.mkdir(parents=True, exist_ok=True)
    handle, path = tempfile.mkstemp(suffix, "assay-fault-", folder)
    with os.fdopen(handle, "wb") as file:
        yield file, path


def save_script(script: str) -> str:
    """Gives a sentence that says where it is."""
    try:
        with new_file(".py") as (file, path):
            file.write(script.encode())
    except OSError as cause:
        return f"A script that reproduces it could not be written ({cause})."
    return f"Please report it with the script {path}."
