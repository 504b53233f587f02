"""The GPU instructions of the loop IR: what their LLVM text computes, and which machine code it becomes."""

import re

import numpy as np
import pytest
from through_llvm import lowered

from assay.ir.dtypes import BOOL, DTYPES, F16, F32, F64, I8, I32, I64, U8, U16, U32, U64
from assay.llvm.machine import assembly
from assay.llvm.module import module_text
from assay.loops.code import Type
from assay.loops.gpu_builder import GLOBAL, GpuBuilder
from assay.loops.intervals import Intervals
from assay.target import GPU_TARGETS

both_vendors = pytest.mark.parametrize("name", ["sm_80", "gfx90a"])
every_target = pytest.mark.parametrize("name", GPU_TARGETS)


def kernel(name, pointers, sizes=0, threads=128):
    b = GpuBuilder(GPU_TARGETS[name], "kernel", [GLOBAL] * pointers + [Type(I64)] * sizes, threads=threads)
    return b, *b.arguments


def code_of(b):
    return assembly(module_text([b.function], b.target), b.target)


def random_bits(dtype, count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, count * dtype.size, np.uint8).view(dtype.numpy)


@both_vendors
@pytest.mark.parametrize("dtype", [BOOL, I8, U16, F16, I32, F32, U64, F64], ids=str)
def test_lanes_exchange_every_width(name, dtype):
    b, x, lanes, out = kernel(name, 3)
    mine, warp = b.load(x, b.thread(), dtype), b.target.warp
    b.store(out, b.thread(), b.from_lane(mine, b.load(lanes, b.thread(), I32)))
    b.store(out, b.thread() + 128, b.from_lane(mine, warp + 5))
    x = random_bits(U8, 128) % 2 == 1 if dtype is BOOL else random_bits(dtype, 128)
    lanes, out, first = random_bits(I32, 128, 1), np.zeros(256, dtype.numpy), np.arange(128) // warp * warp
    lowered(b)(1, x, lanes, out)
    assert out.tobytes() == np.concatenate([x[first + lanes % warp], x[first + 5]]).tobytes()
    assert re.search(r"shfl\.sync\.idx|ds_bpermute_b32", code_of(b))


@both_vendors
def test_places_ballots_and_memory_spaces(name):
    b, flags, votes, out = kernel(name, 3)
    thread, shared, own = b.thread(), b.shared_array(4 * 128), b.local_array(16)
    at = b.block() * 128 + thread
    b.store(votes, at, b.ballot(b.load(flags, at, BOOL)))
    b.store(shared, thread, at * 3)
    b.barrier()
    b.store(own, 0, b.splat(b.load(shared, 127 - thread, I32), 4))
    b.store(own, thread & 1, thread)
    table = b.table(np.arange(256, dtype=np.int32) * 1000)
    b.store(out, at, b.load(own, 2 + (thread & 1), I32) + b.load(table, (thread + 100).to(U8), I32))
    flags, votes, out = random_bits(U8, 384) % 2, np.zeros(384, np.uint64), np.zeros((3, 128), np.int32)
    lowered(b)(3, flags, votes, out)
    warps = flags.reshape(-1, b.target.warp).astype(np.uint64)
    expected = (warps << np.arange(b.target.warp, dtype=np.uint64)).sum(axis=1)
    np.testing.assert_array_equal(votes, np.repeat(expected, b.target.warp))
    np.testing.assert_array_equal(
        out, 3 * np.arange(384).reshape(3, 128)[:, ::-1] + np.arange(100, 228) * 1000
    )


@both_vendors
def test_products_of_bytes(name):
    b, totals, left, right = kernel(name, 3)
    operands = (b.load(p, b.thread(), dtype) for p, dtype in ((totals, I32), (left, U32), (right, U32)))
    b.store(totals, b.thread(), b.pure("byte_dot", Type(I32), *operands))
    totals, left, right = random_bits(I32, 128), random_bits(U8, 512, 1), random_bits(I8, 512, 2)
    expected = totals + (left.astype(np.int32) * right).reshape(-1, 4).sum(axis=1, dtype=np.int32)
    lowered(b)(1, totals, left, right)
    np.testing.assert_array_equal(totals, expected)


UPDATES = {"add": np.add, "flushing_add": np.add, "min": np.minimum, "max": np.maximum}
UPDATES |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "exchange": lambda _, new: new}


@both_vendors
def test_atomics_give_the_old_value_and_leave_the_new(name):
    entries = [(kind, DTYPES[d]) for kind, d, space in sorted(GPU_TARGETS[name].atomics) if space == "global"]
    entries = [*entries, ("swap", U32), ("swap", U64)]
    b, *pointers = kernel(name, 2 * len(entries), threads=64)
    arrays = []
    for number, (kind, dtype) in enumerate(entries):
        cell, given = (b.offset(p, b.thread(), dtype) for p in pointers[2 * number : 2 * number + 2])
        value = b.load(given, 0, dtype)
        if kind == "swap":  # in the even threads
            old = b.compare_and_swap(
                cell, b.atomic_load(cell, Type(dtype)) + (b.thread() & 1).to(dtype), value
            )
        else:
            old = b.atomic_update(kind, cell, value)
        b.store(given, 0, old)
        arrays += [random_bits(I64, 64, seed).astype(dtype.numpy) for seed in (0, 1)]
    before = [x.copy() for x in arrays]
    lowered(b)(1, *arrays)
    updates = UPDATES | {"swap": lambda old, new: np.where(np.arange(64) % 2, old, new)}
    for number, (kind, _) in enumerate(entries):
        old, given = before[2 * number : 2 * number + 2]
        np.testing.assert_array_equal(arrays[2 * number], updates[kind](old, given), kind)
        np.testing.assert_array_equal(arrays[2 * number + 1], old, kind)


