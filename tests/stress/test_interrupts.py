"""Ctrl-C ends a loop or a compile, and leaves the process and the cache fit for use."""

import itertools
import random
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from call_watching import collector_off, run_interrupted
from numpy.testing import assert_allclose, assert_array_equal

import assay
from assay.cache import space
from assay.llvm import machine

ENDLESS = 10**15


@contextmanager
def interrupted_soon():
    """By CPU time, so that no stall brings it before the block. A finaliser would swallow it."""
    earlier = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with collector_off(), pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)


def step(x):
    return (x + 2 / x) / 2


def while_loop(x, turns):
    return assay.while_loop(lambda s: s[0] < turns, lambda s: (s[0] + 1, step(s[1])), (0, x))[1]


def scan(x, turns):
    return assay.scan(lambda x, _: (step(x), None), x, length=turns)[0]


def scan_in_scan(x, turns):
    return assay.scan(lambda x, _: (scan(x, 100), None), x, length=turns)[0]


@pytest.mark.parametrize(
    ("loop", "length"),
    [
        (while_loop, 3),
        (scan, 3),
        *(pytest.param(*x, marks=pytest.mark.full) for x in [(scan, 10**6), (scan_in_scan, 3)]),
    ],
)
def test_an_endless_loop_ends(loop, length):
    compiled, x = assay.jit(lambda x, ticks: loop(x, len(ticks)), strict=True), np.ones(length)

    def run(turns):
        return compiled(x, np.broadcast_to(0, turns))

    for turns in (7, 8):  # the second makes the count a run-time value
        run(turns)
    before = assay.stats()
    with interrupted_soon():
        run(ENDLESS)
    assert_allclose(run(9), np.sqrt(2))
    assert assay.stats() == before


def test_a_handler_that_returns_lets_a_scan_go_on():
    def count(x, turns):
        return assay.scan(lambda x, _: (x + 1, None), x, length=turns)[0]

    jitted, zero = assay.jit(count, strict=True), np.zeros((), np.int64)
    for turns in (7, 8):
        jitted(zero, turns)
    earlier = signal.signal(signal.SIGALRM, lambda *_: None)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        assert jitted(zero, 10**8) == 10**8
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def interrupt_a_compile(folder, number, is_due):
    """Gives whether the interrupt came through."""

    def program(x):
        x[1:] += number
        return x.sum()

    jitted = assay.jit(program, strict=True)
    was_raised = run_interrupted(lambda: jitted(np.arange(5)), is_due)
    assert not machine.LOCK._is_owned()
    assert not [thread for thread in threading.enumerate() if thread.name == "assay-llvm"]
    assert not [*folder.glob("*.tmp")]
    for function in (jitted, assay.jit(program, strict=True)):  # the second reads the cache
        x, y = np.arange(5), np.arange(5)
        assert function(x) == program(y)
        assert_array_equal(x, y)
    return was_raised


def nth(number, is_counted):
    counter = itertools.count()
    return lambda frame: is_counted(frame) and next(counter) == number


def named(name):
    return lambda frame: frame.f_code.co_qualname == name


@pytest.mark.parametrize("name", ["_LLVMLock.__exit__", "_note_use", "check_kernel"])
def test_an_interrupted_compile_leaves_nothing_behind(cache_dir, name):
    assay.jit(np.negative)(np.ones(2))  # what a process does only once is done
    hits = assay.stats()["cache_hits"]
    assert interrupt_a_compile(cache_dir, 1, nth(0, named(name)))
    assert assay.stats()["cache_hits"] == hits + 1
    assert not [file for file in space.scan(cache_dir) if file.is_litter]


@pytest.mark.full
# An interrupt inside `contextlib` leaves a lock held until its traceback is freed.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore:.*already holds")
def test_a_compile_can_be_interrupted_anywhere(cache_dir):
    interrupt_a_compile(cache_dir, 1, lambda frame: False)
    files = []
    interrupt_a_compile(cache_dir, 2, lambda frame: files.append(frame.f_code.co_filename))
    # Each file alike, or nearly all would fall in the passes, which hold nothing.
    choose, raised = random.Random(0), []
    for number, file in enumerate(sorted(set(files)), 3):
        place = choose.randrange(files.count(file))
        is_due = nth(place, lambda frame, file=file: frame.f_code.co_filename == file)
        raised.append(interrupt_a_compile(cache_dir, number, is_due))
    assert sum(raised) > 0.9 * len(raised)
