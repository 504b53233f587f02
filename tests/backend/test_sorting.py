"""Sort, argsort, top-k and nonzero kernels against NumPy, with the checks off."""

import itertools
import mmap
import time

import numpy as np
import pytest
from ordering_cases import COUNT, LENGTH, METHODS, Ordering, hard_rows
from random_graphs import check_random_graph
from random_lookups import RandomLookups

import assay.programs.description
from assay.cpu.order import items, long_rows, quicksort
from assay.cpu.order.network import comparators
from assay.llvm import machine
from assay.target import TARGETS

DTYPES = [
    "float32",
    "float64",
    "float16",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "bool",
]
SHORT = [*range(1, 20), *(2**power + near for power in range(5, 10) for near in (-1, 0, 1)), 1000]
SEVERAL_CHUNKS = 140_001
EVERY_METHOD = [(kind, method) for kind, methods in METHODS.items() for method in methods]


def dtypes_for(kind, dtypes):
    return ["bool"] if kind == "nonzero" else dtypes


def cases(dtypes):
    return [(kind, method, dtype) for kind, method in EVERY_METHOD for dtype in dtypes_for(kind, dtypes)]


def one_dtype_each():
    """Every method, and every dtype, but not every pair."""
    dtypes = itertools.cycle(DTYPES)
    return [(kind, method, *dtypes_for(kind, [next(dtypes)])) for kind, method in EVERY_METHOD * 2][:-2]


@pytest.mark.parametrize("count", range(1, 13))
def test_the_comparators_sort_every_row_of_zeros_and_ones(count):
    wires = np.arange(2**count) >> np.arange(count)[:, None] & 1
    for low, high in comparators(count):
        wires[[low, high]] = np.sort(wires[[low, high]], axis=0)
    assert (np.diff(wires, axis=0) >= 0).all()


@pytest.mark.parametrize(("kind", "method", "dtype"), one_dtype_each())
def test_lengths_round_each_threshold(kind, method, dtype):
    Ordering(kind, dtype, method=method).assert_right_at(dtype, SHORT)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("sort", "float32"), ("argsort", "float64"), ("nonzero", "bool")]
)
def test_one_row_shared_among_tasks(kind, dtype):
    ordering = Ordering(kind, dtype, (LENGTH,), method="shared rows")
    for x in (*hard_rows(dtype, SEVERAL_CHUNKS), np.zeros(0, dtype)):
        ordering.assert_right(x, int(np.count_nonzero(x)))


@pytest.mark.full
@pytest.mark.parametrize(("kind", "method", "dtype"), cases(DTYPES))
def test_every_dtype_on_every_target(each_target, kind, method, dtype):
    ordering = Ordering(kind, dtype, method=method)
    ordering.assert_right_at(dtype, SHORT)
    ordering.assert_right(hard_rows(dtype, SEVERAL_CHUNKS), 50)


@pytest.mark.parametrize("width", [1, 16, 64])
@pytest.mark.parametrize(("kind", "dtype"), [("sort", "float32"), ("top_k", "int64"), ("nonzero", "bool")])
def test_other_vector_widths(kind, dtype, width):
    """LLVM splits the vectors that are wider than this CPU's."""
    Ordering(kind, dtype, method=METHODS[kind][0], width=width).assert_right_at(dtype, SHORT)


@pytest.mark.full
@pytest.mark.parametrize("width", [1, 16, 32, 64])
@pytest.mark.parametrize(("kind", "method", "dtype"), cases(["float32", "uint64"]))
def test_every_method_at_every_width(kind, method, dtype, width):
    Ordering(kind, dtype, method=method, width=width).assert_right_at(dtype, [*SHORT, 40_001])


@pytest.mark.parametrize(
    ("name", "kind", "dtype", "instruction"),
    [
        ("avx512", "sort", "float32", "vpcompressd"),
        ("avx512", "top_k", "float64", "vpermd"),
        ("avx512", "nonzero", "bool", "kmovq"),
        ("x86-64", "sort", "float32", "pcmpgtd"),
        ("neon", "sort", "float32", "tbl"),
    ],
)
def test_other_targets_get_their_own_instructions(name, kind, dtype, instruction, monkeypatch):
    class Compiled(Exception):
        pass

    def stop(text, target):
        raise Compiled(machine.assembly(text, target))

    monkeypatch.setattr(assay.programs.description, "choose_target", lambda *_: TARGETS[name])
    monkeypatch.setattr(machine, "object_code", stop)
    with pytest.raises(Compiled, match=instruction):
        Ordering(kind, dtype)


