"""Sort, argsort, top-k and nonzero on a GPU, against NumPy."""

import lookup_cases
import numpy as np
import pytest
from ordering_cases import COUNT, LENGTH, ROWS, Ordering, hard_rows

from assay.compile import compile_graph

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

DTYPES = [
    "float32",
    "int8",
    "uint64",
    "int16",
    "float64",
    "uint32",
    "bool",
    "int64",
    "uint8",
    "int32",
    "uint16",
]
KINDS = ["sort", "argsort", "top_k"]


def some_cases(device):
    """Between them the two widths of a warp have every dtype."""
    return [(KINDS[number % 3], dtype) for number, dtype in enumerate(DTYPES)]["gfx" in device :: 2]


def test_the_network_at_lengths_round_its_rounds(each_gpu):
    for kind, dtype in some_cases(each_gpu):
        ordering = Ordering(kind, dtype)
        assert ordering.kernel.chosen == "order, network or radix"
        for length in (1, 2, 7, 9, 64, 200):
            ordering.assert_right(hard_rows(dtype, length), (length + 1) // 2)


def test_the_radix_sort(each_gpu):
    for kind, dtype in some_cases(each_gpu)[:4]:
        Ordering(kind, dtype).assert_right(hard_rows(dtype, 2049)[[0, 3]], 700)


@pytest.mark.full
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_round_each_threshold(each_gpu, kind, dtype):
    ordering = Ordering(kind, dtype, check="first")
    assert ordering.kernel.verdict == "passed"
    for length in (3, 513, 2048, 2049, 4500):
        ordering.assert_right(hard_rows(dtype, length), length // 3)


@pytest.mark.parametrize(("length", "count"), [(1, 1), (33, 33), (1000, 5), (4096, 4096)])
def test_a_known_length_needs_only_the_network(each_gpu, length, count):
    x = hard_rows("float32", length)[:3]
    ordering = Ordering("top_k", "float32", x.shape, count)
    assert ordering.kernel.chosen == "order, network"
    ordering.assert_right(x, count)


def test_a_part_with_several_tiles(each_gpu, monkeypatch):
    """With no room for more blocks, a row is one part."""
    monkeypatch.setattr("assay.gpu.order.radix._BLOCKS_FOR_MULTIPROCESSOR", 0)
    Ordering("argsort", "int16", (LENGTH,)).assert_right(hard_rows("int16", 5000)[3])


@pytest.mark.parametrize(("dtype", "count"), [("float32", 1), ("int64", 1024)])
def test_selection(each_gpu, dtype, count):
    ordering = Ordering("top_k", dtype, (ROWS, LENGTH), count)
    assert ordering.kernel.chosen == "order, network or selection"
    ordering.assert_right(hard_rows(dtype, 3500)[[3, 4, 8]], count)
    ordering.assert_right(hard_rows(dtype, 17_000)[:1], count)


def test_nonzero(each_gpu):
    Ordering("nonzero", "bool", (9,), 4).assert_right(np.arange(9) % 2 == 0, 4)
    Ordering("nonzero", "bool").assert_right_at("bool", (0, 1, 33, 600, 4200))
    x = np.random.default_rng(0).random(200_000) < 0.01  # with more parts than a warp has lanes
    Ordering("nonzero", "bool", (LENGTH,), COUNT).assert_right(x, 2500)


@pytest.mark.parametrize(("kind", "dtype", "length"), [("sort", "uint8", 4500), ("argsort", "float32", 300)])
def test_columns_are_copied_into_rows(each_gpu, kind, dtype, length):
    x = np.random.default_rng(0).integers(0, 256, (length, 32 // np.dtype(dtype).itemsize)).astype(dtype).T
    ordering = Ordering(kind, dtype, x.shape, like=x)
    assert ordering.kernel.chosen.endswith("transposed")
    ordering.assert_right(x)


@pytest.mark.parametrize("method", ["network", "radix", "selection"])
def test_each_method_passes_the_kernel_check(monkeypatch, method):
    lookup_cases.use_method(monkeypatch, (method,))
    with monkeypatch.context() as patch:
        patch.setitem(compile_graph.__kwdefaults__, "device", "gpu-sim")
        kernel = Ordering("top_k", "int16", (2, 300), 20, check="first").kernel
    assert (kernel.chosen, kernel.verdict) == (f"order, {method}", "passed")
