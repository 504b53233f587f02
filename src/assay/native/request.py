"""Checks the arguments of `build`, and puts them in one form."""

from __future__ import annotations

import codecs
import numbers
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from assay.errors import error
from assay.native import options
from assay.native.options import Flag

_SOURCE_FILE = re.compile(r"[^\n;{}]*\.(c|cc|cpp|cxx|C|cu|S)")
_OUTPUT_FLAG = re.compile(r"-(o.*|c|S|E|M|MM|MD|MMD|MP|MG|M[FTQ].*|fsyntax-only)")
_MACRO = re.compile(r"[^\W\d]\w*(\([\w, .]*\))?")


@dataclass(frozen=True)
class Request:
    name: str
    language: str
    framework: str | None
    text: str  # the source, unless there is a file
    file: str
    flags: tuple[Flag, ...]
    link_flags: tuple[Flag, ...]

    def source(self) -> str:
        if not self.file:
            return self.text
        try:
            with open(self.file, "rb") as file:
                data = file.read()
        except OSError as cause:
            raise _bad(f"can't read the source file {self.file}: {cause.strerror}", type(cause)) from None
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise _bad(f"{self.file} is saved as UTF-16, which compilers don't read; save it as UTF-8")
        return data.decode(errors="surrogateescape")


def checked(
    source: Any,
    name: Any,
    language: Any,
    framework: Any,
    flags: Any,
    defines: Any,
    include_dirs: Any,
    link_flags: Any,
) -> Request:
    if isinstance(source, os.PathLike):
        text, file = "", _absolute(source)
    elif not isinstance(source, str):
        raise _bad(f"source must be a str of code or a pathlib.Path, not {type(source).__name__}", TypeError)
    elif not source.startswith(("#", "//")) and _SOURCE_FILE.fullmatch(source):
        raise _bad(f"a str is source text; for a file, pass pathlib.Path({source!r})")
    else:
        text, file = source, ""
    if name is None:
        name = os.path.splitext(os.path.basename(file))[0] or "source"
    elif not isinstance(name, str):
        raise _bad(f"name must be a str, not {type(name).__name__}", TypeError)
    elif not name.strip(".") or re.search(r"[/\\\0]", name):
        raise _bad(f"name is a label, such as 'my_op', and can't be empty or a path: {name!r}")
    if language not in ("c", "c++", "cuda"):
        raise _bad(f"language must be 'c', 'c++' or 'cuda', not {language!r}")
    if framework not in (None, "tensorflow", "torch", "jax"):
        raise _bad(f"framework must be 'tensorflow', 'torch', 'jax' or None, not {framework!r}")
    folders = [Flag(("-I" + _absolute(d),), "include_dirs=") for d in _texts("include_dirs", include_dirs)]
    compiling = (*folders, *_defines(defines), *_flags("flags", flags))
    return Request(name, language, framework, text, file, compiling, _flags("link_flags", link_flags))


def _flags(argument: str, given: Any) -> tuple[Flag, ...]:
    if isinstance(given, str):
        try:
            given = shlex.split(given)
        except ValueError as cause:
            raise _bad(f"can't split {argument} into words ({cause}); pass a list") from None
    groups = list(options.grouped(options.expanded(filter(None, _texts(argument, given)))))
    for word, *_ in groups:
        if _OUTPUT_FLAG.fullmatch(word.replace("-Wp,", "").partition(",")[0]):
            raise _bad(f"leave {word} out of {argument}: Assay chooses the output and the dependency file")
        if not word.startswith("-") and _SOURCE_FILE.fullmatch(word):
            # The dependency file would list the headers of one source only.
            raise _bad(f"{argument} names a second source, {word}; #include it, or pass its object file")
    return tuple(Flag(group, f"{argument}=") for group in groups)


def _defines(given: Any) -> list[Flag]:
    if not isinstance(given, Mapping | None):
        raise _bad(f"defines must be a dict of macros and values, not {type(given).__name__}", TypeError)
    flags = []
    for macro, value in (given or {}).items():
        if not isinstance(macro, str) or not _MACRO.fullmatch(macro):
            raise _bad(f"{macro!r} in defines is not the name of a macro")
        if not isinstance(value, str | numbers.Real | None):
            raise _bad(f"defines[{macro!r}] must be a str, a number or None, not {value!r}", TypeError)
        body = "" if value is None else f"={int(value) if isinstance(value, bool) else value}"
        if re.search(r"[\n\r\0]", body):
            raise _bad(f"defines[{macro!r}] must be one line without NUL, or the compiler would cut it short")
        flags.append(Flag((f"-D{macro}{body}",), "defines="))
    return flags


def _texts(argument: str, given: Any) -> list[str]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        given = [] if given is None else [given]
    texts = []
    for item in given:
        if not isinstance(item, str | os.PathLike):
            raise _bad(f"{argument} must hold strings or paths, not {item!r}", TypeError)
        texts.append(item if isinstance(item, str) else _absolute(item))
        if "\0" in texts[-1]:
            raise _bad(f"{item!r} in {argument} holds a NUL character")
    return texts


def _absolute(path: str | os.PathLike[str]) -> str:
    """Not `abspath`, which takes `link/..` for the folder that holds the link."""
    text = os.fsdecode(path)
    return text if os.path.isabs(text) else os.path.join(os.getcwd(), text)


def _bad(message: str, kind: type[Exception] = ValueError) -> Exception:
    return error(kind, f"native.build: {message}")
