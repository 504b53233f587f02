"""The ranks of a job, which keep in step or else end the job with the cause.

All communication happens inside `together`. That begins with a meeting, at which the ranks compare what they
are about to do. A rank that exits comes to a meeting too, so nobody waits in a collective for a rank that is
elsewhere.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import itertools
import os
import pickle
import socket
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from assay import config
from assay.errors import error
from assay.ir.graph import Array
from assay.ir.layouts import Mesh, group
from assay.parallel.launcher import end_job, start_mpi, summary
from assay.runtime.shared import runtime

T = TypeVar("T")

LARGEST_MESSAGE = 1 << 30  # bytes; MPI's counts have 32 bits
_SECONDS_TO_FAIL_ALIKE = 3.0
_SPIN_SECONDS, _LONGEST_SLEEP = 0.02, 0.02


class Task:
    """What a rank is about to do, such as "calls step", and `details` that must be equal on all ranks too."""

    def __init__(self, text: str, details: Sequence[str] = ()) -> None:
        self.text, self.details = text, details
        digest = hashlib.blake2b("\n".join([text, *details]).encode(errors="replace"), digest_size=7)
        self.code = int.from_bytes(digest.digest(), "little")


_EXIT = Task("has reached the end of its script, or has exited")


class World:
    """One process alone. Each method is collective: all ranks call it, in the same order."""

    rank, size = 0, 1

    def together(self, task: Task | str) -> contextlib.AbstractContextManager[None]:
        """A block that all ranks run. An exception leaves it only if all raise alike; else the job ends."""
        return contextlib.nullcontext()

    def everyone(self, item: T) -> list[T]:
        """Each rank's item."""
        return [item]

    def from_first(self, task: Task | str, make: Callable[[], T]) -> T:
        """Rank 0 calls `make` while the others sleep. All get what it returns, or raise what it raises."""
        return make()

    def broadcast(self, array: Array, root: int = 0, among: Any = None) -> None:
        """Writes the root's C-ordered array over those of all, or of a group. Only inside `together`."""


