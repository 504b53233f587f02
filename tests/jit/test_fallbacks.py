import functools
import itertools
import os
import signal
import sys
import threading
import traceback
import weakref

import numpy as np
import pytest
from call_watching import collector_off, python_calls
from numpy.testing import assert_array_equal, assert_equal
from warning_records import warned

import assay
from assay.errors import InternalError
from assay.tracing import attempt

X = np.arange(4.0)


class Tagged(np.ndarray):
    pass


class Name(str):
    pass


class Diverged(Exception):
    def __init__(self, step):
        super().__init__(f"diverged at step {step}")


def branches_on_data(x):
    if x.sum() > 0:
        return x + 1
    return -x


def test_a_fallback_is_warned_of_once_with_its_line(counted):
    fast = assay.jit(branches_on_data)
    with warned("branches_on_data runs as plain Python") as seen:
        for size in range(1, 20):
            assert_array_equal(fast(np.arange(size) - 3.0), branches_on_data(np.arange(size) - 3.0))
    line = branches_on_data.__code__.co_firstlineno + 1
    assert [(w.filename, w.lineno) for w in seen] == [(__file__, line)]
    assert (counted("traces"), counted("fallbacks"), counted("compiles")) == (2, 19, 0)


@pytest.mark.parametrize(
    "odd",
    [
        X.view(Tagged),
        np.ma.masked_array(X, [0, 1, 0, 0]),
        X.astype(object),
        X.astype(">f8"),
        np.zeros(33, np.uint8)[1:].view(np.float64),
    ],
    ids=["subclass", "masked", "object", "big-endian", "unaligned"],
)
@pytest.mark.parametrize("odd_first", [True, False])
def test_odd_arrays_run_as_plain_python_and_leave_others_compiled(odd, odd_first, counted):
    fast = assay.jit(lambda x: x * 2 + 1)
    with warned() as seen:
        for x in [odd, X] * 3 if odd_first else [X, odd] * 3:
            assert repr(fast(x)) == repr(x * 2 + 1)
    assert (len(seen), counted("traces"), counted("fallbacks")) == (1, 2, 3)


def test_a_fallback_for_one_flag_leaves_the_other_compiled(capsys, counted):
    @assay.jit
    def f(x, verbose):
        if verbose:
            print("step")
        return x + 1

    with pytest.warns(assay.AssayWarning, match="`print`"):
        for verbose in (True, False) * 3:
            assert_array_equal(f(X, verbose), X + 1)
    assert (capsys.readouterr().out.count("step"), counted("fallbacks"), counted("compiles")) == (3, 3, 1)


def test_overlapping_arguments_of_two_dtypes(counted):
    def f(a, b):
        a += 1
        return a + b

    fast = assay.jit(f)
    with pytest.warns(assay.AssayWarning):
        for start in (4, 1, 1, 4, 1, 4):
            mine, theirs = np.arange(8.0), np.arange(8.0)
            got = fast(mine[:4], mine.view(np.int64)[start:][:4])
            assert_equal(got, f(theirs[:4], theirs.view(np.int64)[start:][:4]))
            assert_equal(mine, theirs)
    assert (counted("traces"), counted("fallbacks")) == (2, 3)


def test_a_cached_property_compiles_once_it_is_filled(counted):
    class Grid:
        @functools.cached_property
        def points(self):
            return X * 2

    fast, grid = assay.jit(lambda grid: grid.points + 1), Grid()
    with pytest.warns(assay.AssayWarning, match="cached property"):
        for _ in range(3):
            assert_array_equal(fast(grid), X * 2 + 1)
    assert (counted("fallbacks"), counted("compiles")) == (1, 1)


def test_a_handler_sees_errors_that_depend_on_data():
    @assay.jit
    def f(x, index):
        try:
            return x[index]
        except IndexError:
            return -x

    with pytest.warns(assay.AssayWarning, match="`try`"):
        assert_array_equal(f(X, np.array([1])), [1])
    assert_array_equal(f(X, np.array([9])), -X)


@pytest.mark.parametrize("escape", [lambda x: lambda: x + 1, lambda x: (x + 1 for _ in [0]).__next__])
def test_nothing_traced_gets_out_in_a_result(escape):
    with pytest.warns(assay.AssayWarning, match="it returns"):
        assert type(assay.jit(escape)(X)()) is np.ndarray


