"""What a GPU offers: warps, registers, shared memory and atomics. Schedules derive their tiles from this."""

from __future__ import annotations

from assay.errors import error
from assay.records import dataclass
from assay.target import Target


@dataclass(frozen=True, kw_only=True)
class GpuTarget(Target):
    """`vector_bytes` is one thread's widest load, and `registers` the most that one thread can have."""

    warp: int
    multiprocessors: int  # of a typical card; it steers how work is cut, but never the order of a sum
    shared_bytes: int  # that one block may declare
    block_registers: int  # 32-bit registers for all threads of a block
    most_threads: int = 1024  # in a block
    # (kind, dtype name, space) of each atomic update that one instruction does exactly as Assay's op means.
    # A "flushing_add" takes a subnormal input or result for a zero of the same sign.
    atomics: frozenset[tuple[str, str, str]] = frozenset()

    @property
    def is_gpu(self) -> bool:
        return True

    @property
    def is_nvidia(self) -> bool:
        return self.triple.startswith("nvptx")


_INTEGER_ATOMICS = frozenset(
    (kind, dtype, space)
    for kind in ("add", "min", "max", "and", "or", "xor", "exchange")
    for dtype in ("i32", "u32", "i64", "u64")
    for space in ("global", "shared")
)
_SHARED_SUMS = frozenset({("add", "f32", "shared")})
_DOUBLE_SUMS = frozenset({("add", "f64", "shared"), ("add", "f64", "global")})
_FLUSHING = _INTEGER_ATOMICS | _SHARED_SUMS | _DOUBLE_SUMS | {("flushing_add", "f32", "global")}
# No float minimum or maximum is listed, since the instructions drop a NaN.
_ATOMICS = {
    **dict.fromkeys(("sm_75", "sm_80", "sm_90", "gfx90a"), _FLUSHING),
    "gfx906": _INTEGER_ATOMICS | _SHARED_SUMS,
    "gfx942": _INTEGER_ATOMICS | _SHARED_SUMS | _DOUBLE_SUMS | {("add", "f32", "global")},
}


def _nvidia(name: str, multiprocessors: int) -> GpuTarget:
    return GpuTarget(
        *(name, "nvptx64-nvidia-cuda", name, 16, 255, True, None, True),
        warp=32,
        multiprocessors=multiprocessors,
        shared_bytes=48 << 10,
        block_registers=64 << 10,
        atomics=_ATOMICS[name],
    )


def _amd(name: str, multiprocessors: int) -> GpuTarget:
    return GpuTarget(
        *(name, "amdgcn-amd-amdhsa", name, 16, 256, True, None, True),
        # LLVM would fold a float32 product and its conversion to float16 into one instruction.
        features="-fma-mix-insts",
        warp=64,
        multiprocessors=multiprocessors,
        shared_bytes=64 << 10,
        block_registers=64 << 10,
        atomics=_ATOMICS[name],
    )


GPU_TARGETS = {
    target.name: target
    for target in (
        _nvidia("sm_75", 40),
        _nvidia("sm_80", 108),
        _nvidia("sm_90", 132),
        _amd("gfx906", 60),
        _amd("gfx90a", 104),
        _amd("gfx942", 304),
    )
}


def gpu_target(name: str) -> GpuTarget:
    if name not in GPU_TARGETS:
        raise error(ValueError, f"{name!r} is not a GPU target; the targets are {', '.join(GPU_TARGETS)}")
    return GPU_TARGETS[name]
