"""Everyday functions that are built from slices, joins and ufuncs."""

import numpy as np
import pytest

from .against_numpy import agree, agree_on_all, numbers, raises_alike


def moved(x):
    return (
        *(
            np.roll(x, 1),
            np.roll(x, -1, 0),
            np.roll(x, (1, -7), (0, 1)),
            np.roll(x, 0, 1),
            np.roll(x, 2, (0, 1)),
        ),
        *(np.diff(x), np.diff(x, 2, 0), np.fliplr(x), np.flipud(x), *(np.rot90(x, k) for k in range(-1, 3))),
        *(np.append(x, 1), np.append(x, x, 0), x.repeat(2), np.repeat(x, 3, 0), np.tile(x[0], (2, 3))),
        *(np.triu(x), np.tril(x, -1), np.diag(x[0]), np.count_nonzero(x), np.count_nonzero(x, 1)),
        *(np.meshgrid(x[0], x[:, 0], [1, 2]), np.meshgrid(x[0], x, indexing="ij"), np.meshgrid(x)),
    )


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
@pytest.mark.parametrize("order", "CF")
def test_they_agree(dtype, order):
    agree(moved, numbers(4, 3, dtype=dtype).copy(order))


def test_sizes_stay_symbolic():
    calls = [(numbers(n, 3),) for n in (4, 5, 9, 6)]
    assert agree_on_all(lambda x: (moved(x), np.ptp(x, 0), np.tile(x, 2)), calls) == 2


def test_a_shift_that_changes():
    calls = [(numbers(20), shift) for shift in (*range(1, 13), 0, -3, 20, 47, -41, 53)]
    assert agree_on_all(np_roll, calls) < 9


def np_roll(x, shift):
    return np.roll(x, shift)


def test_odd_arguments_are_left_to_numpy():
    agree(lambda x: np.triu(x, 1.5), numbers(4, 4), host=True)


def test_empty_arrays():
    agree(lambda x: (np.roll(x, 3, 0), np.diff(x, axis=0), np.tile(x, 2), x.repeat(0, 1)), numbers(0, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.roll(x, 1, 2),
        lambda x: np.diff(x, -1),
        lambda x: np.fliplr(x[0]),
        lambda x: np.rot90(x, axes=(1, 1)),
        lambda x: np.append(x, x[0], 0),
        lambda x: np.tile(x, -1),
        lambda x: x.repeat(-1),
        lambda x: np.ptp(x[:0]),
    ],
)
def test_mistakes(function):
    raises_alike(function, numbers(2, 3))
