"""Remembers what is slow to find out about installed software, until that software changes."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from assay.cache import Key, notes, store

_LARGE = 1 << 20  # bytes; a smaller file is quicker to read than to look up
_SETTLED = 2 * 10**9  # ns; a file that changed more lately could change again with the same time stamp


@dataclass(frozen=True)
class _Question:
    topic: str
    details: Any
    builder: str


def remembered(
    topic: str,
    details: Any,
    find: Callable[[], tuple[Any, Iterable[str]]],
    accept: Callable[[Any], bool] = lambda answer: True,
) -> Any:
    """`find` gives an answer that JSON can hold, and the files whose replacement would outdate it."""
    key = Key.of("fact", topic, _Question(topic, details, own_code()))

    def recall() -> dict[str, Any] | None:
        if (data := notes.read(key)) is None:
            return None
        record: dict[str, Any] = json.loads(data)
        return record if record["stamps"] == stamps(record["stamps"]) and accept(record["answer"]) else None

    if record := recall():
        return record["answer"]
    with store().building(key):
        if record := recall():
            return record["answer"]
        answer, witnesses = find()
        data = json.dumps({"answer": answer, "stamps": stamps(witnesses)}).encode()
        notes.write(key, data)
        return json.loads(data)["answer"]


def stamps(paths: Iterable[str]) -> dict[str, str]:
    """For each path, a text that changes when it is written or replaced, even if its mtime is set back."""
    found = {}
    for path in paths:
        try:
            found[path] = _stamp(os.stat(path))
        except OSError:
            found[path] = "absent"
    return found


def file_digest(path: str) -> str:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return "absent"
        if status.st_size < _LARGE or time.time_ns() - status.st_ctime_ns < _SETTLED:
            return _hash_file(path)
        return remembered("a large file", (path, _stamp(status)), lambda: (_hash_file(path), ()))
    except OSError:
        return "absent"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def listing(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


@functools.cache
def own_code() -> str:
    """A digest of this package, which decides what command a recipe gives and what is watched."""
    folder = os.path.dirname(__file__)
    names = sorted(name for name in listing(folder) if name.endswith((".py", ".pyc")))
    return digest([_hash_file(os.path.join(folder, name)) for name in names])


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _hash_file(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
