"""A program's steps on a device: arguments, control flow, errors, host calls and what stays resident."""

import dataclasses
import gc
import pickle
import threading
import time
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import assay
from assay.compile import compile_graph
from assay.devices import open_device
from assay.devices.array import DeviceArray
from assay.devices.mirror import to_device
from assay.ir.dtypes import F32
from assay.ir.graph import GraphBuilder, TensorType
from assay.ops import Elementwise
from assay.runtime.stopwatch import Stopwatch

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

SIM = "gpu-sim"
X = np.random.default_rng(0).integers(-9, 10, (6, 10)).astype(np.float32)


def jit(function, **options):
    """The kernels have tests of their own, so most of these are not checked."""
    return assay.jit(function, **{"device": SIM, "strict": True, "check": "off"} | options)


def there(x):
    return to_device(open_device(SIM), x)


@pytest.fixture
def traffic(monkeypatch):
    """Counts the bytes that go to the device and come from it."""
    device, counts = open_device(SIM), Counter()
    copy_in, copy_out = device.copy_in, device.copy_out
    monkeypatch.setattr(device, "copy_in", lambda a, x: counts.update(up=x.nbytes) or copy_in(a, x))
    monkeypatch.setattr(device, "copy_out", lambda x, a: counts.update(down=x.nbytes) or copy_out(x, a))
    return counts


LAYOUTS = {
    "transposed": X.T,
    "gaps": X[1::2, ::3],
    "reversed": X[::-1, ::-2],
    "broadcast": np.broadcast_to(X[0], (4, 10)),
    "one row": X[2:3],
    "empty": X[:0],
}


def test_any_layout_and_size_fits_as_on_the_cpu():
    def f(x, scale, shift):
        return x * scale + shift, x.sum(), x.shape[0]

    on_cpu, on_gpu = assay.jit(f, check="off"), jit(f)
    for number, x in enumerate([X, *LAYOUTS.values(), X[:3], X[:5, :7].copy(), X[::-2, ::-3]]):
        traces = [assay.stats()["traces"]]
        expected = on_cpu(x, 0.5, np.float32(number))
        traces.append(assay.stats()["traces"])
        got = on_gpu(x, 0.5, np.float32(number))
        assert assay.stats()["traces"] - traces[1] == traces[1] - traces[0]
        assert_array_equal(got[0], f(x, 0.5, np.float32(number))[0], strict=True)
        assert got[1:] == expected[1:] and type(got[1]) is np.float32
        assert got[0].flags.writeable and (got[0].strides == expected[0].strides or not x.size)


def test_an_empty_broadcast_array_needs_no_memory():
    fast, device = jit(lambda x, y: (x * y).sum(0)), open_device(SIM)
    for rows in (3, 4, 0):
        x, y = np.broadcast_to(X[0].astype(float), (rows, 10)), np.ones((rows, 10))
        assert_array_equal(fast(x, y), x.sum(0))
    null = DeviceArray(device, 0, x.dtype, x.shape, x.strides, None)  # as PyTorch's empty tensors are
    assert_array_equal(np.asarray(fast(null, y)), np.zeros(10))


def test_an_update_leaves_the_gaps_alone_and_sees_through_overlaps():
    def f(a, b):
        a += b

    fast = jit(f)
    for first, second in [(np.s_[:, ::2], np.s_[:, 1::2]), (np.s_[1:], np.s_[:-1]), (np.s_[::-1], np.s_[:])]:
        got, expected = X.copy(), X.copy()
        fast(got[first], got[second]), f(expected[first], expected[second])
        assert_array_equal(got, expected)
    got = X.copy()
    fast(got[::2, ::-3], X[:3, :4])
    assert np.count_nonzero(got != X) == np.count_nonzero(X[:3, :4])
    with pytest.raises(ValueError, match="read-only"):
        fast(assay.constant(X)[:], X)


