"""Every elementwise function and conversion as NEON code, lane by lane."""

from functools import partial

import numpy as np
import pytest
from maths_accuracy import BINARY, UNARY, oracle, samples, ulp_errors
from maths_kernels import assert_same, edge_values, map_text
from neon_emulator import NEON
from test_conversion import values
from test_exact_functions import REAL_DTYPES, ROUNDED, reference, settled_fmax, single_values, value_pairs

from assay.check.selftest import TESTED_FUNCTIONS
from assay.check.selftest.trial import Subject, run_trials
from assay.ir.dtypes import BF16, BOOL, F16, F32, F64, I8, I32, I64, U16, from_numpy
from assay.llvm.machine import object_code
from assay.loops.conversion import convert
from assay.loops.elementwise import apply
from assay.ops import FUNCTIONS


def slow_unless(quick, dtypes):
    return [d if d in quick else pytest.param(d, marks=pytest.mark.full) for d in dtypes]


def run_maps(emulator, maps, lanes=None):
    """For each `name: (compute, inputs, result dtype)`, the result. By default, vectors fill a register."""
    objects, results = [], {}
    for name, (compute, inputs, result) in maps.items():
        dtypes = [from_numpy(x.dtype) for x in inputs]
        width = lanes or NEON.vector_bytes // max(d.size for d in (*dtypes, result))
        text = map_text(NEON, compute, dtypes, width).replace("@run(", f"@run_{name}(")
        objects.append(object_code(text, NEON))
    library = emulator.library(objects)
    for name, (_, inputs, result) in maps.items():
        count = len(inputs[0])
        out = np.full((count + NEON.vector_bytes) * result.size, 0xA5, np.uint8).view(result.numpy)
        with emulator.lend(out, *(np.resize(x, len(out)) for x in inputs)) as addresses:
            emulator.call(library[f"run_{name}"], count, *addresses)
        results[name] = out[:count]
    return results


def run_functions(emulator, dtype, inputs, lanes=None):
    def compute(name, b, *operands):
        return apply(b, name, dtype, *operands)

    maps = {
        n: (partial(compute, n), xs, BOOL if FUNCTIONS[n].gives_bool else dtype) for n, xs in inputs.items()
    }
    return run_maps(emulator, maps, lanes)


def after_edges(dtype, inputs):
    """Puts each edge value, or each pair of them, in every lane, ahead of the inputs."""
    edges = np.meshgrid(*[edge_values(dtype)] * len(inputs))
    lanes = NEON.vector_bytes // dtype.size
    return [np.append(edge.repeat(lanes), x) for edge, x in zip(edges, inputs, strict=True)]


@pytest.mark.parametrize("count", [16_000, pytest.param(500_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_elementary_functions_are_within_2_ulp(emulator, dtype, count):
    counts = dict.fromkeys(UNARY + BINARY, count)
    if dtype is F64:  # their oracle is mpmath
        counts["erf"] = counts["erfc"] = count // 20
    inputs = {name: after_edges(dtype, samples(name, dtype, n)) for name, n in counts.items()}
    worst = {
        name: ulp_errors(actual, oracle(name, *inputs[name])).max()
        for name, actual in run_functions(emulator, dtype, inputs).items()
    }
    print(dtype, *(f"{name} {error:.2f}" for name, error in worst.items()), sep=", ")
    assert not {name: error for name, error in worst.items() if error > 2}


@pytest.mark.parametrize("dtype", slow_unless([F32, F64], [F32, F64, F16, BF16]), ids=str)
def test_every_function_passes_its_selftest(neon, dtype):
    """This covers `logaddexp`, and the scalar code of a tail."""
    subjects = [Subject(name, dtype) for name in TESTED_FUNCTIONS]
    trials = dict(zip(TESTED_FUNCTIONS, run_trials(NEON, subjects), strict=True))
    print(dtype, *(f"{name} {trial.worst_ulp:.2f}" for name, trial in trials.items()), sep=", ")
    assert not {name: str(trial.failure.mismatch) for name, trial in trials.items() if trial.failure}


@pytest.mark.parametrize("lanes", [None, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize("dtype", slow_unless([F32, F64, I8, U16, I32, I64], REAL_DTYPES), ids=str)
def test_exact_functions_give_numpys_bits(emulator, dtype, lanes):
    rng = np.random.default_rng(0)
    by_arity = {1: [single_values(dtype, rng)], 2: value_pairs(dtype, rng)}
    if dtype is not BOOL:
        by_arity = {arity: after_edges(dtype, operands) for arity, operands in by_arity.items()}
    by_arity[3] = rng.random(len(by_arity[2][0])) < 0.5, *by_arity[2]
    inputs = {
        name: by_arity[function.arity]
        for name, function in FUNCTIONS.items()
        if dtype.kind in function.kinds and not (dtype.is_float and name in ROUNDED)
    }
    if dtype.is_float:  # small integers, so that one rounding and two agree
        inputs["multiply_add"] = rng.integers(-11, 12, (3, 100)).astype(dtype.numpy)
    for name, actual in run_functions(emulator, dtype, inputs, lanes).items():
        results = actual, reference(name, *inputs[name])
        if name in ("fmax", "fmin"):
            results = (settled_fmax(result, *inputs[name]) for result in results)
        assert_same(*results, *inputs[name], label=name)


@pytest.mark.parametrize("lanes", [None, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize("old", slow_unless([F16, BF16, F32, F64, I32, I64], REAL_DTYPES), ids=str)
def test_conversions_give_numpys_bits(emulator, old, lanes):
    with np.errstate(all="ignore"):
        everything, maps = values(old), {}
        wide = everything.astype(np.float64)
        for new in REAL_DTYPES:
            x = everything
            if old.is_float and new.is_integer:  # others give an unspecified value
                x = x[(wide > np.iinfo(new.numpy).min - 1.0) & (wide < np.iinfo(new.numpy).max + 1.0)]
            maps[new] = (lambda b, v, new=new: convert(b, v, old, new)), [x], new
        for new, actual in run_maps(emulator, maps, lanes).items():
            (x,) = maps[new][1]
            assert_same(actual, x.astype(new.numpy), x, label=new)
