import os

import pytest

from assay.llvm.machine import host
from assay.target import runnable_targets

# Many tests plant faults in the compiler or count compiles. Their subprocesses inherit this.
os.environ["ASSAY_CACHE_SIZE"] = "0"
os.environ["ASSAY_DENYLIST"] = os.devnull  # a developer's own must steer no test
os.environ.update(KERAS_BACKEND="assay", KERAS_ALLOW_UNOFFICIAL_BACKEND="1")


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    """Turns the cache on, for subprocesses too, and gives its folder, which is not yet made."""
    folder = tmp_path / "cache"
    monkeypatch.setenv("ASSAY_CACHE_DIR", str(folder))
    monkeypatch.delenv("ASSAY_CACHE_SIZE")
    return folder


@pytest.fixture(params=runnable_targets(host()))
def each_target(request, monkeypatch):
    """Runs a test once for each target that this machine can run, and gives the target's name."""
    monkeypatch.setenv("ASSAY_CPU", request.param)
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs everything that the tests need, so there a skip hides a fault."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("ASSAY_TEST_NO_SKIP"):
        report.outcome = "failed"
        report.longrepr = f"skipped under CI: {report.longrepr}"
    return report
