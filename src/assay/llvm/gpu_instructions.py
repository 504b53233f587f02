"""The LLVM text of the instructions that only GPUs have, or that differ there."""

from __future__ import annotations

from collections.abc import Callable

from assay.ir.dtypes import BOOL
from assay.llvm.instructions import LOWERINGS, Lowering, Writer, pair, type_text
from assay.loops.code import Value

FLAG = "!{}"  # the metadata of a mere flag
_ALL_LANES = "i32", "-1"
_UPDATES = {  # for floats, signed integers and unsigned ones
    "add": ("fadd", "add", "add"),
    "min": ("fmin", "min", "umin"),
    "max": ("fmax", "max", "umax"),
    "flushing_add": ("fadd", "", ""),
    "exchange": ("xchg",) * 3,
    **{name: (name,) * 3 for name in ("and", "or", "xor")},
}


def _is_amd(w: Writer) -> bool:
    return w.target.triple.startswith("amdgcn")


# Memory


def _alignment(w: Writer, data: Value) -> int:
    """A vector is aligned to its whole width, which is what makes it one instruction."""
    return min(data.lanes * data.dtype.size, w.target.vector_bytes)


def _load(w: Writer, v: Value) -> str:
    (address,) = v.args
    fixed = f", !invariant.load {FLAG}" if v.attribute == "fixed" and address.type.space == "global" else ""
    return f"load {type_text(v.type)}, {w.typed(address)}, align {_alignment(w, v)}{fixed}"


def _store(w: Writer, v: Value) -> str:
    address, value = v.args
    return f"store {w.typed(value)}, {w.typed(address)}, align {_alignment(w, value)}"


def _private(w: Writer, v: Value) -> str:
    held = type_text(v.attribute) if v.op == "variable" else f"[{v.attribute} x i8], align 16"
    if _is_amd(w):
        return f"alloca {held}, addrspace(5)"
    return f"addrspacecast ptr {w.temporary(f'alloca {held}')} to {type_text(v.type)}"


# Atomics. They order nothing else, and reach no further than the threads that can see the memory.


def _relaxed(w: Writer, pointer: Value) -> str:
    of_block, of_device = ("workgroup", "agent") if _is_amd(w) else ("block", "device")
    return f'syncscope("{of_block if pointer.type.space == "shared" else of_device}") monotonic'


def _atomic_update(w: Writer, v: Value) -> str:
    pointer, value = v.args
    op = _UPDATES[v.attribute]["fiu".index(v.dtype.kind)]
    # Unless it knows that the memory is the card's own, LLVM makes a loop of most AMD atomics.
    flags = f", !amdgpu.no.fine.grained.memory {FLAG}, !amdgpu.no.remote.memory {FLAG}" if _is_amd(w) else ""
    if _is_amd(w) and v.attribute == "flushing_add":
        flags += f", !amdgpu.ignore.denormal.mode {FLAG}"
    return f"atomicrmw {op} {w.typed(pointer)}, {w.typed(value)} {_relaxed(w, pointer)}{flags}"


def _atomic_load(w: Writer, v: Value) -> str:
    (pointer,) = v.args
    return f"load atomic {type_text(v.type)}, {w.typed(pointer)} {_relaxed(w, pointer)}, align {v.dtype.size}"


def _compare_and_swap(w: Writer, v: Value) -> str:
    outcome = w.temporary(f"cmpxchg {', '.join(map(w.typed, v.args))} {_relaxed(w, v.args[0])} monotonic")
    return f"extractvalue {{ {type_text(v.type)}, i1 }} {outcome}, 0"


# Warps


def _by_words(w: Writer, x: Value, move: Callable[[str], str]) -> str:
    """Lanes exchange 32 bits at a time."""
    type, bits = type_text(x.type), 1 if x.dtype is BOOL else x.dtype.bits
    whole = w.temporary(f"bitcast {w.typed(x)} to i{bits}")
    if bits == 64:
        words, moved = w.temporary(f"bitcast i64 {whole} to <2 x i32>"), "poison"
        for half in range(2):
            word = w.temporary(move(w.temporary(f"extractelement <2 x i32> {words}, i32 {half}")))
            moved = w.temporary(f"insertelement <2 x i32> {moved}, i32 {word}, i32 {half}")
        return f"bitcast <2 x i32> {moved} to {type}"
    if bits == 32:
        return f"bitcast i32 {w.temporary(move(whole))} to {type}"
    word = w.temporary(move(w.temporary(f"zext i{bits} {whole} to i32")))
    return f"bitcast i{bits} {w.temporary(f'trunc i32 {word} to i{bits}')} to {type}"


