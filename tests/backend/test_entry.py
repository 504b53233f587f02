"""The native entry point trusts nothing about its arguments."""

import gc
import pickle
import sys

import numpy as np
import pytest
from call_watching import collector_off

import assay
from assay.compile import compile_graph
from assay.ir.signature import Parameter, Result, Signature
from assay.ir.size import Condition, Symbol, symbol
from assay.ir.text import parse_graph
from assay.runtime.allocator import MOST_POOLED_BYTES
from assay.runtime.shared import runtime

ADD = "def main(x: f32[n, 3], y: f32[n, 3]):\n    z = elementwise(x, y, function='add')\n    return z"
good = np.ones((4, 3), np.float32)


@pytest.mark.parametrize(
    "bad",
    [
        None,
        good.tolist(),
        good.astype(np.int32),
        good.astype(">f4"),
        good.view(np.recarray),
        good[:3],
        good.reshape(4, 3, 1),
        np.asfortranarray(good),
        np.broadcast_to(good[0], (4, 3)),
        np.frombuffer(bytes(49), np.float32, offset=1).reshape(4, 3),
    ],
)
def test_an_argument_that_does_not_fit_is_refused(bad):
    call = compile_graph(parse_graph(ADD)).call
    assert call(good, bad) is NotImplemented
    assert call(good) is NotImplemented
    assert call(good, pickle.loads(pickle.dumps(good)))[0].sum() == 24


def test_a_written_argument_must_be_writable_and_apart():
    conditions = (Condition(symbol("n") - 2, ">="),)
    call = compile_graph(
        parse_graph(ADD), Signature((Parameter(),) * 2, (Result(into=0),), (), conditions)
    ).call
    x = np.ones((8, 3), np.float32)
    for args in [(x[:4], x[3:7]), (x, x), (assay.constant(x), x), (x[:1], x[1:2])]:
        assert call(*args) is NotImplemented
    assert call(x[:4], x[4:]) == ()
    assert x.sum(1).tolist() == [6] * 4 + [3] * 4


def test_calls_leak_no_references():
    call, x = compile_graph(parse_graph(ADD)).call, np.ones((10_000, 3), np.float32)
    with collector_off():  # other tests' garbage refers to the dtype too
        before = [sys.getrefcount(item) for item in (x, x.dtype, NotImplemented)]
        for _ in range(100):
            call(x, x), call(x, None)
        assert [sys.getrefcount(item) for item in (x, x.dtype, NotImplemented)] == before


def test_large_results_are_ordinary_arrays_from_a_bounded_pool():
    call = compile_graph(parse_graph(ADD)).call
    x = np.ones((10**6, 3), np.float32)
    results = [call(x[: 10**6 - i], x[: 10**6 - i])[0] for i in range(30)]
    assert len({result.ctypes.data for result in results}) == 30
    assert np._core.multiarray.get_handler_name(np.empty(10**6)) == "default_allocator"
    last = results.pop()
    with collector_off():  # the blocks of other tests' garbage would push these out
        del call, results
        assert MOST_POOLED_BYTES // 2 < runtime().allocator.pooled_bytes <= MOST_POOLED_BYTES
    gc.collect()  # the result must outlive its program
    assert last.flags.owndata and last.flags.writeable and last.base is None
    last.resize((2 * 10**6, 3), refcheck=False)
    assert last.sum(dtype=np.float64) == 6 * (10**6 - 29)


@pytest.mark.parametrize("length", [2**17, 2**21, 2**22, 2**40])
def test_too_much_memory_raises_even_when_the_size_overflows(length):
    graph = parse_graph("""
def main(x: f64):
    cube = broadcast(x, shape=(n, n, n))
    running = scan(cube, kind='sum', axis=0)
    corner = slice(running, starts=(0, 0, 0), shape=(1, 1, 1), steps=(1, 1, 1))
    return corner""")
    call = compile_graph(graph, Signature((Parameter("float"),), (Result(),), (Symbol("n"),))).call
    with pytest.raises(MemoryError):
        call(1.0, length)
    assert call(3.0, 2)[0] == 3


def test_a_result_too_large_raises_memory_error():
    x = np.zeros(2**22)
    with pytest.raises(MemoryError):
        assay.jit(lambda x: x[:, None] + x, strict=True)(x)


def test_arenas_of_many_sizes_take_the_room_of_one():
    call = assay.jit(lambda x: (np.cumsum(x) ** 2)[::-1].cumsum()[-1], strict=True, check="off")
    sizes = [int(2**16 * 1.5**step) for step in range(9)]
    x = np.ones(sizes[-1])
    largest = assay.explain(call, x).arena_bytes
    before = runtime().allocator.pooled_bytes
    for size in sizes + sizes[::-1]:
        assert call(x[:size]) == pytest.approx(size * (size + 1) * (2 * size + 1) / 6)
    assert largest >= x.nbytes and runtime().allocator.pooled_bytes - before < 1.2 * largest
