"""Finds a framework's flags: from its own report, else from its shared libraries, else with a probe."""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from assay.errors import error
from assay.native import compiler, options, reports, symbols
from assay.native.compiler import Compiler
from assay.native.facts import digest, file_digest, remembered, stamps
from assay.native.options import Flag
from assay.native.reports import ABI, Report

# How the two string views and the two kinds of std::string are mangled.
_STD_VIEW = re.compile(r"17basic_string_view")
_ABSL_VIEW = re.compile(r"4absl(?:\d+lts_[\d_]+?)?11string_view")
_NEW_STRING = re.compile(r"St7__cxx11|B5cxx11")
_OLD_STRING = re.compile(r"(?:RK|R|PK|P|O|E|I)Ss")
_STANDARDS = (14, 17, 20, 23)


@dataclass(frozen=True)
class _Layout:
    """Where a framework keeps things. Nothing here depends on its version."""

    package: str
    report: Callable[[str], Report]
    reporter: str  # the module that the report needs
    include_dirs: tuple[str, ...]
    libraries: tuple[tuple[str, ...], ...]  # for each library, the patterns to try in turn
    cuda_libraries: tuple[tuple[str, ...], ...]
    header: str  # what a probe includes


_LAYOUTS = {
    "tensorflow": _Layout(
        "tensorflow",
        reports.tensorflow,
        "tensorflow",
        ("include",),
        (("libtensorflow_framework.*", "python/_pywrap_tensorflow_internal.so"),),
        (),
        "tensorflow/core/framework/op.h",
    ),
    "torch": _Layout(
        "torch",
        reports.torch,
        "torch.utils.cpp_extension",
        ("include", "include/torch/csrc/api/include"),
        (("lib/libc10.*",), ("lib/libtorch_cpu.*",), ("lib/libtorch.*",)),
        (("lib/libc10_cuda.*",), ("lib/libtorch_cuda.*",)),
        "c10/core/InferenceMode.h",
    ),
    # A handler meets XLA through a C interface, so there is nothing to link and no ABI to match.
    "jax": _Layout("jaxlib", reports.jax, "jax.ffi", ("include",), (), (), "xla/ffi/api/ffi.h"),
}


@dataclass(frozen=True)
class Framework:
    flags: tuple[Flag, ...] = ()
    link_flags: tuple[Flag, ...] = ()
    build: str = ""  # a digest of its libraries; its headers are among a recipe's inputs
    folders: tuple[str, ...] = ()  # what is in these changes only when the framework is installed again
    marker: str = ""  # a file that every installation writes


def find(name: str, language: str, tool: Compiler, variables: Mapping[str, str]) -> Framework:
    """Imports the framework only if this installation of it is new to the cache."""
    layout = _LAYOUTS[name]
    marker = _package_file(name, layout.package)
    package = os.path.dirname(marker)
    tool = tool.host or tool

    def discover() -> tuple[Any, list[str]]:
        report = layout.report(package)
        link_flags, libraries = _linking(report, layout, package, language)
        flags = list(report.flags)
        if not _folders(flags, "-I", "-isystem"):
            folders = filter(os.path.isdir, (os.path.join(package, part) for part in layout.include_dirs))
            flags += [Flag(("-I" + folder,), f"found in {layout.package}'s package") for folder in folders]
        if language == "c":
            flags = [flag for flag in flags if not options.settings(flag.words).keys() & {"-std", ABI}]
        else:
            flags += _unreported(flags, libraries, layout.header, tool, variables)
        build = digest([file_digest(path) for path in libraries])
        answer = {"report": digest(report), "flags": flags, "link_flags": link_flags, "build": build}
        return answer, libraries

    def agrees(answer: Any) -> bool:
        return layout.reporter not in sys.modules or answer["report"] == digest(layout.report(package))

    question = (language, stamps([marker]), tool.programs, tool.flags, tool.identity)
    answer = remembered(f"the flags of {name}", question, discover, agrees)
    flags, link_flags = (
        tuple(Flag(tuple(words), origin) for words, origin in answer[part])
        for part in ("flags", "link_flags")
    )
    folders = (*_folders(flags, "-I", "-isystem"), *_folders(link_flags, "-L"))
    return Framework(flags, link_flags, answer["build"], folders, marker)


