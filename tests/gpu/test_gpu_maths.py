"""The maths functions as GPU targets get them: their values, and that each compiles with no library."""

import sys
from pathlib import Path

import numpy as np
import pytest
from through_llvm import lowered

from assay.ir.dtypes import BF16, BOOL, DTYPES, F16, F32, F64, I8, I64, U64
from assay.llvm.machine import object_code
from assay.llvm.module import module_text
from assay.llvm.resources import resources
from assay.loops.code import Type
from assay.loops.conversion import convert, register_dtype
from assay.loops.elementwise import apply
from assay.loops.gpu_builder import GLOBAL, GpuBuilder
from assay.ops import FUNCTIONS
from assay.target import GPU_TARGETS

sys.path.append(str(Path(__file__).parents[1] / "maths"))  # GPUs are held to the CPU's samples and oracles

from maths_accuracy import BINARY, UNARY, oracle, samples
from maths_kernels import assert_same, edge_values, operand_dtypes
from test_elementary_functions import all_pairs, assert_accurate
from test_exact_functions import REAL_DTYPES, ROUNDED, reference, settled_fmax, value_pairs

full = pytest.mark.full


def mapping(target, compute, dtypes, lanes=1, name="kernel"):
    """A kernel of `count, out, *inputs`."""
    b = GpuBuilder(GPU_TARGETS[target], name, [Type(I64)] + [GLOBAL] * (1 + len(dtypes)), threads=1)
    count, out, *inputs = b.arguments
    with b.loop(b.thread().to(I64), count, lanes) as i:
        b.store(
            out,
            i,
            compute(
                b, *(b.load(p, i, register_dtype(d), lanes) for p, d in zip(inputs, dtypes, strict=True))
            ),
        )
    return b


def function_mapping(target, name, dtype, lanes=1):
    return mapping(
        target, lambda b, *xs: apply(b, name, dtype, *xs), operand_dtypes(name, dtype), lanes, f"of_{name}"
    )


def values_of(b, result, *inputs):
    count = len(inputs[0])
    padded = [np.concatenate([x, x[:16]]) for x in inputs]
    lowered(b)(1, count, out := np.empty(count + 16, result.numpy), *padded)
    return out[:count]


@pytest.mark.parametrize(
    ("target", "dtype", "lanes"),
    [
        ("sm_80", F32, 4),
        ("gfx90a", F64, 1),
        pytest.param("sm_80", F64, 2, marks=full),
        pytest.param("gfx90a", F32, 1, marks=full),
    ],
    ids=str,
)
def test_errors_are_within_2_ulp(target, dtype, lanes):
    edges = edge_values(dtype)
    for name in UNARY + BINARY:
        drawn = samples(name, dtype, 256 if name.startswith("erf") and dtype is F64 else 4096)
        inputs = list(
            map(np.concatenate, zip(drawn, [edges] if name in UNARY else all_pairs(edges), strict=True))
        )
        actual = values_of(function_mapping(target, name, dtype, lanes), dtype, *inputs)
        assert_accurate(actual, oracle(name, *inputs), *inputs, label=name)


@pytest.mark.parametrize(
    "dtype", [d if d in (I8, F32) else pytest.param(d, marks=full) for d in REAL_DTYPES], ids=str
)
def test_exact_functions(dtype):
    x, y = value_pairs(dtype, np.random.default_rng(0))
    for name, function in FUNCTIONS.items():
        if dtype.kind in function.kinds and not (dtype.is_float and name in ROUNDED):
            inputs = (x < y, x, y) if name == "where" else (x, y)[: function.arity]
            b = function_mapping("sm_80", name, dtype, lanes=2)
            actual, expected = (
                values_of(b, BOOL if function.gives_bool else dtype, *inputs),
                reference(name, *inputs),
            )
            if name in ("fmax", "fmin"):
                actual, expected = settled_fmax(actual, *inputs), settled_fmax(expected, *inputs)
            assert_same(actual, expected, *inputs, label=name)


def compile_without_a_library(builders):
    target = builders[0].target
    code = object_code(module_text([b.function for b in builders], target), target)  # AMD's is linked
    assert b".extern" not in code
    return code


def every_function(target, dtype, lanes):
    return [
        function_mapping(target, name, dtype, lanes) for name, f in FUNCTIONS.items() if dtype.kind in f.kinds
    ]


def conversions(target, old, lanes):
    return [
        mapping(target, lambda b, x, new=new: convert(b, x, old, new), [old], lanes, f"to_{new}")
        for new in REAL_DTYPES
    ]


@pytest.mark.parametrize("target", ["sm_75", "gfx906"])
def test_functions_and_conversions_need_no_library(target):
    compile_without_a_library(every_function(target, F64, 1))
    for dtype in (F16, BF16, F64, U64):
        compile_without_a_library(conversions(target, dtype, 1))


@full
@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("dtype", [d for d in DTYPES.values() if d.kind != "c"], ids=str)
def test_every_function_stays_in_registers(target, dtype):
    for lanes in (1, min(4, 16 // dtype.size)):
        builders = every_function(target, dtype, lanes) + conversions(target, dtype, lanes)
        used = resources(compile_without_a_library(builders), GPU_TARGETS[target])
        assert not {name: u for name, u in used.items() if u.spilled_bytes or u.private_bytes}
