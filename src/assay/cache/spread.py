"""Reads and hashes on several threads. Both release the GIL."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from assay import config

Item = TypeVar("Item")
Result = TypeVar("Result")

_BYTES_FOR_A_THREAD = 2 << 20
_MOST_THREADS = 8  # memory limits more


def spread(function: Callable[[Item], Result], items: Sequence[Item], total_bytes: int) -> list[Result]:
    """`function` of each item. No thread outlives the call, so a fork finds none missing."""
    wanted = min(len(items), total_bytes // _BYTES_FOR_A_THREAD, _MOST_THREADS)
    if wanted < 2:
        return list(map(function, items))
    waiting, results, failures = enumerate(items), dict[int, Result](), list[BaseException]()

    def work() -> None:
        try:
            for place, item in waiting:
                if not failures:
                    results[place] = function(item)
        except BaseException as failure:
            failures.append(failure)

    started = []
    for _ in range(min(wanted, config.thread_count()) - 1):
        try:
            (thread := threading.Thread(target=work)).start()
        except RuntimeError:  # the process may have no more threads
            break
        started.append(thread)
    work()
    for thread in started:
        thread.join()
    if failures:
        raise failures[0]
    return [results[place] for place in range(len(items))]
