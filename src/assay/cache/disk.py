"""Reads and writes entries. Nothing that goes wrong here costs more than a warning and a build."""

from __future__ import annotations

import functools
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import field
from io import BufferedReader
from pathlib import Path
from typing import TypeVar

from assay import config
from assay.cache import layout, privacy, space
from assay.cache.key import Key
from assay.cache.locks import locked
from assay.errors import warn
from assay.records import dataclass

Payload = TypeVar("Payload")


@dataclass(frozen=True)
class Entry:
    data: bytes = field(repr=False)
    path: Path  # starts with `data`, and is never changed in place; that of a "library" ends in .so


class Store:
    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self.limit = limit  # in bytes; 0 turns the store off
        self._parents_are_safe = False
        self._told: set[str] = set()

    def refusal(self) -> str | None:
        """Why the folder must be neither read nor written, and the mend."""
        if not self.folder.is_absolute():
            return "this user has no home folder; set ASSAY_CACHE_DIR"
        if not self._parents_are_safe:
            if problem := privacy.parent_problem(self.folder):
                return problem
            self._parents_are_safe = True
        try:
            return privacy.folder_problem(self.folder, os.stat(self.folder))
        except OSError:
            return None  # a write makes the folder, or tells why it can't

    def is_usable(self) -> bool:
        """Whether the store is on, and its folder is not refused. Warns of a refusal."""
        if self.limit and (problem := self.refusal()):
            self._tell("refused", f"the cache folder {self.folder} is refused: {problem}")
            return False
        return self.limit > 0

    def read(self, key: Key) -> Entry | None:
        """The entry, if it is there and undamaged."""
        data = self._read(key, layout.read_payload)
        return None if data is None else Entry(data, self.folder / layout.file_name(key))

    def read_into(self, key: Key, memory: memoryview) -> bool:
        """Whether the entry was there, undamaged and of this length. If not, `memory` holds anything."""
        return self._read(key, functools.partial(layout.read_payload_into, memory)) is not None

    def keep(self, key: Key) -> bool:
        """Counts as a use of the entry. Gives whether there is one, which may yet be damaged."""
        return self._read(key, lambda *file: True) is not None

    def _read(self, key: Key, take: Callable[[BufferedReader, int, str], Payload | None]) -> Payload | None:
        if not self.is_usable():
            return None
        try:
            with open(self.folder / layout.file_name(key), "rb", opener=_open_entry) as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode) or not privacy.is_trusted(status):
                    return None
                if (data := take(file, status.st_size, key.digest)) is not None:
                    _note_use(file.fileno())
                return data
        except OSError:
            return None

    def write(self, key: Key, data: bytes) -> Entry | None:
        """Stores `data` whole or not at all, in place of any entry with this key."""
        return Entry(data, self.folder / layout.file_name(key)) if self.write_from(key, data) else None

    def admits(self, name: str, size: int) -> bool:
        """Whether so many bytes fit. Warns if not."""
        if size > self.limit:
            self._tell(
                "too large",
                f"{name} is not cached: its {size:,} bytes are over the cache's limit of "
                f"{self.limit:,}; raise ASSAY_CACHE_SIZE",
            )
        return size <= self.limit

    def write_from(self, key: Key, data: bytes | memoryview, content: bytes | None = None) -> bool:
        """As `write`. `content` is the SHA-256 of `data`, if that is known."""
        path = self.folder / layout.file_name(key)
        part = self.folder / layout.file_name(key, f"{os.urandom(8).hex()}.tmp")
        try:
            if not self._make_folder():
                return False
            ending = layout.ending(key, data, content)
            size = len(data) + len(ending)
            if not self.admits(key.name, size):
                return False
            with space.room_for(self.folder, size, self.limit):
                with open(part, "xb", opener=_open_entry) as file:
                    file.write(data)
                    file.write(ending)
                    file.flush()
                    _note_use(file.fileno())
                os.replace(part, path)  # no fsync: the checksum catches what a power cut leaves
        except BaseException as cause:
            with suppress(OSError):
                part.unlink()
            if not isinstance(cause, OSError):
                raise
            self._tell(
                "unwritable",
                f"can't write to the cache folder {self.folder} ({cause.strerror or cause}), so the next "
                "process will build again; set ASSAY_CACHE_DIR to another folder, or ASSAY_CACHE_SIZE=0 "
                "for no cache",
            )
            return False
        return True

    def remove(self, key: Key) -> None:
        if self.is_usable():
            with suppress(OSError):
                os.unlink(self.folder / layout.file_name(key))

    @contextmanager
    def building(self, key: Key, patience: float = 600.0) -> Iterator[None]:
        """Lets in one builder of an entry at a time. Read again inside: another may have just built it.

        Goes on without the lock if the folder is read-only, or after `patience` seconds, as the holder may
        have been suspended.
        """
        with ExitStack() as stack:
            with suppress(OSError):
                if self._make_folder():
                    stack.enter_context(
                        locked(self.folder / layout.file_name(key, "lock"), patience, remove=True)
                    )
            yield

    def _make_folder(self) -> bool:
        if self.is_usable() and not self.folder.is_dir():
            for folder in (*reversed(self.folder.parents), self.folder):
                if not folder.is_dir():
                    folder.mkdir(0o700, exist_ok=True)  # `parents=True` would leave their modes to the umask
        return self.is_usable()  # someone else may have been first to make it

    def _tell(self, topic: str, message: str) -> None:
        if topic not in self._told:
            self._told.add(topic)
            warn(message)


def store() -> Store:
    """The store that ASSAY_CACHE_DIR and ASSAY_CACHE_SIZE now name."""
    return _store(config.cache_dir(), config.cache_size())


_store = functools.cache(Store)


def _open_entry(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def _note_use(descriptor: int) -> None:
    """In the time of modification, because many file systems keep no time of access."""
    now = time.time_ns()
    with suppress(OSError):  # a read-only cache is still read
        os.utime(descriptor, ns=(now, now))
