"""What every part of a trace shares: the running trace, the user's line, and the way to give up."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from assay.errors import AssayError, Location, error

if TYPE_CHECKING:
    from assay.tracing.arrays.trace import Trace

# Past this many nodes a function runs as plain Python: compiling would cost more than it saves.
NODE_LIMIT = 50_000
UNSUPPORTED = "it has no lowering with these arguments"  # the usual reason of a `NoLowering`

_LIBRARIES = (
    os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
)


class Untraceable(BaseException):
    """The function must run as plain Python. Not an `Exception`, so that user code seldom catches it.

    `lasting` is False if the cause lies in this call's data (arguments that overlap, a host call that
    raised), so that another call with the same types and shapes may well trace.
    """

    def __init__(self, reason: str, location: Location | None = None, *, lasting: bool = True) -> None:
        super().__init__(f"{reason} (at {location})" if location else reason)
        self.reason = reason
        self.location = location
        self.lasting = lasting


class Overlap(Untraceable):
    """An updated input overlaps another. A trace that takes them as views of their bases may succeed."""

    def __init__(self, bases: frozenset[int], location: Location | None) -> None:
        reason = "it updates an array that may overlap another of its arrays, and not as slices of one array"
        super().__init__(reason, location, lasting=False)
        self.bases = bases  # by id


class NoLowering(Exception):
    """This use of a function can't be built from ops, so it becomes a host call. Holds the reason."""


class Traced:
    """Base of traced arrays and traced Python scalars."""

    __slots__ = ()


class StandIn:
    """Base of the tracing forms of modules, functions and classes."""

    __wrapped__: Any


def original(value: Any) -> Any:
    """The real thing for a stand-in, and anything else itself."""
    return value.__wrapped__ if issubclass(type(value), StandIn) else value


class _Running(threading.local):
    trace: Trace | None = None
    location: Location | None = None  # set by a front end whose programs have no lines of Python
    device: str = "cpu"  # of the jitted function that is being traced, or run as plain Python


running = _Running()


@contextmanager
def on_device(device: str) -> Iterator[None]:
    outer, running.device = running.device, device
    try:
        yield
    finally:
        running.device = outer


def is_traced(value: Any) -> bool:
    return issubclass(type(value), Traced)


def current_trace() -> Trace | None:
    """The innermost trace that this thread is inside."""
    return running.trace


def count_use() -> None:
    if running.trace is not None:
        running.trace.count_use()


def user_location() -> Location | None:
    """The innermost running line that is neither Assay's nor NumPy's."""
    if running.location is not None:
        return running.location
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame and Location(frame.f_code.co_filename, frame.f_lineno)


def refuse(reason: str, *, lasting: bool = True) -> NoReturn:
    """Give up on the running trace, which remembers it in case the user's code catches everything."""
    failure = Untraceable(reason, user_location(), lasting=lasting)
    if running.trace is not None and running.trace.failure is None:
        running.trace.failure = failure
    raise failure


def active(owner: Trace | None = None) -> Trace:
    """The running trace, which must be the `owner` of the traced value in hand, if there is one."""
    trace = running.trace
    if trace is not None and (owner is None or owner is trace):
        return trace
    if owner is not None and owner.is_open:
        owner.failure = owner.failure or Untraceable(
            "a traced value was used in another thread or another trace", user_location()
        )
        raise owner.failure
    maker = (
        "the function given to assay.grad" if owner and owner.is_eager else "the jitted function that made it"
    )
    problem = f"a traced value was used after {maker} had returned"
    raise mistake(RuntimeError, f"{problem}; return it from the function instead of storing it")


def mistake(kind: type[Exception], message: str) -> Exception:
    """The error that NumPy or Python would raise, with the user's line."""
    return error(kind, message, user_location())


def misuse(kind: type[Exception], message: str) -> Exception:
    """A mistake that only a trace can see, so that running the function as plain Python would hide it."""
    made = mistake(kind, message)
    made.is_misuse = True  # type: ignore[attr-defined]
    return made


def is_misuse(raised: BaseException) -> bool:
    return getattr(raised, "is_misuse", False)


def located(cause: Exception, location: Location | None) -> Exception:
    """An error of NumPy's as an `AssayError` of the same class that names the user's line."""
    if isinstance(cause, AssayError):
        return cause
    kind: Any = type(cause)
    return error(_taking_a_message(kind) if kind.__qualname__.startswith("_") else kind, str(cause), location)


@functools.cache
def _taking_a_message(kind: Any) -> type[Exception]:
    """NumPy's private error classes make their messages from dtypes and the like."""
    public = next(base for base in kind.__mro__ if not base.__qualname__.startswith("_"))
    members = {
        "__module__": "assay",
        "__init__": Exception.__init__,
        "__str__": Exception.__str__,
        "__reduce__": lambda self: (error, (public, *self.args)),
    }
    return type(kind.__name__, (AssayError, kind), members)
