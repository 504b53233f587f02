"""Atomic updates by many threads at once, against NumPy's `ufunc.at`."""

import numpy as np
import pytest
from simulated_launch import run_kernel

from assay.gpu import atomics
from assay.ir.dtypes import DTYPES, F32, F64, I32
from assay.llvm.machine import assembly
from assay.llvm.module import module_text
from assay.loops.conversion import register_dtype
from assay.loops.gpu_builder import GLOBAL, GpuBuilder
from assay.target import GPU_TARGETS

UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
REAL = [dtype for dtype in DTYPES.values() if dtype.kind != "c"]
EACH_TABLE = ["sm_80", "gfx906", "gfx942"]  # the other targets have the atomics of the first
THREADS = 64


def updater(name, kind, dtype):
    b = GpuBuilder(GPU_TARGETS[name], "update", (GLOBAL,) * 3, threads=THREADS)
    table, indices, updates = b.arguments
    number = b.block() * THREADS + b.thread()
    pointer = b.offset(table, b.load(indices, number, I32), dtype)
    atomics.update(b, kind, dtype, pointer, b.load(updates, number, register_dtype(dtype)))
    return b.function


def updated(name, kind, dtype, table, indices, updates, seed=0):
    table, function = table.copy(), updater(name, kind, dtype)
    arguments = table, indices.astype(np.int32), updates
    run_kernel(function, GPU_TARGETS[name], len(indices) // THREADS, *arguments, seed=seed, skew=seed % 4)
    return table


def numbers(rng, dtype, kind, count):
    """The order in which they are combined changes no bit."""
    if dtype.kind == "b":
        return rng.random(count) < (0.9 if kind in ("prod", "min") else 0.1)
    if dtype.is_integer:
        return (rng.integers(-(2**63), 2**63, count) | (kind == "prod")).astype(dtype.numpy)
    values = rng.choice([0.5, 1, -1, 2], count) if kind == "prod" else rng.integers(1, 9, count) * 0.5 - 2.25
    return np.where(rng.random(count) < 0.02, rng.choice([np.nan, -np.nan, np.inf], count), values).astype(
        dtype.numpy
    )


@pytest.mark.parametrize("name", EACH_TABLE)
@pytest.mark.parametrize("kind", [*UFUNCS, "set"])
def test_every_dtype(name, kind):
    for seed, dtype in enumerate(REAL):
        rng = np.random.default_rng(seed)
        table, updates = numbers(rng, dtype, kind, 23), numbers(rng, dtype, kind, 3 * THREADS)
        indices = rng.choice([0, 1, 2, 3, 5, 8, 9, 11, 12, 14, 15, 19, 21, 22], len(updates))
        got = updated(name, kind, dtype, table, indices, updates, seed)
        if kind == "set":
            for at, value in enumerate(got):
                allowed = updates[indices == at] if at in indices else table[at : at + 1]
                assert value.tobytes() in [x.tobytes() for x in allowed], dtype
            continue
        expected = table.astype(np.float32 if dtype.is_half else dtype.numpy)
        with np.errstate(invalid="ignore"):
            UFUNCS[kind].at(expected, indices, updates.astype(expected.dtype))
        np.testing.assert_array_equal(got.astype(expected.dtype), expected, str(dtype))


@pytest.mark.parametrize("name", EACH_TABLE)
def test_a_sum_keeps_subnormals_and_the_signs_of_zeros(name):
    """Every pair of numbers round the size below which a flushing instruction would show."""
    powers = np.exp2([-149.0, -127, -126, -125, -104, -103, -102, -101, -100, 0]).astype(np.float32)
    sizes = np.concatenate([powers, np.nextafter(powers, 0), np.nextafter(powers, 2), [np.inf, np.nan]])
    signed = np.concatenate([sizes, -sizes]).astype(np.float32)
    old, new = (x.ravel() for x in np.meshgrid(signed, signed))
    got = updated(name, "sum", F32, old, np.arange(len(old)), new)
    with np.errstate(invalid="ignore"):
        expected = old + new
    np.testing.assert_array_equal(got, expected)
    assert (np.signbit(got) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("dtype", [dtype for dtype in REAL if dtype.is_float], ids=str)
def test_of_two_zeros_the_negative_is_the_lesser_in_any_order(dtype):
    table, updates = np.array([0.0, -0.0], dtype.numpy), np.array([-0.0, 0.0] * 32, dtype.numpy)
    for kind in ("max", "min"):
        got = updated("sm_80", kind, dtype, table, np.arange(THREADS) % 2, updates)
        assert np.signbit(got.astype(float)).tolist() == [kind == "min"] * 2


@pytest.mark.parametrize(
    ("name", "dtype", "instruction", "swaps"),
    [
        ("sm_75", F32, "global.add.f32", True),
        ("sm_75", F64, "global.add.f64", False),
        ("gfx906", F32, "global_atomic_cmpswap", True),
        ("gfx90a", F32, "global_atomic_add_f32", True),
        ("gfx90a", F64, "global_atomic_add_f64", False),
        ("gfx942", F32, "global_atomic_add_f32", False),
    ],
)
def test_a_sum_takes_the_targets_own_instruction(name, dtype, instruction, swaps):
    target = GPU_TARGETS[name]
    text = assembly(module_text([updater(name, "sum", dtype)], target), target)
    assert instruction in text
    assert (".cas." in text or "cmpswap" in text) == swaps
