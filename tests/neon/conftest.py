import sys
from pathlib import Path

import pytest
from neon_backend import Backend
from neon_emulator import Emulator, missing_tools

from assay.runtime.shared import runtime

# NEON is held to the same samples and oracles as the other targets.
sys.path.append(str(Path(__file__).parents[1] / "maths"))


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    if missing := missing_tools():
        packages = "qemu-user, binutils-aarch64-linux-gnu and libc6-arm64-cross"
        pytest.skip(f"needs {', '.join(missing)}; on Debian, install {packages}")
    emulator = Emulator(tmp_path_factory.mktemp("neon"))
    yield emulator
    emulator.close()


@pytest.fixture(scope="session")
def emulated_pool(emulator):
    """Programs have scratch memory for as many workers as the host's pool has."""
    return emulator.thread_pool(runtime().pool.threads)


@pytest.fixture
def neon(emulator, emulated_pool, monkeypatch):
    return Backend(emulator, emulated_pool, monkeypatch)
