"""The parent's handle on the worker process. A crash or a hang there costs only one candidate."""

from __future__ import annotations

import atexit
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Pipe
from typing import Any

# Before anything slow is imported, the worker ties its life to a pipe that only the parent holds open. On
# Linux the kernel then kills its whole group, which needs no thread to get the GIL from a hung candidate.
_START = """
import fcntl, os, resource, signal, sys, threading
channel, lifeline = map(int, sys.argv[1:3])
for descriptor in (channel, lifeline):
    os.set_inheritable(descriptor, False)
if hasattr(fcntl, "F_SETSIG"):
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
def watch():
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
threading.Thread(target=watch, daemon=True).start()
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
sys.path[:], sys.argv[1:] = sys.argv[3:], []
from assay.tuning.serving import serve
serve(channel)
"""
# Threads of other libraries would spin on after a user's candidate, and slow down the next one.
_QUIET_POOLS = {"OPENBLAS_THREAD_TIMEOUT": "18", "GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "1"}
_SHOWN_BYTES = 300


class Broken(Exception):
    """The worker could not do what it was asked."""


class Died(Broken):
    pass


class Hung(Broken):
    pass


class Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._threads = 0
        self.has_run_users_code = False

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self, threads: int, patience: float) -> None:
        """Unless it is running as wanted."""
        if self._process and (self._process.poll() is not None or threads != self._threads):
            self.stop()
        environment = _QUIET_POOLS | dict(os.environ) | {"ASSAY_NUM_THREADS": str(threads)}
        path = [os.fspath(folder) for folder in sys.path]
        if self._process is None:
            self._threads, self.has_run_users_code = threads, False
            self._spawn(environment, path)
        folder = None
        with suppress(OSError):
            folder = os.getcwd()
        self.ask(patience, "adopt", path, folder, environment)

    def _spawn(self, environment: dict[str, str], path: list[str]) -> None:
        if not sys.executable or getattr(sys, "frozen", False):
            raise Broken("this program has no Python interpreter to start")
        self._connection, theirs = Pipe()
        watched, self._lifeline = Pipe(duplex=False)
        # The worker must run this very copy of Assay, wherever the search path leads by now.
        home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        descriptors = theirs.fileno(), watched.fileno()
        try:
            with theirs, watched, ExitStack() as on_failure:
                on_failure.enter_context(self._connection)
                on_failure.enter_context(self._lifeline)
                self._output = on_failure.enter_context(tempfile.TemporaryFile())
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _START, *map(str, descriptors), *_with_home(path, home)],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=subprocess.STDOUT,
                    env=environment,
                    pass_fds=descriptors,
                    start_new_session=True,  # Ctrl-C is for the parent, which would take it for a crash
                )
                on_failure.pop_all()
        except OSError as cause:
            raise Broken(f"{sys.executable} did not start: {cause.strerror}") from None

    def ask(self, patience: float, *request: Any) -> Any:
        """Raises `Died` or `Hung`, after which the worker is gone."""
        assert self._process is not None
        self._output.seek(0)
        self._output.truncate()
        try:
            self._connection.send(request)
            if not self._connection.poll(patience):
                raise Hung(f"no answer came in {patience:.3g} s")
            answer = self._connection.recv()
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            death = self._death()
            self.stop()
            raise Died(death) from None
        except BaseException:  # also Ctrl-C
            self.stop()
            raise
        if isinstance(answer, Broken):
            raise answer
        return answer

    def _death(self) -> str:
        assert self._process is not None
        code = self._process.returncode
        how = "closed its channel" if code is None else f"exited with status {code}"
        if code is not None and code < 0:
            name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
            how = f"was killed by {name} ({signal.strsignal(-code)})"
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _SHOWN_BYTES, 0))
        last = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"the worker process {how}" + (f", after it printed: {last}" if last else "")

    def stop(self) -> None:
        if process := self._process:
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
            self.forget()
            process.wait()

    def forget(self) -> None:
        if self._process:
            self._process = None
            for end in (self._connection, self._lifeline, self._output):
                end.close()


def _with_home(path: list[str], home: str) -> list[str]:
    return path if home in path else [home, *path]


_worker, _lock = Worker(), threading.RLock()


@contextmanager
def the_worker() -> Iterator[Worker]:
    """Threads take turns: two timings at once would spoil each other."""
    with _lock:
        try:
            yield _worker
        except BaseException:
            _worker.stop()
            raise


def _after_fork() -> None:
    """The child must neither talk to its parent's worker nor keep it alive."""
    global _worker, _lock
    if process := _worker._process:
        process.returncode = 0  # it is not this process's to wait for
    _worker.forget()
    _worker, _lock = Worker(), threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
atexit.register(lambda: _worker.stop())
