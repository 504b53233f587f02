"""What Assay raises and warns."""

from __future__ import annotations

import functools
import warnings
from typing import NamedTuple


class AssayError(Exception):
    """Base of every error that Assay raises. Each is also the fitting built-in exception."""


class AssayWarning(UserWarning):
    """Base of every warning that Assay gives."""


class InternalError(AssayError, RuntimeError):
    """A fault in Assay itself, such as a pass that broke the graph."""


class Location(NamedTuple):
    """A line of the user's source or, with line 0, a place that has no lines, such as a node of a model."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


def error(kind: type[Exception], message: str, location: Location | None = None) -> Exception:
    """Make an exception that is both an `AssayError` and a `kind`, and names the user's line."""
    base: type = kind
    return _error_class(base)(f"{message} (at {location})" if location else message)


def is_meant(raised: Exception) -> bool:
    """Whether the user should see it as it is, as it shows no fault in Assay."""
    return isinstance(raised, AssayError | AssayWarning | MemoryError) and not isinstance(
        raised, InternalError
    )


def warn(message: str, location: Location | None = None) -> None:
    if location is None:
        warnings.warn(message, AssayWarning, stacklevel=3)
    else:
        warnings.warn_explicit(message, AssayWarning, location.file, location.line)


@functools.cache
def _error_class(kind: type) -> type[Exception]:
    if issubclass(kind, AssayError):
        return kind
    # The class has no importable name, so pickle (and with it multiprocessing) needs a recipe.
    members = {"__module__": "assay", "__reduce__": lambda self: (error, (kind, *self.args[:1]))}
    return type(kind.__name__, (AssayError, kind), members)
