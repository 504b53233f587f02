"""Products of bytes as NEON code, checked and run in the emulator."""

import sys
from pathlib import Path

import pytest
from neon_backend import Backend
from neon_emulator import NEON, Emulator

from assay.cpu.integer.forms import DOT, WORDS
from assay.runtime.shared import runtime

sys.path.append(str(Path(__file__).parents[1] / "backend"))
from integer_cases import assert_exact, hard_weights


@pytest.mark.parametrize(
    "form", [WORDS, pytest.param(DOT, marks=pytest.mark.full)], ids=["widened", "portable"]
)
def test_without_a_dot_product(neon, form):
    assert_exact(hard_weights((83, 50)), [1, 7, 30], form)
    assert len(neon.launches) >= 3


@pytest.mark.usefixtures("emulator")  # it skips the test if the tools are missing
def test_with_a_dot_product(tmp_path, monkeypatch):
    emulator = Emulator(tmp_path, "neoverse-n1")
    try:
        neon = Backend(emulator, emulator.thread_pool(runtime().pool.threads), monkeypatch)
        monkeypatch.setattr("assay.programs.description.choose_target", lambda *_: NEON.with_byte_dot())
        assert_exact(hard_weights((83, 50)), [1, 7, 30], DOT)
        assert len(neon.launches) >= 3 and neon.kernels[0].machine.target.has_byte_dot
    finally:
        emulator.close()
