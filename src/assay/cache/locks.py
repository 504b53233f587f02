"""Locks between processes and between threads. The kernel releases one when its holder dies."""

from __future__ import annotations

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from weakref import WeakValueDictionary

from assay.forks import hold_during_fork

# The lock files that are open, by path and thread. Weak, so that one that an interrupt strands is closed.
_open: WeakValueDictionary[tuple[str, int], FileIO] = WeakValueDictionary()
_changing = hold_during_fork(threading.RLock())


def _close_inherited() -> None:
    """A child's copy of a descriptor would keep the lock of a parent that is killed."""
    for file in list(_open.values()):
        file.close()


os.register_at_fork(after_in_child=_close_inherited)


@contextmanager
def locked(path: Path, patience: float, *, remove: bool = False) -> Iterator[int]:
    """Holds the lock of the file `path`, which it makes if need be, and gives the file's descriptor.

    Raises `TimeoutError` after `patience` seconds, and at once if this thread is the holder.
    """
    holder = (str(path), threading.get_ident())
    if (file := _open.get(holder)) and not file.closed:
        raise TimeoutError(f"this thread already holds {path}")
    deadline, pause = time.monotonic() + patience, 0.001
    while True:
        with _changing:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            file = _open[holder] = FileIO(descriptor, "r+")
        try:
            if _try_lock(descriptor, path):
                try:
                    yield descriptor
                finally:
                    if remove and not file.closed:  # in a forked child it is closed
                        with suppress(OSError):
                            os.unlink(path)
                return
        finally:
            with _changing:  # no Python function here, at whose start Ctrl-C could strike
                file.close()
        if time.monotonic() >= deadline:
            raise TimeoutError(f"another process has held {path} for over {patience:g} s")
        time.sleep(pause)
        pause = min(2 * pause, 0.02)


def _try_lock(descriptor: int, path: Path) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed it.
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except (BlockingIOError, PermissionError, FileNotFoundError):
        return False
    except OSError:
        # Some network file systems have no locks. Work may then be done twice, but never wrongly.
        return True
