"""`build`: describes the library, looks for it in the store, and otherwise compiles it."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from assay.cache import Entry, Key, store
from assay.errors import error, warn
from assay.native import compiler, flags, frameworks, options
from assay.native.compiler import Compiler
from assay.native.facts import own_code, stamps
from assay.native.flags import Flags
from assay.native.frameworks import Framework
from assay.native.inputs import Inputs, Survey, dependencies
from assay.native.library import Library
from assay.native.recipe import Recipe
from assay.native.request import Request, checked

_Word = str | os.PathLike[str]
_ATTEMPTS = 3


class Plan(NamedTuple):
    recipe: Recipe
    flags: Flags
    compiler: Compiler
    framework: Framework


class _Compiled(NamedTuple):
    binary: bytes
    inputs: Inputs
    state: dict[str, str]
    doubt: str  # why `state` may not be what the compiler saw
    warnings: str


def build(
    source: str | os.PathLike[str],
    *,
    name: str | None = None,
    language: str = "c++",
    framework: str | None = None,
    flags: Iterable[_Word] = (),
    defines: Mapping[str, str | float | None] | None = None,
    include_dirs: Iterable[_Word] = (),
    link_flags: Iterable[_Word] = (),
) -> Library:
    """Compiles C, C++ or CUDA into a shared library, unless the cache has it.

    `source` is source text if it is a str, and a file if it is a Path. `language` is "c", "c++" or "cuda".
    `framework` is "tensorflow", "torch" or "jax", whose flags are then found and added.
    """
    request = checked(source, name, language, framework, flags, defines, include_dirs, link_flags)
    plan = planned(request)
    for conflict in plan.flags.conflicts:
        warn(conflict)
    if library := _cached(plan):
        return library
    with store().building(_list_key(plan.recipe)):
        if library := _cached(plan):
            return library
        library, notes = _built(request, plan)
    for note in notes:
        warn(note)
    return library


def planned(request: Request) -> Plan:
    variables = compiler.environment()
    given = options.parsed(flags.words((*request.flags, *request.link_flags)))
    tool = compiler.find(request.language, variables, given)
    framework = Framework()
    if request.framework:
        framework = frameworks.find(request.framework, request.language, tool, variables)
    merged = flags.merged(request, tool, framework)
    words = flags.words((*merged.compiling, *merged.linking))
    source = request.source()
    recipe = Recipe(
        name=request.name,
        language=request.language,
        source=source,
        source_file=request.file,
        flags=flags.words(merged.compiling),
        link_flags=flags.words(merged.linking),
        directory=os.getcwd() if _may_name_a_relative_path(words, variables, source) else "",
        compiler=tool.programs,
        compiler_identity=tool.identity,
        processor=compiler.processor(words),
        environment=variables,
        framework=request.framework,
        framework_build=framework.build,
        builder=own_code(),
    )
    return Plan(recipe, merged, tool, framework)


def library_key(recipe: Recipe, state: Mapping[str, str]) -> Key:
    return Key.of("library", recipe.name, replace(recipe, inputs=state))


def _list_key(recipe: Recipe) -> Key:
    return Key.of("inputs", recipe.name, recipe)


def _may_name_a_relative_path(words: Iterable[str], variables: Mapping[str, str], source: str) -> bool:
    """If not, the compiler runs in an empty folder, and the library serves every working directory."""
    paths = list(options.possible_paths(options.parsed(words)))
    for setting in filter(None, map(variables.get, compiler.PATH_VARIABLES)):
        paths += setting.split(os.pathsep)
    hidden = ".incbin" in source or any(re.fullmatch("NVCC_.*_FLAGS", name) for name in variables)
    return hidden or not all(map(os.path.isabs, paths))


def _cached(plan: Plan) -> Library | None:
    listed = store().read(_list_key(plan.recipe))
    entry = listed and store().read(library_key(plan.recipe, Inputs.from_bytes(listed.data).state()))
    return _library(plan, entry.data, entry, cached=True) if entry else None


def _built(request: Request, plan: Plan) -> tuple[Library, list[str]]:
    """Gives the warnings too, so that one which is made an error leaves the library stored."""
    known: list[str] = []
    for attempt in range(1, _ATTEMPTS + 1):
        compiled = _compile(plan, known)
        now = planned(request)
        doubt = compiled.doubt or ("" if now.recipe == plan.recipe else "the source or the tools changed")
        if not doubt or attempt == _ATTEMPTS:
            break
        plan, known = now, compiled.inputs.own.files
    name = plan.recipe.name
    notes = (
        [f"native.build: the compiler warns about {name}:\n{compiled.warnings}"] if compiled.warnings else []
    )
    entry = None
    if doubt:
        notes.append(f"native.build: {name} is not cached, as in each of {_ATTEMPTS} builds {doubt}")
    elif entry := store().write(library_key(plan.recipe, compiled.state), compiled.binary):
        store().write(_list_key(plan.recipe), compiled.inputs.to_bytes())
    return _library(plan, compiled.binary, entry, cached=False), notes


def _compile(plan: Plan, known: list[str]) -> _Compiled:
    recipe, tool = plan.recipe, plan.compiler
    with tempfile.TemporaryDirectory(prefix="assay-") as scratch:
        system = (*tool.include_dirs, *tool.library_dirs, *plan.framework.folders)
        survey = Survey(recipe, system, plan.framework.marker, scratch)
        # No clock can tell an edit just before the compile from one during it. So the files are compared with
        # how they were beforehand, and one that was not foreseen costs a second compile.
        foreseen = survey.inputs().own
        foreseen.files += known
        stamps_before, state_before = stamps(foreseen.files), foreseen.state()

        job = recipe.job(scratch)
        for path, text in job.files.items():
            with open(os.path.join(scratch, path), "wb") as file:
                file.write(text.encode(errors="surrogateescape"))
        result = compiler.run(job.command, recipe.environment, scratch, recipe.directory)
        if result.returncode:
            raise compiler.failure(f"{recipe.name} failed to build", result, "\n".join(plan.flags.conflicts))
        binary = _output(result, scratch, job.library)
        headers = dependencies(os.fsdecode(_output(result, scratch, job.dependency_file)))

        trusted = survey.lists_real_files(headers)
        inputs = survey.inputs(headers if trusted else None, result.stdout.splitlines())
        state, stamps_after = inputs.state(), stamps(inputs.own.files)
    doubt = ""
    if not trusted and survey.has_computed_include:
        doubt = "the compiler garbled its list of headers; keep quotes and backslashes out of their paths"
    for path, stamp in stamps_after.items():
        if (stamps_before.get(path), state_before.get(path)) != (stamp, state[path]):
            doubt = f"{path} changed while the compiler ran"
    if "new" in state.values():
        doubt = "a header appeared while the compiler ran"
    return _Compiled(binary, inputs, state, doubt, _warnings(result.stderr, plan.framework))


def _output(result: subprocess.CompletedProcess[str], scratch: str, path: str) -> bytes:
    try:
        with open(os.path.join(scratch, path), "rb") as file:
            return file.read()
    except FileNotFoundError:
        message = f"the compiler wrote no {os.path.basename(path)}\ncommand: {shlex.join(result.args)}"
        raise error(RuntimeError, f"native.build: {message}") from None


def _warnings(output: str, framework: Framework) -> str:
    """The compiler's output, unless all that it warns about is in the framework's headers."""
    lines = re.findall(r"^\S.*\bwarning\b.*", output, re.M)
    return compiler.printable(output) if any(not line.startswith(framework.folders) for line in lines) else ""


def _library(plan: Plan, binary: bytes, entry: Entry | None, *, cached: bool) -> Library:
    record = {shlex.join(flag.words): flag.origin for flag in (*plan.flags.compiling, *plan.flags.linking)}
    return Library(
        plan.recipe, binary, entry.path if entry else None, cached, record, plan.compiler.library_dirs
    )
