"""Runs elementwise loop IR over arrays, without the rest of the compiler."""

import ctypes
from dataclasses import replace

import ml_dtypes
import numpy as np

from assay.ir.dtypes import BOOL, I64, from_numpy
from assay.llvm.machine import Library, host, object_code
from assay.llvm.module import module_text
from assay.loops.builder import Builder
from assay.loops.code import POINTER, Type
from assay.loops.conversion import convert, register_dtype
from assay.loops.elementwise import apply
from assay.ops import FUNCTIONS
from assay.target import choose_target


def map_text(target, compute, dtypes, lanes):
    """LLVM text of `run(count, out, *inputs)`, which stores `compute(builder, *vectors)`."""
    b = Builder(target, "run", [Type(I64)] + [POINTER] * (1 + len(dtypes)))
    count, out, *inputs = b.arguments
    with b.loop(0, count, lanes) as i:
        vectors = [b.load(p, i, register_dtype(d), lanes) for p, d in zip(inputs, dtypes, strict=True)]
        b.store(out, i, compute(b, *vectors))
    return module_text([b.function], target)


def _target(name):
    if name == "narrow":  # takes the same paths through the maths as NEON does, on x86
        return replace(choose_target(host(), "avx2"), vector_bytes=16)
    return choose_target(host(), name)


class Kernel:
    """By default, its vectors fill a register."""

    def __init__(self, target_name, compute, dtypes, result, lanes=None):
        target = _target(target_name)
        self.lanes = lanes or target.vector_bytes // max(d.size for d in (*dtypes, result))
        self.dtypes, self.result = dtypes, result
        self.library = Library([object_code(map_text(target, compute, dtypes, self.lanes), target)], ["run"])
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + len(dtypes)))
        self.run = signature(self.library["run"])

    def __call__(self, *arrays):
        count = len(arrays[0])
        padding = -count % self.lanes
        inputs = [
            np.concatenate([np.asarray(x, d.numpy), np.zeros(padding, d.numpy)])
            for x, d in zip(arrays, self.dtypes, strict=True)
        ]
        out = np.empty(count + padding, self.result.numpy)
        self.run(count, out.ctypes.data, *(x.ctypes.data for x in inputs))
        return out[:count]


def operand_dtypes(name, dtype):
    return [BOOL, dtype, dtype] if name == "where" else [dtype] * FUNCTIONS[name].arity


def function_kernel(target_name, name, dtype, lanes=None):
    result = BOOL if FUNCTIONS[name].gives_bool else dtype
    dtypes = operand_dtypes(name, dtype)
    return Kernel(target_name, lambda b, *xs: apply(b, name, dtype, *xs), dtypes, result, lanes)


def constant_kernel(target_name, name, constant, position=1):
    """A binary function with the NumPy scalar `constant` as one operand."""
    dtype = from_numpy(constant.dtype)
    held = register_dtype(dtype)

    def compute(b, x):
        operands = [x]
        operands.insert(position, b.constant(constant.view(held.numpy).item(), held))
        return apply(b, name, dtype, *operands)

    return Kernel(target_name, compute, [dtype], BOOL if FUNCTIONS[name].gives_bool else dtype)


def conversion_kernel(target_name, old, new, lanes=None):
    return Kernel(target_name, lambda b, x: convert(b, x, old, new), [old], new, lanes)


def assert_same(actual, expected, *inputs, label=""):
    """The same bits, except that any NaN matches any other."""
    assert actual.dtype == expected.dtype
    bits = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        wrong = (actual.view(bits) != expected.view(bits)) & ~((actual != actual) & (expected != expected))
    examples = [(*(x[i] for x in inputs), actual[i], expected[i]) for i in np.flatnonzero(wrong)[:4]]
    assert not examples, f"{label}: {wrong.sum()} wrong, such as (*inputs, actual, expected) = {examples}"


def edge_values(dtype):
    """The values at which functions of that dtype are most often wrong."""
    if dtype.is_integer:
        low, high, bits = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max, dtype.bits
        numbers = {*range(-9, 10), bits - 1, bits, bits + 1, 39, low, low + 1, high // 2 + 1, high - 1, high}
        return np.array(sorted(n for n in numbers if low <= n <= high), dtype.numpy)
    info = ml_dtypes.finfo(dtype.numpy)
    whole = 2.0**info.nmant
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.1, 0.5 - float(info.eps) / 4, 0.5, 1, 1.5, 2]
    sizes += [2.5, 3, 7, whole - 0.5, whole, whole + 1, 2 * whole, info.max, np.inf, np.nan]
    return np.array([sign * float(size) for size in sizes for sign in (1, -1)]).astype(dtype.numpy)
