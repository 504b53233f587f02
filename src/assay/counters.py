"""What this process has traced, compiled and fallen back on."""

from __future__ import annotations

import ctypes
import os
import threading
import time

# `import assay` reads this module first.
IMPORT_BEGAN = time.time_ns()

_counts = dict.fromkeys(("traces", "compiles", "cache_hits", "host_calls", "fallbacks"), 0)
plain_calls = ctypes.c_int64()  # further fallbacks, which native code counts
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def count(name: str) -> None:
    with _lock:
        _counts[name] += 1


def stats() -> dict[str, int]:
    """Counts for this process: "traces", "compiles", "cache_hits", "host_calls" and "fallbacks"."""
    return _counts | {"fallbacks": _counts["fallbacks"] + plain_calls.value}