def test_branches_and_loops():
    def f(x):
        x = assay.cond(x.sum() > 0, lambda v: v + 1, lambda v: -v, x)
        turns, x = assay.while_loop(
            lambda s: np.abs(s[1]).max() < 100, lambda s: (s[0] + 1, s[1] * 2), (0, x)
        )
        return turns, *assay.scan(lambda total, row: (total + row, total * 2), x[0], x, reverse=True)

    fast = jit(f)
    for x in (X, -X, X[:4], X[:3] * 50):
        for got, expected in zip(fast(x), f(x), strict=True):
            assert_array_equal(got, expected)


def test_sizes_that_come_from_data():
    def f(x, counts):
        return np.arange(counts.sum()) * 2, np.ones((counts.max(), 3), np.float32) * x.max()

    fast = jit(f)
    for counts in np.array([[1, 2, 3], [0, 0, 0], [70, 300, 1]]):
        for place in (np.asarray, there):
            for got, expected in zip(fast(place(X), counts), f(X, counts), strict=True):
                assert_array_equal(np.asarray(got), expected, strict=True)


def test_an_error_names_the_index_and_frees_the_memory():
    fast, memory = jit(lambda x, i: x[i]), open_device(SIM).memory
    assert_array_equal(fast(X, np.array([5, -6])), X[[5, -6]])
    gc.collect()
    before = set(memory._buffers)
    with pytest.raises(IndexError, match=r"index 6 .*test_device_programs") as caught:
        fast(X, np.array([1, 6]))
    assert caught.tb and set(memory._buffers) <= before


def test_too_much_memory_is_an_error():
    fast = jit(lambda x, n: np.ones((n, n)) * x[0, 0])
    fast(X, 2), fast(X, 3)
    with pytest.raises(MemoryError, match=r"ran out of memory.*test_device_programs"):
        fast(X, 2**28)


@pytest.mark.parametrize("check", ["off", "first"])
def test_host_calls_come_between_kernels(check):
    def f(x):
        return np.linalg.inv(x[:, :6].T * 2) + 1, np.setdiff1d(x + 1, x[0]) * 2

    with pytest.warns(assay.AssayWarning, match="host call"):
        results = jit(f, strict=False, check=check)(X)
    for got, expected in zip(results, f(X), strict=True):
        assert_allclose(got, expected, rtol=1e-6, strict=True)


def test_constants_go_once_and_are_shared_by_variants(traffic):
    table = assay.constant(np.arange(5000, dtype=np.float32).reshape(500, 10))
    fast = jit(lambda x: (x[:, None] * table).max(1))
    for x in (X, X, X[:4], X[:3]):
        assert_array_equal(fast(x), (x[:, None] * table).max(1))
    assert table.nbytes < traffic["up"] < table.nbytes + 4 * X.nbytes


@pytest.mark.parametrize("check", ["off", "first"])
def test_device_arrays_stay_on_the_device(traffic, check):
    def step(state, scale=2.0):
        state["sum"] += state["x"]
        return state["x"].T * scale

    fast, state = jit(step, check=check), {"sum": there(np.zeros_like(X)), "x": there(X[::-1])}
    first = fast(state)
    traffic.clear()
    second = fast(state)
    assert not traffic and type(first) is type(second) is DeviceArray
    assert_array_equal(np.asarray(state["sum"]), 2 * X[::-1])
    assert_array_equal(np.asarray([first, second]), [2 * X[::-1].T] * 2)
    assert_array_equal(np.asarray(fast(state, -0.0)).view(np.int32), (X[::-1].T * -0.0).view(np.int32))
    assert_array_equal(np.asarray(fast(state, 0.0)).view(np.int32), (X[::-1].T * 0.0).view(np.int32))


def test_a_trace_fetches_only_the_data_that_it_looks_at(traffic):
    wide, given = there(np.ones((500, 10), np.float32)), there(X[::-1, 1:])
    assert jit(lambda x: x + 1)(wide).shape == (500, 10) and not traffic["down"]
    with pytest.warns(assay.AssayWarning, match="host call"):  # whose result's shape the trace must see
        inverse, _ = jit(lambda x, y: (np.linalg.inv(x[:, :6]), y + 1), strict=False)(given, wide)
    assert_allclose(np.asarray(inverse), np.linalg.inv(X[::-1, 1:7]), rtol=1e-6)
    assert traffic["down"] < 5 * X.nbytes