def _nvidia_from_lane(w: Writer, v: Value) -> str:
    x, lane = v.args

    def move(word: str) -> str:
        operands = _ALL_LANES, ("i32", word), pair(w, lane), ("i32", "31")  # the last lane; no segments
        return w.intrinsic("llvm.nvvm.shfl.sync.idx.i32", "i32", *operands)

    return _by_words(w, x, move)


def _amd_from_lane(w: Writer, v: Value) -> str:
    x, lane = v.args
    byte = "i32", w.temporary(f"shl {w.typed(lane)}, 2")
    return _by_words(w, x, lambda word: w.intrinsic("llvm.amdgcn.ds.bpermute", "i32", byte, ("i32", word)))


def _nvidia_ballot(w: Writer, v: Value) -> str:
    votes = w.intrinsic("llvm.nvvm.vote.ballot.sync", "i32", _ALL_LANES, pair(w, v.args[0]))
    return f"zext i32 {w.temporary(votes)} to i64"


def _amd_barrier(w: Writer, v: Value) -> str:
    """The instruction waits for the other warps, but not for their loads and stores."""
    w.statement('fence syncscope("workgroup") release')
    w.statement(w.intrinsic("llvm.amdgcn.s.barrier", "void"))
    return 'fence syncscope("workgroup") acquire'


# Products of bytes


def _nvidia_byte_dot(w: Writer, v: Value) -> str:
    total, unsigned, signed = (pair(w, arg) for arg in v.args)
    return w.intrinsic("llvm.nvvm.idp4a.u.s", "i32", unsigned, signed, total)


def _amd_byte_dot(w: Writer, v: Value) -> str:
    """Both factors of the instruction are signed, and an unsigned byte is a signed one plus 128."""
    total, unsigned, signed = map(w.name, v.args)

    def dot(left: str, addend: str) -> str:
        operands = ("i32", left), ("i32", signed), ("i32", addend), ("i1", "false")  # it wraps
        return w.temporary(w.intrinsic("llvm.amdgcn.sdot4", "i32", *operands))

    lowest = str(0x80808080 - (1 << 32))  # -128 in each byte
    return f"sub i32 {dot(w.temporary(f'xor i32 {unsigned}, {lowest}'), total)}, {dot(lowest, '0')}"


def _called(name: str) -> Lowering:
    return lambda w, v: w.intrinsic(name, type_text(v.type), *(pair(w, arg) for arg in v.args))


_SHARED_BY_BOTH: dict[str, Lowering] = {
    **LOWERINGS,
    "load": _load,
    "store": _store,
    "variable": _private,
    "local_array": _private,
    "atomic_update": _atomic_update,
    "atomic_load": _atomic_load,
    "compare_and_swap": _compare_and_swap,
}
NVIDIA_LOWERINGS = _SHARED_BY_BOTH | {
    "thread": _called("llvm.nvvm.read.ptx.sreg.tid.x"),
    "block": _called("llvm.nvvm.read.ptx.sreg.ctaid.x"),
    "barrier": _called("llvm.nvvm.barrier0"),
    "from_lane": _nvidia_from_lane,
    "ballot": _nvidia_ballot,
    "byte_dot": _nvidia_byte_dot,
}
AMD_LOWERINGS = _SHARED_BY_BOTH | {
    "thread": _called("llvm.amdgcn.workitem.id.x"),
    "block": _called("llvm.amdgcn.workgroup.id.x"),
    "barrier": _amd_barrier,
    "from_lane": _amd_from_lane,
    "ballot": _called("llvm.amdgcn.ballot.i64"),
    "byte_dot": _amd_byte_dot,
}
