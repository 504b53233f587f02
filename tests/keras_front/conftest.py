import keras
import pytest


@pytest.fixture(autouse=True)
def strict_and_seeded(warnings_fail):
    keras.utils.set_random_seed(0)
