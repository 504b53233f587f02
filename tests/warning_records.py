"""Records warnings for a test that counts them, or takes the first."""

import warnings
from contextlib import contextmanager

import pytest

import assay


@contextmanager
def _without_unclosed_files(recorder):
    """The collector may come upon another test's at any moment."""
    with recorder as seen:
        warnings.simplefilter("ignore", ResourceWarning)
        yield seen


def recorded():
    return _without_unclosed_files(warnings.catch_warnings(record=True, action="always"))


def warned(match=None):
    """As `recorded`, and an `AssayWarning` that matches must be among them."""
    return _without_unclosed_files(pytest.warns(assay.AssayWarning, match=match))
