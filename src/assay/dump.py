"""Writes each form of a program to `ASSAY_DUMP_DIR`."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from assay import config
from assay.errors import warn


class Dump:
    """A new folder for one compile, with its files numbered in order. Does nothing unless asked for."""

    def __init__(self, name: str) -> None:
        self.parent = config.dump_dir()
        self.prefix = re.sub(r"\W", "_", name, flags=re.ASCII)[:64] + "-"
        self.folder: Path | None = None
        self.count = 0

    @property
    def is_wanted(self) -> bool:
        return self.parent is not None

    def write(self, name: str, content: Callable[[], str | bytes]) -> None:
        if self.parent is None:
            return
        try:
            if self.folder is None:
                self.parent.mkdir(parents=True, exist_ok=True)
                self.folder = Path(tempfile.mkdtemp(prefix=self.prefix, dir=self.parent))
            data = content()
            file = self.folder / f"{self.count:02}-{name}"
            file.write_bytes(data.encode() if isinstance(data, str) else data)
            self.count += 1
        except OSError as cause:
            warn(f"can't write to ASSAY_DUMP_DIR={self.parent}: {cause}")
            self.parent = None
