"""Where a model comes from. It is parsed only to compile, and is let go when that run ends."""

from __future__ import annotations

import functools
import importlib.util
import os
import pickle
import threading
from dataclasses import field
from typing import NamedTuple, NoReturn

from assay.cache import Key, about, sources, store
from assay.errors import error
from assay.llvm.machine import LOCK
from assay.locks import ProcessLock
from assay.onnx.files import HeldBytes, HeldFile, external_path, hold
from assay.onnx.interface import Interface
from assay.onnx.model import Graph, Model
from assay.onnx.plan import Plan
from assay.records import dataclass
from assay.runtime.footprint import shrink

_MOST_DESCRIPTORS = 64  # a model may have a file for each tensor
_LARGEST_PROTOBUF = 2**31 - 1
_WORTH_COLLECTING = 4 << 20  # bytes of a model


class Part(NamedTuple):
    """What a runner runs."""

    outputs: tuple[str, ...]
    overridden: frozenset[str]
    # For an inner graph: the position of each node on the way to it, and the attribute that holds it.
    path: tuple[tuple[int, str], ...] = ()


@dataclass(frozen=True)
class Identity:
    content: str = field(metadata=about("the content of the model"))
    external: dict[str, str] = field(metadata=about("the content of the model's external data"))
    assay: str | None = field(metadata=about("Assay's own code (it was upgraded or edited)"))
    onnx: str | None = field(metadata=about("the installed onnx package"))


class Origin:
    def __init__(self, path_or_bytes: str | bytes, name: str) -> None:
        """Raises if the model is damaged, or has an unknown op."""
        self._title, self._path = name, None
        if isinstance(path_or_bytes, bytes):
            self._file: HeldFile | HeldBytes = HeldBytes(path_or_bytes)
        else:
            self._title, self._path = (
                path_or_bytes,
                os.path.join(_present_folder(path_or_bytes), path_or_bytes),
            )
            self._file = hold(self._path, f"the model {path_or_bytes!r}", most=_LARGEST_PROTOBUF)
        self._external: dict[str, HeldFile | HeldBytes] = {}
        self._lock = ProcessLock()
        self._model: Model | None = None
        self._plans: dict[Part, Plan] = {}
        self._borrowers: set[tuple[int, int]] = set()  # by process and thread
        self.is_untidy = False  # if so, call `tidy` when a run ends
        self._has_garbage = False
        self.interface = self._interface(Key.of("model", name, self._identity()))
        self.identity = self._identity()

    def __reduce__(self) -> NoReturn:
        raise error(TypeError, "a session can't be pickled or copied; make another from the model's path")

    def plan(self, part: Part) -> Plan:
        """It stays parsed until this thread calls `tidy`."""
        with self._lock():
            self._borrowers.add((os.getpid(), threading.get_ident()))
            if (whole := part._replace(path=())) not in self._plans:
                self._plans[whole] = Plan(self._parsed().graph, part.outputs, overridden=part.overridden)
            return _inside(self._plans[whole], part)

    def note_leftovers(self, *, garbage: bool) -> None:
        """Of a link or, with `garbage`, of a parse or a build."""
        self._has_garbage |= garbage
        self.is_untidy = True

    def tidy(self) -> None:
        """Lets go of the parsed model, unless another thread's run needs it, and of what builds have left."""
        process, lock = os.getpid(), self._lock()
        self._borrowers.discard((process, threading.get_ident()))
        if not lock.acquire(blocking=False):  # its holder will call this too
            return
        try:
            if any(pid == process for pid, _ in list(self._borrowers)):
                return
            self._model, self._plans, self.is_untidy = None, {}, False
            collect, self._has_garbage = self._has_garbage, False
        finally:
            lock.release()
        if sum(file.size for file in (self._file, *self._external.values())) >= _WORTH_COLLECTING:
            shrink(collect=collect)

    def _interface(self, key: Key) -> Interface:
        """The stored one stands for a model that has been found valid, with external files of these sizes."""
        present = store()
        if sources.DIGEST and (entry := present.read(key)):
            interface: Interface
            interface, sizes = pickle.loads(entry.data)
            if not sizes or (self._path and all(self._file_at(x).size == sizes[x] for x in sizes)):
                return interface
        interface = self._parsed().interface
        if present.is_usable() and sources.unchanged():
            present.write(key, pickle.dumps((interface, {x: y.size for x, y in self._external.items()})))
        return interface

    def _identity(self) -> Identity:
        external = {location: file.digest for location, file in sorted(self._external.items())}
        return Identity(self._file.digest, external, sources.DIGEST, _installed_onnx())

    def _parsed(self) -> Model:
        self.note_leftovers(garbage=True)
        if self._model is None:
            with LOCK:  # a fork waits for it, so no child finds these half imported
                from assay.onnx.reading import read_model

            self._model = read_model(self._file.whole(), self._title, self._file_at if self._path else None)
        return self._model

    def _file_at(self, location: str) -> HeldFile | HeldBytes:
        if location not in self._external:
            assert self._path is not None
            title = f"the external data {location!r} of {self._title!r}"
            keep_open = sum(type(x) is HeldFile for x in self._external.values()) < _MOST_DESCRIPTORS
            self._external[location] = hold(external_path(self._path, location), title, keep_open=keep_open)
        return self._external[location]


class Resident:
    """The origin of a graph that is not in the model's file, such as the body of one of ONNX's functions."""

    identity = None

    def __init__(self, graph: Graph) -> None:
        self._plan = Plan(graph)

    def note_leftovers(self, *, garbage: bool) -> None:
        """It is small."""

    def plan(self, part: Part) -> Plan:
        return _inside(self._plan, part)


def _inside(plan: Plan, part: Part) -> Plan:
    for position, attribute in part.path:
        plan = plan.inner(plan.nodes[position].attributes[attribute])
    return plan


def _present_folder(path: str) -> str:
    """Not `abspath`, which would take a link followed by `..` to mean the link's folder."""
    return "" if os.path.isabs(path) else os.getcwd()


@functools.cache
def _installed_onnx() -> str | None:
    """Its reference folds constants. Importing it, or even asking for its version, would take too long."""
    spec = importlib.util.find_spec("onnx")
    if spec is None or spec.origin is None or not os.path.exists(spec.origin):
        return None
    status = os.stat(spec.origin)
    return f"{spec.origin} {status.st_size} {status.st_mtime_ns}"
