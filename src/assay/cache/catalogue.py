"""What the store holds, for people: its state, its entries, and how two of their keys differ."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from assay.cache import layout, space
from assay.cache.disk import Store

_LONGEST_SHOWN = 160


class Listed(NamedTuple):
    file: space.Stored
    label: layout.Label | None  # None if the file is damaged, or of another version of the format


@dataclass(frozen=True)
class Difference:
    part: str
    meaning: str
    # None where the key has no such part. Of a long part, only what differs.
    before: str | None
    after: str | None


def state(store: Store) -> dict[str, Any]:
    """The "state" is "on", "off", "refused", "read-only" or "unreadable"."""
    problem, files = store.refusal(), []
    word = "off" if not store.limit else "refused" if problem else "on"
    if not problem:
        try:
            files = _entries(store)
        except OSError as cause:
            word, problem = "unreadable", str(cause.strerror)
    nearest = next((f for f in (store.folder, *store.folder.parents) if os.path.exists(f)), store.folder)
    if word == "on" and not os.access(nearest, os.W_OK | os.X_OK):
        word, problem = "read-only", f"this user can't write to {nearest}"
    kinds = [file.kind for file in files]
    return {
        "folder": str(store.folder),
        "state": word,
        "problem": problem,
        "bytes": sum(file.size for file in files),
        "limit_bytes": store.limit,
        "entries": {kind: kinds.count(kind) for kind in sorted(set(kinds))},
    }


def listing(store: Store) -> list[Listed]:
    """Most recently used first. Looking is not a use."""
    found = []
    for stored in reversed(_entries(store)):
        try:
            with open(stored.path, "rb") as file:
                found.append(Listed(stored, layout.read_label(file, stored.size)))
        except FileNotFoundError:  # just evicted
            continue
        except OSError:
            found.append(Listed(stored, None))
    return found


def nearest_earlier(entry: Listed, entries: Sequence[Listed]) -> tuple[Listed, list[Difference]] | None:
    """Of its kind. The same name counts most, then few differences, then being recent."""
    label = entry.label
    assert label is not None
    ranked = [
        ((old.name != label.name, len(_differing(old, label)), -old.created), other, old)
        for other in entries
        if (old := other.label) and other.file.kind == entry.file.kind and old.created < label.created
    ]
    if not ranked:
        return None
    _, other, old = min(ranked, key=lambda item: item[0])
    meanings = old.meanings | label.meanings
    return other, [
        Difference(part, _meaning(part, meanings), *_contrast(old.parts.get(part), label.parts.get(part)))
        for part in _differing(old, label)
    ]


def _entries(store: Store) -> list[space.Stored]:
    try:
        return [file for file in space.scan(store.folder) if not file.is_litter]
    except FileNotFoundError:
        return []


def _differing(old: layout.Label, new: layout.Label) -> list[str]:
    return [part for part in new.parts | old.parts if old.parts.get(part) != new.parts.get(part)]


def _meaning(part: str, meanings: dict[str, str]) -> str:
    owners = [name for name in meanings if part == name or part.startswith((name + ".", name + "["))]
    return meanings[max(owners, key=len)] if owners else part


def _contrast(before: str | None, after: str | None) -> tuple[str | None, str | None]:
    if before is None or after is None:
        return before, after
    pairs = zip_longest(before.split("\n"), after.split("\n"), fillvalue="(nothing)")
    old, new = next(pair for pair in pairs if pair[0] != pair[1])
    if max(len(old), len(new)) <= _LONGEST_SHOWN:
        return old, new
    first = next(position for position, (a, b) in enumerate(zip_longest(old, new)) if a != b)
    start = max(first - _LONGEST_SHOWN // 4, 0)
    old, new = (
        "..." * (start > 0)
        + text[start : start + _LONGEST_SHOWN]
        + "..." * (len(text) > start + _LONGEST_SHOWN)
        for text in (old, new)
    )
    return old, new
