"""Small entries that hold for this process even if the store is off, such as tuning results and faults."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from pathlib import Path

from assay.cache import space
from assay.cache.disk import store
from assay.cache.key import Key
from assay.records import dataclass

# What the store did not take, as when it is off, still holds for the rest of this process.
_unstored: dict[tuple[Path, str], tuple[str, bytes]] = {}

Stamps = tuple[tuple[Key, str | None], ...]


@dataclass(frozen=True)
class _Faults:
    of: str


GENERATED_FAULTS = Key.of("faults", "generated candidates that crashed or were wrong", _Faults("generated"))
ADDED_FAULTS = Key.of("faults", "added candidates that crashed or were wrong", _Faults("added"))


def read(key: Key) -> bytes | None:
    present = store()
    if held := _unstored.get((present.folder, key.digest)):
        return held[1]
    entry = present.read(key)
    return entry.data if entry else None


def write(key: Key, data: bytes) -> bool:
    """Whether another process will find it."""
    present = store()
    if present.write(key, data):
        _unstored.pop((present.folder, key.digest), None)
        return True
    _unstored[present.folder, key.digest] = key.kind, data
    return False


def every(kind: str) -> Iterator[bytes]:
    present = store()
    files = space.scan(present.folder) if present.is_usable() and present.folder.is_dir() else []
    held = {d for (folder, d), (k, _) in list(_unstored.items()) if (folder, k) == (present.folder, kind)}
    for digest in sorted(held | {file.digest for file in files if file.kind == kind}):
        if (data := read(Key(kind, digest, "", {}, {}))) is not None:
            yield data


class Notes:
    """What one build has read and written. A stored program is used only while those entries still stand."""

    def __init__(self) -> None:
        self._seen: dict[Key, bytes | None] = {}

    def read(self, key: Key, *, afresh: bool = False) -> bytes | None:
        if afresh or key not in self._seen:
            self._seen[key] = read(key)
        return self._seen[key]

    def write(self, key: Key, data: bytes) -> None:
        self._seen[key] = data
        write(key, data)

    @property
    def stamps(self) -> Stamps:
        return tuple(
            (Key(key.kind, key.digest, "", {}, {}), _stamp(data)) for key, data in self._seen.items()
        )


def still_stand(stamps: Stamps) -> bool:
    return all(_stamp(read(key)) == stamp for key, stamp in stamps)


def _stamp(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()
