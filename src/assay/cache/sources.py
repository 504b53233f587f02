"""A digest of Assay's own source, as this process has imported it."""

from __future__ import annotations

import hashlib
import os
import time

from assay.counters import IMPORT_BEGAN

_ROOT = os.path.dirname(os.path.dirname(__file__))


def _stamps() -> dict[str, tuple[int, int, int]]:
    """For each module's file, what changes whenever it is edited or replaced."""
    found, folders = {}, [_ROOT]
    while folders:
        with os.scandir(folders.pop()) as items:
            for item in items:
                if item.name.endswith((".py", ".pyc")) and not item.name.startswith("."):
                    status = item.stat()
                    found[item.path] = status.st_ctime_ns, status.st_mtime_ns, status.st_size
                elif item.name != "__pycache__" and item.is_dir():
                    folders.append(item.path)
    return found


def _read() -> tuple[str | None, dict[str, tuple[int, int, int]]]:
    digest = hashlib.sha256()
    try:
        stamps = _stamps()
        for path, (_, _, size) in sorted(stamps.items()):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                digest.update(f"{path.removeprefix(_ROOT)!r} {size} ".encode() + os.read(descriptor, size))
            finally:
                os.close(descriptor)
    except OSError:  # as in a zip file
        return None, {}
    now = time.time_ns()
    is_steady = stamps and not any(IMPORT_BEGAN <= changed <= now for changed, _, _ in stamps.values())
    return digest.hexdigest() if is_steady else None, stamps


# Taken now, because after an edit or an upgrade the files are no longer the code that runs. None if unknown.
DIGEST, _STAMPS = _read()


def unchanged() -> bool:
    """Whether `DIGEST` also holds for the modules that have been imported since it was taken."""
    try:
        return DIGEST is not None and _stamps() == _STAMPS
    except OSError:
        return False
