"""Compares everything that a caller can see of a program under `jit` with plain NumPy."""

import itertools
import warnings
from collections import Counter

import numpy as np

import assay
from assay.check.faults import CheckError

from .bounds import distance, is_float, wide
from .reference import Reference, owner


class Mismatch(AssertionError):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


def check(program, jit=assay.jit):
    """Raises `Mismatch`, or counts the calls and the elements by how they could be judged."""
    function, tally = program.function(), Counter()
    strict, lenient = jit(function, strict=True), jit(function)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for call in range(len(program.calls)):
            tally["calls"] += 1
            expected_error = _outcome(function, program.arguments(call))[1]
            arguments = program.arguments(call)
            got, error = _outcome(strict, arguments)
            if isinstance(error, CheckError):  # a false alarm, or a fault that the lenient call would mend
                raise Mismatch("check", f"call {call}: {error}")
            if "a fault in Assay" in str(error):  # the lenient call would run as plain Python, and be right
                raise Mismatch("crash", f"call {call}: {error}")
            # NumPy lets `copyto` write to a read-only view of its source, and a trace does not.
            is_read_only = expected_error is None and "read-only" in str(error)
            if (isinstance(error, RuntimeError) or is_read_only) and "strict=True" in str(error):
                # What is not compiled must still be right.
                tally["refused"] += 1
                tally[f"refused: {error}"] += 1
                arguments = program.arguments(call)
                got, error = _outcome(lenient, arguments)
            if expected_error or error:
                tally["errors"] += 1
                _compare_errors(error, expected_error, call)
            else:
                _compare_call(program, call, got, arguments, tally)
    return tally


def _outcome(function, arguments):
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error


def _compare_errors(error, expected, call):
    public = next(kind for kind in type(expected).__mro__ if not kind.__module__.startswith("numpy._"))
    if not isinstance(error, public):
        raise Mismatch("error", f"call {call} raised {error!r}, and NumPy {expected!r}")


def _compare_call(program, call, got, arguments, tally):
    originals = program.arguments(call)
    reference = Reference(program, originals)
    if not reference.has_sure_shapes:
        return
    if len(program.results) < 2:
        got = (got,) * len(program.results)
    names, ours = [*program.results, *program.parameters], [*got, *arguments]
    for name, value in zip(names, ours, strict=True):
        _compare_value(value, reference.value(name), reference.bound(name), f"{name} of call {call}", tally)
    for name, value, expected in zip(program.parameters, arguments, originals, strict=True):
        if isinstance(expected, np.ndarray) and owner(expected).size != expected.size:
            memory, label = owner(expected), f"the memory round {name} of call {call}"
            _compare_value(owner(value), memory, reference.shadow(memory), label, Counter())
    arrays = [(name, x) for name, x in zip(names, ours, strict=True) if isinstance(x, np.ndarray) and x.size]
    for (name, x), (other, y) in itertools.combinations(arrays, 2):
        if np.shares_memory(x, y) != np.shares_memory(reference.value(name), reference.value(other)):
            raise Mismatch("aliasing", f"of {name} and {other} in call {call}")


def _compare_value(got, expected, bound, label, tally):
    def facts(x):
        is_writable = isinstance(x, np.ndarray) and x.flags.writeable
        return type(x), np.asarray(x).dtype, np.shape(x), is_writable

    if facts(got) != facts(expected):
        raise Mismatch("type", f"{label} is {facts(got)}, not {facts(expected)}")
    got, expected = np.asarray(got), np.asarray(expected)
    if is_float(expected):
        is_flipped = (expected == 0) & (np.signbit(wide(got)) != np.signbit(wide(expected)))
        is_wrong = (distance(got, expected) > bound) | (is_flipped & (bound == 0))
    else:
        is_wrong = (got != expected) & (bound == 0)
    tally["elements"] += expected.size
    tally["exact"] += int(np.sum(bound == 0))
    tally["unjudged"] += int(np.sum(np.isinf(bound)))
    if is_wrong.any():
        place = tuple(map(int, np.argwhere(is_wrong)[0]))
        values = f"{got[place]!r}, not {expected[place]!r} within {bound[place]:.3g}"
        raise Mismatch("value", f"{label} at {place} is {values} ({is_wrong.sum()} of {got.size} differ)")
