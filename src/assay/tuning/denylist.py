"""The denylist: a TOML file in which users rule out candidates."""

from __future__ import annotations

import codecs
import difflib
import re
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from assay.cpu import convolution
from assay.cpu.attention import AttentionConfig
from assay.errors import Location, error, warn

VERSION = 1
OPS = ("matmul", "conv", "attention", "reduction")
ALGORITHMS = tuple(
    dict.fromkeys(
        ("rows", "tile", *(kind.algorithm for kind in convolution.ALGORITHMS), AttentionConfig.algorithm)
    )
)
_MATCHED = ("op", "algorithm", "candidate", "cpu", "llvm")
_LARGEST_BYTES = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # it starts like UTF-16's
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_warned: set[tuple[Location, str]] = set()


@dataclass(frozen=True)
class Rule:
    """Each field but the last two has patterns in lower case. With none, it matches anything."""

    op: tuple[str, ...]
    algorithm: tuple[str, ...]
    candidate: tuple[str, ...]
    cpu: tuple[str, ...]
    llvm: tuple[str, ...]
    reason: str
    location: Location

    def is_for(self, cpu_names: Collection[str], llvm: str) -> bool:
        parts = llvm.split(".")
        versions = [".".join(parts[: count + 1]) for count in range(len(parts))]
        return _matches(self.cpu, cpu_names) and _matches(self.llvm, versions)

    def denies(self, op: str, algorithm: str, name: str) -> bool:
        is_named = _matches(self.algorithm, (algorithm, name)) and _matches(self.candidate, (name,))
        return is_named and _matches(self.op, (op,))


def _matches(patterns: Collection[str], names: Collection[str]) -> bool:
    folded = [name.strip().casefold() for name in names]
    return not patterns or any(name == p or fnmatchcase(name, p) for p in patterns for name in folded)


def read_denylist(path: Path, added: Collection[str] = ()) -> list[Rule]:
    """Raises one error with a line for each mistake. `added` are the names of the users' candidates."""
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_BYTES + 1)
    except OSError as cause:
        message = f"can't read the denylist {path} ({cause.strerror}); mend or unset ASSAY_DENYLIST"
        raise error(type(cause), message) from None
    if len(data) > _LARGEST_BYTES:
        raise error(ValueError, f"the denylist {path} is over 1 MiB; is ASSAY_DENYLIST the right file?")
    reader = _Reader(str(path), (*ALGORITHMS, *added))
    rules = reader.rules(_decoded(data))
    if reader.mistakes:
        lines = "".join(f"\n  {path}:{line}: {text}" for line, text in sorted(reader.mistakes))
        raise error(
            ValueError, f"the denylist has {'mistakes' if reader.mistakes[1:] else 'a mistake'}:{lines}"
        )
    return rules


def _decoded(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding or "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode(encoding or "cp1252", "replace")
    return re.sub(r"\r*\n|\r", "\n", text.rstrip("\x1a")).replace("\n\ufeff", "\n")


def _statements(text: str) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each header or assignment of a valid document, with its first line: a parser keeps no positions."""
    start, source = 1, ""
    for number, line in enumerate(text.split("\n"), 1):
        source += line + "\n"
        if number > start and not re.search(r"""[]}"']""", line):
            continue  # nothing here can close what is open
        try:
            value = tomllib.loads(source)
        except tomllib.TOMLDecodeError:
            continue
        if value:
            yield start, source, value
        start, source = number + 1, ""


_Entry = list[tuple[int, str, Any]]  # each key with its line and its value


