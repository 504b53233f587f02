"""Finds the compiler, tells it from every other, and runs it."""

from __future__ import annotations

import functools
import itertools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from assay.errors import error
from assay.native import options
from assay.native.facts import digest, file_digest, remembered, stamps

INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
PATH_VARIABLES = (*INCLUDE_VARIABLES, "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX")
# The compiler sees no other variable, so none can change the output without changing the key.
_VARIABLES = (
    *PATH_VARIABLES,
    *("PATH", "HOME", "LD_LIBRARY_PATH", "LD_RUN_PATH", "SOURCE_DATE_EPOCH", "CUDA_HOME", "CUDA_PATH"),
    *("SDKROOT", "DEVELOPER_DIR", "MACOSX_DEPLOYMENT_TARGET", "CONDA_BUILD_SYSROOT"),
)
_VARIABLE_FAMILIES = ("NVCC_", "CCACHE_", "SCCACHE_", "DISTCC_", "NIX_", "SPACK_", "OMPI_C", "MPICH_C")
_CHOICES = {
    "c": ("CC", ("cc", "gcc", "clang")),
    "c++": ("CXX", ("c++", "g++", "clang++")),
    "cuda": ("CUDACXX", ("nvcc",)),
}


@dataclass(frozen=True)
class Compiler:
    programs: tuple[str, ...]  # a launcher such as ccache comes first
    flags: tuple[str, ...]  # those given in CC or CXX
    identity: str
    is_gcc: bool
    include_dirs: tuple[str, ...]
    library_dirs: tuple[str, ...]
    host: Compiler | None = None  # the one that nvcc calls


def environment() -> dict[str, str]:
    names = sorted(n for n in os.environ if n in _VARIABLES or n.startswith(_VARIABLE_FAMILIES))
    return {name: os.environ[name] for name in names}


