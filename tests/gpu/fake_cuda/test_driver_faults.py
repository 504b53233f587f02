"""What only the fake driver can be made to do."""

import threading

import numpy as np
import pytest
from fake_libcuda import OUT_OF_MEMORY, Card, driver
from numpy.testing import assert_array_equal

import assay
from assay.devices import cuda, open_device
from assay.devices.array import Allocation, DeviceArray
from assay.devices.cuda import pool
from assay.devices.device import DeviceFault

X = np.arange(10.0)


@pytest.fixture(autouse=True)
def _own_cards(monkeypatch):
    monkeypatch.setattr(driver, "cards", [Card((8, 6)), Card((12, 0))])
    monkeypatch.setattr(cuda, "_opened", {})
    driver.contexts.clear()
    yield
    complaints, driver.complaints = driver.complaints, []
    assert not complaints and not driver.refusals


def negate(device="cuda", **options):
    return assay.jit(lambda x: -x, device=device, **options)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (100, "driver is installed, but the card is missing.*CUDA_VISIBLE_DEVICES=''"),
        (34, "driver is missing.*stub"),
        (803, "different versions"),
        (999, r"cuInit failed with CUDA_ERROR_UNKNOWN \(as the fake driver says\)"),
    ],
)
def test_the_error_says_what_is_missing(monkeypatch, status, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    driver.refusals["cuInit"] = status
    with pytest.raises(RuntimeError, match=words):
        negate()(X)


def test_a_card_gets_the_newest_target_that_it_can_run():
    driver.cards[:] = map(Card, [(7, 5), (8, 0), (8, 9), (9, 0), (12, 0), (7, 0)])
    targets = [open_device(f"cuda:{number}").target.name for number in range(5)]
    assert targets == ["sm_75", "sm_80", "sm_80", "sm_90", "sm_90"]
    assert open_device("cuda").model == "Fake card, CUDA 13.1"
    with pytest.raises(RuntimeError, match=r"too old: Fake card has compute capability 7\.0"):
        open_device("cuda:5")
    with pytest.raises(RuntimeError, match="card is missing: there is no cuda:6 among the 6"):
        open_device("cuda:6")


def test_a_threads_own_context_is_left_as_it_was():
    first, second = negate(check="off"), negate("cuda:1", check="off")
    assert_array_equal(second(X), -X)
    assert driver.contexts == []
    driver.contexts.append(2)
    assert_array_equal(first(X), -X)
    assert driver.contexts == [2]
    seen = []
    thread = threading.Thread(target=lambda: open_device("cuda:1").call_native(
        lambda stream: seen.extend([stream, *driver.contexts]) or 0
    ))  # fmt: skip
    thread.start()
    thread.join()
    assert seen == [1, 2]


def test_a_warm_call_neither_allocates_nor_waits():
    fast, x = negate(check="off"), DeviceArray.of(open_device("cuda"), X)
    for _ in range(3):
        driver.calls.clear()
        y = fast(x)
    assert dict(driver.calls) == {"cuCtxGetCurrent": 1, "cuLaunchKernel": 1}
    assert_array_equal(y, -X)


def test_the_pool_gives_memory_back_when_the_card_is_full_and_when_it_idles(monkeypatch):
    (card := driver.cards[0]).room = 1 << 20
    device, clock = open_device("cuda"), [0.0]
    monkeypatch.setattr(pool, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    cycle = [Allocation(device, 200 << 10)]
    cycle.append(cycle)
    device.fill(cycle[0].address, 1, 200 << 10)  # still queued when the block is freed
    del cycle
    large = Allocation(device, 900 << 10)
    with pytest.raises(MemoryError, match=r"no room for 131,072 bytes.*arrays take 983,040"):
        Allocation(device, 128 << 10)
    del large
    Allocation(device, 16 << 10)  # with so much idle, it is given back first
    assert list(card.blocks.values()) == [16 << 10]
    for clock[0] in (1.0, 2 + pool.IDLE_SECONDS):
        Allocation(device, 8)
    assert list(card.blocks.values()) == [512]


@pytest.mark.parametrize("function", ["cuModuleLoadDataEx", "cuModuleGetFunction", "cuLaunchKernel"])
def test_idle_memory_makes_room_for_a_kernel(function):
    Allocation(open_device("cuda"), 1 << 20)
    driver.refusals[function] = OUT_OF_MEMORY
    assert_array_equal(negate(check="off")(X), -X)
    assert 1 << 20 not in driver.cards[0].blocks.values()


def test_a_library_exports_its_array_while_that_card_is_current():
    x, seen = DeviceArray.of(open_device("cuda:1"), X), []

    class Foreign:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, **options):
            seen.append(driver.contexts[-1])
            return x.__dlpack__(**options)

    driver.contexts.append(1)
    assert_array_equal(negate("cuda:1", check="off")(Foreign()), -X)
    assert set(seen) == {2} and driver.contexts == [1]


def test_a_refused_kernel_gives_way_to_the_next_candidate(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    fast, driver.refusals["cuLaunchKernel"] = negate(), 701
    with pytest.warns(assay.AssayWarning, match=r"OUT_OF_RESOURCES.*blocks of .* threads"):
        assert_array_equal(fast(X), -X)


def test_the_drivers_compiler_is_quoted_and_an_old_one_is_named():
    with pytest.raises(
        DeviceFault, match=r"INVALID_PTX.*: ptxas fatal : this is no PTX for this card"
    ) as raised:
        open_device("cuda").load(b"nonsense")
    assert raised.value.status == "launch_error" and not raised.value.is_fatal
    driver.refusals["cuModuleLoadDataEx"] = 222
    with pytest.raises(RuntimeError, match="driver is too old"):
        negate()(X)


def test_a_kernels_fault_ends_the_card_for_this_process():
    device, fast = open_device("cuda"), negate(check="off")
    x = DeviceArray.of(device, X)
    fast(x)
    fast(x.strided(X.shape, X.strides, offset=1 << 20))
    for action in (device.synchronise, lambda: fast(x)):
        with pytest.raises(DeviceFault, match=r"ILLEGAL_ADDRESS.*can't be used again") as raised:
            action()
        assert raised.value.is_fatal
    assert_array_equal(negate("cuda:1", check="off")(X), -X)
