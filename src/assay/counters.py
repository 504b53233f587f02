"""What this process has traced, compiled and fallen back on."""

from __future__ import annotations

import ctypes
import threading
import time

from assay.forks import hold_during_fork

# `import assay` reads this module first.
IMPORT_BEGAN = time.time_ns()

_counts = dict.fromkeys(("traces", "compiles", "cache_hits", "host_calls", "fallbacks"), 0)
plain_calls = ctypes.c_int64()  # further fallbacks, which native code counts
_lock = hold_during_fork(threading.RLock())


def count(name: str) -> None:
    with _lock:
        _counts[name] += 1


def stats() -> dict[str, int]:
    """Counts for this process: "traces", "compiles", "cache_hits", "host_calls" and "fallbacks"."""
    return _counts | {"fallbacks": _counts["fallbacks"] + plain_calls.value}
