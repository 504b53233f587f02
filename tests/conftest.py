import os

import pytest

from assay.llvm.machine import host
from assay.target import runnable_targets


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