class Ranks(World):
    def __init__(self, mpi: Any) -> None:
        self.mpi, self.all = mpi, mpi.COMM_WORLD.Dup()
        self.rank, self.size = self.all.Get_rank(), self.all.Get_size()
        self.finished = np.zeros(1, np.int64)  # counts meetings and collectives, native ones too
        self._meetings, self._failures = self.all.Dup(), self.all.Dup()
        self._groups: dict[tuple[int, ...], Any] = {}
        self._lock, self._process = threading.RLock(), os.getpid()
        self._watch_the_end()
        self._share_cores()

    @contextlib.contextmanager
    def together(self, task: Task | str) -> Iterator[None]:
        task = Task(task) if isinstance(task, str) else task
        with self._lock:
            if difference := self._meet(task):
                raise error(RuntimeError, difference)
            try:
                yield
            except BaseException as problem:
                point = Task(f"{type(problem).__name__} after {self.finished[0]}")
                if not self._all_have(self._failures, point.code, _SECONDS_TO_FAIL_ALIKE):
                    traceback.print_exception(problem)
                    end_job(f"it alone raised {summary(problem)}, while it {task.text}")
                raise

    def everyone(self, item: T) -> list[T]:
        with self.together("shares a value"):
            items: list[T] = self.all.allgather(item)
        return items

    def from_first(self, task: Task | str, make: Callable[[], T]) -> T:
        result, raised, message = None, None, None
        with self.together(task):
            if self.rank == 0:
                try:
                    message = pickle.dumps((result := make(), None))
                except Exception as problem:
                    raised, message = problem, pickle.dumps((None, _portable(problem)))
        with self.together("waits for rank 0"):
            message = self.all.bcast(message)
        result, raised = pickle.loads(message) if self.rank else (result, raised)
        if raised is not None:
            raise raised
        return result  # type: ignore[return-value]

    def broadcast(self, array: Array, root: int = 0, among: Any = None) -> None:
        assert array.flags.c_contiguous
        data = array.reshape(-1).view(np.uint8)
        for start in range(0, data.size, LARGEST_MESSAGE):
            (among or self.all).Bcast(data[start : start + LARGEST_MESSAGE], root)
        self.finished += 1

    def group(self, mesh: Mesh, dimension: int) -> Any:
        """The communicator of the ranks that differ from this one on one mesh dimension alone."""
        if (key := (*mesh, dimension)) not in self._groups:
            with self.together(f"forms groups on the mesh {mesh}"):
                self._groups[key] = self.all.Split(group(mesh, self.rank, dimension)[0], self.rank)
        return self._groups[key]

    def _meet(self, task: Task) -> str | None:
        """How the ranks' tasks differ, if they do."""
        try:
            if self._all_have(self._meetings, task.code):
                self.finished += 1
                return None
        except BaseException as problem:  # a signal's; the meeting can't be called off
            end_job(f"{summary(problem)}, while it waited for the others")
        return _difference(self._meetings.allgather((task.text, list(task.details))))

    def _all_have(self, communicator: Any, code: int, patience: float = float("inf")) -> bool:
        """MPI spins while it waits, so a long wait is spent asleep, which leaves the core to others."""
        extremes = np.array([code, -code], np.int64)
        request = communicator.Iallreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX)
        began = time.perf_counter()
        while not request.Test():
            waited = time.perf_counter() - began
            if waited > patience:
                self._abandoned = extremes  # MPI may still write to it
                return False
            if waited > _SPIN_SECONDS:
                time.sleep(min(waited / 64, _LONGEST_SLEEP))
            else:
                os.sched_yield()
        return bool(extremes[0] == -extremes[1])

    def _watch_the_end(self) -> None:
        def on_finalize(*_: object) -> None:
            if difference := self._meet(_EXIT):
                end_job(difference)

        def on_exit() -> None:
            if os.getpid() == self._process and not self.mpi.Is_finalized():
                self.mpi.COMM_SELF.Delete_attr(key)

        # MPI_Finalize deletes this attribute first. When mpi4py calls that, it is too late to run Python.
        key = self.mpi.Comm.Create_keyval(delete_fn=on_finalize)
        self.mpi.COMM_SELF.Set_attr(key, True)
        atexit.register(on_exit)

    def _share_cores(self) -> None:
        """A launcher may have bound the ranks to cores, so only those with a core in common share."""
        machine, cores = socket.gethostname(), config.allowed_cores()
        neighbours = [theirs for name, theirs in self.all.allgather((machine, cores)) if name == machine]
        self.neighbours = len(neighbours)  # the ranks on this machine
        share = len(cores) // sum(not cores.isdisjoint(theirs) for theirs in neighbours)
        if quota := config.cgroup_cores():
            share = min(share, quota // len(neighbours))
        if not os.environ.get("ASSAY_NUM_THREADS", "").strip():
            runtime().pool.limit(max(share, 1))


@functools.cache
def world() -> World:
    """Under `mpiexec`, the first call starts MPI and waits for all ranks."""
    mpi = start_mpi()
    return World() if mpi is None else Ranks(mpi)


os.register_at_fork(after_in_child=world.cache_clear)  # a rank's child is no rank


def _portable(problem: Exception) -> Exception:
    try:
        copy: Exception = pickle.loads(pickle.dumps(problem))
    except Exception:
        return error(RuntimeError, f"rank 0 raised {summary(problem)}")
    return copy


def _difference(tasks: Sequence[tuple[str, list[str]]]) -> str:
    other = next(rank for rank, task in enumerate(tasks) if task != tasks[0])
    (first, ours), (second, theirs) = tasks[0], tasks[other]
    if first != second:
        return f"the ranks are out of step: rank 0 {first}, while rank {other} {second}"
    pairs = itertools.zip_longest(ours, theirs, fillvalue="nothing more")
    one, two = next(pair for pair in pairs if pair[0] != pair[1])
    return f"the ranks differ as each {first}: rank 0 has {one}, where rank {other} has {two}"
