"""Lets LLVM work in a second thread. Its calls release the GIL, so Python goes on meanwhile."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

_Result = TypeVar("_Result")


class Background(Generic[_Result]):
    """If no thread `is_worthwhile`, or none can start, `result` does the work."""

    def __init__(self, work: Callable[[], _Result], *, is_worthwhile: bool) -> None:
        self._work, self._results = work, list[_Result]()
        self._thread: threading.Thread | None = None
        if is_worthwhile:
            with contextlib.suppress(RuntimeError):  # at the limit of threads, or as Python exits
                (thread := threading.Thread(target=self._run, name="assay-llvm")).start()
                self._thread = thread

    def _run(self) -> None:
        with contextlib.suppress(Exception):  # `result` meets it again, in the thread that can report it
            self._results.append(self._work())

    def result(self) -> _Result:
        if self._thread:
            self._thread.join()
        return self._results[0] if self._results else self._work()
