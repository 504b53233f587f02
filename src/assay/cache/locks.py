"""Locks between processes and between threads. The kernel releases one when its holder dies."""

from __future__ import annotations

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# The descriptor of each lock file that is open, by path and thread.
_open: dict[tuple[Path, int], int] = {}
_changing = threading.RLock()


def _close_inherited() -> None:
    """A child's copy of a descriptor would keep the lock of a parent that is killed."""
    while _open:
        os.close(_open.popitem()[1])
    _changing.release()


os.register_at_fork(
    before=_changing.acquire, after_in_parent=_changing.release, after_in_child=_close_inherited
)


@contextmanager
def locked(path: Path, patience: float, *, remove: bool = False) -> Iterator[int]:
    """Holds the lock of the file `path`, which it makes if need be, and gives the file's descriptor.

    Raises `TimeoutError` after `patience` seconds, and at once if this thread is the holder.
    """
    holder = (path, threading.get_ident())
    if holder in _open:
        raise TimeoutError(f"this thread already holds {path}")
    deadline, pause = time.monotonic() + patience, 0.001
    try:
        while not _try_lock(holder):
            _close(holder)
            if time.monotonic() >= deadline:
                raise TimeoutError(f"another process has held {path} for over {patience:g} s")
            time.sleep(pause)
            pause = min(2 * pause, 0.02)
        try:
            yield _open[holder]
        finally:
            if remove and holder in _open:  # in a forked child it is not
                with suppress(OSError):
                    os.unlink(path)
    finally:
        _close(holder)


def _try_lock(holder: tuple[Path, int]) -> bool:
    with _changing:
        descriptor = _open[holder] = os.open(holder[0], os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed it.
        return os.path.samestat(os.fstat(descriptor), os.stat(holder[0]))
    except (BlockingIOError, PermissionError, FileNotFoundError):
        return False
    except OSError:
        # Some network file systems have no locks. Work may then be done twice, but never wrongly.
        return True


def _close(holder: tuple[Path, int]) -> None:
    with _changing:
        if holder in _open:
            os.close(_open.pop(holder))
