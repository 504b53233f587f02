"""Views, mutation, aliasing and memory order."""

import itertools

import numpy as np
import pytest

from .against_numpy import agree, agree_on_all, falls_back, numbers, raises_alike

LAYOUTS = {
    "C": lambda x: x,
    "F": np.asfortranarray,
    "permuted": lambda x: x.transpose(1, 2, 0).copy().transpose(2, 0, 1),
    "gaps": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1, :, ::-1],
}
each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=list(LAYOUTS))


@each_layout
def test_views_of_an_argument_stay_views(layout):
    def function(x):
        return (
            *(x, x[:], x[1], x[..., 1], x[None, :, None, 2], x[1, 2, 3], x[1, 2, 3, ...], x[::-1, 5:, 1::2]),
            *(x.T, x.mT, x.swapaxes(0, 1)[1:], np.moveaxis(x, [0, 1], [2, 0]), x.transpose(1, 0, 2).T[1]),
            *(
                x.reshape(6, 4),
                x.reshape(2, -1),
                x.reshape(2, 3, 2, 2),
                x.reshape(6, 4, order="F"),
                x.ravel(),
            ),
            *(
                x.ravel("F"),
                x.T.ravel("K"),
                x.flatten(),
                x[0].ravel(),
                x[0, 0].ravel(),
                x[:1].squeeze(),
                x.squeeze(),
            ),
            *(np.expand_dims(x, (0, -1)), np.broadcast_to(x[:, :1], (2, 2, 5, 4)), x.view(np.int32), x.real),
            *(np.flip(x, 1), np.split(x, 2, -1), np.array_split(x, 3, 2), np.split(x, [1, 9], 1), [*x]),
            *(np.asarray(x), np.array(x), np.ascontiguousarray(x), np.asfortranarray(x), np.atleast_3d(x[0])),
            *(x.astype(np.float32, copy=False), np.einsum("ijk->kij", x), x[np.int64(1)], x[np.array(1)]),
        )

    agree(function, layout(numbers(2, 3, 4)))


@each_layout
def test_memory_order_of_new_arrays(layout):
    def function(x):
        return (
            *(x + 1, x * x[0], x + x[:, :1], x.T * 2, x.astype(float), x.copy(), np.copy(x), x.copy("F")),
            *(np.zeros_like(x), np.full_like(x.T, 2), np.ones((2, 3), order="F"), np.where(x > 0, x, 0)),
            *(
                x.sum(1),
                x.max(0, keepdims=True),
                x.argmax(1),
                x.cumsum(1),
                x.mean(2),
                np.add(x, 1, order="F"),
            ),
            *(np.concatenate([x, x], 1), np.stack([x, x], 1), np.pad(x, 1), x.clip(0, 1), x.copy("A")),
            *(x + np.ascontiguousarray(x), np.broadcast_to(x[0], x.shape).astype(int), x @ x.mT),
        )

    agree(function, layout(numbers(2, 3, 4)), ulps=2)


def test_all_slices_of_a_short_axis():
    bounds = [None, -5, -3, -1, 0, 1, 3, 5]
    slices = tuple(itertools.product(bounds, bounds, [None, 2, -1, -2]))
    agree(lambda x: np.concatenate([x[a:b:c] for a, b, c in slices]), numbers(3))


@each_layout
def test_updates_through_views(layout):
    def function(x, y):
        before = x[0, 0, 0]
        row = x[1]
        x[1, ::2] = 7
        row[0] += y
        x.T[1:3][::-1, 0] *= 2
        x.reshape(6, 4)[2] = -1  # a view or a copy, by the layout
        x.ravel()[5] = 9
        (x * 1).ravel()[0] = 3
        x[0, :, None][1:, 0, 2].fill(4.5)
        x.view(np.int32)[0, 0, 0] = 0
        np.copyto(x[0, 2], y, where=y > 0)
        for line in x[0]:
            line -= line[0]
        return before, row, row * 1

    agree(function, layout(numbers(2, 3, 4)), numbers(4))


@each_layout
def test_whether_a_result_reshapes_to_a_view_follows_its_order(layout):
    def function(x):
        results = [x + 1, x.astype(float), np.zeros_like(x), x.sum(1), x.cumsum(0), x.copy()]
        for result in results:
            result.reshape(-1)[1] = 99
        return results

    agree(function, layout(numbers(2, 3, 4)))


def test_overlapping_operands():
    def function(x, m):
        x[1:] = x[:-1]
        x[:-2] += x[2:]
        x[::-1] = x
        np.multiply(x[1:], x[:-1], out=x[1:])
        m += m.T
        m @= m
        m[0], m[1] = m[1], m[0]

    agree(function, numbers(40, dtype="int32"), numbers(5, 5, dtype="int32"))


