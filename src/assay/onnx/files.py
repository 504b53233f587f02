"""The files of a model, held so that they can be read again, long after it was loaded, and be the same."""

from __future__ import annotations

import hashlib
import math
import os
import stat
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from assay.cache import Key, store
from assay.cache.spread import spread
from assay.errors import AssayError, error
from assay.ir.graph import Array
from assay.records import dataclass

_CHUNK = 256 << 10  # each has a digest, so threads share the work and a part can be verified alone
_DIGEST = 32
_SETTLED = 2 * 10**9  # ns; a file that changed more lately could change again with the same time stamp
_LARGEST_READ = 1 << 30


@dataclass(frozen=True)
class _Stamp:
    """It changes when the file is written, even if its time of modification is set back."""

    device: int
    inode: int
    size: int
    modified: int
    changed: int

    @staticmethod
    def of(descriptor: int) -> _Stamp:
        status = os.fstat(descriptor)
        return _Stamp(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class FileLost(AssayError, RuntimeError):
    """No other way to run a node would do without the file."""


class HeldBytes:
    def __init__(self, data: bytes) -> None:
        self.size, self._data, view = len(data), data, memoryview(data)
        self.digest = hashlib.sha256(_digests(lambda at: view[at : at + _CHUNK], self.size)).hexdigest()

    def whole(self) -> bytes:
        return self._data

    def read(self, offset: int, length: int) -> Array:
        return np.frombuffer(self._data, np.uint8, length, offset).copy()


class HeldFile:
    """With its descriptor it outlives being deleted or replaced. Without, it is opened for each read."""

    def __init__(self, path: str, descriptor: int, *, keep_open: bool) -> None:
        self._path, self._descriptor = path, descriptor if keep_open else None
        close = weakref.finalize(self, os.close, descriptor)
        close.atexit = False
        now, stamp = time.time_ns(), _Stamp.of(descriptor)
        self.size = stamp.size
        # While the file has this stamp, it has the content that was hashed.
        self._stamp = stamp if now - stamp.changed > _SETTLED else None
        key = Key.of("digests", f"digests of {os.path.basename(path)}", _File(path, stamp))
        if self._stamp and (entry := store().read(key)):
            self._digests = entry.data
        else:
            self._digests = _digests(lambda at: os.pread(descriptor, _CHUNK, at), self.size)
            if self._stamp == _Stamp.of(descriptor):
                store().write(key, self._digests)
        self.digest = hashlib.sha256(self._digests).hexdigest()
        if not keep_open:
            close()

    def whole(self) -> bytes:
        return self._bytes(0, self.size)

    def read(self, offset: int, length: int) -> Array:
        return np.frombuffer(self._bytes(offset, length), np.uint8)

    def _bytes(self, offset: int, length: int) -> bytes:
        with self._opened() as descriptor:
            if self._stamp == _Stamp.of(descriptor):
                data = _read(descriptor, offset, length)
                if self._stamp == _Stamp.of(descriptor) and len(data) == length:
                    return data
            first, last = offset // _CHUNK, -(-(offset + length) // _CHUNK)
            start, size = first * _CHUNK, min(last * _CHUNK, self.size) - first * _CHUNK
            data = _read(descriptor, start, size)
        view = memoryview(data)
        found = _digests(lambda at: view[at : at + _CHUNK], size)
        if found != self._digests[first * _DIGEST : last * _DIGEST]:
            raise self._lost("has been overwritten")
        return data[offset - start : offset - start + length]

    @contextmanager
    def _opened(self) -> Iterator[int]:
        if self._descriptor is not None:
            yield self._descriptor
            return
        try:
            descriptor = _open(self._path, self._path)
        except OSError:
            raise self._lost("has been removed") from None
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _lost(self, how: str) -> Exception:
        return error(
            FileLost,
            f"{self._path!r} {how} since the session was made, and this run needs it to compile; make a "
            "new InferenceSession. To update a model that is in use, rename the new file over the old",
        )


@dataclass(frozen=True)
class _File:
    path: str
    stamp: _Stamp


def hold(path: str, title: str, *, keep_open: bool = True, most: float = math.inf) -> HeldFile | HeldBytes:
    """`title` names the file in an error. One of over `most` bytes is refused unread."""
    descriptor = _open(path, title)
    if _CHUNK < (size := os.fstat(descriptor).st_size) <= most:
        return HeldFile(path, descriptor, keep_open=keep_open)
    try:
        if size > most:
            raise error(
                ValueError, f"can't read {title}: it has {size:,} bytes, and may have {most:,} at most"
            )
        return HeldBytes(_read(descriptor, 0, size))
    finally:
        os.close(descriptor)


def external_path(model: str, location: str) -> str:
    """Where the model at this absolute path has the external data that it names."""
    folder, problem = os.path.dirname(model), None
    if not location or "\0" in location:
        problem = "is no file name"
    elif os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir:
        problem = "is outside the model's folder"
    else:
        path = os.path.realpath(os.path.join(folder, location))
        # In a download cache, the model and its data are both links into one other folder.
        homes = os.path.realpath(folder), os.path.dirname(os.path.realpath(model))
        if any(os.path.commonpath([home, path]) == home for home in homes):
            return path
        problem = "is a link that leads outside the model's folder"
    raise error(ValueError, f"{model}: the external data {location!r} {problem}")


def _open(path: str, title: str) -> int:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe would wait for a writer
    except OSError as cause:
        raise error(type(cause), f"can't read {title}: {cause.strerror}") from None
    except ValueError as cause:
        raise error(ValueError, f"can't read {title}: {cause}") from None
    if stat.S_ISREG(mode := os.fstat(descriptor).st_mode):
        return descriptor
    os.close(descriptor)
    if stat.S_ISDIR(mode):
        raise error(IsADirectoryError, f"can't read {title}: it is a folder")
    raise error(OSError, f"can't read {title}: it is not a regular file")


def _read(descriptor: int, offset: int, length: int) -> bytes:
    parts, stop = [], offset + length
    while offset < stop and (part := os.pread(descriptor, min(stop - offset, _LARGEST_READ), offset)):
        parts.append(part)
        offset += len(part)
    return b"".join(parts)


def _digests(chunk_at: Callable[[int], bytes | memoryview], size: int) -> bytes:
    return b"".join(spread(lambda at: hashlib.sha256(chunk_at(at)).digest(), range(0, size, _CHUNK), size))
