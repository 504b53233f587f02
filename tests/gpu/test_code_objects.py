"""AMD code objects against LLVM's own linker, and the counts of registers and memory."""

import io
import re
import shutil
import subprocess

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from assay.errors import InternalError
from assay.ir.dtypes import F32, I32, I64
from assay.llvm import code_object
from assay.llvm.machine import assembly, object_code
from assay.llvm.module import module_text
from assay.llvm.resources import find_ptxas, resources
from assay.loops.elementwise import apply
from assay.loops.gpu_builder import GLOBAL, GpuBuilder
from assay.target import GPU_TARGETS

AMD = [target for target in GPU_TARGETS.values() if not target.is_nvidia]
NAMES = ["a", "sine", "a_name_that_is_longer_than_thirty_one_letters"]


def kernels_with_tables(target):
    for number, name in enumerate(NAMES, 1):
        b = GpuBuilder(target, name, [GLOBAL], threads=64)
        x = b.load(b.table(np.arange(64, dtype="f") * number), b.thread(), F32)
        b.store(*b.arguments, b.thread(), apply(b, "sin", F32, x) if name == "sine" else x)
        yield b.function


@pytest.mark.parametrize("target", AMD, ids=lambda target: target.name)
def test_a_loader_finds_each_kernel(target):
    """It reads only what the segments map: a descriptor by its name, and from that the code."""
    elf = ELFFile(io.BytesIO(object_code(module_text([*kernels_with_tables(target)], target), target)))
    assert (elf["e_type"], elf["e_machine"]) == ("ET_DYN", "EM_AMDGPU")
    assert elf["e_flags"] & 0xFF == {"gfx906": 0x2F, "gfx90a": 0x3F, "gfx942": 0x4C}[target.name]
    (dynamic,), loads = elf.iter_segments("PT_DYNAMIC"), [*elf.iter_segments("PT_LOAD")]
    (notes,), hashes = elf.iter_segments("PT_NOTE"), elf.get_section_by_name(".hash")
    assert [note["n_name"] for note in notes.iter_notes()] == ["AMDGPU"]
    assert {symbol.name for symbol in dynamic.iter_symbols()} == {"", *NAMES, *(n + ".kd" for n in NAMES)}
    for name in NAMES:
        descriptor = hashes.get_symbol(name + ".kd")["st_value"]
        entry = descriptor + int.from_bytes(loads[0].data()[descriptor + 16 :][:8], "little", signed=True)
        assert entry == hashes.get_symbol(name)["st_value"]
        assert descriptor % 64 == entry % 256 == 0
        assert [s["p_flags"] for s in loads if 0 <= entry - s["p_vaddr"] < s["p_memsz"]] == [
            5
        ]  # read and run


@pytest.mark.skipif(not shutil.which("ld.lld"), reason="needs ld.lld; on Debian, install lld")
@pytest.mark.parametrize("target", AMD, ids=lambda target: target.name)
def test_the_bytes_are_those_of_lld(target, tmp_path, monkeypatch):
    text = module_text([*kernels_with_tables(target)], target)
    ours = ELFFile(io.BytesIO(object_code(text, target)))
    monkeypatch.setattr(code_object, "linked", bytearray)
    unlinked = object_code(text, target)
    unlinked[8] = 2  # the ABI version; an older lld knows no later one, and linking is the same
    (tmp_path / "kernels.o").write_bytes(unlinked)
    parts = {name: ours.get_section_by_name(name) for name in (".rodata", ".text")}
    places = [f"--section-start={name}={part['sh_addr'] + (1 << 20):#x}" for name, part in parts.items()]
    subprocess.run(["ld.lld", "-shared", *places, "kernels.o", "-o", "linked"], cwd=tmp_path, check=True)
    theirs, before = ELFFile(io.BytesIO((tmp_path / "linked").read_bytes())), ELFFile(io.BytesIO(unlinked))
    for name, part in parts.items():
        assert (
            before.get_section_by_name(name).data() != part.data() == theirs.get_section_by_name(name).data()
        )


def test_a_call_of_a_library_does_not_link():
    text = module_text([*kernels_with_tables(AMD[0])], AMD[0]).replace(
        "ret void", "call void @sinf()\nret void", 1
    )
    with pytest.raises(InternalError, match="does not link: it needs `sinf`"):
        object_code(text + "declare void @sinf()", AMD[0])


def hoarder(target, name, values, threads, shared=0, private=0):
    """It holds so many values across a loop."""
    b = GpuBuilder(target, name, [GLOBAL], threads=threads)
    (p,), thread = b.arguments, b.thread()
    held = [b.variable(b.load(p, thread + threads * i, F32)) for i in range(values)]
    with b.loop(0, b.load(p, 0, I64)):
        for first, second in zip(held, held[1:] + held[:1], strict=True):
            first.set(first.get() * second.get())
    for i, value in enumerate(held):
        b.store(p, thread + threads * i, value.get())
    for array in [b.shared_array(shared)] * bool(shared) + [b.local_array(private)] * bool(private):
        b.store(array, b.load(p, thread, I32), thread)
        b.barrier()
        b.store(p, thread, b.load(array, b.load(p, thread + 1, I32), I32))
    return b.function


@pytest.mark.parametrize("name", ["gfx906", "gfx942", *(["sm_80"] if find_ptxas() else [])])
def test_registers_spills_and_memory_are_counted(name):
    target = GPU_TARGETS[name]
    kernels = [hoarder(target, "roomy", 140, 64, shared=40_000), hoarder(target, "cramped", 140, 1024)]
    text = module_text([*kernels, hoarder(target, "indexed", 2, 64, shared=200, private=4096)], target)
    used = resources(object_code(text, target), target)
    roomy, cramped, indexed = used["roomy"], used["cramped"], used["indexed"]
    assert roomy.registers >= 140 and roomy[1:] == (0, 0, 40_000)
    assert cramped.registers <= 128 and cramped.spilled_bytes > 0 and cramped.private_bytes > 0
    assert (indexed.spilled_bytes, indexed.shared_bytes) == (0, 200) and indexed.private_bytes >= 4096
    if not target.is_nvidia:
        stated = re.findall(r"\.vgpr_count: +(\d+)", assembly(text, target))
        assert [*map(int, stated)] == [roomy.registers, cramped.registers, indexed.registers]
