import pytest

from assay.tuning import added


@pytest.fixture(autouse=True)
def fresh_tuner(tmp_path, monkeypatch, tuning_clock):
    """Each test starts with no candidate added and nothing remembered."""
    monkeypatch.setattr(added, "_functions", {})
    monkeypatch.setenv("ASSAY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in ("ASSAY_TUNE_SCRATCH", "ASSAY_DENYLIST", "ASSAY_CHECK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ASSAY_DUMP_DIR", "")
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.fixture
def deny(tmp_path, monkeypatch):
    """Writes a denylist with these entries, and gives its path."""

    def write(*entries):
        path = tmp_path / "deny.toml"
        path.write_text(
            "version = 1\n" + "".join(f'[[deny]]\n{entry}\nreason = "no good"\n' for entry in entries)
        )
        monkeypatch.setenv("ASSAY_DENYLIST", str(path))
        return path

    return write
