import pytest

import assay


@pytest.fixture(autouse=True)
def unexpected_warnings_fail(warnings_fail):
    pass


@pytest.fixture(params=["plain", "jit"])
def mode(request):
    """Runs a test outside `jit` and inside it. Gives the decorator."""
    return assay.jit(strict=True) if request.param == "jit" else lambda function: function
