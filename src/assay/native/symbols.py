"""Reads the symbols of a shared library, and demangles them."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

_FUNCTION = 2  # STT_FUNC


class Symbol(NamedTuple):
    name: str
    offset: int  # from where the library is loaded
    is_function: bool


def exported(path: str) -> list[Symbol]:
    """Empty if the file is not an ELF library."""
    return _defined(path, ".dynsym")


def internal(path: str) -> list[Symbol]:
    """Static variables and functions too. Empty if the library is stripped."""
    return _defined(path, ".symtab")


def needed(path: str) -> list[str]:
    """The names of the libraries that this one is linked with."""
    with _section(path, ".dynamic") as section:
        return [tag.needed for tag in section.iter_tags("DT_NEEDED")] if section else []


def demangled(name: str) -> str:
    tools = _demangler() if name.startswith("_Z") else None
    if tools is None:
        return name
    demangle, free = tools
    pointer = demangle(name.encode(), None, None, ctypes.byref(ctypes.c_int()))
    if not pointer:
        return name
    text = ctypes.string_at(pointer).decode(errors="replace")
    free(pointer)
    return text


def _defined(path: str, table: str) -> list[Symbol]:
    with _section(path, table) as section:
        if section is None:
            return []
        # Unpacked in one go: pyelftools takes seconds for the symbols of a framework.
        names, wide = section.stringtable.data(), section.elffile.elfclass == 64
        rows = struct.iter_unpack("=IBxHQ8x" if wide else "=II4xBxH", section.data())
        if not wide:
            rows = ((name, kind, place, offset) for name, offset, kind, place in rows)
        return [
            Symbol(
                names[name : names.index(0, name)].decode(errors="replace"), offset, kind & 15 == _FUNCTION
            )
            for name, kind, place, offset in rows
            if place
        ]


@contextmanager
def _section(path: str, name: str) -> Iterator[Any]:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError:
        yield None
        return
    with file:
        try:
            section = ELFFile(file).get_section_by_name(name)
        except ELFError:
            section = None
        yield section


@functools.cache
def _demangler() -> tuple[Any, Any] | None:
    for runtime in ("libstdc++.so.6", "libc++abi.so.1", "libc++abi.dylib"):
        try:
            demangle = ctypes.CDLL(runtime)["__cxa_demangle"]
        except OSError:
            continue
        demangle.restype = ctypes.c_void_p
        free = ctypes.CDLL(None).free
        free.argtypes, free.restype = [ctypes.c_void_p], None
        return demangle, free
    return None
