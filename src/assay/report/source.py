"""The user's source as the page shows it: the functions whose lines became kernels or host calls."""

from __future__ import annotations

import ast
import linecache
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from assay.errors import Location
from assay.report.table import printable

_LONGEST_FUNCTION = 120  # lines; of a longer one, only the statements that were used
_LONGEST_LINE = 400


class Line(NamedTuple):
    file: str  # empty for a place that has no lines, such as a node of a model or a layer
    number: int
    text: str


def listing(locations: Iterable[Location]) -> dict[Location, Line]:
    """In the order shown, with the lines round those given."""
    used: dict[str, set[int]] = defaultdict(set)
    lines = {}
    for location in locations:
        if location.line:
            used[location.file].add(location.line)
        else:
            lines[location] = Line("", 0, printable(location.file))
    for file, numbers in used.items():
        texts, name = linecache.getlines(file), printable(_short_name(file))
        for number in sorted(_with_surroundings(numbers, texts)):
            text = texts[number - 1].rstrip().expandtabs(4) if number <= len(texts) else "(no source)"
            lines[Location(file, number)] = Line(name, number, printable(text[:_LONGEST_LINE]))
    return lines


def _with_surroundings(numbers: set[int], texts: list[str]) -> set[int]:
    """Nothing outside the functions that ran, since a page may be passed on."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("".join(texts))
    except (SyntaxError, ValueError, RecursionError):
        return numbers
    # Inner nodes come later, and so take the place of those round them.
    around: dict[int, range] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt):
            span = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            is_function = isinstance(node, ast.FunctionDef)
            if len(span) <= _LONGEST_FUNCTION and (is_function or not hasattr(node, "body")):
                around |= {n: span for n in numbers.intersection(span) if is_function or n not in around}
    return numbers.union(*around.values())


def _short_name(file: str) -> str:
    """A notebook's cell, a path from this folder or from site-packages, and else the file's name alone."""
    with suppress(AttributeError, KeyError):  # without IPython, or with an old one
        if cell := sys.modules["IPython"].get_ipython().compile.format_code_name(file):
            return " ".join(cell)
    path = PurePath(file)
    if "site-packages" in path.parts:
        return file.rpartition("site-packages" + os.sep)[2]
    if path.is_relative_to(os.getcwd()):
        return str(path.relative_to(os.getcwd()))
    return path.name if path.is_absolute() else file
