"""The inputs that compilers get wrong, on a GPU. Most of the tests are the CPU's own."""

import numpy as np
import pytest
from numpy_semantics import test_known_faults
from numpy_semantics.test_known_faults import (  # noqa: F401
    test_copies_and_aliasing,
    test_duplicate_indices_add_once,
    test_elementwise,
    test_empty_argmax_raises,
    test_floats_are_run_time_values,
    test_nan_wins_argmax,
)
from programs import test_hard_inputs as on_cpu
from programs.test_hard_inputs import (  # noqa: F401
    each_length,
    huge,
    run,
    test_argmax_raises_once_the_array_is_empty,
    test_division_by_zero_and_of_the_lowest_integer,
    test_row,
    test_the_first_nan_wins_at_any_place,
)

import assay
from assay import ops
from assay.compile import compile_graph
from assay.devices import open_device
from assay.devices.array import Allocation, DeviceArray
from assay.ir.dtypes import I64, U8
from assay.ir.graph import GraphBuilder, TensorType

pytestmark = pytest.mark.usefixtures("each_gpu")


@each_length
def test_gradients(length):
    def overwritten(x):
        y = x.copy()
        y[1:3] = 7
        return y.sum()

    def gradients(x):
        first = assay.grad(lambda x: (np.sin(x) ** 2).sum())
        return (
            assay.grad(lambda x: np.where(x > 0, np.sqrt(x), 2 * x).sum())(x - 4),
            assay.grad(lambda x: first(x).sum())(x),
            assay.grad(overwritten)(x),
        )

    untaken, second, through = run(gradients, np.zeros(length, np.float32))
    assert untaken.tolist() == second.tolist() == [2] * length
    assert through.tolist() == [1, 0, 0, *[1] * length][:length]


def test_transposed_convolution():
    def up(x, w):
        return assay.nn.conv_transpose(x, w, stride=2, padding=1, output_padding=1)

    assert run(up, np.float32([[[1, 2]]]), np.float32([[[1, 1, 1]]])).tolist() == [[[1, 3, 2, 2]]]


def test_offsets_past_two_to_the_31(each_gpu):
    """From a graph, as a trace would copy the array. Untouched, it takes no memory on the simulator."""
    device, shape, b = open_device(each_gpu), (65537, 32768), GraphBuilder()
    memory, last = Allocation(device, shape[0] * shape[1]), np.uint8([5, 6, 7])
    device.copy_in(memory.address + shape[0] * shape[1] - 3, last)
    x = DeviceArray(device, memory.address, last.dtype, shape, (shape[1], 1), memory)
    inputs = b.input(TensorType(U8, shape)), *(b.input(TensorType(I64, (2,))) for _ in range(2))
    gather = compile_graph(b.finish([b.add(ops.Gather(), *inputs)]), strict=True).call
    assert gather(x, np.array([65536, 65536]), np.array([32767, 32765]))[0].numpy().tolist() == [7, 5]


@pytest.mark.full
def test_a_huge_array_from_the_host(each_gpu, huge):  # noqa: F811
    on_cpu.test_slices_past_two_to_the_31(each_gpu, huge, 17)
    on_cpu.test_reductions_past_two_to_the_31(each_gpu, huge)
    on_cpu.test_position_past_two_to_the_31(each_gpu, huge)
    on_cpu.test_update_past_two_to_the_31(each_gpu, huge)
    test_known_faults.test_offsets_past_two_to_the_31()
