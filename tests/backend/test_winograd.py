"""Winograd's algorithm, beside the reference and PyTorch."""

import numpy as np
import pytest
from algorithm_cases import candidates_of, laid_out, torch_conv
from conv_cases import conv_program

from assay import ops
from assay.interpret import interpret


def check_random_case(seed, check):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def array(*shape):
        return laid_out(rng, rng.standard_normal(shape).astype(dtype))

    dtype, batch, groups = pick(np.float32, np.float32, np.float64), pick(1, 1, 3), pick(1, 1, 1, 3)
    channels, outputs = pick(2, 8, 21, 32, 530 // groups), groups * pick(2, 16, 35, 80)
    space, before = (pick(1, 4, 7, 14), pick(2, 8, 19)), (pick(1, 1, 0, 2, -1), pick(1, 1, 0, 5))
    op = ops.Conv(tuple(max(n + pick(0, 0, -2, 3), 2) for n in space), (1, 1), (1, 1), before, groups)
    x, w = array(batch, *space, groups * channels), array(3, 3, channels, outputs)
    residual = array(batch, *op.shape, outputs) if rng.random() < 0.5 else None
    order = (0, 3, 1, 2) if rng.random() < 0.3 else None
    graph, signature, args = conv_program(op, x, w, residual, rng.random() < 0.5, order)
    tolerance = 200 * np.finfo(dtype).eps * np.sqrt(9 * channels)
    for config, compiled in candidates_of("winograd", graph, signature, check):
        for expected in (interpret(graph, args)[0], torch_conv(op, x, w, residual)):
            np.testing.assert_allclose(compiled.call(*args)[0], expected, 0, tolerance, err_msg=str(config))


@pytest.mark.parametrize("seed", range(4))
def test_each_candidate_is_right(each_target, seed):
    check_random_case(seed + 100 * len(each_target), "first" if seed < 2 else "off")


@pytest.mark.full
@pytest.mark.parametrize("seed", range(40))
def test_many_cases_pass_their_checks(each_target, seed):
    check_random_case(seed, "first")
