"""One program's entries in the store: its image, and the verdict of its program check."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from assay import config
from assay.cache import Key, Store, sources, store
from assay.cache.key import Indescribable
from assay.cache.notes import still_stand
from assay.ir.graph import Graph
from assay.programs import pickling
from assay.programs.description import Description
from assay.programs.image import Image
from assay.programs.outline import Outline
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.check.faults import Fault, Setback

_PATIENCE = 60.0
# An image starts with a random mark, and so does its verdict, which says nothing of a rebuilt image.
_MARK_BYTES = 16


@dataclass(frozen=True)
class _ProgramCheck:
    program: str  # the digest of its key


class StoredProgram:
    """Make one with `find`."""

    def __init__(self, store: Store, key: Key, outline: Outline) -> None:
        self._store, self._key, self._outline = store, key, outline
        self._verdict_key = Key.of("verdict", key.name, _ProgramCheck(key.digest))
        self._mark: bytes | None = None  # of the image in use, if that is in the store
        self._may_reuse = config.dump_dir() is None  # only a build can be dumped

    @staticmethod
    def find(description: Description, name: str) -> StoredProgram | None:
        """None if the cache is off, or can't hold this program."""
        present = store()
        if description.toolchain.assay is None or not present.is_usable():
            return None
        try:
            outline = Outline(description.graph)
            return StoredProgram(present, Key.of("program", name, description, outline.describe), outline)
        except Indescribable:
            return None

    def passed(self) -> tuple[Image, str] | None:
        """The image and its verdict, if it has passed its program check."""
        mark, verdict = self._read_verdict()
        image = self._read(self._outline) if mark else None
        return (image, verdict) if image and mark == self._mark else None

    def image(
        self, graph: Graph, make: Callable[[], tuple[Image, list[Fault | Setback]]]
    ) -> tuple[Image, list[Fault | Setback], bool]:
        """The stored image or else a new one, the faults found in making it, and whether it was stored.

        `graph` is the described one, or a copy of it with other callables.
        """
        outline = self._outline if graph is self._outline.graph else Outline(graph, self._outline)
        if image := self._read(outline):
            return image, [], True
        with self._store.building(self._key, _PATIENCE):
            if image := self._read(outline):
                return image, [], True
            image, faults = make()
            if faults:  # every process must be told of them
                self.remove()
            else:
                self._write(image, outline)
        return image, faults, False

    def note_verdict(self, verdict: str | None) -> None:
        """Hears of each program check that passes and, as None, of each that fails."""
        mark, self._mark = self._mark, None  # once is enough
        if verdict is None:
            self.remove()
        elif mark and mark != self._read_verdict()[0] and sources.unchanged():
            self._store.write(self._verdict_key, mark + verdict.encode())

    def remove(self) -> None:
        self._mark = None
        self._store.remove(self._verdict_key)
        self._store.remove(self._key)

    def _read_verdict(self) -> tuple[bytes, str]:
        entry = self._store.read(self._verdict_key)
        return (entry.data[:_MARK_BYTES], entry.data[_MARK_BYTES:].decode()) if entry else (b"", "")

    def _read(self, outline: Outline) -> Image | None:
        if not self._may_reuse or (entry := self._store.read(self._key)) is None:
            return None
        image = pickling.loads(memoryview(entry.data)[_MARK_BYTES:], outline.outside)
        if not still_stand(image.stamps):
            return None
        self._mark = entry.data[:_MARK_BYTES]
        return image

    def _write(self, image: Image, outline: Outline) -> None:
        mark, self._mark = os.urandom(_MARK_BYTES), None
        try:
            data = b"".join([mark, *pickling.dumps(image, outline.outside)])
        except pickling.UNPICKLABLE:
            return
        if sources.unchanged() and self._store.write(self._key, data):
            self._mark = mark
