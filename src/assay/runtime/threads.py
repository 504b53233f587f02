"""The thread pool.

The caller is worker 0. Each worker starts on a range of tasks of its own, so that it meets the same data in
each kernel, and then takes what is left of the others'. The caller never waits for a worker that has not
begun, so a pool with too few cores, or with threads that failed to start, is slow but right. A caller that
finds the pool busy runs its tasks alone.
"""

from __future__ import annotations

import ctypes
import time

import numpy as np

from assay.ir.dtypes import I64
from assay.loops.builder import Builder, null
from assay.loops.code import ADDRESS, POINTER, Function, Operand, Value
from assay.runtime.cpython import INT, WORD
from assay.target import Target

TASK = Function("task", (POINTER, WORD, WORD), WORD)
# (task function, its arguments, how many tasks, most workers) -> 0, or the status of a task that failed.
PARALLEL_FOR = Function("parallel_for", (POINTER, POINTER, WORD, WORD), WORD)

_SPIN_NANOSECONDS = 50_000
# Waking up takes longer than that, so a worker may spend a share of the time it has worked on more spinning.
# It then outlasts a few serial kernels, or the Python between two steps of training.
_WORK_FOR_EACH_SPIN, _MOST_SAVED_NANOSECONDS = 4, 400_000
_SPINS_BEFORE_YIELDING = 2000

# The shared state, in words. What threads poll or write has cache lines of its own.
_LINE = 16
_BUSY, _GENERATION, _OPEN, _INSIDE, _SLEEPERS, _JOB, _MUTEX, _CONDITION, _RANGES = range(0, 9 * _LINE, _LINE)
_FUNCTION, _ARGUMENTS, _STATUS, _THREADS, _STARTED, _WORKERS = range(_JOB, _JOB + 6)

_LOCK = Function("pthread_mutex_lock", (POINTER,), INT)
_UNLOCK = Function("pthread_mutex_unlock", (POINTER,), INT)
_WAIT = Function("pthread_cond_wait", (POINTER, POINTER), INT)
_WAKE_ALL = Function("pthread_cond_broadcast", (POINTER,), INT)
_CREATE = Function("pthread_create", (POINTER, POINTER, POINTER, POINTER), INT)
_YIELD = Function("sched_yield", (), INT)
_CLOCK = Function("clock_gettime", (INT, POINTER), INT)

_OPENMP_RUN = Function("GOMP_parallel", (POINTER, POINTER, INT, INT))
_OPENMP_MEMBER = Function("omp_get_thread_num", (), INT)
_OPENMP_TEAM_SIZE = Function("omp_get_max_threads", (), INT)
OPENMP_FUNCTIONS = (_OPENMP_RUN, _OPENMP_MEMBER, _OPENMP_TEAM_SIZE)


