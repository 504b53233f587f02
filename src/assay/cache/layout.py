"""An entry as a file: the payload, then its label as JSON, then a trailer.

The payload comes first, so that the file of a library is one that the dynamic loader opens.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import struct
import time
from io import BufferedReader
from typing import BinaryIO

from assay.annotations import check_fields
from assay.cache.key import Key
from assay.records import dataclass

VERSION = 2
_MAGIC = b"AssayEnt"
# Bytes of payload and of label, the checksum, the version and the magic. Every version ends in the last two.
_TRAILER = struct.Struct("<QQ32sI8s")
_CHUNK = 1 << 20  # it is hashed while it is still in the CPU's cache
_LONGEST_PART = 1 << 14  # of a longer one, the label keeps the start and a digest
_LATEST = 2.0**37  # seconds; a calendar ends not long after

# The store deletes no file but those with these names.
OWN_FILE = re.compile(
    r"assay-(?P<kind>[a-z]+)-(?P<digest>[0-9a-f]{64})\.(?:entry|so|(?P<litter>lock|[0-9a-f]{16}\.tmp))"
)


@dataclass(frozen=True)
class Label:
    """What an entry says of itself, for people. No build depends on it."""

    name: str
    created: float
    parts: dict[str, str]
    meanings: dict[str, str]


def file_name(key: Key, suffix: str | None = None) -> str:
    return f"assay-{key.kind}-{key.digest}.{suffix or ('so' if key.kind == 'library' else 'entry')}"


def ending(key: Key, payload: bytes | memoryview, content: bytes | None = None) -> bytes:
    """What follows the payload in its file. `content` is the payload's SHA-256, if that is known."""
    parts = {name: _shortened(text) for name, text in key.parts.items()}
    label = json.dumps(vars(Label(key.name, time.time(), parts, dict(key.meanings)))).encode()
    checksum = _checksum(key.digest, content or hashlib.sha256(payload).digest(), label)
    return label + _TRAILER.pack(len(payload), len(label), checksum, VERSION, _MAGIC)


def read_payload(file: BinaryIO, size: int, digest: str) -> bytes | None:
    """None unless the file is whole, is of this version, and was written for this digest."""
    trailer = _read_trailer(file, size)
    if trailer is None:
        return None
    payload_bytes, label_bytes, checksum = trailer
    payload = file.read(payload_bytes)
    content = hashlib.sha256(payload).digest()
    return payload if _checksum(digest, content, file.read(label_bytes)) == checksum else None


def read_payload_into(memory: memoryview, file: BufferedReader, size: int, digest: str) -> memoryview | None:
    """As `read_payload`, for a payload of just this length."""
    trailer = _read_trailer(file, size)
    if trailer is None or trailer[0] != len(memory):
        return None
    content = hashlib.sha256()
    for start in range(0, len(memory), _CHUNK):
        if file.readinto(chunk := memory[start : start + _CHUNK]) != len(chunk):
            return None
        content.update(chunk)
    return memory if _checksum(digest, content.digest(), file.read(trailer[1])) == trailer[2] else None


def read_label(file: BinaryIO, size: int) -> Label | None:
    """Does not read the payload, and so does not verify it."""
    trailer = _read_trailer(file, size)
    if trailer is None:
        return None
    file.seek(trailer[0])
    try:
        check_fields(label := Label(**json.loads(file.read(trailer[1]))))
    except (ValueError, TypeError, RecursionError):
        return None
    return label if 0 <= label.created < _LATEST else None


def _read_trailer(file: BinaryIO, size: int) -> tuple[int, int, bytes] | None:
    raw = os.pread(file.fileno(), _TRAILER.size, max(size - _TRAILER.size, 0))
    if len(raw) != _TRAILER.size:
        return None
    payload_bytes, label_bytes, checksum, version, magic = _TRAILER.unpack(raw)
    if (version, magic) != (VERSION, _MAGIC) or payload_bytes + label_bytes + _TRAILER.size != size:
        return None
    return payload_bytes, label_bytes, checksum


def _checksum(digest: str, content: bytes, label: bytes) -> bytes:
    return hashlib.sha256(digest.encode() + content + label).digest()


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_PART:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    return f"{text[:_LONGEST_PART]}\n(more text than the cache keeps, with the digest {digest[:16]})"
