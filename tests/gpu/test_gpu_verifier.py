"""Faults in a GPU's loop IR are named before LLVM, or a card, meets them."""

import pytest

from assay.errors import InternalError
from assay.ir.dtypes import BOOL, F16, F32, F64, I32, I64, U8, U32, U64
from assay.llvm.machine import object_code
from assay.llvm.module import module_text
from assay.loops.code import ADDRESS, POINTER, Function, Type, Value
from assay.loops.gpu_builder import GLOBAL, PRIVATE, SHARED, GpuBuilder
from assay.loops.gpu_verify import verify
from assay.target import GPU_TARGETS

GFX906 = GPU_TARGETS["gfx906"]


def float_sum_by_swaps(target, cast):
    """XLA's loop for a float `bincount`. It keeps the old word in a stack slot, reached by a cast."""
    b = GpuBuilder(target, "bincount", [GLOBAL], threads=64)
    (bin,) = b.arguments
    slot = cast(b, b.local_array(4))
    b.store(slot, 0, b.atomic_load(bin, Type(U32)))
    with b.repeat():
        old = b.load(slot, 0, U32)
        found = b.compare_and_swap(bin, old, (old.view(F32) + 1.0).view(U32))
        b.store(slot, 0, found)
        b.break_if(found.eq(old))
    return [b.function]


@pytest.mark.parametrize("target", GPU_TARGETS.values(), ids=GPU_TARGETS)
def test_a_private_slot_can_not_be_cast_to_a_generic_pointer(target):
    assert object_code(module_text(float_sum_by_swaps(target, lambda b, slot: slot), target), target)
    faulty = float_sum_by_swaps(target, lambda b, slot: b.pure("bitcast", POINTER, slot))
    with pytest.raises(
        InternalError, match=r"`bincount`.*`bitcast` turns a private pointer into a generic one"
    ):
        module_text(faulty, target)


def test_llvm_refuses_that_cast_too_and_the_process_lives(monkeypatch):
    monkeypatch.setattr("assay.llvm.gpu_module.verify", lambda *_: None)
    text = module_text(float_sum_by_swaps(GFX906, lambda b, slot: b.pure("bitcast", POINTER, slot)), GFX906)
    with pytest.raises(
        InternalError, match=r"invalid cast opcode for cast from 'ptr addrspace\(5\)' to 'ptr'"
    ):
        object_code(text, GFX906)


def helper(write, parameters=(), threads=0):
    b = GpuBuilder(GFX906, "helper", parameters, threads=threads)
    write(b)
    return b.function


def out_of_scope(b, p):
    with b.when(b.thread() < 3):
        x = b.load(p, 0, F32)
    b.function.body.statements.append(Value(b, b.function.body, "neg", x.type, (x,), None))


def backwards(b, p):
    with b.loop(9, 0, -1):
        pass


def word(b):
    return b.constant(1, U32)


FAULTS = [
    (
        lambda b, p: b.pure("offset", SHARED, p, b.thread(), attribute=4),
        "turns a global pointer into a shared one",
    ),
    (
        lambda b, p: b.pure("select", GLOBAL, b.thread() < 1, p, b.shared_array(4)),
        "a shared pointer into a global",
    ),
    (
        lambda b, p: b.local_array(4).to(U64).to(ADDRESS),
        "`convert` makes a pointer whose memory space is unknown",
    ),
    (lambda b, p: b.load(p, 0, ADDRESS), "`load` makes a pointer"),
    (lambda b, p: b.store(p, 0, b.shared_array(4)), "`store` can't give nothing from global ptr, shared ptr"),
    (lambda b, p: b.load(b.constant(0, ADDRESS), 0, F32), "a pointer that is in no memory space"),
    (lambda b, p: b.effect("set", None, b.variable(p).slot, b.shared_array(4)), "`set` can't"),
    (lambda b, p: b.effect("call", None, b.address(helper(id, [PRIVATE])), p), "`call` can't"),
    (lambda b, p: b.store(b.table(U8.numpy.type(1)), 0, word(b)), "stores to constant memory"),
    (
        lambda b, p: b.compare_and_swap(b.local_array(4), word(b), word(b)),
        "global or shared memory, not private",
    ),
    (lambda b, p: b.compare_and_swap(p, *[b.constant(1, F32)] * 2), "`compare_and_swap` can't give f32"),
    (lambda b, p: b.atomic_update("add", p, b.constant(1, F32)), "no atomic add of f32 in global memory"),
    (lambda b, p: b.atomic_load(p, Type(U8)), "`atomic_load` can't give u8"),
    (lambda b, p: b.atomic("add", p, 1), "a GPU has no `atomic`"),
    (lambda b, p: b.load(p, 0, F32, 4, b.first_lanes(3, 4)), "no masked `load`"),
    (lambda b, p: b.load(p, b.vector([0, 5], I64), F32), "no gathers"),
    (lambda b, p: b.load(p, 0, F32, 3), "a power of two"),
    (
        lambda b, p: b.shared_array(GFX906.shared_bytes - 8) is b.shared_array(8),
        "needs 65552 bytes of shared",
    ),
    (lambda b, p: b.pure("add", Type(I32), b.thread(), b.constant(1)), "`add` can't give i32 from i32, i64"),
    (lambda b, p: b.load(p, 0, F32) % 2.0, "`rem` can't give f32"),  # LLVM would call the C library
    (lambda b, p: b.load(p, 0, F64).to(F16), "float16 converts only to and from float32"),
    (lambda b, p: b.pure("bitcast", Type(F64), b.thread()), "`bitcast` can't give f64 from i32"),
    (lambda b, p: b.lane(b.load(p, 0, F32, 4), 4), "`extract` can't"),
    (lambda b, p: b.from_lane(b.load(p, 0, F32, 2), 0), "`from_lane` can't give f32x2"),
    (lambda b, p: b.call(Function("sin", (), None)), "`sin`.*no library"),
    (lambda b, p: b.call(helper(lambda inner: inner.barrier())), "`helper`.*only a kernel may use `barrier`"),
    (lambda b, p: b.call(helper(id, threads=64)), "a kernel can't be called"),
    (lambda b, p: b.call(helper(id), through=p), "not through a pointer"),
    (lambda b, p: b.break_if(b.thread() < 1), "`break` is outside every loop"),
    (lambda b, p: [b.add_parameter(GLOBAL) for _ in range(512)], "at most 512 parameters, not 513"),
    (lambda b, p: b.store(p, b.thread(), b.load(p, 7, F32, fixed=True)), "a `fixed` load promises"),
    (out_of_scope, "`neg` uses a `load` that is not defined there"),
    (backwards, "a loop has the step -1"),
]


@pytest.mark.parametrize(("plant", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_planted_faults(plant, message):
    b = GpuBuilder(GFX906, "kernel", [GLOBAL], threads=64)
    plant(b, *b.arguments)
    with pytest.raises(InternalError, match=message):
        verify([b.function], GFX906)


@pytest.mark.parametrize(
    ("threads", "parameter", "message"),
    [
        (0, GLOBAL, "from 1 to 1024 threads, not 0"),
        (2048, GLOBAL, "not 2048"),
        (32, GLOBAL, "whole warps of 64, not 32 threads"),
        (64, POINTER, "global pointers and numbers, not a ptr"),
        (64, SHARED, "not a shared ptr"),
    ],
)
def test_kernels_that_can_not_be_launched(threads, parameter, message):
    b = GpuBuilder(GFX906, "kernel", [parameter], threads=threads)
    b.ballot(b.constant(True, BOOL))
    with pytest.raises(InternalError, match=message):
        verify([b.function], GFX906)