@every_target
def test_each_listed_atomic_is_an_instruction_and_no_loop(name):
    b, memory, given = kernel(name, 2)
    places = {"global": memory, "shared": b.shared_array(8)}
    for kind, dtype, space in sorted(b.target.atomics):
        cell = b.offset(places[space], b.load(given, b.thread(), I32), I64)
        b.atomic_update(kind, cell, b.load(given, b.thread(), DTYPES[dtype]))
    code = code_of(b)
    assert not re.search(r"\.cas\.|cmpswap|cmpst", code)
    found = re.findall(r"^\t(?:atom\.|global_atomic_|ds_(?!read|write))", code, re.MULTILINE)
    assert len(found) == len(b.target.atomics)


@both_vendors
@pytest.mark.parametrize("narrow", ["start stop step", "start stop", "stop step", ""])
def test_loops_count_rightly_at_the_ends_of_32_bits(name, narrow):
    b, out, *sizes = kernel(name, 1, 3, threads=1)
    bounds = (
        x.to(I32).to(I64) if n in narrow else x for x, n in zip(sizes, ["start", "stop", "step"], strict=True)
    )
    count = b.variable(0)
    with b.loop(*bounds, breaks=True) as index:
        b.store(out, count.get() + 1, index)
        count.set(count.get() + 1)
        b.break_if(count.get().eq(8))
    b.store(out, 0, count.get())
    assert ("phi i32" in module_text([b.function], b.target)) == (narrow == "start stop step")
    run, top = lowered(b), 2**31
    ends = [-top, 1 - top, 5 - top, -1, 0, 3, top - 6, top - 2, top - 1]
    for start in ends if "start" in narrow else [*ends, -top - 2, 2 * top]:
        for stop in ends if "stop" in narrow else [*ends, top + 2]:
            for step in (1, 4, top - 1):
                run(1, out := np.zeros(9, np.int64), start, stop, step)
                assert list(out[1 : 1 + out[0]]) == list(range(start, stop, step)[:8]), (start, stop, step)


def test_intervals_hold_every_value():
    rng, ops = (
        np.random.default_rng(0),
        ["add", "sub", "mul", "min", "max", "and", "shr", "div", "rem", "select"],
    )
    b, out = kernel("sm_80", 1, threads=64)
    values, rows = [b.thread(), b.thread() - 20, b.block(), b.block() + 1], []
    for op in rng.choice(ops, 300):
        x, y = (values[i] for i in rng.integers(0, min(len(values), 40), 2))
        if op in ("shr", "div", "rem") or rng.random() < 0.4:
            y = b.constant(
                rng.integers(1, 31) if op in ("shr", "div", "rem") else rng.choice([-3, 7, 2**26]), I32
            )
        value = b.select(x < 9, x, y) if op == "select" else b.binary(str(op), x, y)
        values.append(value.to(rng.choice([I32, I32, I64, U8, I8, U32])).to(I32))
        b.store(out, (len(rows) * 2 + b.block()) * 64 + b.thread(), values[-1])
        rows.append(Intervals(64).of(values[-1]))
    lowered(b)(2, out := np.zeros((300, 128), np.int32))
    least, most = np.array(rows).T
    assert (least <= out.min(axis=1)).all() and (out.max(axis=1) <= most).all()
    assert (most - least < 1000).sum() > 100


@every_target
def test_floats_keep_ieee_rounding_and_subnormals(name):
    b, x, out = kernel(name, 2)
    for row, dtype in enumerate((F32, F64)):
        p, q, r = (b.load(x, b.thread() + 128 * i, dtype) for i in range(3))
        b.store(out, b.thread() + 128 * row, b.unary("sqrt", p) / q + r)
    code = code_of(b)
    if b.target.is_nvidia:
        assert all(f"{op}.rn.{dtype}" in code for op in ("sqrt", "div") for dtype in ("f32", "f64"))
        assert not re.search(r"\.ftz|\.approx|\.full", code)
    else:
        assert "v_div_fixup_f32" in code and "v_div_fixup_f64" in code
        assert re.findall(r"amdhsa_float_denorm_mode\w+ (\d)", code) == ["3", "3"]


@every_target
def test_no_product_is_fused_unasked(name):
    b, x, out = kernel(name, 2)
    p, q, r = (b.load(x, b.thread() + 128 * i, F32) for i in range(3))
    b.store(out, b.thread(), p * q + r)
    b.store(x, b.thread(), (p * r).to(F16))
    code = code_of(b)
    assert not re.search(r"\t(fma|mad\.rn|v_(pk_)?(fma|ma[cd]_(f|mix)))", code)
    if b.target.is_nvidia:  # ptxas may fuse only what has no rounding mode
        assert "mul.rn.f32" in code and "add.rn.f32" in code


@every_target
def test_vectors_move_in_one_instruction(name):
    b, x, out = kernel(name, 2)
    shared = b.shared_array(16 * 128)
    b.store(shared, b.thread() * 4, b.load(x, b.thread() * 4, F32, 4, fixed=True))
    b.barrier()
    b.store(out, b.thread() * 16, b.load(shared, (b.thread() ^ 1) * 16, U8, 16))
    pattern = r"\t((?:ld|st)\.(?:global|shared)\S*|global_\w+|ds_\w+)"
    found = [re.sub(r"v4\.\w32|v2\.\w64", "wide", x) for x in re.findall(pattern, code_of(b))]
    nvidia = ["ld.global.nc.wide", "st.shared.wide", "ld.shared.wide", "st.global.wide"]
    amd = ["global_load_dwordx4", "ds_write_b128", "ds_read_b128", "global_store_dwordx4"]
    assert found == (nvidia if b.target.is_nvidia else amd)
