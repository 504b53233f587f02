import warnings

import pytest

import assay


@pytest.fixture(autouse=True)
def unexpected_warnings_fail(monkeypatch):
    monkeypatch.delenv("ASSAY_DISABLE", raising=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error", assay.AssayWarning)
        yield


@pytest.fixture
def counted():
    """Gives a function from a name in `stats()` to its growth since the test began."""
    before = assay.stats()
    return lambda name: assay.stats()[name] - before[name]
