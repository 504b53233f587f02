"""Inputs that compilers get wrong, on each target, at lengths that run the vector body and the tail."""

import numpy as np
import pytest

import assay

inf, nan, f32 = np.inf, np.nan, np.float32


def run(function, *arguments):
    return assay.jit(function, strict=True)(*arguments)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def masked(x, m):
    s = x - 1e30 * (1 - m)
    return s - s.max(-1, keepdims=True)


def shifted(x):
    x[..., 1:, :] = x[..., :-1, :].copy()
    return x[..., 0]


# The function, one row of each argument, one row of the answer, and the relative error allowed.
ROWS = {
    "wrap before widening": (lambda x: (x + x).astype(np.int16), [np.uint8(200)], np.int16(144), 0),
    "floor division": (lambda x, y: x // y, [np.int32([-9, 9]), np.int32([4, -4])], np.int32([-3, -3]), 0),
    "integer power": (lambda x: x**39, [np.int64(3)], np.int64(4052555153018976267), 0),
    "argmax of NaN": (lambda x: x.argmax(-1), [f32([1, nan, 9])], np.intp(1), 0),
    "maximum of NaN": (lambda x: np.maximum(x, 0), [f32([nan, -1])], f32([nan, 0]), 0),
    "cast and back": (lambda x: x.astype(np.float16).astype(f32), [f32(2049)], f32(2048), 0),
    "cancellation": (layer_norm, [f32([50000, 50002])], f32([-0.999995, 0.999995]), 3e-7),
    "logaddexp": (lambda x, y: np.logaddexp(x, y), [f32(-inf), f32(-inf)], f32(-inf), 0),
    "huge softmax": (softmax, [f32([3e14, 1e14])], f32([1, 0]), 0),
    "no unsafe algebra": (masked, [f32([3, 1]), 1.0], f32([0, -2]), 0),
    "copy before overwrite": (shifted, [np.arange(8).reshape(4, 2)], np.array([0, 0, 2, 4]), 0),
    "every lane": (lambda x: np.exp(x), [f32([1, 1, 1])], f32([2.7182817] * 3), 2e-7),
}
each_length = pytest.mark.parametrize("length", [1, 17, 64])


@each_length
@pytest.mark.parametrize("name", ROWS)
def test_row(each_target, name, length):
    function, rows, answer, tolerance = ROWS[name]
    got = run(function, *(row if type(row) is float else np.stack([row] * length) for row in rows))
    expected = np.stack([answer] * length)
    if tolerance:
        np.testing.assert_allclose(got, expected, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


@each_length
def test_division_by_zero_and_of_the_lowest_integer(each_target, length):
    kinds = np.int8, np.int16, np.int32, np.int64
    lowest = [np.full(length, np.iinfo(kind).min, kind) for kind in kinds]
    divide = assay.jit(lambda xs, ys: [divmod(x, y) for x, y in zip(xs, ys, strict=True)], strict=True)
    for divisor in 0, -1:
        results = divide(lowest, [np.full_like(x, divisor) for x in lowest])
        for x, (quotient, remainder) in zip(lowest, results, strict=True):
            np.testing.assert_array_equal(quotient, x if divisor else np.zeros_like(x), strict=True)
            np.testing.assert_array_equal(remainder, np.zeros_like(x), strict=True)


@each_length
def test_the_first_nan_wins_at_any_place(each_target, length):
    x = np.where(np.tri(length, dtype=bool).T, f32(nan), f32(9))
    along_rows, along_columns = run(lambda x, y: (x.argmax(1), y.argmin(0)), x, x.T.copy())
    assert along_rows.tolist() == along_columns.tolist() == list(range(length))


def test_argmax_raises_once_the_array_is_empty(each_target):
    search = assay.jit(lambda x: x.argmax(), strict=True)
    assert [search(np.arange(length, dtype=f32)) for length in (1, 17, 64)] == [0, 16, 63]
    with pytest.raises(ValueError, match="empty sequence"):
        search(np.zeros(0, f32))


@pytest.fixture
def huge():
    """Pages that are never written take no memory."""
    x = np.zeros((65537, 32768), np.uint8)
    x[-1, -64:] = np.arange(1, 65)
    return x


@each_length
def test_slices_past_two_to_the_31(each_target, huge, length):
    def function(x):
        return x[-1, -length:] + 1, x[-length:, -1] + 1, x[::-4096, -1] + 1, x.reshape(-1)[-length:] + 1

    for got, expected in zip(run(function, huge), function(huge), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_update_past_two_to_the_31(each_target, huge):
    def function(x):
        x[-1, -17:] += 100

    run(function, huge)
    assert huge[-1, -18:].tolist() == [47, *range(148, 165)]
    assert not huge[0].any()


def test_reductions_past_two_to_the_31(each_target, huge):
    total, rows = run(lambda x: (x.sum(), x.max(1)), huge)
    assert total == 64 * 65 // 2
    assert rows.nonzero()[0].tolist() == [65536]


@pytest.mark.full
def test_position_past_two_to_the_31(each_target, huge):
    assert run(lambda x: x.argmax(), huge) == huge.size - 1