@pytest.mark.parametrize("loop", ["for _ in range(n):", "while (n := n - 1) >= 0:"])
def test_long_loops_run_as_plain_python(loop, counted):
    scope = {}
    exec(f"def f(x, n):\n    {loop} x = x * 0.5 + 1\n    return x", scope)
    fast = assay.jit(scope["f"])
    assert_array_equal(fast(X, 20), scope["f"](X, 20))
    with pytest.warns(assay.AssayWarning, match="loop"):
        assert_array_equal(fast(X, 5_000), np.full(4, 2.0))
    assert counted("compiles") == 1


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("x + np.ones(3)", ValueError),
        ("x[7]", IndexError),
        ("x << 1", TypeError),
        ("x.reshape(3)", ValueError),
        ("raise KeyError('mine')", KeyError),
        ("raise Diverged(3)", Diverged),
        ("assert x.ndim == 2", AssertionError),
    ],
)
def test_mistakes_raise_as_in_numpy(statement, kind, strict, counted):
    scope = {"np": np, "Diverged": Diverged}
    exec(compile(f"def f(x):\n    x += 1\n    {statement}\n    x += 1", "model.py", "exec"), scope)
    x = X.copy()
    with pytest.raises(kind) as caught:
        assay.jit(scope["f"], strict=strict)(x)
    assert ("model.py", 3) in [(frame.filename, frame.lineno) for frame in traceback.extract_tb(caught.tb)]
    assert_array_equal(x, X + 1)
    assert counted("fallbacks") == 0


@pytest.mark.parametrize("strict", [False, True])
def test_python_mistakes_keep_their_kind(strict):
    fast = assay.jit(lambda x, table: x * table["rate"], strict=strict)
    with pytest.raises(KeyError):
        fast(X, {})
    with pytest.raises(TypeError, match="missing 1 required"):
        fast(X)
    assert_array_equal(fast(X, {"rate": 2.0}), X * 2)


def test_an_exception_that_only_tracing_causes(counted):
    def f(x):
        return x + len(str.upper(name))

    name, fast = Name("sixsix"), assay.jit(f)
    with pytest.warns(assay.AssayWarning, match="tracing it raised TypeError"):
        for _ in range(3):
            assert_array_equal(fast(X), X + 6)
    assert (counted("traces"), counted("fallbacks")) == (1, 3)


def fail_to_compile(monkeypatch, fault):
    def compile_graph(*args, **options):
        raise fault

    monkeypatch.setattr(attempt, "compile_graph", compile_graph)


def test_a_fault_in_the_compiler_falls_back(monkeypatch):
    fail_to_compile(monkeypatch, InternalError("a pass broke the graph"))
    with pytest.warns(assay.AssayWarning, match="a pass broke the graph"):
        assert_array_equal(assay.jit(lambda x: x + 1)(X), X + 1)
    with pytest.raises(assay.AssayError, match="a pass broke the graph"):
        assay.jit(lambda x: x + 1, strict=True)(X)


@pytest.mark.parametrize("kind", [MemoryError, KeyboardInterrupt])
def test_memory_errors_and_interrupts_pass_through(kind, monkeypatch):
    fast = assay.jit(lambda x: x + 1)
    with monkeypatch.context() as patch, pytest.raises(kind):
        fail_to_compile(patch, kind())
        fast(X)
    assert_array_equal(fast(X), X + 1)


def test_a_failed_allocation_names_the_function():
    @assay.jit(strict=True, check="off")
    def table(x, n):
        return np.ones((n, n)) * x[0]

    for n in (2, 3):
        table(X, n)
    with pytest.raises(MemoryError, match=r"table ran out of memory.*test_fallbacks\.py"):
        table(X, 2**28)
    assert_array_equal(table(X, 2), np.zeros((2, 2)))


def test_arguments_are_not_kept_alive():
    fast, x = assay.jit(lambda table: table["x"] + 1, strict=True), np.ones(3)
    watched = weakref.ref(x)
    with collector_off():  # a large array must not wait for it
        fast({"x": x})
        del x
        assert watched() is None


