"""Reads the TOML files that users write: in any usual encoding, and with the line of each mistake."""

from __future__ import annotations

import codecs
import difflib
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from assay.errors import error

_LARGEST_BYTES = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # it starts like UTF-16's
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What decides where a statement ends: four kinds of string, comments, brackets and line ends.
_TOKENS = re.compile(
    r'"""(?:[^\\]|\\.)*?"{3,5}|"(?:[^\\"]|\\.)*"|' r"'''.*?'{3,5}|'[^']*'|#[^\n]*|[][{}\n]", re.DOTALL
)

Entry = list[tuple[int, str, Any]]  # each key with its line and its value


def read_text(path: Path, title: str, if_unreadable: str, if_large: str) -> str:
    """The last two are advice."""
    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_BYTES + 1)
    except OSError as cause:
        raise error(
            type(cause), f"can't read the {title} {path} ({cause.strerror}); {if_unreadable}"
        ) from None
    if len(data) > _LARGEST_BYTES:
        raise error(ValueError, f"the {title} {path} is over 1 MiB; {if_large}")
    return _decoded(data)


def _decoded(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding or "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode(encoding or "cp1252", "replace")
    return re.sub(r"\r*\n|\r", "\n", text.rstrip("\x1a")).replace("\n\ufeff", "\n")


def statements(text: str) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each header or assignment of a valid document, with its first line: a parser keeps no positions."""
    line, start, depth = 1, 0, 0
    for token in _TOKENS.finditer(text := text + "\n"):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == "\n" and not depth:
            if value := tomllib.loads(source := text[start : token.end()]):
                yield line, source, value
            line, start = line + source.count("\n"), token.end()


class TomlReader:
    """Collects a file's mistakes, so that one error names them all."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.mistakes: list[tuple[int, str]] = []

    def raise_mistakes(self, title: str) -> None:
        if self.mistakes:
            lines = "".join(f"\n  {self.file}:{line}: {text}" for line, text in sorted(self.mistakes))
            raise error(
                ValueError, f"the {title} has {'mistakes' if self.mistakes[1:] else 'a mistake'}:{lines}"
            )

    def is_valid(self, text: str, example: str) -> bool:
        if number := re.search(
            r"\b[\dbox_a-fA-F]{1000,}", text
        ):  # Python would refuse to read or to print it
            self.mistakes.append((text.count("\n", 0, number.start()) + 1, "this number is far too long"))
            return False
        try:
            tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as cause:
            place = re.search(r" \(at (?:line (\d+), .*|end of document)\)$", str(cause))
            line = int(place[1]) if place and place[1] else text.rstrip().count("\n") + 1
            problem = str(cause).removesuffix(place[0] if place else "")
            hint = (
                f"; text needs straight quotes, as in {example}"
                if problem.startswith(("Invalid value", "Expected newline"))
                else ""
            )
            if "\xa0" in text.split("\n")[line - 1].partition("#")[0]:
                hint = "; the line has a non-breaking space, as a web page may leave"
            self.mistakes.append((line, f"this is not valid TOML: {problem}{hint}"))
            return False
        return True

    def is_known_version(self, top: Entry, newest: int, others: tuple[str, ...], advice: str) -> bool:
        """Also notes each key of `top` that is not among `others`."""
        before = len(self.mistakes)
        line, version = self.keys(top, ("version", *others), advice).get("version", (1, None))
        if type(version) is int and version > newest:  # its keys may be right for that version
            del self.mistakes[before:]
            problem = f"version {version} is newer than this Assay reads ({newest}); upgrade Assay"
            self.mistakes.append((line, problem))
            return False
        if version is None:
            self.mistakes.append((line, f"the file must start with `version = {newest}`"))
        elif type(version) is not int or version != newest:
            self.mistakes.append((line, f"version must be the number {newest}, not {version!r}"))
        return True

    def keys(self, entry: Entry, known: tuple[str, ...], advice: str) -> dict[str, tuple[int, Any]]:
        found: dict[str, tuple[int, Any]] = {}
        for line, key, value in entry:
            if key.casefold() not in known:
                self.mistakes.append((line, f"unknown key {key!r}{suggestion(key, known) or advice}"))
            elif key.casefold() in found:
                self.mistakes.append((line, f"{key!r} is given twice"))
            else:
                found[key.casefold()] = line, value
        return found


def suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word.casefold(), list(known), 1)
    return f" (the nearest is {close[0]!r})" if close else ""
