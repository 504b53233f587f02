"""Plain Python forms of Assay's control flow, and comparisons that look at types too."""

import copy
import dataclasses
import types

import numpy as np
import pytest

import assay


def _while_loop(test, body, state):
    while test(state):
        state = body(state)
    return state


def _scan(step, carry, xs=None, *, length=None, reverse=False):
    positions, ys = range(length if xs is None else len(xs)), []
    for position in positions[::-1] if reverse else positions:
        carry, y = step(carry, None if xs is None else xs[position])
        ys.append(copy.copy(y))
    return carry, None if ys[0] is None else np.array(ys[::-1] if reverse else ys)


PYTHON = types.SimpleNamespace(
    cond=lambda pred, if_true, if_false, *operands: (if_true if pred else if_false)(*operands),
    while_loop=_while_loop,
    scan=_scan,
    vmap=lambda fn: lambda *stacks: np.array([fn(*rows) for rows in zip(*stacks, strict=True)]),
)


def assert_same(found, expected, tolerance=1e-5):
    assert type(found) is type(expected)
    if dataclasses.is_dataclass(expected):
        assert_same(vars(found), vars(expected), tolerance)
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        assert_same([found[key] for key in expected], list(expected.values()), tolerance)
    elif isinstance(expected, tuple | list):
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other, tolerance)
    elif expected is None or isinstance(expected, str):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)


def agrees(program, *calls, falls_back=None):
    """`program(flow, *args)` does with Assay what it does in Python: results and updated arguments."""

    def with_assay(*args):
        return program(assay, *args)

    def compare(function):
        for args in calls:
            ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
            assert_same((function(*ours), ours), (program(PYTHON, *theirs), theirs))

    compare(with_assay)
    if falls_back is None:
        compare(assay.jit(with_assay, strict=True))
        return
    with pytest.warns(assay.AssayWarning, match=falls_back):
        compare(assay.jit(with_assay))
    with pytest.raises(assay.AssayError, match=falls_back):
        assay.jit(with_assay, strict=True)(*copy.deepcopy(calls[0]))


def raises_here(kind, words):
    """An error of Assay's that names a line of a test."""

    def is_located(raised):
        return isinstance(raised, assay.AssayError) and "tests/control/test_" in str(raised)

    return pytest.raises(kind, match=words, check=is_located)


def growth(name, function, *calls):
    """How much a count in `stats()` grows over some calls."""
    before = assay.stats()[name]
    for args in calls:
        function(*args)
    return assay.stats()[name] - before


def slope(function, x, step=1e-6):
    """Central differences."""
    result = np.empty_like(x)
    for index in np.ndindex(x.shape):
        above, below = x.copy(), x.copy()
        above[index] += step
        below[index] -= step
        result[index] = (function(above) - function(below)) / (2 * step)
    return result
