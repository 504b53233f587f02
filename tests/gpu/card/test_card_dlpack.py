"""Arrays of a library that has a stream of its own."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import assay
from assay.devices.array import Allocation, DeviceArray
from assay.devices.dlpack import from_dlpack
from assay.devices.mirror import to_device
from assay.ir.dtypes import DTYPES

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning", "ignore:step_in_python runs as plain")

STREAM = ctypes.c_uint64()


class Foreign:
    """Bytes that only work in `STREAM` reads and writes. It knows only DLPack before version 1.0."""

    def __init__(self, card, call):
        self.card, self.call, self.array = card, call, DeviceArray.of(card, np.zeros(40, np.uint8))
        card.synchronise()

    def fill(self, byte):
        self.call("cuMemsetD8Async", self.array.address, byte, 40, STREAM.value)
        return self

    def read(self, array=None):
        found = np.empty(40, np.uint8)
        self.call("cuMemcpyDtoHAsync", found.ctypes.data, (array or self.array).address, 40, STREAM.value)
        self.call("cuStreamSynchronize", STREAM.value)
        return set(found.tolist())

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        assert stream == 1
        self.card.follow(STREAM.value)
        return self.array.__dlpack__(stream=-1)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_uint64))
def current_stream(kind, number, out):
    out[0] = STREAM.value
    return 0


class WithTable(Foreign):
    """It tells its stream through DLPack's table of C functions."""

    table = (ctypes.c_uint64 * 7)(1, 0, 0, 0, 0, 0, ctypes.cast(current_stream, ctypes.c_void_p).value)
    name = b"dlpack_exchange_api"
    __dlpack_c_exchange_api__ = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )(("PyCapsule_New", ctypes.pythonapi))(table, name, None)


@pytest.fixture(autouse=True)
def _own_stream(side_stream):
    STREAM.value = side_stream


def step(x):
    x += 1
    return x, x * 2


def step_in_python(x):
    return step(x) if x[0] else None


@pytest.mark.parametrize(
    ("kind", "function"), [(Foreign, step), (WithTable, step), (Foreign, step_in_python)]
)
def test_a_call_keeps_its_place_in_the_librarys_stream(card, call, kind, function):
    fast, x = (
        assay.jit(function, device="cuda", check="first" if kind is Foreign else "off"),
        kind(card, call),
    )
    for byte in (3, 10, 20):
        same, doubled = fast(x.fill(byte))
        assert same is x and x.read() == {byte + 1}
        x.fill(0).read()
        assert_array_equal(doubled, np.full(40, 2 * byte + 2))


def test_a_result_is_ready_in_the_stream_that_takes_it_and_outlives_its_work(card, call):
    reader, result = Foreign(card, call), DeviceArray.of(card, np.full(40, 9, np.uint8))
    capsule = result.__dlpack__(stream=STREAM.value, max_version=(1, 0))
    call("cuMemcpyDtoDAsync", reader.array.address, address := result.address, 40, STREAM.value)
    alive = weakref.ref(result)
    del result
    assert alive() is not None
    del capsule
    assert alive() is None
    reused = Allocation(card, 40)
    card.fill(reused.address, 0, 40)
    card.synchronise()
    assert reused.address == address and reader.read() == {9}


class Passed:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_every_dtype_and_layout_goes_out_and_comes_in(card):
    for element in DTYPES.values():
        x = np.arange(24).reshape(2, 3, 4).astype(element.numpy)
        for view in (x, x.T[::-2, 1:], x[1, 2, 3, ...], x[:, :0]):
            given = to_device(card, view)
            back = from_dlpack(Passed(given), card)
            assert (back.dtype, back.strides, back.is_writable) == (view.dtype, view.strides, True)
            assert back.address == (given.address if view.size else 0)
            del given
            gc.collect(0)
            DeviceArray.of(card, np.zeros_like(x))  # it would get the memory, if that were free
            assert_array_equal(back.numpy(), view, strict=True)


def test_copies_and_refusals(card):
    x = DeviceArray.of(card, np.arange(6.0))
    assert_array_equal(np.from_dlpack(x, device="cpu"), np.arange(6.0))
    spread = np.broadcast_to(x, (2, 6))
    assert not from_dlpack(Passed(spread), card).is_writable
    copying = Passed(x[::-2])
    copying.__dlpack__ = lambda **options: x[::-2].__dlpack__(**options, copy=True)
    copy = from_dlpack(copying, card)
    card.fill(x.address, 0, 48)
    assert_array_equal(copy, [5, 3, 1])
    for export, kind in [
        (lambda: spread.__dlpack__(), BufferError),
        (lambda: x.__dlpack__(dl_device=(1, 0), copy=False), BufferError),
        (lambda: x.__dlpack__(dl_device=(2, 1)), BufferError),
        (lambda: x.__dlpack__(stream=0), ValueError),
    ]:
        with pytest.raises(kind):
            export()
    elsewhere = type("Elsewhere", (Passed,), {"__dlpack_device__": lambda self: (2, 3)})(x)
    with pytest.raises(ValueError, match="is on cuda:3, and the function runs on cuda:0"):
        assay.jit(np.negative, device="cuda")(elsewhere)
