"""Arguments that are views of one array, one of which is updated."""

import numpy as np
import pytest
from numpy.testing import assert_equal

import assay


def mix(a, b):
    a += b
    a *= 2
    return a - b, a, b[...]


def check(fast, function, views, base):
    mine, theirs = base.copy(order="K"), base.copy(order="K")
    given = views(mine)
    got = fast(*given)
    assert_equal(got, function(*views(theirs)))
    assert_equal(mine, theirs)
    return got, given


def read_only(view):
    view.flags.writeable = False
    return view


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[1:], x[:-1]),
        lambda x: (x[:, 0], x[:, 3]),
        lambda x: (x, x[::-1]),
        lambda x: (x[::-1, ::-1], x),
        lambda x: (x[::2, ::3], x[2:, 1:5]),
        lambda x: (x[:, :5], x[:, 2:7].T),
        lambda x: (x[:, None, 2:], x[2, 1:9]),
        lambda x: (x[1], x[1, 4, ...]),
        lambda x: (x.ravel("K")[1::2], x.ravel("K")[::2]),
        lambda x: (x[1:], read_only(x[:-1])),
    ],
)
def test_views_of_one_array(views, order):
    base = np.arange(50.0).reshape(5, 10).copy(order)
    (_, same, view), (a, b) = check(assay.jit(mix, strict=True), mix, views, base)
    assert same is a
    assert np.shares_memory(view, b) and view.flags.writeable == b.flags.writeable


def test_changing_offsets_and_sizes_share_a_variant(counted):
    fast = assay.jit(mix, strict=True)
    for n in range(2, 20):
        check(fast, mix, lambda x, n=n: (x[n % 5 : n % 5 + 3 * n], x[2 : 2 + 3 * n]), np.arange(70.0 + n))
    assert counted("compiles") == 2


def test_a_variant_for_views_turns_down_other_arrays():
    fast, base = assay.jit(mix, strict=True), np.arange(8.0)
    for views in (
        lambda x: (x[1:5], x[:4]),
        lambda x: (x[1:5], (x + 1)[:4]),
        lambda x: (x[1:5], x[:4] + 1),
        lambda x: (x[1:5], x[::2]),
        lambda x: (x[:4], x[1:5]),
    ):
        check(fast, mix, views, base)
    with pytest.raises(ValueError, match="read-only"):
        fast(read_only(base[1:5]), base[:4])


def test_attributes_that_are_columns_of_one_state():
    class Body:
        def __init__(self):
            self.state = np.arange(12.0).reshape(3, 4)
            self.position, self.velocity = self.state[:, :2], self.state[:, 2:]

        def step(self, dt):
            self.position += dt * self.velocity
            return self.state.sum()

    mine, theirs, fast = Body(), Body(), assay.jit(Body.step, strict=True)
    for dt in (0.5, 2.0):
        assert fast(mine, dt) == theirs.step(dt)
    assert_equal(mine.state, theirs.state)