def run(
    command: Sequence[str], variables: Mapping[str, str], scratch: str, directory: str = ""
) -> subprocess.CompletedProcess[str]:
    """In `directory`, or else in `scratch`. File names in the output keep their bytes."""
    try:
        return subprocess.run(
            command,
            cwd=directory or scratch,
            env={**variables, "LC_ALL": "C.UTF-8", "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        )
    except OSError as cause:
        message = f"native.build: can't run the compiler {command[0]}: {cause.strerror}"
        raise error(type(cause), message) from None


def find(language: str, variables: Mapping[str, str], user_options: list[options.Option]) -> Compiler:
    words = _chosen(language)
    if language != "cuda":
        return _identified(words, language, variables, user_options)
    named = options.values(user_options, "-ccbin") or [variables.get("NVCC_CCBIN", "")]
    host_words = [os.path.join(named[-1], "g++") if os.path.isdir(named[-1]) else named[-1]]
    host = _identified(host_words if named[-1] else _chosen("c++"), "c++", variables, user_options)
    return _identified(words, language, variables, [], host)


def processor(words: Sequence[str]) -> str:
    """What `-march=native` means here. Machines that share a cache folder may differ in it."""
    chosen = {name for name, value in options.parsed(words) if value.startswith("native")}
    if chosen & {"-arch", "--gpu-architecture"}:
        return f"{_cpu()}; GPUs of {os.uname().nodename}"
    return _cpu() if chosen else ""


@functools.cache
def _cpu() -> str:
    try:
        with open("/proc/cpuinfo") as file:
            lines = list(itertools.takewhile(str.strip, file))
    except OSError:
        return os.uname().nodename
    return "".join(line for line in lines if re.match("model|flags|Features|CPU |cpu family", line))


def _chosen(language: str) -> list[str]:
    variable, defaults = _CHOICES[language]
    if setting := os.environ.get(variable, "").strip():
        try:
            return [setting] if os.path.isfile(setting) else shlex.split(setting)
        except ValueError as cause:
            raise error(ValueError, f"native.build: can't split {variable}={setting!r}: {cause}") from None
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    places = (os.path.join(toolkit, "bin", "nvcc"), "nvcc") if toolkit and language == "cuda" else defaults
    if found := next(filter(None, map(shutil.which, places)), None):
        return [found]
    raise error(
        FileNotFoundError,
        f"native.build: no {language.upper()} compiler was found: looked for {', '.join(defaults)} on PATH; "
        f"install one, or set {variable} to its path",
    )


def _identified(
    words: list[str],
    language: str,
    variables: Mapping[str, str],
    user_options: list[options.Option],
    host: Compiler | None = None,
) -> Compiler:
    leading = list(itertools.takewhile(lambda word: not word.startswith("-"), words))
    if not leading or not shutil.which(leading[0]):
        raise error(
            FileNotFoundError,
            f"native.build: the compiler {words[0]!r} was not found, or is not executable; install it, or "
            f"set {_CHOICES[language][0]} to another",
        )
    binaries = [os.path.abspath(path) for path in map(shutil.which, leading) if path]
    # A later word may be a subcommand, as in `zig cc`, so it is left for the first program to look up.
    programs = (
        binaries[0],
        *(os.path.abspath(w) if "/" in w and os.path.isfile(w) else w for w in leading[1:]),
    )
    flags = tuple(options.expanded(words[len(leading) :]))
    # These choose the compiler's own parts.
    choosing = [
        f"-B{os.path.join(os.getcwd(), value)}" if name == "-B" else f"{name}={value}"
        for name, value in (*options.parsed(flags), *user_options)
        if name in ("-B", "-fuse-ld", "-stdlib")
    ]
    # Without the user's search paths, so that the folders it lists are the system's.
    bare = {n: v for n, v in variables.items() if n not in (*INCLUDE_VARIABLES, "LIBRARY_PATH")}
    command = [*programs, *choosing, *(("-ccbin", host.programs[-1]) if host else ())]

    def ask() -> tuple[Any, list[str]]:
        with tempfile.TemporaryDirectory(prefix="assay-") as scratch:
            facts, parts = (_ask_nvcc if host else _ask_cc)(command, language, bare, scratch)
        parts = [*binaries, *(shutil.which(part) or part for part in parts)]
        facts["identity"] = f"{facts['version']} {digest([file_digest(part) for part in parts])}"
        return facts, parts

    facts = remembered("a compiler", (command, language, bare, stamps(binaries)), ask)
    return Compiler(
        programs,
        flags,
        facts["identity"] + (f" with {host.identity}" if host else ""),
        (host.is_gcc if host else facts["version"].startswith("gcc")),
        (*facts["include_dirs"], *(host.include_dirs if host else ())),
        (*facts["library_dirs"], *(host.library_dirs if host else ())),
        host,
    )


def _ask_cc(
    command: list[str], language: str, variables: Mapping[str, str], scratch: str
) -> tuple[dict[str, Any], list[str]]:
    """Gives the facts, and the programs that do the work: the command itself may be a wrapper."""
    asked = [*command, "-v", "-E", "-x", language, os.devnull]
    text = _answer(asked, variables, scratch)
    version = re.search(r"^(.* version .*)$", text, re.M)
    search = re.search(r"^#include <\.\.\.> search starts here:\n(.*?)^End of search", text, re.M | re.S)
    parts = re.findall(r"^COLLECT_GCC=(.*)$", text, re.M)
    parts += [a or b for a, b in re.findall(r'^ (?:"(.+?)"|(\S+)) (?:-E|-cc1) ', text, re.M)]
    for tool in ("as", "ld"):
        parts.append(run([*command, f"-print-prog-name={tool}"], variables, scratch).stdout.strip())
    libraries = re.findall(r"^LIBRARY_PATH=(.*)$", text, re.M) or re.findall(
        r"^libraries: =(.*)$", run([*command, "-print-search-dirs"], variables, scratch).stdout, re.M
    )
    return {
        "version": version[1].strip() if version else "",
        "include_dirs": _real(line.strip() for line in (search[1].splitlines() if search else ())),
        "library_dirs": _real(":".join([*libraries, "/usr/local/lib"]).split(":")),
    }, parts


def _ask_nvcc(
    command: list[str], language: str, variables: Mapping[str, str], scratch: str
) -> tuple[dict[str, Any], list[str]]:
    text = _answer([*command, "--dryrun", "-E", "-x", "cu", os.devnull], variables, scratch)
    profile = dict(re.findall(r"^#\$ (\w+)=(.*)$", text, re.M))
    words = shlex.split(" ".join(profile.get(n, "") for n in ("INCLUDES", "SYSTEM_INCLUDES", "LIBRARIES")))
    found = options.parsed(words)
    tools = ("nvcc", "nvcc.profile", "cudafe++", "ptxas", "fatbinary", "nvlink")
    parts = [os.path.join(profile.get("_HERE_", ""), tool) for tool in tools]
    version = re.search(r"release .*", _answer([*command, "--version"], variables, scratch))
    return {
        "version": f"nvcc {version[0] if version else ''}",
        "include_dirs": _real(options.values(found, *options.INCLUDE_FOLDER)),
        "library_dirs": _real(options.values(found, "-L")),
    }, [*parts, os.path.join(profile.get("CICC_PATH", ""), "cicc")]


def _answer(command: list[str], variables: Mapping[str, str], scratch: str) -> str:
    result = run(command, variables, scratch)
    if result.returncode:
        raise failure(f"the compiler {command[0]} does not work", result)
    return result.stderr + result.stdout


def failure(summary: str, result: subprocess.CompletedProcess[str], advice: str = "") -> Exception:
    output = result.stderr.strip() or result.stdout.strip() or f"exit status {result.returncode}"
    message = f"native.build: {summary}:\n{printable(output)}\ncommand: {printable(shlex.join(result.args))}"
    return error(RuntimeError, f"{message}\n{advice}".strip())


def printable(text: str) -> str:
    """The first lines, where the cause is, with no byte left that a terminal can't be sent."""
    lines = text.encode(errors="surrogateescape").decode(errors="replace").splitlines()
    return "\n".join(lines if len(lines) <= 200 else [*lines[:200], f"... and {len(lines) - 200} more lines"])


def _real(folders: Any) -> list[str]:
    return list(dict.fromkeys(os.path.realpath(folder) for folder in folders if folder))
