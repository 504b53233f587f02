"""Tests for whatever answers as NVIDIA's driver: a real one under `make test-gpu`, the fake one in CI."""

import os
import sys

import pytest

import assay
from assay.devices import open_device

collect_ignore_glob = [] if os.environ.get("ASSAY_TEST_CARD") else ["test_*"]


@pytest.fixture(autouse=True)
def card():
    try:
        device = open_device("cuda")
    except assay.AssayError as missing:
        pytest.skip(str(missing))
    yield device
    device.context.call(device.context.api.cuCtxSynchronize)
    if fake := sys.modules.get("fake_libcuda"):
        complaints, fake.driver.complaints = fake.driver.complaints, []
        assert not complaints


@pytest.fixture
def call(card):
    """`call("cuName", ...)` goes straight to the driver."""
    return lambda name, *arguments: card.context.call(getattr(card.context.api, name), *arguments)


@pytest.fixture
def side_stream(call):
    """One that does not wait for the default stream by itself."""
    return int(call("cuStreamCreate", 1))


@pytest.fixture(scope="session")
def torch():
    import torch

    if "fake_libcuda" in sys.modules:
        import fake_torch_cuda

        fake_torch_cuda.install()
    elif not torch.cuda.is_available():
        pytest.skip(f"PyTorch {torch.__version__} can't use the card")
    torch.backends.cudnn.allow_tf32 = False
    return torch


def pytest_itemcollected(item):
    if "torch" in item.fixturenames:
        item.extra_keyword_matches.add("needs_torch")