class PoolState:
    symbol = "pool_state"

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._words = np.zeros(_RANGES + _LINE * (threads + 1), np.int64)
        self._words = self._words[-self._words.ctypes.data // 8 % _LINE :]
        self.address = self._words.ctypes.data
        self._libc = ctypes.CDLL(None)
        self.reset()

    def share(self, wanted: int) -> int:
        """The threads that a program gets if it asks for so many; 0 asks for all."""
        return min(wanted or self.threads, self.threads)

    def limit(self, threads: int) -> None:
        """Later programs get at most so many, as other processes need the rest of the cores."""
        self.threads = min(self.threads, threads)

    def reset(self) -> None:
        """No thread has started. A forked child has none of its parent's, so it begins here too."""
        self._words[:] = 0
        self._words[_THREADS], self._words[_STARTED] = self.threads, 1
        self._libc.pthread_mutex_init(ctypes.c_void_p(self.address + 8 * _MUTEX), None)
        self._libc.pthread_cond_init(ctypes.c_void_p(self.address + 8 * _CONDITION), None)


def _word(b: Builder, position: Operand) -> Value:
    return b.offset(b.address(PoolState.symbol), position, I64)


def _read(b: Builder, position: int) -> Value:
    return b.atomic("load", _word(b, position))


def now(b: Builder) -> Value:
    """In nanoseconds."""
    clock = b.local_array(16)
    b.call(_CLOCK, time.CLOCK_MONOTONIC, clock)
    return b.load(clock, 0, I64) * 10**9 + b.load(clock, 1, I64)


def parallel_for(target: Target) -> Function:
    b = Builder(target, PARALLEL_FOR.name, PARALLEL_FOR.parameters, WORD)
    function, arguments, count, most = b.arguments
    work, threads = _work(target), b.minimum(_read(b, _THREADS), most)
    alone = b.variable((count < 2) | (threads < 2))
    with b.when(~alone.get()):
        alone.set(b.atomic("exchange", _word(b, _BUSY), 1).ne(0))
    with b.when(alone.get()):
        with b.loop(0, count) as task:
            status = b.call(TASK, arguments, task, 0, through=function)
            with b.when(status.ne(0)):
                b.ret(status)
        b.ret(0)

    with b.loop(_read(b, _STARTED), threads) as worker:
        b.call(_CREATE, b.local_array(16), null(b), b.address(_worker(target, work)), worker.to(ADDRESS))
    b.store(_word(b, _STARTED), 0, b.maximum(_read(b, _STARTED), threads))
    _post(b, _word(b, 0), threads)
    b.atomic("exchange", _word(b, _OPEN), 1)
    b.atomic("add", _word(b, _GENERATION), 1)
    with b.when(_read(b, _SLEEPERS).ne(0)):
        # With the lock, each sleeper has either yet to look at the generation, or is waiting.
        b.call(_LOCK, _word(b, _MUTEX))
        b.call(_UNLOCK, _word(b, _MUTEX))
        b.call(_WAKE_ALL, _word(b, _CONDITION))
    b.call(work, _word(b, 0), 0)

    b.atomic("exchange", _word(b, _OPEN), 0)
    spins = b.variable(0)
    with b.repeat():
        b.break_if(_read(b, _INSIDE).eq(0))
        spins.set(spins.get() + 1)
        b.effect("pause", None)
        with b.when(spins.get() > _SPINS_BEFORE_YIELDING):  # the worker may be waiting for this very core
            b.call(_YIELD)
    status = _read(b, _STATUS)
    b.atomic("exchange", _word(b, _BUSY), 0)
    b.ret(status)
    return b.function


def openmp_parallel_for(target: Target, pool_threads: int) -> Function:
    """The same, on the caller's OpenMP team. Work that wants more threads than that has goes to our own pool.

    The team always has its full size, since OpenMP ends the threads that a smaller one leaves out.
    """
    member = Builder(target, "member", (POINTER,))
    member.call(_work(target), member.arguments[0], member.call(_OPENMP_MEMBER).to(I64))
    member.ret()

    b = Builder(target, "openmp_parallel_for", PARALLEL_FOR.parameters, WORD)
    count, threads = b.arguments[2], b.minimum(b.arguments[3], pool_threads)
    with b.when((count < 2) | (threads < 2) | (threads > b.call(_OPENMP_TEAM_SIZE).to(I64))):
        b.ret(b.call(PARALLEL_FOR, *b.arguments))
    state = b.local_array(8 * (_RANGES + _LINE * pool_threads))
    _post(b, state, threads)
    b.call(_OPENMP_RUN, b.address(member.function), state, 0, 0)
    b.ret(b.atomic("load", b.offset(state, _STATUS, I64)))
    return b.function


def _post(b: Builder, state: Value, threads: Value) -> None:
    """Writes the job that `b`, a `parallel_for`, is called with."""
    function, arguments, count, _ = b.arguments
    for position, value in (
        (_WORKERS, threads),
        (_FUNCTION, function),
        (_ARGUMENTS, arguments),
        (_STATUS, b.constant(0)),
    ):
        b.store(state, position, value)
    with b.loop(0, threads) as worker:
        for end in (0, 1):
            b.store(
                state, worker * _LINE + (_RANGES + end), (count * (worker + end) + threads - 1) // threads
            )


def _work(target: Target) -> Function:
    b = Builder(target, "work", (POINTER, WORD))
    state, worker = b.arguments
    function, arguments = (b.load(state, position, ADDRESS) for position in (_FUNCTION, _ARGUMENTS))
    threads = b.atomic("load", b.offset(state, _WORKERS, I64))
    with b.loop(0, b.select(worker < threads, threads, 0)) as turn:
        tasks = b.offset(state, _RANGES + (worker + turn) % threads * _LINE, I64)
        with b.repeat():
            task = b.atomic("add", tasks, 1)
            b.break_if(task >= b.load(tasks, 1, I64))
            status = b.call(TASK, arguments, task, worker, through=function)
            with b.when(status.ne(0), rare=True):
                b.atomic("exchange", b.offset(state, _STATUS, I64), status)
    return b.function


def _worker(target: Target, work: Function) -> Function:
    b = Builder(target, "worker", (POINTER,), POINTER)
    time_now, saved = b.variable(now(b)), b.variable(0)
    with b.repeat():
        seen = _read(b, _GENERATION)
        # The caller closes a job and then waits for those inside, so the job can't change under us.
        b.atomic("add", _word(b, _INSIDE), 1)
        with b.when(_read(b, _OPEN).ne(0)):
            b.call(work, _word(b, 0), b.arguments[0].to(I64))
        b.atomic("add", _word(b, _INSIDE), -1)

        done = now(b)
        earned = saved.get() + (done - time_now.get()) // _WORK_FOR_EACH_SPIN
        spare = b.minimum(earned, _MOST_SAVED_NANOSECONDS)
        deadline = done + spare + _SPIN_NANOSECONDS
        with b.repeat():
            time_now.set(now(b))
            b.break_if(_read(b, _GENERATION).ne(seen) | (time_now.get() > deadline))
            b.effect("pause", None)
        saved.set(b.maximum(b.minimum(deadline - time_now.get(), spare), 0))
        with b.when(_read(b, _GENERATION).eq(seen)):
            b.call(_LOCK, _word(b, _MUTEX))
            b.atomic("add", _word(b, _SLEEPERS), 1)
            with b.repeat():
                b.break_if(_read(b, _GENERATION).ne(seen))
                b.call(_WAIT, _word(b, _CONDITION), _word(b, _MUTEX))
            b.atomic("add", _word(b, _SLEEPERS), -1)
            b.call(_UNLOCK, _word(b, _MUTEX))
            time_now.set(now(b))
    return b.function
