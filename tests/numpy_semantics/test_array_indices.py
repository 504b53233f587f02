"""Indexing with arrays, masks, and integers that come from data."""

import time

import numpy as np
import pytest

import assay

from .against_numpy import agree, agree_on_all, compare, duplicated, numbers, raises_alike

TABLE = numbers(7, 3)


def ops_of(function, *arguments):
    report = assay.explain(assay.jit(function, strict=True), *arguments)
    return {op for kernel in report.kernels for op in kernel.ops}


def test_arrays_mixed_with_slices_integers_and_new_axes():
    def function(x, i):
        return (
            *(
                x[i],
                x[:, i],
                x[i, :, i],
                x[:, i, i],
                x[0, :, i],
                x[i[:, None], i],
                x[1:, None, i, ::2],
                x[[]],
            ),
            *(x[..., i], x[:, i, ..., i], x[True], x[False], x[:, np.array([True, False, True])]),
            *(x[i, None, i], x[x[..., 0] > 0], x.T[i], x[np.ix_(i, x[0, :, 0] > 0, [3])], x[[], [9]]),
        )

    agree(function, numbers(2, 3, 4), np.array([1, 0, -1]))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "uint64"])
def test_indices_of_any_integer_dtype(dtype):
    # NumPy casts indices to int64, so the greatest uint64 is -1.
    indices = np.array([3, 0, 100, -1]).astype(dtype)
    agree(lambda x, i: (x[i], x[i[2]]), numbers(300), indices[:3] if dtype == "uint32" else indices)


def test_a_uint64_scalar_does_not_wrap():
    raises_alike(lambda x, i: x[i[0]], numbers(3), np.array([2**64 - 1], np.uint64))


def test_sizes_stay_symbolic():
    def function(logits, y):
        picked = logits[range(len(y)), y]
        logits[np.arange(len(y)), y] -= 1
        return picked, logits[:, [0, 2]], TABLE[y], logits[logits[:, 0] > 0]

    calls = [(numbers(n, 3), np.arange(n) % 3) for n in (2, 4, 7, 1, 0, 40)]
    assert agree_on_all(function, calls) == 2


def test_a_growing_list_of_indices_stays_symbolic():
    calls = [(numbers(9, 2), numbers(8, 2), list(range(n, 0, -1))) for n in (2, 3, 5, 1, 8)]
    assert agree_on_all(lambda wte, wpe, ids: wte[ids] + wpe[range(len(ids))], calls) == 2


def test_assignments_through_views():
    def function(x, i, v):
        x[1:, i] = v
        x.T[i[:2], ::2] *= 2
        x[0][i] = i
        x[::-1][x[:, 0] > 0, 1] = 9
        x[..., [0]] = np.int64(3)
        x[np.nonzero(x < -1)] = 0.5

    calls = [(numbers(3, 4, seed=k), np.array([k, -1, k]), numbers(3)) for k in range(3)]
    assert agree_on_all(function, calls) == 1


