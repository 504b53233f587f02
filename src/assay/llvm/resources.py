"""The registers and memory that each kernel in a GPU's object code takes."""

from __future__ import annotations

import io
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from assay.errors import InternalError
from assay.target import GpuTarget

_PTXAS_SECONDS = 600


class Resources(NamedTuple):
    registers: int  # of 32 bits, in each thread
    spilled_bytes: int  # of each thread's registers, that went to memory for want of room
    private_bytes: int  # each thread's slow memory: its spills and local arrays
    shared_bytes: int


def resources(code: bytes, target: GpuTarget) -> dict[str, Resources]:
    """By the kernel's name. PTX has no real registers, so for NVIDIA this is empty without `ptxas`."""
    if not target.is_nvidia:
        return _of_code_object(code)
    ptxas = find_ptxas()
    return _of_ptxas_report(assembled(code, target, ptxas)) if ptxas else {}


def find_ptxas() -> str | None:
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    return (toolkit and shutil.which(os.path.join(toolkit, "bin", "ptxas"))) or shutil.which("ptxas")


def assembled(ptx: bytes, target: GpuTarget, ptxas: str) -> str:
    """What `ptxas` reports. The machine code is dropped, since the driver makes its own."""
    with tempfile.TemporaryDirectory(prefix="assay-ptxas-") as folder:
        Path(folder, "kernels.ptx").write_bytes(ptx)
        command = [os.path.abspath(ptxas), "--verbose", f"--gpu-name={target.cpu}", "kernels.ptx"]
        try:
            run = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=_PTXAS_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as cause:
            raise InternalError(f"{ptxas} did not assemble the code for {target.name}: {cause}") from None
    if run.returncode:
        raise InternalError(f"{ptxas} refused the code for {target.name}: {run.stderr.strip()}")
    return run.stdout + run.stderr


def _of_ptxas_report(report: str) -> dict[str, Resources]:
    found = {}
    # The functions that a kernel calls are listed after it, and their spills are its own.
    for section in report.split("Compiling entry function '")[1:]:

        def total(pattern: str, text: str = section) -> int:
            return sum(map(int, re.findall(pattern, text)))

        found[section.partition("'")[0]] = Resources(
            total(r"Used (\d+) registers"),
            total(r"(\d+) bytes spill stores"),
            total(r"(\d+) bytes stack frame"),
            total(r"(\d+) bytes smem"),
        )
    return found


def _of_code_object(code: bytes) -> dict[str, Resources]:
    """The note is a MessagePack map for each kernel, in which each of these keys comes once."""
    from elftools.elf.elffile import ELFFile

    section: Any = ELFFile(io.BytesIO(code)).get_section_by_name(".note")
    note = section.data()

    def numbers(key: bytes) -> list[int]:
        values = re.findall(re.escape(key) + rb"([\x00-\x7f]|\xcc.|\xcd..|\xce....)", note, re.DOTALL)
        return [int.from_bytes(value[1:] or value, "big") for value in values]

    names = re.findall(rb"\.symbol(?:[\xa0-\xbf]|\xd9.|\xda..)(\w+)\.kd", note, re.DOTALL)
    # Scalar registers spill into lanes of vector registers, which are counted, and not into memory.
    spills = [4 * count for count in numbers(b".vgpr_spill_count")]
    memory = numbers(b".private_segment_fixed_size"), numbers(b".group_segment_fixed_size")
    rows = zip(names, numbers(b".vgpr_count"), spills, *memory, strict=True)
    return {name.decode(): Resources(*row) for name, *row in rows}
