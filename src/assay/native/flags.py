"""Puts Assay's, the framework's and the user's flags in order, and tells of conflicts between them."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from assay.native import options
from assay.native.compiler import Compiler
from assay.native.frameworks import Framework
from assay.native.options import Flag
from assay.native.request import Request


class Flags(NamedTuple):
    compiling: list[Flag]
    linking: list[Flag]
    conflicts: list[str]


def words(flags: Iterable[Flag]) -> tuple[str, ...]:
    return tuple(word for flag in flags for word in flag.words)


def merged(request: Request, tool: Compiler, framework: Framework) -> Flags:
    given = [Flag(group, "given with the compiler") for group in options.grouped(tool.flags)]
    given += request.flags
    kept, conflicts = _overridden(request, framework, [*given, *request.link_flags])
    # The user's folders are searched before the framework's, and the user's other flags come last.
    folders = [flag for flag in kept if flag.words[0].startswith(options.INCLUDE_FOLDER)]
    compiling = [*_defaults(request, tool), *(flag for flag in kept if flag not in folders), *given, *folders]
    linking = [*request.link_flags, *framework.link_flags]
    if request.language == "c":
        linking.append(Flag(("-lm",), "Assay: the maths library"))
    return Flags(compiling, linking + _run_paths([*given, *linking]), conflicts)


def _defaults(request: Request, tool: Compiler) -> list[Flag]:
    for_host = ("-Xcompiler",) if tool.host else ()
    flags = [
        Flag(("-shared",), "Assay: a shared library"),
        Flag((*for_host, "-fPIC"), "Assay: a shared library"),
        Flag(("-O2",), "Assay: the default"),
    ]
    if tool.is_gcc and request.language != "c":
        origin = "Assay: so that a rebuilt library does not get the old one's static variables"
        flags.append(Flag((*for_host, "-fno-gnu-unique"), origin))
    if tool.host and not options.values(options.parsed(words(request.flags)), "-ccbin"):
        flags.append(Flag(("-ccbin", tool.host.programs[-1]), "Assay: the C++ compiler"))
        flags += [Flag(("-Xcompiler", word), "given with the compiler") for word in tool.host.flags]
    return flags


def _overridden(request: Request, framework: Framework, given: list[Flag]) -> tuple[list[Flag], list[str]]:
    """The framework's flags that the user has not set, and a warning for each that was set otherwise."""
    setters = {setting: flag for flag in given for setting in options.settings(flag.words)}
    kept, conflicts = [], []
    for flag in framework.flags:
        wanted = options.settings(flag.words)
        setting = next(iter(wanted.keys() & setters.keys()), None)
        if setting is None:
            kept.append(flag)
            continue
        mine = setters[setting]
        value = options.settings(mine.words)[setting]
        # With nothing linked, no symbol can differ, so a later standard does no harm.
        harmless = setting == "-std" and not framework.link_flags and _year(value) >= _year(wanted[setting])
        if value != wanted[setting] and not harmless:
            conflicts.append(
                f"native.build: {shlex.join(mine.words)} ({mine.origin}) conflicts with "
                f"{request.framework}'s {shlex.join(flag.words)} ({flag.origin}). Yours is used, so "
                f"{request.name} may fail to compile or load, or may crash; remove it to use the framework's"
            )
    return kept, conflicts


def _year(standard: str | None) -> str:
    return "00" if standard is None or standard.endswith("98") else standard[-2:]


def _run_paths(flags: list[Flag]) -> list[Flag]:
    """The loader must find a shared library where the linker did."""
    found = options.parsed(words(flags))
    folders = options.values(found, "-L")
    folders += [
        os.path.dirname(path) for path in options.values(found, "") if ".so" in os.path.basename(path)
    ]
    return [
        Flag(("-Xlinker", f"-rpath={folder}"), "Assay: so that the loader looks where the linker did")
        for folder in dict.fromkeys(map(os.path.abspath, folders))
        if os.path.basename(folder) != "stubs"  # CUDA's stand-ins for the driver must never be loaded
    ]
