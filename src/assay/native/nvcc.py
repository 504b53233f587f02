"""Spells flags for nvcc, which splits values at commas and hands them to a shell of its own."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence

from assay.errors import error
from assay.native import options

_PREPROCESSOR = (*options.INCLUDE_FOLDER, *options.INCLUDE_FILE, "-D", "-U")
_HOST_ONLY = re.compile(r"-(iquote|idirafter|imacros)")


def is_plain(word: str) -> bool:
    return re.fullmatch(r"[\w@%+=:./-]+", word, re.ASCII) is not None


def translated(
    flags: Sequence[str], link_flags: Sequence[str], base: str
) -> tuple[list[str], list[str], dict[str, str]]:
    """The words for nvcc before and after the source, and the response files that they name.

    A word that nvcc would spoil goes round it in a file, and with it all of its kind, to keep their order.
    """
    before: list[str] = []
    after: list[str] = []
    host: list[str] = []
    linker: list[str] = []
    for group in options.grouped(flags):
        if group[0].startswith(_PREPROCESSOR):
            host += group
        else:
            before += _checked(group)
    for group in options.grouped(link_flags):
        if group[0].startswith("-Wl,"):
            linker += [word for part in group[0].split(",")[1:] for word in ("-Xlinker", part)]
        elif group[0].startswith(("-Xlinker", "-L", "-l")) or not group[0].startswith("-"):
            linker += group
        else:
            after += _checked(group)
    files = {}
    if all(is_plain(word) and not _HOST_ONLY.match(word) for word in host):
        before += host
    else:
        files[base + ".host"] = _response(host)
        before += ["-Xcompiler", f"@{base}.host"]
    # nvcc takes a file by its suffix, and knows none such as .so.1
    if all(is_plain(word) and not re.fullmatch(r"[^-].*\.so\..*", word) for word in linker):
        after += linker
    else:
        # The host compiler reads this file, and its first word follows the -Xlinker before the file's name.
        passed = [part for word in linker if word != "-Xlinker" for part in ("-Xlinker", word)]
        files[base + ".link"] = _response(passed[1:])
        after += ["-Xlinker", f"@{base}.link"]
    return before, after, files


def _checked(group: tuple[str, ...]) -> tuple[str, ...]:
    if any(re.search(r"""[$`;&|<>()\n]""", word) for word in group):
        raise error(
            ValueError,
            f"native.build: nvcc would hand {shlex.join(group)} to a shell; pass a macro in defines=, a "
            "folder in include_dirs= and a library in link_flags=, which are kept from it",
        )
    return group


def _response(words: Sequence[str]) -> str:
    return "".join(re.sub(r"""[\s'"\\]""", r"\\\g<0>", word) + "\n" for word in words)
