"""Makes a fork wait until no other thread is in the middle of something that the child could not finish."""

from __future__ import annotations

import _imp
import os
import sys
import threading
import time
from contextlib import ExitStack
from types import FrameType

from assay.collector import collector_paused

IMPORT_PATIENCE = 10  # seconds; the import may itself be waiting for the thread that forks

_locks: list[threading.RLock] = []
_held: list[ExitStack] = []


def hold_during_fork(lock: threading.RLock) -> threading.RLock:
    """A thread that holds this lock may take those that were given earlier, but no later one."""
    _locks.append(lock)
    return lock


def _before() -> None:
    """Assay imports its parts on first use, and a child would wait for ever for one that is half imported."""
    deadline = time.monotonic() + IMPORT_PATIENCE
    while True:
        with ExitStack() as stack:
            count = len(_locks)
            for lock in _locks[::-1]:
                stack.enter_context(lock)
            _imp.acquire_lock()  # now no import can begin
            stack.callback(_imp.release_lock)
            if (count == len(_locks) and not _is_importing()) or time.monotonic() > deadline:
                _held.append(stack.pop_all())
                return
        time.sleep(0.005)


def _after() -> None:
    if _held:  # not if Ctrl-C ended the wait
        _held.pop().close()


def _is_importing() -> bool:
    """Whether another thread imports a part of Assay, or something for it."""
    with collector_paused():  # Python 3.11 can deadlock if a finaliser runs inside the next call
        frames = sys._current_frames()
    del frames[threading.get_ident()]  # it holds this very frame, which would make a cycle
    return any(map(_imports_for_assay, frames.values()))


def _imports_for_assay(frame: FrameType | None) -> bool:
    in_import = False
    while frame is not None:
        name, package = frame.f_code.co_name, str(frame.f_globals.get("__name__")).partition(".")[0]
        in_import |= name == "_find_and_load"
        if package in ("assay", "keras_assay") and (in_import or name == "<module>"):
            return True
        frame = frame.f_back
    return False


os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
