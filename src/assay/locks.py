"""Locks that a fork can't leave held."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    def cached_property(function):
        """Without the lock that Python 3.11 holds, for all instances at once, while it computes a value."""
        made = functools.cached_property(function)
        made.lock = contextlib.nullcontext()
        return made


class ProcessLock:
    """Each process has its own, since the parent's may be held by a thread that the child lacks."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __call__(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())
