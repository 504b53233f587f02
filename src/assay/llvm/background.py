"""Lets LLVM work in a second thread. Its calls release the GIL, so Python goes on meanwhile."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Self, TypeVar

_Result = TypeVar("_Result")
# A module takes dozens of calls into LLVM, and after each the thread would wait 5 ms for the GIL.
_SWITCH_SECONDS = 1e-4


class Background:
    """Does jobs in their order. If no thread `is_worthwhile`, or none can start, each waits to be asked."""

    def __init__(self, *, is_worthwhile: bool) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._is_worthwhile, self._is_closed = is_worthwhile, False
        self._usual_switch: float | None = None

    def __enter__(self) -> Self:
        if self._is_worthwhile:
            with contextlib.suppress(RuntimeError):  # at the limit of threads, or as Python exits
                # A daemon, in case Ctrl-C comes between here and the `with` block.
                (thread := threading.Thread(target=self._serve, name="assay-llvm", daemon=True)).start()
                self._thread = thread
                if (usual := sys.getswitchinterval()) > 2 * _SWITCH_SECONDS:  # else another build has set it
                    self._usual_switch = usual
                    sys.setswitchinterval(_SWITCH_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        """Drops the jobs that have not begun."""
        self._is_closed = True
        self._jobs.put(None)
        if self._usual_switch:
            sys.setswitchinterval(self._usual_switch + 5e-7)  # it is cut to whole microseconds
        if self._thread:
            self._thread.join()

    def begin(self, work: Callable[[], _Result]) -> Callable[[], _Result]:
        """Gives what waits for the result. Call that once, within the `with` block."""
        if self._thread is None:
            return work
        results, done = list[_Result](), threading.Event()

        def job() -> None:
            try:
                with contextlib.suppress(
                    Exception
                ):  # `result` meets it again, in the thread that can report it
                    results.append(work())
            finally:
                done.set()

        def result() -> _Result:
            done.wait()
            return results.pop() if results else work()

        self._jobs.put(job)
        return result

    def _serve(self) -> None:
        while (job := self._jobs.get()) and not self._is_closed:
            job()
