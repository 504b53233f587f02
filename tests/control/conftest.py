import warnings

import pytest

import assay


@pytest.fixture(autouse=True)
def unexpected_warnings_fail(monkeypatch):
    monkeypatch.delenv("ASSAY_DISABLE", raising=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error", assay.AssayWarning)
        yield


@pytest.fixture(params=["plain", "jit"])
def mode(request):
    """Runs a test outside `jit` and inside it. Gives the decorator."""
    return assay.jit(strict=True) if request.param == "jit" else lambda function: function
