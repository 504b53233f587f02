import pytest


@pytest.fixture(autouse=True)
def unexpected_warnings_fail(warnings_fail):
    pass
