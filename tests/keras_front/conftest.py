import warnings

import keras
import pytest

import assay


@pytest.fixture(autouse=True)
def strict_and_seeded():
    """No fallback or host call can hide a fault."""
    keras.utils.set_random_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", assay.AssayWarning)
        yield


@pytest.fixture
def counted():
    """How much one of Assay's counts has grown in this test."""
    before = assay.stats()
    return lambda name: assay.stats()[name] - before[name]
