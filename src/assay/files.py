"""Writes the files that users name."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from assay.errors import error


def write_text(path: str | os.PathLike[str], text: str) -> None:
    try:
        Path(path).write_text(text, "utf-8", "backslashreplace")
    except OSError as cause:
        raise error(type(cause), f"can't write {os.fspath(path)} ({cause.strerror})") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives the path to write to. If the block fails, an earlier file stays as it was."""
    if path.exists() and not path.is_file():  # such as a pipe
        yield path
        return
    real = path.resolve()
    part = real.with_name(f".assay-{os.urandom(4).hex()}.part")
    try:
        yield part
        os.replace(part, real)
    finally:
        with suppress(OSError):
            part.unlink()
