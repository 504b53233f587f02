"""The sizes at which the kernel check tries an attention."""

import numpy as np
import pytest

import assay
from assay import nn
from assay.check import kernel as kernel_check
from assay.cpu.attention import MOST_KEYS
from assay.ir.size import evaluate
from assay.kernels.attention import take_apart
from assay.kernels.expr import extent


def over_pixels(x, other):
    tokens = x.reshape(1, 1, -1, 16)
    return nn.attention(tokens, tokens, tokens)


def by_another_batch(x, other):
    tokens = x.reshape(other.shape[0], 1, -1, 16)
    return nn.attention(tokens, tokens, tokens)


@pytest.mark.parametrize("function", [over_pixels, by_another_batch])
def test_a_length_that_is_a_product_of_sizes_gets_long_but_affordable_trials(monkeypatch, function):
    every, keys = kernel_check.trials, []

    def noting(kernel, phases, hints, fixed):
        for trial in every(kernel, phases, hints, fixed):
            if (stage := kernel.stages[0]).attention and len(kernel.sizes) > 1:
                parts = take_apart(stage)
                keys.append(evaluate(extent(parts.key), trial.sizes))
                points = np.prod([evaluate(extent(axis), trial.sizes) for axis in stage.axes]) * keys[-1]
                assert points < 32 * (3 * MOST_KEYS) ** 2
            yield trial

    monkeypatch.setattr(kernel_check, "trials", noting)
    compiled, rng = assay.jit(function, strict=True), np.random.default_rng(0)
    for rows, columns, batch in ((4, 20, 2), (6, 30, 3)):
        x, other = rng.standard_normal((rows, columns, 16), np.float32), np.zeros(batch)
        np.testing.assert_allclose(compiled(x, other), function(x, other), atol=1e-5, strict=True)
    assert max(keys) > 2 * MOST_KEYS
