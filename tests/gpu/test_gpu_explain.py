"""`explain` and ASSAY_DUMP_DIR for a named target, on a machine without that GPU."""

import json
import re

import numpy as np
import pytest

import assay
from assay.llvm.resources import find_ptxas


def transposed(x):
    return x.T.copy()


def explained(target):
    return assay.explain(
        assay.jit(transposed, device=f"gpu-sim:{target}", check="off"), np.ones((96, 80), "f")
    )


def fake_ptxas(monkeypatch, folder, script=None):
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("CUDA_PATH", raising=False)
    monkeypatch.setenv("CUDA_HOME", str(folder))
    if script:
        (folder / "bin").mkdir()
        (folder / "bin/ptxas").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bin/ptxas").chmod(0o755)


def test_the_figures_are_those_of_the_assembly(tmp_path):
    report = explained("gfx906")
    (kernel,) = report.kernels
    (used,) = kernel.functions
    stated = dict(re.findall(r"^ +\.(\w+): +(\d+)$", kernel.assembly, re.MULTILINE))
    assert report.target == "gfx906" and "amdgcn-amd-amdhsa--gfx906" in kernel.assembly
    assert used.registers == int(stated["vgpr_count"]) and used.threads == int(
        stated["max_flat_workgroup_size"]
    )
    assert used.shared_bytes == int(stated["group_segment_fixed_size"]) > 0
    assert f"{used.shared_bytes:,} bytes of shared memory, {used.registers} registers, no spills" in str(
        report
    )
    report.save(tmp_path / "report.json")
    (saved,) = json.loads((tmp_path / "report.json").read_text())["kernels"]
    assert saved["assembly"] == kernel.assembly and saved["functions"] == [used._asdict()]


def test_without_ptxas_only_the_registers_are_unknown(tmp_path, monkeypatch):
    counted = explained("sm_90").kernels[0].functions[0]
    assert (counted.registers is not None) == bool(find_ptxas())
    fake_ptxas(monkeypatch, tmp_path)
    report = explained("sm_90")
    assert report.kernels[0].functions == [(*counted[:3], None, None, None)] and counted.shared_bytes > 0
    assert ".target sm_90" in report.kernels[0].assembly and "ptxas is needed" in str(report)


def test_a_ptxas_that_fails_is_warned_of(tmp_path, monkeypatch):
    fake_ptxas(monkeypatch, tmp_path, "echo 'sm_90 is not defined' >&2; exit 1")
    with pytest.warns(assay.AssayWarning, match="can't be counted.*sm_90 is not defined"):
        assert explained("sm_90").kernels[0].functions[0].registers is None


def test_a_cached_program_has_its_assembly(cache_dir):
    first, second = explained("gfx942"), explained("gfx942")
    assert second.cached and not first.cached
    assert second.kernels[0].assembly == first.kernels[0].assembly


def test_a_cpu_kernel_has_none():
    report = assay.explain(transposed, np.ones((9, 8), "f"))
    assert report.kernels[0].assembly is None and not report.kernels[0].functions
    assert not {"assembly", "functions", "_listing"} & set(report.to_dict()["kernels"][0])


def test_an_unknown_target_is_refused():
    with pytest.raises(ValueError, match=r"'gfx1100' is not a GPU target.*sm_75, sm_80, sm_90, gfx906"):
        explained("gfx1100")


@pytest.mark.parametrize(("target", "assembly"), [("sm_75", "kernels.ptx"), ("gfx90a", "kernels.s")])
def test_the_dump(target, assembly, tmp_path, monkeypatch):
    monkeypatch.setenv("ASSAY_DUMP_DIR", str(tmp_path))
    (kernel,) = explained(target).kernels
    files = {path.name.partition("-")[2]: path.read_bytes() for path in tmp_path.glob("*/*")}
    assert files[assembly].decode() == kernel.assembly
    assert files["resources.txt"].decode() == f"{kernel.functions[0]}\n"
    assert b"addrspace(3)" in files["kernels.ll"]
    assert files.get("kernels.hsaco", b"").startswith(b"\x7fELF") == (target == "gfx90a")
