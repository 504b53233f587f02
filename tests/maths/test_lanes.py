"""A lane's result depends on that lane alone, and the code needs nothing linked in."""

import re

import numpy as np
import pytest
from maths_accuracy import BINARY, UNARY, random_bits, samples
from maths_kernels import Kernel, assert_same, conversion_kernel, function_kernel, operand_dtypes

from assay.errors import InternalError
from assay.ir.dtypes import BF16, C64, DTYPES, F16, F32, F64, I8, I32, I64, U16, U64
from assay.llvm.machine import assembly
from assay.llvm.module import module_text
from assay.loops.builder import Builder
from assay.loops.code import POINTER
from assay.loops.conversion import convert, register_dtype
from assay.loops.elementwise import apply
from assay.ops import FUNCTIONS
from assay.target import TARGETS

# The functions that have a rare path, a loop, or an instruction of fixed width.
LANE_SENSITIVE = [
    *((name, dtype) for name in ("exp", "log", "sin", "tan", "power", "fmod") for dtype in (F32, F64)),
    *((name, F32) for name in ("tanh", "erf", "expit", "cbrt")),
    *(("floor_divide", I32), ("gcd", I8), ("power", U16)),
]


@pytest.mark.parametrize(("name", "dtype"), LANE_SENSITIVE, ids=str)
def test_lane_count_does_not_change_a_result(each_target, name, dtype):
    arity, rng = FUNCTIONS[name].arity, np.random.default_rng(0)
    if dtype.is_float:
        inputs = samples("exp" if arity == 1 else "power", dtype, 4000)
    else:
        inputs = [random_bits(rng, dtype, 4000) for _ in range(arity)]
    order = rng.permutation(4000)  # so that rare lanes sit beside usual ones
    inputs = [x[order] for x in inputs]
    alone = function_kernel(each_target, name, dtype, lanes=1)(*inputs)
    for lanes in (2, 8, 64 if each_target == "avx512" else 32):
        assert_same(function_kernel(each_target, name, dtype, lanes)(*inputs), alone, *inputs, label=lanes)


@pytest.mark.parametrize("lanes", [1, 2, 64])
def test_16_bit_conversions_at_any_lane_count(each_target, lanes):
    rng = np.random.default_rng(0)
    for old, new in [(F64, F16), (F16, F64), (F16, I64), (I32, F16), (U64, BF16), (BF16, F16)]:
        x = rng.uniform(0, 3000, 500).astype(old.numpy)
        assert_same(conversion_kernel(each_target, old, new, lanes)(x), x.astype(new.numpy), x)


@pytest.mark.parametrize("name", ["power", "arctan2", "remainder", "maximum"])
def test_a_scalar_operand_beside_a_vector(each_target, name):
    x, y = np.random.default_rng(0).uniform(0, 5, (2, 8)).astype(np.float32)
    mixed = Kernel(each_target, lambda b, u, v: apply(b, name, F32, b.lane(u, 3), v), [F32, F32], F32, 8)
    assert_same(mixed(x, y), function_kernel(each_target, name, F32)(np.full(8, x[3]), y))


def outside_symbols(target, computations, lanes):
    """What the assembly calls but does not define, for (function of a builder and vectors, dtypes) pairs."""
    b = Builder(target, "run", [POINTER])
    for i, (compute, dtypes) in enumerate(computations):
        operands = [
            b.load(b.arguments[0], 4096 * i + j, register_dtype(d), lanes) for j, d in enumerate(dtypes)
        ]
        b.store(b.arguments[0], 4096 * i, compute(b, *operands))
    code = assembly(module_text([b.function], target), target)
    called = set(re.findall(r"^\s+(?:callq?|bl)\s+\*?([\w.]+)", code, re.MULTILINE))
    return called - set(re.findall(r"^([\w.]+):", code, re.MULTILINE))


def test_a_library_call_would_be_noticed():
    for target in TARGETS.values():
        assert outside_symbols(target, [(lambda b, x: x % (x + 1.0), [F64])], 1) == {"fmod"}


@pytest.mark.parametrize("lanes", [pytest.param(1, marks=pytest.mark.full), 4])
@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_everything_compiles_without_library_calls(target, lanes):
    real_dtypes = [d for d in DTYPES.values() if d.kind != "c"]
    for dtype in real_dtypes:
        names = [name for name, function in FUNCTIONS.items() if dtype.kind in function.kinds]
        if dtype.is_half:  # the others wrap the float32 code as "exp" does
            names = [name for name in names if name == "exp" or name not in UNARY + BINARY]
        computations = [
            (lambda b, *xs, name=name, dtype=dtype: apply(b, name, dtype, *xs), operand_dtypes(name, dtype))
            for name in names
        ]
        computations += [
            (lambda b, x, d=dtype, new=new: convert(b, x, d, new), [dtype]) for new in real_dtypes
        ]
        assert not outside_symbols(target, computations, lanes), dtype


@pytest.mark.parametrize(("name", "dtype"), [("exp", I32), ("add", C64), ("frobnicate", F32)])
def test_a_function_without_loop_ir_is_refused(name, dtype):
    b = Builder(TARGETS["avx2"], "run", [])
    with pytest.raises(InternalError, match=name):
        apply(b, name, dtype, b.constant(1))
