"""A runner's entries in the store: for each position, a list of the steps that have been made for it.

The list has only what tells whether a step fits. A segment's image is an entry of its own.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import field
from typing import Any

from assay import config
from assay.cache import Key, about, sources, store
from assay.cache.key import Indescribable
from assay.ir.graph import Graph
from assay.ir.signature import Signature
from assay.onnx.origin import Identity, Part
from assay.onnx.settings import Settings
from assay.programs.description import Description, describe
from assay.programs.parcel import Parcel
from assay.records import dataclass

VARIANT_LIMIT = 64  # steps at one position
_PATIENCE = 60.0
_NO_GRAPH = Graph((), (), ())


@dataclass(frozen=True)
class _Place:
    model: Identity
    part: Part = field(metadata=about("the outputs asked for, the inputs overridden, or the inner graph"))
    position: int | str = field(metadata=about("the node at which the step starts"))  # or a constant's name
    build: Description  # with no graph: the rest of the key stands for that


@dataclass(frozen=True)
class _Image:
    place: str
    mark: str


class Shelf:
    """Without a `key` it is empty, and takes nothing."""

    def __init__(self, model: Identity | None, part: Part, position: int | str, settings: Settings) -> None:
        self._store, self._settings = store(), settings
        self._model, self._part, self._position = model, part, position
        self.key = self._present_key()

    def _present_key(self) -> Key | None:
        settings = self._settings
        # These need the graph, or no code.
        if settings.check == "always" or config.dump_dir() or config.disabled():
            return None
        if not self._model or not sources.DIGEST or not self._store.is_usable():
            return None
        options = settings.check, settings.tune, settings.threads, settings.device
        build = describe(_NO_GRAPH, Signature.plain(_NO_GRAPH), *options)
        place = _Place(self._model, self._part, self._position, build)
        try:
            return Key.of("steps", settings.name, place, _without_graph)
        except Indescribable:
            return None

    def building(self) -> AbstractContextManager[None]:
        return self._store.building(self.key, _PATIENCE) if self.key else nullcontext()

    def steps(self) -> dict[str, bytes]:
        """The pickle of each by its mark, oldest first."""
        entry = self._store.read(self.key) if self.key else None
        return pickle.loads(entry.data) if entry else {}

    def parcel(self, mark: str) -> Parcel | None:
        return Parcel.read(self._store, self._parcel_key(mark)) if self.key else None

    def put(self, mark: str, parcel: Parcel) -> bool:
        return self._takes() and parcel.write(self._store, self._parcel_key(mark))

    def add(self, mark: str, step: bytes) -> None:
        if self._takes() and sources.unchanged():
            self._change({mark: step}, ())

    def remove(self, mark: str) -> None:
        self._change({}, (mark,))

    def _change(self, new: dict[str, bytes], old: Collection[str]) -> None:
        assert self.key is not None
        with self.building():
            steps = self.steps() | new
            for mark in {*old, *list(steps)[:-VARIANT_LIMIT]}:
                steps.pop(mark, None)
                self._store.remove(self._parcel_key(mark))
            self._store.write(self.key, pickle.dumps(steps))

    def _takes(self) -> bool:
        """The build has read the settings for itself, and they may have changed since the key was made."""
        return self.key is not None and self.key == self._present_key()

    def _parcel_key(self, mark: str) -> Key:
        assert self.key is not None
        return Key.of("image", self.key.name, _Image(self.key.digest, mark))


def new_mark() -> str:
    return os.urandom(16).hex()


def _without_graph(value: Any) -> str | None:
    return "" if value is _NO_GRAPH else None
