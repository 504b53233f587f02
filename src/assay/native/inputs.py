"""Which files a build depends on, and whether they are as they were.

A build depends on the files that it read, and on the absence of those that it looked for first. The user's
are looked at on every call. Those of the system and the framework are looked at again only when one of a few
folders shows that something was installed.
"""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from assay.native import options
from assay.native.compiler import INCLUDE_VARIABLES
from assay.native.facts import digest, file_digest, listing, remembered, stamps
from assay.native.recipe import Recipe

_PACKAGE_DATABASES = ("/var/lib/dpkg/status", "/var/lib/rpm", "/var/lib/pacman/local", "/lib/apk/db")
_GAP = r"(?:[ \t]|/\*.*?\*/|\\\r?\n)*"
_NAMED = re.compile(
    rf"(?:#{_GAP}(?:include(?:_next)?|import|embed)|__has_(?:include(?:_next)?|embed){_GAP}\(){_GAP}"
    r'(?:"(?P<quoted>[^"\n]+)"|<(?P<angled>[^>\n]+)>|(?<!\w)(?P<macro>\w))'
)
_EMBEDDED = re.compile(r'\.(?:incbin|include)\s+\\"([^"\n]+?)\\"')  # by the assembler, which lists nothing
_MAKE_WORD = re.compile(r"(?:\\[ \t#]|\S)+", re.ASCII)


@dataclass
class Watch:
    files: list[str] = field(default_factory=list)
    absent: dict[str, list[str]] = field(default_factory=dict)  # by folder

    def state(self) -> dict[str, str]:
        found = {path: file_digest(path) for path in self.files}
        for folder, names in self.absent.items():
            for name in sorted(listing(folder).intersection(names)):
                found[os.path.join(folder, name)] = "new"
        return found


@dataclass
class Inputs:
    own: Watch
    installed: Watch
    signs: list[str]  # paths that change when software is installed

    def state(self) -> dict[str, str]:
        """Holds the digest of the list too, so that a state vouches only for a build with this very list."""
        whole = digest([vars(self.own), vars(self.installed)])
        installed = remembered(
            "system and framework files",
            (whole, stamps(self.signs)),
            lambda: (digest(self.installed.state()), ()),
        )
        return {**self.own.state(), "system and framework files": installed, "list of files": whole}

    def to_bytes(self) -> bytes:
        return json.dumps([vars(self.own), vars(self.installed), self.signs]).encode()

    @staticmethod
    def from_bytes(data: bytes) -> Inputs:
        own, installed, signs = json.loads(data)
        return Inputs(Watch(**own), Watch(**installed), signs)


def dependencies(text: str) -> list[str]:
    """The files in a rule for make."""
    words = _MAKE_WORD.findall(text.replace(" \\\n", " ").partition(":")[2])
    return [re.sub(r"\\([ \t#:])|\$(\$)", r"\1\2", word) for word in words]