def test_a_call_that_fits_has_one_python_frame():
    fast = assay.jit(lambda x, y: x * y + 1, strict=True)
    fast(X, X + 1)
    assert python_calls(fast, X, X + 2) == ["variant"]
    fast(X, y=X + 1)
    assert python_calls(functools.partial(fast, y=X + 2), X) == ["variant"]


def test_calls_of_any_form_reach_the_variant_that_fits(counted):
    def weigh(a=1.0, b=2.0, *more, rest=3.0, **kwargs):
        return X * a + 10 * b + 100 * sum(more) + 1000 * rest + sum(kwargs.values())

    fast = assay.jit(weigh, strict=True, check="off")
    forms = [((4.0, 5.0, 6.0)[:n], {}) for n in range(4)] + [
        ((), {"b": 7.0}),
        ((4.0,), {"rest": 8.0, "a0": 9.0}),
    ]
    for pair in itertools.product(forms, repeat=2):
        for args, kwargs in pair:
            assert_array_equal(fast(*args, **kwargs), weigh(*args, **kwargs))
            assert_array_equal(fast.__call__(*args, **kwargs), weigh(*args, **kwargs))
    assert counted("traces") == len(forms)


def test_forwarding_a_call_keeps_no_reference_and_survives_an_empty_slot():
    fast, x = assay.jit(lambda x: x + 1, strict=True, check="off"), X.copy()
    fast(x)
    before = [sys.getrefcount(item) for item in (x, fast, fast._positional)]
    for _ in range(10):
        fast(x)
    assert [sys.getrefcount(item) for item in (x, fast, fast._positional)] == before
    del fast.__call__
    with pytest.raises(TypeError, match="not callable"):
        fast(x=x)


def test_what_leaves_a_slot_stays_alive():
    """Without the GIL, another thread may have read the slot and not yet taken its reference."""
    fast, held = assay.jit(lambda x, branches: x if branches and x[0] < 5 else -x), []
    with pytest.warns(assay.AssayWarning, match="plain Python"):
        for branches in (True, False, True, False):
            held += weakref.ref(fast.__call__), weakref.ref(fast._positional)
            fast(X, branches)
    assert all(reference() for reference in held)


def test_endless_recursion_in_plain_python_raises():
    @assay.jit
    def descend(x):
        return descend(x) if x[0] < 5 else x

    with pytest.warns(assay.AssayWarning, match="plain Python"), pytest.raises(RecursionError):
        descend(X)
    assert descend._native_forward


def test_racing_threads_compile_once(counted):
    fast, start, results = assay.jit(lambda x, k: x * k, strict=True), threading.Barrier(6), {}

    def work(k):
        start.wait()
        results[k] = all(np.array_equal(fast(X, float(k)), X * k) for _ in range(50))

    threads = [threading.Thread(target=work, args=(k,)) for k in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == dict.fromkeys(range(6), True) and counted("compiles") == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_while_another_thread_compiles(monkeypatch):
    fast, inside, release = assay.jit(lambda x: x + 1, strict=True), threading.Event(), threading.Event()
    parent, compile_graph = os.getpid(), attempt.compile_graph

    def slow_compile(*args, **options):
        if os.getpid() == parent:
            inside.set()
            release.wait()
        return compile_graph(*args, **options)

    monkeypatch.setattr(attempt, "compile_graph", slow_compile)
    thread = threading.Thread(target=fast, args=(X,))
    thread.start()
    assert inside.wait(120)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(120)
            os._exit(0 if np.array_equal(fast(X), X + 1) else 1)
        finally:
            os._exit(2)
    release.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


class Particles:
    def __init__(self):
        self.speed = X.copy()

    def slow_down(self):
        self.speed = self.speed / 2


@pytest.mark.parametrize(
    ("function", "argument", "way_out"),
    [
        (Particles.slow_down, Particles(), "`self.speed[...] = `"),
        (branches_on_data, X, "np.where"),
        (np.negative, X.view(Tagged), "np.asarray"),
        (np.negative, X.astype(">f8"), ".astype('float64')"),
        (np.negative, np.zeros(33, np.uint8)[1:].view(np.float64), ".copy()"),
    ],
)
def test_common_fallbacks_name_their_own_way_out(function, argument, way_out):
    assert way_out in assay.explain(function, argument).fallback