class _Reader:
    def __init__(self, file: str, algorithms: Collection[str]) -> None:
        self.file, self.algorithms = file, algorithms
        self.mistakes: list[tuple[int, str]] = []

    def rules(self, text: str) -> list[Rule]:
        try:
            tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as cause:
            place = re.search(r" \(at (?:line (\d+), .*|end of document)\)$", str(cause))
            line = int(place[1]) if place and place[1] else text.rstrip().count("\n") + 1
            problem = str(cause).removesuffix(place[0] if place else "")
            hint = '; text needs straight quotes, as in op = "conv"' if problem == "Invalid value" else ""
            self.mistakes.append((line, f"this is not valid TOML: {problem}{hint}"))
            return []
        top: _Entry = []
        entries: list[tuple[int, _Entry]] = []
        current = top
        for line, source, statement in _statements(text):
            ((key, value),) = statement.items()
            if source.lstrip().startswith("["):
                current = []
                if key.casefold() == "deny" and value in ({}, [{}]):
                    entries.append((line, current))
                else:
                    self.mistakes.append((line, f"unknown table {key!r}; each entry starts with [[deny]]"))
            elif current is top and key.casefold() == "deny" and _is_list_of(value, dict):
                starts = [line + source.count("\n", 0, found.start()) for found in re.finditer("{", source)]
                starts = starts if len(starts) == len(value) else [line] * len(value)
                entries += [
                    (n, [(n, k, v) for k, v in t.items()]) for n, t in zip(starts, value, strict=True)
                ]
            else:
                current.append((line, key, value))
        if (top or entries) and not self.is_known_version(top):
            return []
        return [self.rule(line, entry) for line, entry in entries]

    def is_known_version(self, top: _Entry) -> bool:
        before = len(self.mistakes)
        line, version = self.keys(top, ("version",), "; entries go under [[deny]]").get("version", (1, None))
        if type(version) is int and version > VERSION:  # its keys may be right for that version
            del self.mistakes[before:]
            problem = f"version {version} is newer than this Assay reads ({VERSION}); upgrade Assay"
            self.mistakes.append((line, problem))
            return False
        if version is None:
            self.mistakes.append((line, f"the file must start with `version = {VERSION}`"))
        elif type(version) is not int or version != VERSION:
            self.mistakes.append((line, f"version must be the number {VERSION}, not {version!r}"))
        return True

    def keys(self, entry: _Entry, known: tuple[str, ...], advice: str) -> dict[str, tuple[int, Any]]:
        found: dict[str, tuple[int, Any]] = {}
        for line, key, value in entry:
            if key.casefold() not in known:
                self.mistakes.append((line, f"unknown key {key!r}{_suggestion(key, known) or advice}"))
            elif key.casefold() in found:
                self.mistakes.append((line, f"{key!r} is given twice"))
            else:
                found[key.casefold()] = line, value
        return found

    def rule(self, start: int, entry: _Entry) -> Rule:
        keys = self.keys(entry, (*_MATCHED, "reason"), f"; the keys are {', '.join(_MATCHED)} and reason")
        line, reason = keys.get("reason", (start, ""))
        if not isinstance(reason, str) or not reason.strip():
            self.mistakes.append(
                (line, 'an entry needs a reason in words, as in reason = "wrong on this CPU"')
            )
        if all(key.casefold() == "reason" for _, key, _ in entry):
            self.mistakes.append((start, "this entry would deny everything; give an op or an algorithm"))
        op, algorithm, candidate, cpu, llvm = (
            self.patterns(key, *keys[key]) if key in keys else () for key in _MATCHED
        )
        return Rule(
            op, algorithm, candidate, cpu, llvm, " ".join(str(reason).split()), Location(self.file, start)
        )

    def patterns(self, key: str, line: int, value: Any) -> tuple[str, ...]:
        items = value if isinstance(value, list) else [value]
        items = [str(item) if key == "llvm" and type(item) is int else item for item in items]
        if not items or not _is_list_of(items, str) or not all(item.strip() for item in items):
            self.mistakes.append((line, f"{key} must be text in quotes, or a list of such, not {value!r}"))
            return ()
        patterns = tuple(item.strip().casefold() for item in items)
        for item, pattern in zip(items, patterns, strict=True):
            if key == "op" and not _matches([pattern], OPS):
                self.mistakes.append((line, f"unknown op {item!r}; the ops are {', '.join(OPS)}"))
            elif key == "llvm" and not re.fullmatch(r"[\d*?]+(\.[\d*?]+){0,2}", pattern):
                self.mistakes.append((line, f'llvm must be a version such as "22" or "22.1.*", not {item!r}'))
            elif key == "cpu" and re.search(r"[ ,]", pattern):
                problem = (
                    f'cpu must be a name that `assay doctor` shows, such as "znver3" or "avx2", not {item!r}'
                )
                self.mistakes.append((line, problem))
            elif key == "candidate" and pattern in ALGORITHMS:
                self.mistakes.append((line, f'{item!r} is an algorithm; write algorithm = "{item}"'))
            elif (
                key == "algorithm"
                and len(parts := re.split(r"[ ,;]+", pattern)) > 1
                and set(parts) <= {*ALGORITHMS}
            ):
                self.mistakes.append((line, f"several algorithms need a list, as in algorithm = {parts}"))
            elif key == "algorithm" and not re.search(r"[ *]", pattern):
                self.doubt(item, pattern, Location(self.file, line))
        return patterns

    def doubt(self, item: str, pattern: str, location: Location) -> None:
        """Only a warning: it may name a candidate that another program adds."""
        if not _matches([pattern], self.algorithms) and (location, item) not in _warned:
            _warned.add((location, item))
            hint = _suggestion(item, self.algorithms) or f"; the algorithms are {', '.join(self.algorithms)}"
            advice = f'For a candidate that another program adds, write candidate = "{item}"'
            warn(f"{location}: no algorithm or added candidate is called {item!r}{hint}. {advice}", location)


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word.casefold(), list(known), 1)
    return f" (the nearest is {close[0]!r})" if close else ""
