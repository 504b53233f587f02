"""Seeded damage to bytes, text and JSON, and the judge of what a reader does with it."""

import contextlib
import copy
import random
import re
import resource
import signal
import traceback
import warnings
from collections import Counter

import pytest

import assay
from assay.errors import InternalError

CPU_SECONDS, MOST_KIB = 20, 1 << 20  # for one case
NUMBERS = [0, 1, -1, 2, 3, -2, 7, 64, 1000, 2**31 - 1, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -1.5, 1e-320, 1e30, 1e308, float("inf"), -float("inf"), float("nan")]
TEXTS = ["", " ", "x", "\0", "\n", "\ud800", "é\u202e", "{0}%s", "../x", "9" * 5000]
VALUES = [*NUMBERS, *FLOATS, *TEXTS, 10**400, None, True, [], {}, [[]], [None], ["x"], [-1], {"x": 1}]


def counts(quick, long):
    """For a test that takes the `seeds` of its cases."""
    full = pytest.param(range(quick, quick + long), marks=pytest.mark.full)
    return pytest.mark.parametrize("seeds", [range(quick), full], ids=["some", "many"])


def damaged_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, other = (rng.randrange(len(data) + 1) for _ in range(2))
        length = rng.choice([1, 1, 2, 8, 100])
        match rng.randrange(7):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = data[other : other + length]
            case 3:
                data[at : at + length] = rng.choice([bytes(length), b"\xff" * length, rng.randbytes(length)])
            case _:
                data[at : at + 1] = bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1])
    return bytes(data)


def damaged_words(text, rng, words):
    """Most results still parse: a number, name or string gives way to another, or a line moves."""
    lines = text.splitlines(keepends=True)
    if rng.random() < 0.2:
        line = lines.pop(rng.randrange(len(lines)))
        for _ in range(rng.randrange(3)):
            lines.insert(rng.randrange(len(lines) + 1), line)
        return "".join(lines)
    found = list(re.finditer(r"""'[^'\n]*'|"[^"\n]*"|-?[\w.]+""", text))
    found += re.finditer(r"\([^()\n]*\)|\[[^\[\]\n]*\]|, [\w-]+", text)
    old = rng.choice(found)
    new = rng.choice([rng.choice(found)[0], rng.choice(words), repr(rng.choice(NUMBERS + FLOATS))])
    return text[: old.start()] + new + text[old.end() :]


def damaged_tree(document, rng):
    """A walk from the root picks the place, so that a long list does not draw all the damage."""
    holder = [copy.deepcopy(document)]
    parent, key = holder, 0
    while isinstance(item := parent[key], list | dict) and item and rng.random() < 0.9:
        parent, key = item, rng.choice(list(item) if isinstance(item, dict) else range(len(item)))
    way = rng.randrange(6)
    if way == 0 and parent is not holder:
        del parent[key]
    elif way == 1 and isinstance(item, list) and item:
        item.append(rng.choice(item))
    elif way in (2, 3) and type(item) in (int, float):
        parent[key] = rng.choice([item + 1, item - 1, -item, *NUMBERS])
    else:
        parent[key] = rng.choice(VALUES)
    return holder[0]


class Hang(BaseException):
    pass


@contextlib.contextmanager
def _bounded():
    def give_up(*_):
        raise Hang

    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    usual, before = signal.signal(signal.SIGVTALRM, give_up), peak()
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)
        assert peak() - before < MOST_KIB, "it took over 1 GiB"


def outcome(case, seed):
    """ "accepted", "refused", or what went wrong and where."""
    try:
        with _bounded(), warnings.catch_warnings(action="ignore"):
            warnings.filterwarnings("error", "(?s).*a fault in Assay")
            case(random.Random(seed))
    except (Exception, Hang) as raised:
        if isinstance(raised, assay.AssayError) and not isinstance(raised, InternalError):
            return "refused"
        place = traceback.extract_tb(raised.__traceback__)[-1]
        return f"{type(raised).__name__} at {place.filename}:{place.lineno}: {raised!s:.200}"
    return "accepted"


def fuzz(case, seeds, expected=("accepted", "refused")):
    """`case(rng)` damages something and uses it. It may return or raise an `AssayError`, and nothing else."""
    outcomes = {seed: outcome(case, seed) for seed in seeds}
    faults = {
        text.partition(": ")[0]: f"seed {seed}: {text}"
        for seed, text in outcomes.items()
        if text not in expected
    }
    assert not faults, "\n".join(faults.values())
    print(dict(tally := Counter(outcomes.values())))
    assert tally.keys() == set(expected)
