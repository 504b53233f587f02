"""The description of a build. The command, its environment and the cache key all come from it alone."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from assay.cache import about
from assay.native import nvcc

_SUFFIXES = {"c": ".c", "c++": ".cc", "cuda": ".cu"}


class Job(NamedTuple):
    command: list[str]
    files: dict[str, str]  # to write beforehand
    library: str
    dependency_file: str


@dataclass(frozen=True)
class Recipe:
    name: str = field(metadata=about("the library's name"))
    language: str = field(metadata=about("the language"))
    source: str = field(metadata=about("the source"))
    source_file: str = field(metadata=about("the path of the source"))
    flags: tuple[str, ...] = field(metadata=about("the compiler's flags"))
    link_flags: tuple[str, ...] = field(metadata=about("the linker's flags"))
    directory: str = field(metadata=about("the working directory, as a flag may hold a relative path"))
    compiler: tuple[str, ...] = field(metadata=about("the compiler's path"))
    compiler_identity: str = field(metadata=about("the compiler's version and binaries"))
    processor: str = field(metadata=about("the processor that `native` in a flag stands for"))
    environment: Mapping[str, str] = field(metadata=about("the compiler's environment"))
    framework: str | None = field(metadata=about("the framework"))
    framework_build: str = field(metadata=about("the framework's libraries"))
    builder: str = field(metadata=about("Assay's own code"))
    # Empty in the key of the list of inputs, since only a build can tell what they are.
    inputs: Mapping[str, str] = field(default_factory=dict, metadata=about("a file that the build reads"))

    @property
    def stem(self) -> str:
        return re.sub(r"[^A-Za-z0-9]", "_", self.name)[:64]

    def job(self, scratch: str = "") -> Job:
        """Unless the recipe has a directory, the command runs in `scratch`, and does not depend on it."""
        base = os.path.join(scratch if self.directory else "", self.stem)
        copy, library, dependencies = base + _SUFFIXES[self.language], base + ".so", base + ".d"
        outputs = ["-MD", "-MF", dependencies, "-MT", "library", "-o", library]
        trace = ["-Xlinker", "-t", "-Xlinker", "-t"]  # twice, for the members of a thin archive
        if self.language == "cuda":
            in_place = self.source_file.endswith(".cu") and nvcc.is_plain(self.source_file)
            source = self.source_file if in_place else copy
            beside = (
                ["-iquote", os.path.dirname(self.source_file)] if self.source_file and not in_place else []
            )
            flags, link_flags, files = nvcc.translated([*beside, *self.flags], self.link_flags, base)
            words = [*flags, source, *link_flags]
        else:
            source, files = self.source_file or copy, {}
            words = [*self.flags, "-x", self.language, source, "-x", "none", *self.link_flags]
        if source == copy:
            files[copy] = self.source
        return Job([*self.compiler, *words, *trace, *outputs], files, library, dependencies)
