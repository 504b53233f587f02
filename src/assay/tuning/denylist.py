"""The denylist: a TOML file in which users rule out candidates."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from assay.cpu import convolution
from assay.cpu.attention import AttentionConfig
from assay.errors import Location, warn
from assay.toml_files import Entry, TomlReader, read_text, statements, suggestion

VERSION = 1
OPS = ("matmul", "conv", "attention", "reduction")
ALGORITHMS = tuple(
    dict.fromkeys(
        ("rows", "tile", *(kind.algorithm for kind in convolution.ALGORITHMS), AttentionConfig.algorithm)
    )
)
_MATCHED = ("op", "algorithm", "candidate", "cpu", "llvm")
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
    text = read_text(path, "denylist", "mend or unset ASSAY_DENYLIST", "is ASSAY_DENYLIST the right file?")
    reader = _Reader(str(path), (*ALGORITHMS, *added))
    rules = reader.rules(text)
    reader.raise_mistakes("denylist")
    return rules


class _Reader(TomlReader):
    def __init__(self, file: str, algorithms: Collection[str]) -> None:
        super().__init__(file)
        self.algorithms = algorithms

    def rules(self, text: str) -> list[Rule]:
        if not self.is_valid(text, 'op = "conv"'):
            return []
        top: Entry = []
        entries: list[tuple[int, Entry]] = []
        current = top
        for line, source, statement in statements(text):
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
        if (top or entries) and not self.is_known_version(top, VERSION, (), "; entries go under [[deny]]"):
            return []
        return [self.rule(line, entry) for line, entry in entries]

    def rule(self, start: int, entry: Entry) -> Rule:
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
        if _matches([pattern], self.algorithms) or (location, item) in _warned:
            return
        from assay.gpu.schedule import ALGORITHM_NAMES  # only now, as it is slow to import

        if not _matches([pattern], ALGORITHM_NAMES):
            _warned.add((location, item))
            hint = suggestion(item, self.algorithms) or f"; the algorithms are {', '.join(self.algorithms)}"
            advice = f'For a candidate that another program adds, write candidate = "{item}"'
            warn(f"{location}: no algorithm or added candidate is called {item!r}{hint}. {advice}", location)


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)