def test_integers_from_data():
    def function(x, m):
        best = np.argmax(x)
        row = m[best]
        row += 1
        m[best - 1, int(best) // 2] = x[best]
        return x[best], m[best, x.argmin()], row, x[int(best) - 1]

    assert agree_on_all(function, [(numbers(4, seed=k), numbers(4, 4)) for k in range(4)]) == 1


def test_an_index_from_data_copies_nothing():
    def function(x, i):
        x[i[0]] += x[1:][i[1]]
        x[i[1], 2] = x.T[3, i[0]]

    assert assay.explain(function, np.zeros((4096, 8)), np.array([5, 7])).arena_bytes < 2048


def test_a_loop_counter_copies_nothing():
    def function(xs, out):
        def body(state):
            i, out = state
            out[i] = xs[i] * 2
            return i + 1, out

        return assay.while_loop(lambda state: state[0] < len(xs), body, (0, out))[1]

    # A copy of the array in each turn would take minutes.
    xs, jitted = numbers(200_000, 2), assay.jit(function, strict=True, check="off")
    start = time.thread_time()
    np.testing.assert_array_equal(jitted(xs, np.zeros_like(xs)), xs * 2)
    assert time.thread_time() - start < 20


@pytest.mark.parametrize("step", [1, -3])
def test_slice_bounds_from_data(step):
    def function(x, ends):
        a, b = ends
        x[a:b:step] += 1
        return x[a:b:step] * 2, x[a::step].sum(), x[:b:step], x[x > 0][1:3:step] + 0

    calls = [(numbers(6), np.array([a, b])) for a in (-9, -2, 0, 1, 5, 6) for b in (-7, -1, 0, 3, 9)]
    assert agree_on_all(function, calls) == 1


def test_a_window_that_is_known_to_fit_has_a_known_size():
    def function(x):
        start = np.argmax(x[:-2])
        return x[start : start + 3].reshape(3, 1)

    agree(function, numbers(9))


def scaled(x, y):
    x[x > 0] = np.sqrt(x[x > 0]) * y[x > 0]


def raised(x, y):
    x[y > 0] += 2


def cleared(x, y):
    x[x[:, 0] > 0] = y[0]


def centred(x, y):
    keep = y[0] > 0
    x[:, keep] -= x[:, keep].mean(axis=0)


def diagonal(x, y):
    x[np.eye(5, 4, dtype=bool)] *= 3


@pytest.mark.parametrize(
    "function",
    [
        *(scaled, raised, cleared, centred, diagonal),
        lambda x, y: (x[x > 0] * y[x > 0]).sum(),
        lambda x, y: (x[y > 0].mean(), x[y > 0].max(), x[y > 0].var()),
        lambda x, y: x[y[:, 0] > 0].mean(axis=0),
    ],
)
def test_masks_fuse_into_a_select(function):
    arguments = numbers(5, 4), numbers(5, 4, seed=1)
    agree(function, *arguments, ulps=4)
    ops = ops_of(function, *arguments)
    assert "where" in ops
    assert not ops & {"gather", "nonzero", "scatter_set"}


def test_what_depends_on_the_order_of_a_selection_is_scattered():
    def function(x, y):
        x[x > 0] = np.cumsum(x[x > 0]) + x[x > 0][::-1] + np.arange(len(x[x > 0]))
        kept = y[y > 0]
        y[y > 0] = (kept[:, None] * kept).sum(0)

    agree(function, numbers(9), numbers(9, seed=1))
    assert "scatter_set" in ops_of(function, numbers(9), numbers(9))


def test_sizes_that_depend_on_the_data():
    def function(x, y):
        mask = x > 0
        kept = x[mask]
        return (
            *(
                kept * y[mask],
                kept + y[x > 0],
                kept.sum() / np.maximum(len(kept), 1),
                len(kept),
                kept[:2] * 2,
            ),
            *(np.where(mask)[0] + 1, np.sort(kept), np.zeros(kept.shape), kept.mean(), kept.max(initial=-1)),
            *(np.repeat(x, mask * 2), np.concatenate([kept, y]), kept[kept > 2], kept[:, None]),
            *(kept[1:] - kept[:-1], len(kept) / len(x), np.ones(mask.sum()) + kept, np.repeat(kept, 2)),
        )

    calls = [(x, numbers(6)) for x in (numbers(6, seed=1), -abs(numbers(6)), np.ones(6, np.float32))]
    assert agree_on_all(function, calls, ulps=1) == 1


def test_the_length_of_a_selection_in_arithmetic_and_conditions():
    def function(x):
        kept = np.sort(x[x > 0])
        first = assay.cond(len(kept) > 0, lambda: kept[0], lambda: np.float32(9))
        return first, kept.min(initial=7), kept.sum() / max(len(kept), 1), x.astype(np.int8) + len(kept)

    assert agree_on_all(function, [(numbers(6),), (-abs(numbers(6)),)]) == 1


def assigned(x, a, b):
    x[a] = x[b]


def updated(x, a, b):
    kept = x[a]
    kept += x[b]
    return kept


def stored(x, a, b):
    x[:2] = x[a]


@pytest.mark.parametrize(
    "function",
    [
        *(assigned, updated, stored),
        lambda x, a, b: x[a] * x[b],
        lambda x, a, b: x[a] + x[:2],
        lambda x, a, b: np.where(x[a] > 0, x[b], x[:3, None]),
        lambda x, a, b: np.outer(x, x)[a, b],
        lambda x, a, b: x[a][b[:2]],
        lambda x, a, b: (x[a][1], x[b][-1]),
        lambda x, a, b: x[a].max() + x[b].argmin(),
    ],
)
def test_found_sizes_broadcast_or_raise_as_the_data_decides(function):
    jitted, compiles = assay.jit(function, strict=True), assay.stats()["compiles"]
    for first in range(4):
        for second in range(4):
            alike(jitted, function, (numbers(3), np.arange(3) < first, np.arange(3) >= second))
    assert assay.stats()["compiles"] == compiles + 1


def alike(jitted, function, arguments):
    try:
        function(*duplicated(arguments))
    except (IndexError, ValueError):
        raises_alike(function, *arguments, jitted=jitted)
    else:
        compare(jitted, function, arguments)


def write(x, i):
    x[:, i] = 1


@pytest.mark.parametrize(
    "function",
    [
        write,
        lambda x, i: x[:, i],
        lambda x, i: (x[0, i], x)[1],
        lambda x, i: x[0, i[1]],
        lambda x, i: x[:, i[1]],
        lambda x, i: np.add.at(x, (0, i), 1),
        lambda x, i: np.take(x, i, 1),
        lambda x, i: np.take_along_axis(x, i[None], 1),
    ],
)
def test_an_index_out_of_range_raises_on_any_call_and_changes_nothing(function):
    jitted = assay.jit(function, strict=True)
    jitted(numbers(2, 3), np.array([2, -3]))
    for index in (3, -4, 2**63 - 1, -(2**63)):
        x = numbers(2, 3)
        with pytest.raises(
            IndexError, match=rf"index {index} is out of bounds for axis 1 with size 3.*{__file__}:"
        ):
            jitted(x, np.array([0, index]))
        np.testing.assert_array_equal(x, numbers(2, 3))


def test_narrow_indices_are_checked_at_both_ends():
    jitted = assay.jit(lambda x, i: x[i], strict=True)
    for index in (3, -4):
        with pytest.raises(IndexError, match=f"index {index} is out"):
            jitted(numbers(3), np.int32([2, index, -3]))


def doubled_later(x, i):
    twice = x * 2
    picked = TABLE[i]
    x[:] = twice
    return picked


@pytest.mark.parametrize(
    "function",
    [
        doubled_later,
        lambda x, i: np.copyto(x, TABLE[i, 0]),
        lambda x, i: np.take(TABLE[0], i, out=x),
        lambda x, i: np.copyto(x, assay.bincount(i, TABLE[0], 3, 3)),
    ],
)
def test_an_error_stops_a_later_assignment(function):
    jitted, x = assay.jit(function, strict=True), np.ones(3, np.float32)
    jitted(x.copy(), np.arange(3))
    with pytest.raises((IndexError, ValueError)):
        jitted(x, np.array([0, 1, -9]))
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[[0, 5]],
        lambda x: x[[0, 1], [0, 1, 2]],
        lambda x: x[np.ones(4, bool)],
        lambda x: x[x],
        lambda x: x[[], 7],
        lambda x: x.__setitem__([0, 1], np.ones(2)),
        lambda x: x.__setitem__(x > 0, np.ones((1, 1))),
        lambda x: x.astype(np.int8).__setitem__([0], 300),
        lambda x: np.add.at(x, [0], np.ones((1, 1, 3))),
    ],
)
def test_mistakes(function):
    raises_alike(function, numbers(2, 3))


