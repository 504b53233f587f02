"""Explains an undefined symbol, by what the libraries in reach define in its place."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator

from assay.native import options, symbols
from assay.native.facts import listing
from assay.native.recipe import Recipe
from assay.native.reports import ABI

_ABSL_VIEW = re.compile(r"absl::(\w+::)?string_view")
_STD_VIEW = re.compile(r"std::(\w+::)?basic_string_view")
_NEW_STRING = re.compile(r"std::__cxx11|\[abi:cxx11\]")


def explained(symbol: str, path: str, recipe: Recipe, system_dirs: tuple[str, ...]) -> str:
    plain = symbols.demangled(symbol)
    shown = symbol if plain == symbol else f"{plain}\n  mangled: {symbol}"
    cause, mend = _diagnosis(symbol, plain, path, recipe, system_dirs)
    return (
        f"undefined symbol {shown}\nLikely cause: {cause}.\nTo mend it: {mend}.\n"
        f"command: {shlex.join(recipe.job().command)}"
    )


def _diagnosis(
    symbol: str, plain: str, path: str, recipe: Recipe, system_dirs: tuple[str, ...]
) -> tuple[str, str]:
    if symbol.startswith(("GOMP_", "omp_", "__kmpc_")):
        return "the OpenMP runtime is not linked", 'add flags=["-fopenmp"]'
    found = options.parsed([*recipe.flags, *recipe.link_flags])
    files = [os.path.join(recipe.directory, file) for file in options.values(found, "")]
    given = options.values(found, "-L") + recipe.environment.get("LIBRARY_PATH", "").split(os.pathsep)
    folders = [os.path.join(recipe.directory, folder) for folder in given if folder]
    folders += [os.path.dirname(file) for file in files]
    # The linker drops a library that supplies no symbol, so the command counts too.
    names = symbols.needed(path) + [f for n in options.values(found, "-l") for f in options.library_files(n)]
    linked = [*files, *(os.path.join(d, name) for d in (*folders, *system_dirs) for name in names)]

    different = None
    for library, theirs in _namesakes(plain, linked):
        if advice := _mismatch(plain, theirs, os.path.basename(library), recipe):
            return advice
        different = different or (os.path.basename(library), theirs)
    for folder in dict.fromkeys((*folders, *system_dirs)):
        for file in sorted(listing(folder)):
            name = re.fullmatch(r"lib(.+)\.so(\.[\d.]+)?", file)
            if not name or file in names or (name[2] and folder in system_dirs):
                continue
            if any(s.name == symbol for s in symbols.exported(os.path.join(folder, file))):
                flags = [] if folder in system_dirs else [f"-L{folder}"]
                flags.append(f"-l:{file}" if name[2] else f"-l{name[1]}")
                return f"{file} defines it, but is not linked", f"add link_flags={flags}"
    if different:
        cause = f"{different[0]} has {different[1]} instead, so the header does not match the library"
        return cause, "correct the declaration, or point include_dirs= at that library's own headers"
    mend = 'define it, or name the library that has it with link_flags=["-LFOLDER", "-lNAME"]'
    for namespace, framework in (("tensorflow|tsl", "tensorflow"), ("at|c10|torch", "torch")):
        if recipe.framework != framework and re.search(rf"\b({namespace})::", plain):
            mend = f"pass framework={framework!r}"
    return "it is declared, but neither the source nor a linked library defines it", mend


def _namesakes(plain: str, libraries: list[str]) -> Iterator[tuple[str, str]]:
    """The symbols with this name but other parameters or linkage, the nearest first."""
    name = _name(plain)
    last = re.findall(r"\w+", name)[-1]
    found = [
        (library, theirs)
        for library in dict.fromkeys(libraries)
        for symbol in symbols.exported(library)
        if last in symbol.name and _name(theirs := symbols.demangled(symbol.name)) == name and theirs != plain
    ]
    same = [pair for pair in found if _neutral(pair[1]) == _neutral(plain)]
    yield from same or found


def _name(plain: str) -> str:
    """Without parameters, template arguments, ABI tags or a return type."""
    text = _without_templates(re.sub(r"\[abi:\w+\]", "", plain))
    return text.partition("(")[0].split(" ")[-1] or plain


def _without_templates(text: str) -> str:
    while (shorter := re.sub(r"<[^<>]*>", "", text)) != text:
        text = shorter
    return text


def _neutral(plain: str) -> str:
    """The signature, with the types that depend on the standard or the ABI spelled one way."""
    text = re.sub(r"\[abi:\w+\]|__cxx11::", "", _without_templates(plain))
    return _STD_VIEW.sub("view", _ABSL_VIEW.sub("view", text)).replace("basic_string", "string")


def _mismatch(ours: str, theirs: str, library: str, recipe: Recipe) -> tuple[str, str] | None:
    causes, mends = [], []
    if _ABSL_VIEW.search(ours) and _STD_VIEW.search(theirs):
        causes.append("a later C++ standard, in which absl::string_view is std::string_view")
        mends.append("-std=c++17")
    elif _STD_VIEW.search(ours) and _ABSL_VIEW.search(theirs):
        causes.append("an earlier C++ standard, in which absl::string_view is a type of its own")
        mends.append("-std=c++14")
    if bool(_NEW_STRING.search(ours)) != (new := bool(_NEW_STRING.search(theirs))):
        causes.append(f"the {'new' if new else 'old'} libstdc++ ABI")
        mends.append(f"-D{ABI}={new:d}")
    if causes:
        other = f", or remove your own flag to use {recipe.framework}'s" if recipe.framework else ""
        cause = f"{library} was built with {' and '.join(causes)}, and has {theirs}"
        return cause, f"build with flags={mends}{other}"
    if "(" in ours and "(" not in theirs:
        return f"{library} has it as a C function", 'declare it, or include its header, within extern "C" { }'
    if "(" not in ours and "(" in theirs:
        return f"{library} has it as the C++ function {theirs}", 'declare it in C++, without extern "C"'
    return None
