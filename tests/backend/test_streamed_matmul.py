"""Products by a large constant. Whole numbers make every order of summing exact."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import assay
from assay.cpu import schedule
from assay.llvm.machine import assembly
from assay.llvm.module import module_text
from assay.target import TARGETS

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def layer_of(weights):
    constant = assay.constant(weights)
    return lambda x, residual: np.maximum(x @ constant + residual, 0)


def check(compiled, weights, *rows):
    *_, depth, columns = weights.shape
    x, residual = whole(*rows, depth, dtype=weights.dtype), whole(*rows, columns, dtype=weights.dtype)
    expected = np.maximum(np.float64(x) @ np.float64(weights) + residual, 0).astype(weights.dtype)
    np.testing.assert_array_equal(compiled(x, residual), expected, strict=True)
    return x, residual


@pytest.mark.parametrize(
    ("rows", "shape", "dtype"),
    [
        ((1,), (131, 101), np.float32),
        ((), (1030, 97), np.float64),
        ((3, 1), (3, 128, 96), np.float32),
        ((2, 37), (1030, 203), np.float32),
        ((7,), (129, 100), np.float16),
    ],
)
def test_odd_sizes(each_target, rows, shape, dtype):
    weights = whole(*shape, dtype=dtype)
    compiled = assay.jit(layer_of(weights), strict=True)
    assert "streamed weights" in str(assay.explain(compiled, *check(compiled, weights, *rows)))


@pytest.mark.parametrize("depth", [131, 1030])
def test_any_number_of_rows_reuses_one_program(depth):
    weights, before = whole(depth, 101), assay.stats()["compiles"]
    compiled = assay.jit(layer_of(weights), strict=True)
    for rows in (20, 21, 0, *range(1, 14), 31, 32, 63, 64, 65, 257, 577, 1201):
        check(compiled, weights, rows)
    assert assay.stats()["compiles"] - before == 2


def test_every_candidate(monkeypatch):
    weights, original, seen = whole(600, 101), schedule.tile_configs, []

    def next_one(*given):
        seen.append(original(*given)[len(seen)])
        return seen[-1:]

    monkeypatch.setattr(schedule, "tile_configs", next_one)
    while not seen or seen[-1].streams:
        check(assay.jit(layer_of(weights), strict=True), weights, 71)
    assert len(seen) >= 4


def test_a_row_has_the_same_bits_alone_and_among_others():
    rng = np.random.default_rng(0)
    weights = assay.constant(rng.standard_normal((1030, 101), np.float32))
    x = rng.standard_normal((300, 1030), np.float32)
    together = assay.jit(lambda x: x @ weights, strict=True)(x)
    for rows in (1, 9):
        np.testing.assert_array_equal(
            assay.jit(lambda x: x @ weights, strict=True)(x[:rows]), together[:rows]
        )


_DIGEST = """
import hashlib, numpy as np, assay
rng = np.random.default_rng(0)
weights = assay.constant(rng.standard_normal((1030, 203), np.float32))
x = rng.standard_normal((301, 1030), np.float32)
y = assay.jit(lambda x: x @ weights, strict=True)(x)
np.testing.assert_allclose(y, np.float64(x) @ np.asarray(weights), atol=1e-3)
print(hashlib.sha256(y.tobytes()).hexdigest())
"""


def test_the_number_of_threads_changes_no_bit():
    def digest(threads):
        env = os.environ | {"ASSAY_NUM_THREADS": str(threads)}
        return subprocess.check_output([sys.executable, "-c", _DIGEST], env=env, timeout=120)

    assert digest(1) == digest(5) != b""


@pytest.mark.parametrize(("target", "words"), [("avx512", "zmm"), ("neon", "fmla")])
def test_other_targets_compile(target, words, monkeypatch):
    original, texts = schedule.tile_configs, []

    def also_for_target(kernel, machine):
        other = replace(machine, target=TARGETS[target])
        config = original(kernel, other)[0]
        (phase,) = schedule.schedule_contraction(kernel, other, config)
        texts.append(config.streams and assembly(module_text([phase.function], other.target), other.target))
        return original(kernel, machine)

    monkeypatch.setattr(schedule, "tile_configs", also_for_target)
    weights = whole(600, 101)
    check(assay.jit(layer_of(weights), strict=True, check="off"), weights, 71)
    assert texts and all(words in text for text in texts)