def test_views_of_device_arrays_are_returned_as_views():
    def f(x):
        y = x + 1
        return x[1:, ::-2].T, y, y.reshape(-1)[3:]

    x = there(X)
    view, y, tail = jit(f)(x)
    assert (view.address, tail.address) == (x.address + 4 * 19, y.address + 4 * 3)
    for got, expected in zip((view, y, tail), f(X), strict=True):
        assert_array_equal(np.asarray(got), expected)


def test_overlapping_device_arrays_are_updated_as_numpy_would():
    def f(a, b):
        a += b
        return a[0]

    fast, whole, expected = jit(f, strict=False), there(X), X.copy()
    later, earlier = (
        DeviceArray(whole.device, whole.address + offset, X.dtype, (5, 10), X.strides, whole)
        for offset in (40, 0)
    )
    fast(there(X[1:]), there(X[1:]))
    with pytest.warns(assay.AssayWarning, match="updates `a`, which may overlap `b`"):
        row = fast(later, earlier)
    f(expected[1:], expected[:-1])
    assert_array_equal(np.asarray(whole), expected)
    assert row.address == later.address
    fallbacks = assay.stats()["fallbacks"]
    fast(there(X[1:]), there(X[1:]))
    assert assay.stats()["fallbacks"] == fallbacks


@dataclasses.dataclass
class Model:
    weights: object
    log: list


def test_plain_python_gets_device_arrays_as_numpy_and_its_changes_last():
    def f(model, state):
        model.log.append(type(model.weights))
        model.weights = model.weights * 2
        state["x"][0] = 7
        state["y"] = state["x"] + 1
        return model, model.weights.sum()

    model, state = Model(there(X), []), {"x": (x := there(X))}
    with pytest.warns(assay.AssayWarning, match="plain Python"):
        returned, total = jit(f, strict=False)(model, state)
    assert (returned is model, model.log, total, state["x"] is x) == (True, [np.ndarray], 2 * X.sum(), True)
    assert type(model.weights) is type(state["y"]) is DeviceArray
    assert_array_equal(np.asarray(state["y"]), np.vstack([np.full(10, 8), X[1:] + 1]))
    assert np.asarray(x)[0, 0] == 7


def test_an_array_on_another_device_is_refused():
    fast = jit(lambda x: x + 1, device="gpu-sim:gfx906")
    fast(X)
    with pytest.raises(ValueError, match=r"`x` is on gpu-sim:sm_80:0, but .* for gpu-sim:gfx906:0"):
        fast(there(X))


def test_threads_call_one_program_together():
    fast, results = jit(lambda x: (x - x.max(1, keepdims=True)).sum(0)), {}
    fast(X)

    def work(number):
        results[number] = [fast(X * number) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    for number in range(3):
        assert_array_equal(results[number], [number * (X - X.max(1, keepdims=True)).sum(0)] * 20)


def test_the_device_is_kept_by_the_decorator_and_by_pickle():
    fast = pickle.loads(pickle.dumps(assay.jit(device="gpu-sim:gfx90a", check="off")(np.negative)))
    assert_array_equal(fast(X), -X)
    assert "gfx90a" in str(assay.explain(fast, X))


def test_each_kernel_can_be_timed():
    builder = GraphBuilder()
    result = builder.add(Elementwise("negative"), builder.input(TensorType(F32, X.shape)))
    build = compile_graph(builder.finish([result]), device=SIM).build
    watch, start = Stopwatch.of(build.call), time.perf_counter()
    watch.start()
    assert_array_equal(build.call(X)[0], -X)
    (seconds,) = watch.stop([kernel.name for kernel in build.kernels])
    assert 0 < seconds < time.perf_counter() - start
