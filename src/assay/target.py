"""What a CPU or a GPU offers: vectors, registers, caches and atomics. Schedules take their tiles from it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from assay.errors import error
from assay.records import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    cpu: str
    vector_bytes: int
    registers: int
    has_fma: bool
    masks_from: int | None  # bytes in the narrowest element that has masked loads and stores
    has_half: bool  # float16 converts to and from float32 in hardware
    features: str = ""
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    # (function, dtype name, most lanes) for each maths function that failed its self-test at full width.
    stepped_down: tuple[tuple[str, str, int], ...] = ()

    def most_lanes(self, function: str, dtype: str) -> int | None:
        """The widest vector that a function is trusted with: None for any, 0 for a call to the C library."""
        return min((lanes for *key, lanes in self.stepped_down if key == [function, dtype]), default=None)

    def step_down(self, function: str, dtype: str, most_lanes: int) -> Target:
        return replace(self, stepped_down=tuple(sorted({*self.stepped_down, (function, dtype, most_lanes)})))

    def can_mask(self, element_bytes: int) -> bool:
        return self.masks_from is not None and element_bytes >= self.masks_from

    @property
    def has_byte_dot(self) -> bool:
        """Whether one instruction adds four products of bytes to each int32."""
        return f"+{_BYTE_DOTS.get(self.name)}" in self.features.split(",")

    def with_byte_dot(self) -> Target:
        return replace(self, features=",".join(filter(None, [self.features, f"+{_BYTE_DOTS[self.name]}"])))

    @property
    def is_gpu(self) -> bool:
        return False

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")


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


@dataclass(frozen=True)
class Host:
    """This machine, as LLVM describes it."""

    triple: str
    cpu: str
    features: frozenset[str]


# CPUs

_X86 = "x86_64-unknown-linux-gnu"

# Best first.
TARGETS = {
    "avx512": Target("avx512", _X86, "x86-64-v4", 64, 32, True, 1, True),
    "avx2": Target("avx2", _X86, "x86-64-v3", 32, 16, True, 4, True),
    "x86-64": Target("x86-64", _X86, "x86-64", 16, 16, False, None, False),
    "neon": Target("neon", "aarch64-unknown-linux-gnu", "generic", 16, 32, True, None, True, "+neon"),
}

_AVX2_FEATURES = {"avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"}
_NEEDED_FEATURES = {
    "avx512": _AVX2_FEATURES | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    "avx2": _AVX2_FEATURES,
}
_BYTE_DOTS = {"avx512": "avx512vnni", "avx2": "avxvnni", "neon": "dotprod"}  # used where the host has them
_OTHER_NAMES = {"avx-512": "avx512", "x86_64": "x86-64", "sse2": "x86-64", "baseline": "x86-64"}
_OTHER_NAMES |= {"aarch64": "neon", "arm64": "neon"}


def runnable_targets(host: Host) -> list[str]:
    """Names of the targets whose code this host can run, best first."""
    machine = host.triple.partition("-")[0].replace("arm64", "aarch64")
    return [
        name
        for name, target in TARGETS.items()
        if target.triple.startswith(machine + "-") and _NEEDED_FEATURES.get(name, set()) <= host.features
    ]


def choose_target(host: Host, name: str | None = None) -> Target:
    """The target called `name`, or the best one, with this host's caches."""
    runnable = runnable_targets(host)
    if not runnable:
        raise error(RuntimeError, f"Assay has no target for {host.triple}; it runs on x86-64 and AArch64")
    name = _OTHER_NAMES.get(name, name) if name else runnable[0]
    if name not in runnable:
        problem = "needs instructions that this CPU lacks" if name in TARGETS else "is not a target"
        raise error(ValueError, f"ASSAY_CPU={name} {problem}; this machine runs {', '.join(runnable)}")
    target = TARGETS[name].with_byte_dot() if _BYTE_DOTS.get(name) in host.features else TARGETS[name]
    caches = cache_sizes()
    return replace(
        target,
        triple=host.triple,
        l1_bytes=caches.get(1, target.l1_bytes),
        l2_bytes=caches.get(2, target.l2_bytes),
    )


def cache_sizes() -> dict[int, int]:
    """Bytes of data cache at each level, where Linux tells."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            level, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction" and int(size.removesuffix("K")) > 0:
                sizes[int(level)] = int(size.removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    return sizes


# GPUs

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
