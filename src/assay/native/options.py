"""Reads compiler flags: what they set, and which files and folders they name."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from assay.errors import error

INCLUDE_FOLDER = ("-I", "-isystem", "-iquote", "-idirafter")
INCLUDE_FILE = ("-include", "-imacros")
_VALUE_MAY_BE_JOINED = (*INCLUDE_FOLDER, *INCLUDE_FILE, "-L", "-l", "-D", "-U", "-B", "-T")
_VALUE_FOLLOWS = ("-std", "-ccbin", "--sysroot", "-rpath", "-Map", "-x", "-arch", "-gencode")
_PASS_ON = ("-Xlinker", "-Xcompiler", "-Xpreprocessor")
_LONG_FORMS = {
    "--std": "-std",
    "--include": "-include",
    "--pre-include": "-include",
    "--include-directory": "-I",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--library": "-l",
    "--library-path": "-L",
    "--library-directory": "-L",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--compiler-bindir": "-ccbin",
    "--compiler-options": "-Xcompiler",
    "--linker-options": "-Xlinker",
}
_NEVER_A_PATH = re.compile(
    r"-([DUlx]|std|arch|gencode|O\w*|g[\w-]*|m[\w-]+|[fW][\w+-]+|w|pthread|pedantic.*|shared|static.*)"
)


class Flag(NamedTuple):
    words: tuple[str, ...]
    origin: str


class Option(NamedTuple):
    name: str  # empty for a word that is no option, such as an object file
    value: str


def grouped(words: Iterable[str]) -> Iterator[tuple[str, ...]]:
    """Each flag with the value that follows it, if one does."""
    rest = iter(words)
    for word in rest:
        takes_value = _LONG_FORMS.get(word, word) in (*_VALUE_MAY_BE_JOINED, *_VALUE_FOLLOWS, *_PASS_ON)
        value = next(rest, None) if takes_value else None
        yield (word,) if value is None else (word, value)


def parsed(words: Iterable[str]) -> list[Option]:
    """The options in one spelling each, those handed on to the linker or the preprocessor included."""
    plain: list[str] = []
    for group in grouped(words):
        name, value = _option(group)
        if group[0].startswith(("-Wl,", "-Wp,")):
            plain += group[0].split(",")[1:]
        elif name in _PASS_ON:
            plain += value.split(",") if name == "-Xcompiler" else [value]
        else:
            plain += group
    return [_option(group) for group in grouped(plain)]


def values(options: Iterable[Option], *names: str) -> list[str]:
    return [option.value for option in options if option.name in names]


def possible_paths(options: Iterable[Option]) -> Iterator[str]:
    """The values that could name a file or a folder. That of an unknown option could."""
    for name, value in options:
        takes_a_file = name.startswith(("-fplugin", "-fprofile", "-fauto-profile")) or name.endswith("list")
        if value and (takes_a_file or not _NEVER_A_PATH.fullmatch(name)):
            yield value if name else value.removeprefix("@")


def settings(words: Iterable[str]) -> dict[str, str | None]:
    """The standard, under "-std", and the value of each macro (None if it is undefined). The last wins."""
    found: dict[str, str | None] = {}
    for name, value in parsed(words):
        if name == "-std":
            found[name] = value.replace("gnu", "c").replace("1z", "17").replace("2a", "20")
        elif name in ("-D", "-U"):
            macro, equals, body = value.partition("=")
            found[macro] = None if name == "-U" else body if equals else "1"
    return found


def library_files(name: str) -> list[str]:
    """The files that `-l` followed by `name` looks for."""
    return [name[1:]] if name.startswith(":") else [f"lib{name}.{end}" for end in ("so", "dylib", "a")]


def expanded(words: Iterable[str], within: tuple[str, ...] = ()) -> Iterator[str]:
    """With the words of each response file in place of its `@name`, so that they are keyed and checked."""
    for word in words:
        if not word.startswith("@"):
            yield word
            continue
        if word in within:
            raise error(ValueError, f"native.build: the response file {word[1:]} includes itself")
        try:
            with open(word[1:], "rb") as file:
                inner = shlex.split(os.fsdecode(file.read()).removeprefix("\ufeff"))
        except (OSError, ValueError) as cause:
            raise error(type(cause), f"native.build: can't read the response file {word}: {cause}") from None
        yield from expanded(inner, (*within, word))


def _option(group: tuple[str, ...]) -> Option:
    word = group[0]
    if len(group) == 2:
        return Option(_LONG_FORMS.get(word, word), group[1])
    if not word.startswith("-"):
        return Option("", word)
    for name in _VALUE_MAY_BE_JOINED:
        if word.startswith(name):
            return Option(name, word.removeprefix(name).removeprefix("="))
    name, _, value = word.partition("=")
    return Option(_LONG_FORMS.get(name, name), value)
