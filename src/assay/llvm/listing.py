"""A GPU kernel's assembly, registers and shared memory, worked out only when someone asks."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from assay.errors import InternalError, warn
from assay.locks import cached_property
from assay.records import dataclass
from assay.target import GpuTarget

if TYPE_CHECKING:
    from assay.loops.code import Function


class Usage(NamedTuple):
    """Of one function. For NVIDIA only `ptxas` knows the last three, and without it they are None."""

    name: str
    threads: int  # in a block
    shared_bytes: int  # of a block
    registers: int | None = None  # of a thread, as are the others
    spilled_bytes: int | None = None
    private_bytes: int | None = None

    def __str__(self) -> str:
        block = f"{self.name}: {self.threads} threads, {self.shared_bytes:,} bytes of shared memory"
        if self.registers is None:
            return f"{block}; ptxas is needed to count registers"
        spills = f"{self.spilled_bytes:,} bytes spilled" if self.spilled_bytes else "no spills"
        private = f", {self.private_bytes:,} bytes of private memory" if self.private_bytes else ""
        return f"{block}, {self.registers} registers, {spills}{private}"


@dataclass(frozen=True)
class Listing:
    """It goes into the cache with its program, so it holds only what is quick to make."""

    target: GpuTarget
    compressed_text: bytes  # LLVM's
    declared: tuple[Usage, ...]

    @staticmethod
    def of(functions: Sequence[Function], target: GpuTarget) -> Listing:
        from assay.llvm.module import module_text
        from assay.loops.gpu_verify import shared_bytes

        text = zlib.compress(module_text(functions, target).encode(), 1)
        return Listing(target, text, tuple(Usage(f.name, f.threads, shared_bytes(f)) for f in functions))

    @property
    def text(self) -> str:
        return zlib.decompress(self.compressed_text).decode()

    @cached_property
    def assembly(self) -> str:
        from assay.llvm.machine import assembly

        return assembly(self.text, self.target)

    @cached_property
    def code(self) -> bytes:
        from assay.llvm.machine import object_code

        return self.assembly.encode() if self.target.is_nvidia else object_code(self.text, self.target)

    @cached_property
    def usage(self) -> tuple[Usage, ...]:
        from assay.llvm.resources import resources

        code = self.code
        try:
            found = resources(code, self.target)
        except InternalError as cause:  # a ptxas that is too old for the target, say
            warn(f"the registers can't be counted: {cause}")
            found = {}
        return tuple(u._replace(**found[u.name]._asdict()) if found else u for u in self.declared)