def _package_file(name: str, package: str) -> str:
    if file := getattr(sys.modules.get(package), "__file__", None):
        return os.path.abspath(file)
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # in sys.modules, but without a file
        spec = None
    if spec is None or not (spec.origin or spec.submodule_search_locations):
        message = f"native.build: framework={name!r} needs {name}, which is not installed; pip install {name}"
        raise error(ModuleNotFoundError, message)
    folders = list(spec.submodule_search_locations or ())
    return os.path.abspath(spec.origin or os.path.join(folders[0], "include"))


def _folders(flags: Any, *names: str) -> list[str]:
    return options.values(options.parsed(word for flag in flags for word in flag.words), *names)


def _linking(report: Report, layout: _Layout, package: str, language: str) -> tuple[list[Flag], list[str]]:
    """The link flags, and the files of the framework's libraries."""
    flags = list(report.link_flags)
    libraries = [
        path
        for folder in _folders(flags, "-L")
        for name in _folders(flags, "-l")
        for file in options.library_files(name)
        if os.path.isfile(path := os.path.join(folder, file))
    ]
    if libraries:
        return flags, libraries
    for patterns in layout.libraries + (layout.cuda_libraries if language == "cuda" else ()):
        found = [path for p in patterns for path in sorted(glob.glob(os.path.join(glob.escape(package), p)))]
        libraries += found[:1]
    for folder, file in map(os.path.split, libraries):
        origin = f"found in {layout.package}'s package"
        if folder not in _folders(flags, "-L"):
            flags.append(Flag(("-L" + folder,), origin))
        plain = re.fullmatch(r"lib(.*)\.(?:so|dylib)", file)
        flags.append(Flag((f"-l{plain[1]}" if plain else f"-l:{file}",), origin))
    return flags, libraries


def _unreported(
    flags: list[Flag], libraries: list[str], header: str, tool: Compiler, variables: Mapping[str, str]
) -> Iterator[Flag]:
    """The ABI and the standard, where `flags` lacks them."""
    words = [word for flag in flags for word in flag.words]
    missing = {ABI, "-std"} - options.settings(words).keys()
    if not missing:
        return
    names = "\n".join(symbol.name for path in libraries for symbol in symbols.exported(path))
    where = f"the symbols of {', '.join(map(os.path.basename, libraries))}"
    # By majority: a library may hold a few of the other kind, from code that was linked into it.
    new, old = len(_NEW_STRING.findall(names)), len(_OLD_STRING.findall(names))
    if ABI in missing and (new or old):
        words.append(f"-D{ABI}={new >= old:d}")
        yield Flag((words[-1],), f"{where} {'use' if new >= old else 'have strings without'} std::__cxx11")
    if "-std" not in missing:
        return
    std, absl = len(_STD_VIEW.findall(names)), len(_ABSL_VIEW.findall(names))
    lowest = 17 if std > absl else 14
    evidence = [f"{where} use {'std' if std > absl else 'absl'}::string_view"] if std or absl else []
    standard = None
    if any(os.path.isfile(os.path.join(folder, header)) for folder in _folders(flags, "-I", "-isystem")):
        standard = _probe(header, words, lowest, absl > std, tool, variables)
    if standard and (standard > lowest or not evidence):
        evidence.append(f"a probe found it the lowest standard for <{header}>")
    if evidence:
        yield Flag((f"-std=c++{standard or lowest}",), "; ".join(evidence))


def _probe(
    header: str, words: list[str], lowest: int, stay_low: bool, tool: Compiler, variables: Mapping[str, str]
) -> int | None:
    """The lowest standard in which the header compiles and, unless `stay_low`, needs no extension."""
    with tempfile.TemporaryDirectory(prefix="assay-") as scratch:
        with open(os.path.join(scratch, "probe.cc"), "w") as file:
            file.write(f"#include <{header}>\n")
        for standard in _STANDARDS[_STANDARDS.index(lowest) :]:
            command = [*tool.programs, *tool.flags, *words, f"-std=c++{standard}"]
            result = compiler.run(
                [*command, "-fsyntax-only", "-Wfatal-errors", "probe.cc"], variables, scratch
            )
            if result.returncode == 0:
                later = [] if stay_low else re.findall(r"\[-Wc\+\+(\d\d)-extensions\]", result.stderr)
                return max([standard, *map(int, later)])
    return None