@pytest.mark.parametrize(
    "index",
    [
        lambda x, i: np.arange(len(x))[::-1],
        lambda x, i: np.argsort(x),
        lambda x, i: (x[:, None] * x).argmin(1),
        lambda x, i: np.nonzero(x)[0],
        lambda x, i: (i + 1) % len(x),
        lambda x, i: np.clip(i, 0, len(x) - 1),
        lambda x, i: i.astype(np.uint8),
        lambda x, i: i & 255,
        lambda x, i: np.array([3, -5]),
    ],
)
def test_an_index_of_known_range_is_not_checked(index):
    def function(x, i):
        return x[index(x, i)]

    calls = [(numbers(n), numbers(n, dtype="int64") * 99) for n in (256, 300, 290)]
    assert agree_on_all(function, calls) == 2
    assert not ops_of(function, *calls[0]) & {"max", "min"}
    assert "max" in ops_of(lambda x, i: x[i], *calls[0])


@pytest.mark.parametrize(
    "index",
    [
        lambda i: i.astype(np.uint8) + np.uint8(200) + 1,
        lambda i: np.clip(i, 0, 300).astype(np.int8),
        lambda i: np.minimum(i, 3) - 500,
        lambda i: i % 101,
        lambda i: np.where(i > 0, i % 3, 100),
        lambda i: np.searchsorted(np.arange(100), i),
        lambda i: np.arange(len(i)) * 50,
    ],
)
def test_ranges_hide_no_error(index):
    def function(x, i):
        return x[index(i)]

    raises_alike(function, numbers(100), np.array([0, 100, -1, 150]))