def test_one_array_passed_twice_and_then_two():
    def function(a, b):
        a += 1
        return a * b

    x, y = numbers(4), numbers(4, seed=1)
    agree_on_all(function, [(x, x), (x, y), (x, x)])


def test_overlapping_arguments():
    def function(a, b):
        a += 1
        return a * b

    x = numbers(5)
    agree(lambda a, b: a * b, x[1:], x[:-1])
    falls_back(function, x[1:], x[:-1].view(np.int32), reason="overlap")


def test_an_updated_argument_that_overlaps_itself():
    def function(a):
        a[0] = 1
        return a.sum()

    falls_back(function, np.ndarray((3, 3), np.float32, numbers(5), 0, (4, 4)), reason="overlap")


def test_results_that_share_new_memory():
    def function(x):
        y, z = x.T * 2, x + 1
        return y, y, y[1:], y.T.ravel(), y.copy(), z[0], z[:, 1], np.broadcast_to(x * 3, (2, *x.shape))

    agree(function, numbers(3, 4))


def test_scalars_do_not_change():
    def function(x, zero_d, s):
        total = alias = x.sum()
        total += 1
        first = x[0]
        x[0] = 100
        same = zero_d
        same += s
        boxed = first[...]
        boxed += 1
        return (
            total,
            alias,
            first,
            same,
            zero_d + 1,
            zero_d[()],
            boxed,
            s.T,
            s.reshape(1),
            s.astype(int),
            np.copy(s),
        )

    agree(function, numbers(3), np.array(2.0), np.float32(1.5))


def test_assignment_casts_and_broadcasts():
    def function(i, x, number):
        i[0], i[1], i[2, :2], i[3] = 2.7, x, [1.5, True], x[None, None] * 2
        i[0, 0], i[0, 1] = x[0], number
        i[i > 3] = 3
        x[x < 0] = number

    agree(function, numbers(4, 3, dtype="int8"), numbers(3), -3.9)


def test_a_layout_that_is_not_known_matters_only_if_it_can_be_seen():
    def harmless(x):
        flat = np.einsum("ij,ij->ji", x, x).reshape(-1)
        flat += 1
        return flat

    def telling(x):
        product = np.einsum("ij,ij->ji", x, x)
        product.reshape(-1)[0] = 1
        return product

    agree(harmless, numbers(2, 3))
    falls_back(telling, numbers(2, 3), reason="may or may not be a view")


def assign(x, key, value):
    x[key] = value


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[2],
        lambda x: x[0, -4],
        lambda x: x[0, 0, 0],
        lambda x: x[1.0],
        lambda x: x[..., ...],
        lambda x: x[::0],
        lambda x: x[0.5:],
        lambda x: x[x[0]],
        lambda x: x[x[0] > 0],
        lambda x: x.reshape(4, -1),
        lambda x: x.reshape(-1, -1),
        lambda x: x.transpose(0, 0),
        lambda x: x.swapaxes(0, 2),
        lambda x: x.squeeze(0),
        lambda x: np.broadcast_to(x, (3, 3)),
        lambda x: len(x.sum()),
        lambda x: x.no_such_thing,
        lambda x: assign(x, 0, x),
        lambda x: assign(x, 0, [[1, 2, 3]]),
        lambda x: assign(x, (0, 0), x[0]),
        lambda x: assign(x.sum(), (), 1),
        lambda x: assign(np.broadcast_to(x, (2, 2, 3)), 0, 1),
        lambda x: assign(x.astype(np.int8), 0, 300),
        lambda x: assign(x.astype(np.int8), 0, x.max() * 1000),
        lambda x: assign(x.astype(np.int64), 0, x.max() * np.nan),
    ],
)
def test_mistakes(function):
    raises_alike(function, numbers(2, 3))


def test_a_read_only_argument_is_not_written():
    x = numbers(3)
    x.flags.writeable = False
    raises_alike(lambda x: np.add(x, 1, out=x), x)


def test_a_view_is_writable_if_this_calls_argument_is():
    frozen = numbers(3)
    frozen.flags.writeable = False
    agree_on_all(lambda x: x[1:], [(frozen,), (numbers(3),), (frozen,)])


def test_views_as_a_dtype_of_another_width():
    def function(x):
        return x.view(np.uint8) + 1, (x * 2).view(np.int64), (x > 0).view(np.uint8) * 2

    assert agree_on_all(function, [(numbers(n),) for n in (2, 4, 8)], host=True) == 2
