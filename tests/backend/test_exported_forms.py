"""What exporters leave in a transformer: masks that hide nothing, and buffers of a symbolic length."""

import itertools
import re

import numpy as np

import assay


def test_masks_that_are_known_in_advance():
    everything, nothing = assay.constant(np.ones((20, 30), bool)), assay.constant(np.zeros((20, 30), bool))

    def masked(x):
        sign, position = x > 0, np.arange(len(x))[:, None]
        masks = sign & everything, sign & nothing, everything | sign, nothing | sign
        return [np.where(mask, x, -x) for mask in (*masks, sign & (position >= 0), sign | (position < 0))]

    x = np.random.default_rng(0).standard_normal((20, 30))
    np.testing.assert_array_equal(assay.jit(masked, strict=True)(x), masked(x), strict=True)


def test_buffers_of_different_symbolic_sizes_share_room():
    rng, widths = np.random.default_rng(0), [16 * n for n in (1, 9, 8, 7, 6, 5, 4, 3, 1)]
    weights = [np.float32(rng.integers(-1, 2, shape)) for shape in itertools.pairwise(widths)]

    def layers(x, weights):
        for w in weights:
            x = np.clip(x @ w, -3, 3)
        return x

    compiled = assay.jit(layers, strict=True)
    for rows in (20, 21, 1, 1000):
        x = np.float32(rng.integers(-3, 4, (rows, 16)))
        np.testing.assert_array_equal(compiled(x, weights), layers(x, weights), strict=True)
    room = re.search(r"([\d,]+) bytes for intermediates", str(assay.explain(compiled, x, weights)))
    assert int(room[1].replace(",", "")) < 0.7 * 4 * rows * sum(widths[1:-1])