def random_key(rng, shape):
    """Each item is a slice, an integer, None, Ellipsis, or an array that becomes an argument."""
    key, axis, common = [], 0, tuple(rng.integers(1, 4, rng.integers(1, 3)))
    while axis < len(shape) and rng.random() < 0.9:
        size, kind = (
            shape[axis],
            rng.choice(["slice", "int", "new", "dots", "array", "array", "mask", "scalar"]),
        )
        axis += kind not in ("new", "dots")
        if kind == "slice":
            key.append(slice(*rng.choice([None, -2, 0, 1, 3], 2), rng.choice([None, 2, -1])))
        elif kind in ("int", "scalar"):
            index = rng.integers(-size, max(size, 1))
            key.append(int(index) if kind == "int" else np.array(index))
        elif kind == "array":
            dims = tuple(1 if rng.random() < 0.3 else dim for dim in common)
            key.append(rng.integers(-size, max(size, 1), dims).astype(rng.choice(["int8", "int64"])))
        elif kind == "mask":
            width = min(rng.integers(1, 3), len(shape) - axis + 1)
            key.append(rng.random(shape[axis - 1 : axis - 1 + width]) < 0.5)
            axis += width - 1
        elif kind == "new":
            key.append(None)
        elif not any(item is ... for item in key):
            key.append(...)
            axis = max(axis, len(shape) - 1) if rng.random() < 0.8 else len(shape)
    return key


def check_random_key(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([0, 1, 2, 3, 4], rng.integers(1, 5), p=[0.03, 0.12, 0.25, 0.3, 0.3]).tolist())
    x = numbers(*shape, dtype=rng.choice(["float32", "int16"]), seed=seed)
    x = [x, np.asfortranarray(x), x[::-1]][rng.integers(3)]
    items = random_key(rng, shape)
    arrays = [item for item in items if isinstance(item, np.ndarray)]
    template = [NotImplemented if isinstance(item, np.ndarray) else item for item in items]

    def function(x, assigned, updated, summed, *arrays):
        given = iter(arrays)
        key = tuple(next(given) if item is NotImplemented else item for item in template)
        assigned[key] = np.flip(x[key])
        updated[key] += x[key] * 2
        np.add.at(summed, key, x[key])
        return x[key]

    alike(assay.jit(function, strict=True), function, (x, x + 1, x + 2, x + 3, *arrays))


@pytest.mark.parametrize("seed", range(16))
def test_random_keys(seed):
    check_random_key(seed)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(16, 400))
def test_many_random_keys(seed):
    check_random_key(seed)
