"""A lock that a fork can't leave held."""

from __future__ import annotations

import os
import threading


class ProcessLock:
    """Each process has its own, since the parent's may be held by a thread that the child lacks."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())
