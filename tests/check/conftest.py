import os

import pytest

from assay.check.program import CheckedProgram


@pytest.fixture
def script_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("ASSAY_CPU", os.environ.get("ASSAY_CPU", ""))  # or a script would set it for good
    for name in ("ASSAY_CHECK", "ASSAY_DUMP_DIR", "ASSAY_FAULT_DATA"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def programs(monkeypatch):
    """Every `CheckedProgram` that is made."""
    made, construct = [], CheckedProgram.__init__

    def noting(self, *args, **options):
        construct(self, *args, **options)
        made.append(self)

    monkeypatch.setattr(CheckedProgram, "__init__", noting)
    return made
