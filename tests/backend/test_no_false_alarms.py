"""A check that rejects right code costs speed and trust. `strict` turns every alarm into a failure here."""

import numpy as np
import pytest
from random_graphs import check_random_graph

import assay


def test_a_window_is_not_tried_at_sizes_that_no_call_can_have():
    def scale(x, rows, columns):
        x[:rows, :columns] *= 3

    compiled = assay.jit(scale, strict=True, check="first")
    for rows in (2, 3):
        x = np.ones((5, 20), int)
        compiled(x, rows, rows + 1)
        assert x.sum() == 100 + 2 * rows * (rows + 1)


def test_zero_times_a_value_of_doubtful_sign_may_be_either_zero():
    def fading(x, w, c, scale):
        return np.sin(np.tanh(x @ w + c) * 1e30) * scale

    x = np.ones((32, 32), np.float32)
    assert not assay.jit(fading, strict=True, check="first")(x, x, x, 0 * x).any()


@pytest.mark.parametrize("block", range(2))
@pytest.mark.halved
def test_random_graphs(each_target, block):
    for seed in range(7000 + 20 * block, 7020 + 20 * block):
        check_random_graph(seed, check="first")
