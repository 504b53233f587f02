"""Keeps the store within its size limit, by removing the entries that were used least recently."""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from assay.cache.layout import OWN_FILE
from assay.cache.locks import locked
from assay.records import dataclass

# This file counts the bytes stored, so that few writes scan the folder. Its lock lets one process write.
TALLY = "assay-cache.tally"
_COUNTS = struct.Struct("<QQ")  # bytes, and writes since the last scan
_WRITES_BETWEEN_SCANS = 1000
_KEPT_SHARE = 0.8  # eviction leaves room, or a full store would scan for every write
_PATIENCE = 10.0
# These go last: they are small, dear to make again, and would not come out the same.
LASTING_KINDS = ("tuning", "faults")


@dataclass(frozen=True)
class Stored:
    path: Path
    kind: str
    digest: str
    size: int
    used: float
    is_litter: bool  # a lock, or a part of an entry


def scan(folder: Path) -> list[Stored]:
    """The store's own files, least recently used first."""
    found = []
    with os.scandir(folder) as items:
        for item in items:
            if (match := OWN_FILE.fullmatch(item.name)) and item.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):
                    status = item.stat()
                    kind, digest, litter = match.groups()
                    found.append(
                        Stored(Path(item.path), kind, digest, status.st_size, status.st_mtime, bool(litter))
                    )
    return sorted(found, key=lambda stored: stored.used)


@contextmanager
def room_for(folder: Path, size: int, limit: int) -> Iterator[None]:
    """Makes room for `size` bytes, and keeps other writers out while they are written."""
    with locked(folder / TALLY, _PATIENCE) as tally:
        record = os.pread(tally, _COUNTS.size + 4, 0)
        total, writes = (
            _COUNTS.unpack(record[:-4]) if record == _sealed(record[: _COUNTS.size]) else (limit, 0)
        )
        os.pwrite(tally, bytes(len(record)), 0)  # if this process is killed, the next writer scans
        if total + size > limit or writes >= _WRITES_BETWEEN_SCANS:
            entries, writes = _sweep(folder), 0
            total = sum(entry.size for entry in entries)
            if total + size > limit:
                total -= _evict(entries, total + size - int(limit * _KEPT_SHARE))
        yield
        os.pwrite(tally, _sealed(_COUNTS.pack(total + size, writes + 1)), 0)


def clear(folder: Path) -> list[Stored]:
    """Removes every entry, and gives them."""
    with locked(folder / TALLY, _PATIENCE, remove=True):
        entries = _sweep(folder)
        for entry in entries:
            entry.path.unlink(missing_ok=True)
    return entries


def _sealed(counts: bytes) -> bytes:
    return counts.ljust(_COUNTS.size, b"\0") + zlib.crc32(counts).to_bytes(4, "little")


def _sweep(folder: Path) -> list[Stored]:
    """Removes what killed processes left behind. Gives the entries."""
    files = scan(folder)
    for litter in (file.path for file in files if file.is_litter):
        with suppress(OSError):
            if litter.suffix == ".lock":
                with locked(litter, 0, remove=True):  # not if a builder holds it
                    pass
            else:
                litter.unlink()
    return [file for file in files if not file.is_litter]


def _evict(entries: list[Stored], wanted: int) -> int:
    """A process that has a file open or mapped keeps it: only the name goes."""
    freed = 0
    for entry in sorted(entries, key=lambda entry: entry.kind in LASTING_KINDS):
        if freed >= wanted:
            break
        entry.path.unlink(missing_ok=True)
        freed += entry.size
    return freed