@pytest.mark.parametrize(
    ("kind", "dtype", "length"),
    [
        *(("sort", "float32", length) for length in (1, 2, 3, 4, 7, 16, 17, 32)),
        ("sort", "uint8", 5),
        ("sort", "float64", 15),
        ("argsort", "float64", 3),
        ("argsort", "int16", 6),
        ("top_k", "float32", 9),
    ],
)
def test_short_rows_and_columns_of_a_fixed_length(kind, dtype, length):
    rows = hard_rows(dtype, 150 * length).reshape(-1, length)[7:]
    for x, like in ((rows, None), (np.asfortranarray(rows),) * 2):
        ordering = Ordering(kind, dtype, x.shape, 1, like=like)
        assert ("in lanes" in ordering.kernel.chosen) == (like is not None or length < 16)
        ordering.assert_right(x, 1)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("sort", "float64"), ("argsort", "int32"), ("top_k", "float32"), ("nonzero", "bool")]
)
def test_columns_and_other_strides(kind, dtype):
    whole = hard_rows(dtype, 11 * 301).reshape(-1, 301)
    for x in (np.asfortranarray(whole), whole[::2, ::-3]):
        ordering = Ordering(kind, dtype, x.shape, 20, like=x)
        assert "transposed" in ordering.kernel.chosen or not x.flags.f_contiguous
        ordering.assert_right(x, 20)


@pytest.fixture
def fresh_functions():
    """For a test that changes how the shared functions are made."""
    made = quicksort._quicksort, quicksort._partition, items._functions, long_rows._split
    for function in made:
        function.cache_clear()
    yield
    for function in made:
        function.cache_clear()


@pytest.mark.parametrize(("kind", "method"), [("argsort", "shared rows"), ("top_k", "selection")])
def test_positions_that_leave_few_bits_for_the_key(kind, method, monkeypatch):
    """As in a row of 2**56 elements."""
    monkeypatch.setattr("assay.cpu.order.items.position_bits", lambda b, length: b.constant(56))
    monkeypatch.setattr("assay.cpu.order.selection.position_bits", items.position_bits)
    Ordering(kind, "float32", method=method).assert_right_at("float32", [7, 300, 20_001])


def test_the_worst_pivots_cost_no_more_than_some_passes(monkeypatch, fresh_functions):
    x = np.random.default_rng(0).standard_normal((1, 300_000))
    monkeypatch.setattr(quicksort, "_median", lambda b, *three: b.constant(-(2**63)))
    ordering, start = Ordering("sort", "float64", method="whole rows"), time.thread_time()
    ordering.assert_right(x)
    assert time.thread_time() - start < 20  # a pass for each element would take a minute


@pytest.mark.parametrize("method", METHODS["nonzero"])
def test_any_byte_but_zero_is_true(method):
    x = np.random.default_rng(0).choice(np.array([0, 0, 1, 2, 128, 255], np.uint8), 1003)
    (got,) = Ordering("nonzero", "bool", (LENGTH,), method=method).build.call(
        x.view(bool), int(np.count_nonzero(x))
    )
    np.testing.assert_array_equal(got, np.flatnonzero(x))


@pytest.mark.full
@pytest.mark.parametrize(("kind", "method"), [("nonzero", "shared rows"), ("top_k", "selection")])
def test_positions_past_32_bits(kind, method):
    places = [2**31 + 5, 2**32 - 1, 2**32 + 77]
    untouched = mmap.mmap(-1, 2**32 + 100, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)  # it takes no memory
    x = np.frombuffer(untouched, bool)
    x[places] = True
    assert [*Ordering(kind, "bool", (LENGTH,), COUNT, method).build.call(x, 3)[0]] == places


class RandomOrderings(RandomLookups):
    def own_moves(self):
        return [self.ordering, self.ordering, self.gather]


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.full) for n in range(8, 150))]
)
def test_random_graphs_with_any_candidate(seed):
    check_random_graph(seed, lambda configs: configs[seed % len(configs)], kind=RandomOrderings)
