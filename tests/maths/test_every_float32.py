"""Each unary function on all 2^32 inputs. These tests need a C compiler."""

import numpy as np
import pytest
from maths_accuracy import oracle, ulp_errors
from maths_kernels import Kernel, function_kernel
from maths_sweep import SWEPT, sweep

from assay.ir.dtypes import F32, I32
from assay.loops.elementwise import apply

pytestmark = pytest.mark.full
RUN = 1024


@pytest.mark.parametrize("name", SWEPT)
def test_every_input(each_target, name):
    error, x = sweep(function_kernel(each_target, name, F32), name)
    assert error <= (0.5 if name == "sqrt" else 2), x


@pytest.mark.parametrize("name", SWEPT)
def test_the_sweep_measures_what_numpy_does(name):
    kernel = function_kernel(None, name, F32)
    for start in range(0, 1 << 31, 4099 * RUN):
        bits = np.arange(start, start + RUN, dtype=np.uint32)
        x = np.append(bits, bits | 1 << 31).view(np.float32)
        expected = ulp_errors(kernel(x), oracle(name, x)).max()
        assert sweep(kernel, name, start, start + RUN)[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "x"),
    [("sin", -3e30), ("exp", -200.3), ("exp", 200.3), ("log", -1.1), ("tanh", -50.1), ("cos", 0.3)],
)
def test_one_wrong_input_is_found_where_the_oracle_saves_work(name, x):
    def wrong_at_x(b, v):
        right = apply(b, name, F32, v)
        return b.select(v.eq(x), ((right.view(I32) & ~(1 << 22)) ^ (1 << 23)).view(F32), right)

    start = int(np.float32(abs(x)).view(np.uint32)) // RUN * RUN
    error, where = sweep(Kernel(None, wrong_at_x, [F32], F32), name, start - RUN, start + RUN)
    assert error > 2 and where == np.float32(x)
