import re

import numpy as np
import pytest

import assay
from assay.target import Host, choose_target

ARM = Host("aarch64-unknown-linux-gnu", "neoverse-n1", frozenset({"neon"}))
OLD_X86 = Host("x86_64-unknown-linux-gnu", "nehalem", frozenset({"sse4.2"}))


def test_the_best_target_that_the_host_runs_is_chosen():
    assert choose_target(ARM).name == "neon"
    assert choose_target(OLD_X86).name == choose_target(OLD_X86, "baseline").name == "x86-64"
    with pytest.raises(ValueError, match=r"ASSAY_CPU=avx2 needs instructions .* runs x86-64"):
        choose_target(OLD_X86, "avx2")


def test_an_unknown_target_is_an_error(monkeypatch):
    monkeypatch.setenv("ASSAY_CPU", "pentium")
    with pytest.raises(ValueError, match="ASSAY_CPU=pentium is not a target"):
        assay.jit(lambda x: x + 1)(np.ones(3))


def test_the_dump_shows_vector_code_that_calls_no_library(each_target, tmp_path, monkeypatch):
    monkeypatch.setenv("ASSAY_DUMP_DIR", str(tmp_path / "new folder"))

    def layer(x):
        return np.tanh(x @ x).cumsum(1).max(0)

    layer.__name__ = layer.__qualname__ = "../a name\n"
    assay.jit(layer, strict=True)(np.ones((99, 99), np.float32))
    (folder,) = (tmp_path / "new folder").iterdir()
    files = {path.name.partition("-")[2]: path.read_text() for path in folder.iterdir()}
    assert "matmul(" in files["traced.txt"] and "contraction of" in files["kernels.txt"]
    assert {"avx512": "zmm", "avx2": "ymm", "x86-64": "mulps", "neon": ".4s"}[each_target] in files[
        "kernels.s"
    ]
    assert {"avx2": "zmm", "x86-64": "ymm"}.get(each_target, "no such text") not in files["kernels.s"]
    called = set(re.findall(r"^\s+(?:callq?|bl)\s+([\w.]+)", files["kernels.s"], re.MULTILINE))
    assert called and called <= set(re.findall(r"^([\w.]+):", files["kernels.s"], re.MULTILINE))


def test_a_dump_that_cannot_be_written_only_warns(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ASSAY_DUMP_DIR", str(tmp_path / "file"))
    with pytest.warns(assay.AssayWarning, match="can't write to ASSAY_DUMP_DIR"):
        assert assay.jit(lambda x: x + 1, strict=True)(np.ones(3)).sum() == 6


@pytest.mark.parametrize("length", [9, 17, 33, 65])
def test_a_narrowed_tail_of_one_lane_writes_nothing_past_it(each_target, length):
    def narrow(x, *outputs):
        for out in outputs:
            out[:length] = x

    outputs = [np.full(length + 8, 7, dtype) for dtype in (np.int8, np.int16, np.int32)]
    assay.jit(narrow, strict=True, check="off")(np.arange(length), *outputs)
    np.testing.assert_array_equal(outputs, [[*range(length), *[7] * 8]] * 3)
