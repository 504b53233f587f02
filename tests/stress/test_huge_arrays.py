"""Arrays of more than 2^31 elements, with the checks on.

The inputs are zeros that were never written, but for a few marks, so only results take memory.
"""

import mmap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import assay

pytestmark = pytest.mark.full

ROWS, COLUMNS = 2**15 + 3, 2**16 + 5
LENGTH = ROWS * COLUMNS
PLACES = np.array([7, 2**30 + 1, 2**31 - 1, 2**31, 2**31 + 77, LENGTH - 1])
MARKS = np.array([3, -5, 7, -11, 40, 17], np.int8)
ROW_OF, COLUMN_OF = np.divmod(PLACES, COLUMNS)


def marked(dtype="int8"):
    untouched = mmap.mmap(-1, LENGTH * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    x = np.frombuffer(untouched, dtype)
    x[PLACES] = MARKS
    return x


def matrix(dtype="int8"):
    return marked(dtype).reshape(ROWS, COLUMNS)


@pytest.fixture(params=["static", "symbolic"])
def run(request):
    """Symbolic code is compiled for small arrays, and must hold for the huge one too."""

    def call(function, x, *others):
        jitted = assay.jit(function, strict=True, check="always")
        if request.param == "symbolic":
            for length in (40, 50):
                small = np.ones([length + axis for axis in range(x.ndim)], x.dtype)
                jitted(small, *(np.ones_like(other) for other in others))
        result = jitted(x, *others)
        assert jitted._program_checks[-1].verdict.startswith("passed")
        return result

    return call


def assert_marks(result, shape, places, marks, rest=0):
    """Everything but the marks must be `rest`. It spoils the result."""
    assert result.shape == shape
    assert_array_equal(result[places], marks, strict=True)
    result[places] = rest
    assert result.min() == rest == result.max()


def summed_by(keys, length, terms):
    sums = np.zeros(length, terms.dtype)
    np.add.at(sums, keys, terms)
    return sums


def test_a_map(run):
    assert_marks(run(lambda x: 2 * x + 1, marked()), (LENGTH,), PLACES, 2 * MARKS + 1, rest=1)


def test_a_broadcast(run):
    result = run(lambda x: x + x[:, -1:] * 0 + 1, matrix())
    assert_marks(result, (ROWS, COLUMNS), (ROW_OF, COLUMN_OF), MARKS + 1, rest=1)


def test_whole_reductions(run):
    found = run(lambda x: (x.sum(), x.min(), (x == 0).sum()), marked())
    assert found == (MARKS.sum(), MARKS.min(), LENGTH - len(MARKS))


def test_argmax_and_argmin(run):
    assert run(lambda x: (x.argmax(), x.argmin()), marked()) == (2**31 + 77, 2**31)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_reduction_by_axis(run, axis):
    expected = summed_by(*((COLUMN_OF, COLUMNS), (ROW_OF, ROWS))[axis], MARKS.astype(np.int64))
    assert_array_equal(run(lambda x: x.sum(axis=axis), matrix()), expected, strict=True)


def test_a_scan(run):
    pieces = np.split(run(lambda x: np.cumsum(x, dtype=np.int8), marked()), PLACES)
    assert [(piece.min(), piece.max()) for piece in pieces] == [(n, n) for n in (0, *np.cumsum(MARKS))]


def test_a_gather(run):
    indices = np.r_[PLACES, PLACES - LENGTH, 2**31 + 1]
    assert_array_equal(run(lambda x, i: x[i], marked(), indices), np.r_[MARKS, MARKS, np.int8(0)])


def test_32_bit_indices_reach_past_32_bits(run):
    indices = ROW_OF.astype(np.int32), COLUMN_OF.astype(np.int32)
    points, rows, last = run(lambda x, i, j: (x[i, j], x[i], x.ravel()[-1 - j * 0]), matrix(), *indices)
    assert_array_equal(points, MARKS, strict=True)
    assert_array_equal(rows, matrix()[ROW_OF], strict=True)
    assert_array_equal(last, np.full_like(MARKS, MARKS[-1]), strict=True)


def test_an_index_just_past_the_end():
    with pytest.raises(IndexError, match=str(LENGTH)):
        assay.jit(lambda x, i: x[i], strict=True)(marked(), np.array([0, LENGTH]))


def test_a_scatter(run):
    def added(x, indices, terms):
        y = x.copy()
        np.add.at(y, indices, terms)
        return y

    result = run(added, marked(), np.tile(PLACES, 2), np.tile(MARKS, 2))
    assert_marks(result, (LENGTH,), PLACES, 3 * MARKS)


def test_a_count_past_32_bits(run):
    counts = run(lambda x: np.bincount(x != 0), marked())
    assert counts.tolist() == [LENGTH - len(MARKS), len(MARKS)]


def test_slices(run):
    def sliced(x):
        return -x[2**31 - 2 :], -x[:: 2**30], -x[::-1][:100], -x[1::1001]

    for got, expected in zip(run(sliced, marked()), sliced(marked()), strict=True):
        assert_array_equal(got, expected, strict=True)


def test_an_update_in_place(run):
    def raise_end(x):
        x[-(2**20) :] += 1

    run(raise_end, x := marked())
    assert x[-(2**20) - 1] == 0
    assert_marks(x[-(2**20) :], (2**20,), PLACES[2:] - LENGTH, MARKS[2:] + 1, rest=1)


def test_a_transpose(run):
    result = run(lambda x: np.ascontiguousarray(x.T), matrix())
    assert result.flags.c_contiguous
    assert_marks(result, (COLUMNS, ROWS), (COLUMN_OF, ROW_OF), MARKS)


def test_a_mask(run):
    assert_array_equal(run(lambda x: x[x != 0], marked()), MARKS, strict=True)


def test_a_concatenation(run):
    result = run(lambda x: np.concatenate([x[-9:], x, x[:9]]), marked())
    places, marks = np.r_[8, PLACES + 9, LENGTH + 16], np.r_[MARKS[-1], MARKS, MARKS[0]]
    assert_marks(result, (LENGTH + 18,), places, marks)


def test_a_thin_matmul(run):
    def product(x):
        return x @ np.broadcast_to(np.arange(8, dtype=np.float32), (x.shape[1], 8))

    expected = np.outer(summed_by(ROW_OF, ROWS, MARKS), np.arange(8)).astype(np.float32)
    assert_array_equal(run(product, matrix("float32")), expected, strict=True)