class Survey:
    """Works out the `Inputs` of one recipe."""

    def __init__(self, recipe: Recipe, system_folders: Iterable[str], marker: str, scratch: str) -> None:
        self._recipe, self._marker = recipe, marker
        self._base, self._scratch = recipe.directory or scratch, os.path.realpath(scratch)
        extra = (recipe.environment.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
        extra_words = " ".join(extra).split() if recipe.language == "cuda" else []
        self._options = options.parsed([*recipe.flags, *recipe.link_flags, *extra_words])
        self._system = list(dict.fromkeys(map(os.path.realpath, system_folders)))
        self._include_dirs = self._folders(options.INCLUDE_FOLDER, INCLUDE_VARIABLES)
        self._library_dirs = self._folders(("-L",), ("LIBRARY_PATH",))
        # The innermost of these folders decides whose a file is.
        mine = [*self._include_dirs, *self._library_dirs, os.path.dirname(recipe.source_file) or scratch]
        self._is_system = dict.fromkeys(map(os.path.realpath, mine), False) | dict.fromkeys(
            self._system, True
        )
        self.has_computed_include = False

    def inputs(self, headers: list[str] | None = None, linked: Iterable[str] = ()) -> Inputs:
        """`headers` are those that the compiler listed. Without them, every #include line is followed."""
        read = [self._absolute(path) for path in headers or ()]
        names = {name for path in read for name in self._spellings(path)}
        names.update(options.values(self._options, *options.INCLUDE_FILE))
        wanted: dict[str, set[str]] = defaultdict(set)
        self._scan([path for path in read if not self._is_installed(path)], headers is None, names, wanted)
        libraries = {
            file for name in options.values(self._options, "-l") for file in options.library_files(name)
        }
        for folder in (*self._include_dirs, *self._system):
            wanted[folder] |= names
        for folder in (*self._library_dirs, *self._system):
            wanted[folder] |= libraries
        wanted["/"].update(name for name in names if os.path.isabs(name))
        read_options = [option for option in self._options if option.name != "-Map"]  # that file is written
        named = set(map(self._absolute, options.possible_paths(read_options)))
        traced = [path for path in map(self._absolute, linked) if os.path.basename(path) not in libraries]
        files = [*read, *filter(os.path.isfile, (*named, *traced))]
        own, installed = Watch(), Watch()
        for folder, sought in wanted.items():
            if not self._is_scratch(folder):
                _look(folder, sought, files, installed if self._is_installed(folder) else own)
        for path in sorted({*files, self._recipe.source_file} - {""}):
            if not self._is_scratch(path):
                # The few that a flag names are looked at each time, wherever they are.
                is_named = path in named or os.path.basename(path) in libraries
                (own if is_named or not self._is_installed(path) else installed).files.append(path)
        return Inputs(own, installed, [*self._system, *_PACKAGE_DATABASES, *filter(None, [self._marker])])

    def lists_real_files(self, headers: list[str]) -> bool:
        """nvcc and clang garble a path that holds a quote or a backslash."""
        paths = [path for path in map(self._absolute, headers) if not self._is_scratch(path)]
        return bool(headers) and all(map(os.path.isfile, paths))

    def _scan(self, paths: list[str], follow: bool, names: set[str], wanted: dict[str, set[str]]) -> None:
        """Adds the names that the user's code asks for: the compiler lists none that it did not find."""
        mine = [folder for folder in self._include_dirs if not self._is_installed(folder)]
        source = self._recipe.source_file or os.path.join(self._scratch, "source")
        forced = options.values(self._options, *options.INCLUDE_FILE)
        wanted[self._base].update(forced)
        pending = [source, *paths, *(os.path.join(d, name) for d in (self._base, *mine) for name in forced)]
        seen, computing = set(), []
        while pending:
            path = pending.pop()
            if (real := (os.path.realpath(os.path.dirname(path)), os.path.basename(path))) in seen:
                continue
            seen.add(real)
            text, here = self._recipe.source if path == source else _text(path), os.path.dirname(path)
            for quoted, angled, macro in _NAMED.findall(text):
                if macro:
                    computing.append(here)
                    continue
                names.add(quoted or angled)
                wanted[here].update([quoted] if quoted else ())
                if follow:
                    places = (os.path.join(d, quoted or angled) for d in ([here, *mine] if quoted else mine))
                    pending += filter(os.path.isfile, places)
            embedded = _EMBEDDED.findall(text)
            names.update(embedded)
            wanted[self._base].update(embedded)
        self.has_computed_include = bool(computing)
        for folder in computing:
            wanted[folder] |= names

    def _spellings(self, path: str) -> Iterable[str]:
        """The names by which an #include could have found this file."""
        for form in {os.path.normpath(path), os.path.realpath(path)}:
            for folder in (*map(os.path.normpath, self._include_dirs), *self._system):
                if form.startswith(folder + "/"):
                    yield form[len(folder) + 1 :]

    def _folders(self, flags: tuple[str, ...], variables: tuple[str, ...]) -> list[str]:
        folders = options.values(self._options, *flags)
        if self._recipe.language == "cuda":
            folders += [part for folder in folders if "," in folder for part in folder.split(",")]
        for setting in filter(None, map(self._recipe.environment.get, variables)):
            folders += setting.split(os.pathsep)
        return list(dict.fromkeys(map(self._absolute, folders)))

    def _absolute(self, path: str) -> str:
        return _tidy(os.path.join(self._base, path))

    def _is_scratch(self, path: str) -> bool:
        return (os.path.realpath(path) + "/").startswith(self._scratch + "/")

    def _is_installed(self, path: str) -> bool:
        folder = os.path.realpath(path)
        while folder not in self._is_system and folder != "/":
            folder = os.path.dirname(folder)
        return self._is_system.get(folder, False)


def _look(root: str, names: set[str], files: list[str], watch: Watch) -> None:
    """Adds each name that is under `root` to `files`, and the first missing part of any other to `watch`."""
    pending = [(root, names)]
    while pending:
        folder, sought = pending.pop()
        if not sought:
            continue
        present = listing(folder) | {".", "..", ""}
        below: dict[str, set[str]] = defaultdict(set)
        missing = set(watch.absent.get(folder, ()))
        for name in sought:
            first, slash, rest = name.partition("/")
            if first not in present:
                missing.add(first)
            elif slash:
                below[_tidy(os.path.join(folder, first)) if first else "/"].add(rest)
            else:
                files.append(_tidy(os.path.join(folder, first)))
                if first + ".gch" in present:  # GCC reads a precompiled header in its place
                    files.append(files[-1] + ".gch")
        if missing:
            watch.absent[folder] = sorted(missing)
        pending += sorted(below.items())
    watch.absent = dict(sorted(watch.absent.items()))


def _tidy(path: str) -> str:
    """Keeps `..`, whose meaning depends on symbolic links."""
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
