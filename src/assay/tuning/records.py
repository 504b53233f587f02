"""Tuning results and remembered faults, as JSON in the store. Later releases must go on reading both."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from assay.cache import Key, store
from assay.cache.notes import Notes
from assay.check.summaries import STATUSES, CandidateSummary

VERSION = 1
KIND = "tuning"
# A candidate with one of these is not run again on this machine.
REMEMBERED = ("crashed", "wrong_result", "redzone_modified")


@dataclass(frozen=True)
class Limits:
    budget: float
    timeout: float
    scratch_bytes: int


@dataclass(frozen=True)
class Subject:
    """What a result holds for. Assay's own version is no part of it."""

    op: str
    problem: str
    cpu: str
    target: str
    threads: int
    llvm: str
    added: tuple[str, ...]  # the digest and name of each of the user's candidates

    def key(self, title: str) -> Key:
        return Key.of(KIND, title, self)


@dataclass(frozen=True)
class Record:
    subject: Subject
    title: str
    limits: Limits
    chosen: str | None
    candidates: tuple[CandidateSummary, ...]  # those that took part
    noise: dict[str, float]  # of each time, as a share of it

    @property
    def key(self) -> Key:
        return self.subject.key(self.title)

    def to_json(self) -> dict[str, Any]:
        candidates = [asdict(c) | {"noise": self.noise.get(c.name)} for c in self.candidates]
        own = {"limits": asdict(self.limits), "chosen": self.chosen, "candidates": candidates}
        return {"title": self.title, **asdict(self.subject), **own}

    def to_bytes(self) -> bytes:
        return json.dumps({"version": VERSION, **self.to_json()}).encode()

    @staticmethod
    def from_json(item: Any) -> Record:
        """Raises a ValueError that names the field at fault."""
        added = _field(item, "added", list)
        if not all(isinstance(name, str) for name in added):
            raise ValueError("'added' must be a list of text")
        op, problem, cpu, target, llvm, title = (
            _field(item, name, str) for name in ("op", "problem", "cpu", "target", "llvm", "title")
        )
        subject = Subject(op, problem, cpu, target, _field(item, "threads", int), llvm, tuple(added))
        given = _field(item, "limits", dict)
        budget, timeout = (float(_field(given, name, float, int)) for name in ("budget", "timeout"))
        limits = Limits(budget, timeout, _field(given, "scratch_bytes", int))
        candidates = tuple(map(_candidate, _field(item, "candidates", list)))
        noise = {c["name"]: _field(c, "noise", float, int, None) or 0.0 for c in item["candidates"]}
        chosen = _field(item, "chosen", str, None)
        if chosen is not None and chosen not in noise:
            raise ValueError(f"the chosen {chosen!r} is not among its candidates")
        return Record(subject, title, limits, chosen, candidates, noise)

    @staticmethod
    def from_bytes(data: bytes | None) -> Record | None:
        """None for one that this release can't read, which is then tuned again."""
        with suppress(ValueError):
            if data is not None and _field(item := json.loads(data), "version", int) == VERSION:
                return Record.from_json(item)
        return None


def _candidate(item: Any) -> CandidateSummary:
    name, status, message = (_field(item, key, str) for key in ("name", "status", "message"))
    seconds, scratch = _field(item, "seconds", float, int, None), _field(item, "scratch_bytes", int, None)
    if status not in STATUSES:
        raise ValueError(f"{status!r} is not a status")
    return CandidateSummary(name, status, message, seconds, scratch)


def _field(item: Any, name: str, *kinds: type | None) -> Any:
    if not isinstance(item, dict) or name not in item:
        raise ValueError(f"{name!r} is missing")
    value = item[name]
    if (None if value is None else type(value)) not in kinds or (
        type(value) in (int, float) and not (0 <= value < 1e30 and math.isfinite(value))
    ):
        raise ValueError(f"{name!r} can't be {value!r:.60}")
    return value


class Faults:
    """The candidates that crashed or were wrong, each under a name that says on what machine and where."""

    def __init__(self, notes: Notes, key: Key) -> None:
        self._notes, self._key = notes, key
        self._known: dict[str, list[str]] | None = None

    def get(self, name: str) -> list[str] | None:
        """The status and the message."""
        if self._known is None:
            self._known = self._read(afresh=False)
        return self._known.get(name)

    def add(self, name: str, status: str, message: str) -> None:
        with store().building(self._key, 10.0):
            self._known = self._read(afresh=True) | {name: [status, message]}
            self._notes.write(self._key, json.dumps({"version": VERSION, "faults": self._known}).encode())

    def _read(self, afresh: bool) -> dict[str, list[str]]:
        """Empty if this release can't read them. A fault is then found again."""
        with suppress(ValueError):
            document = json.loads(self._notes.read(self._key, afresh=afresh) or b"{}")
            if _field(document, "version", int) == VERSION:
                faults = _field(document, "faults", dict)
                return {name: _field(faults, name, list) for name in faults}
        return {}
