"""What a build is given, and what it makes."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING

from assay.cache import about
from assay.cache.notes import Stamps
from assay.check.build import Anatomy, Avoid, HostCallSummary, KernelSummary
from assay.ir.graph import Graph
from assay.ir.signature import Signature
from assay.ir.size import Symbol
from assay.llvm.toolchain import Toolchain
from assay.records import dataclass
from assay.runtime.load import Code
from assay.target import Target

if TYPE_CHECKING:
    from assay.devices.program import DeviceCode
    from assay.generate import Chooser
    from assay.tuning.terms import Terms


@dataclass(frozen=True)
class Description:
    """The input of a build, besides its `Notes`. Each field is part of the program's key."""

    graph: Graph = field(metadata=about("the traced function: its ops, shapes, dtypes or constants"))
    signature: Signature = field(
        metadata=about("the layout or the typical sizes of the arguments and results")
    )
    target: Target = field(metadata=about("the target (ASSAY_CPU, or this CPU's vectors and caches)"))
    threads: int = field(metadata=about("the number of threads (ASSAY_NUM_THREADS, or the cores allowed)"))
    checked: bool = field(metadata=about("whether the code is checked (check=, or ASSAY_CHECK)"))
    toolchain: Toolchain
    avoid: Avoid = field(default=Avoid(), metadata=about("the parts of the compiler that are avoided"))
    terms: Terms | None = field(default=None, metadata=about("tune=, or the denylist (ASSAY_DENYLIST)"))
    device: str = field(default="cpu", metadata=about("the device (device=)"))
    model: str = field(default="", metadata=about("the model of the GPU, or its driver"))
    choose: Chooser | None = None  # no key can describe one, so its builds are not stored


@dataclass(frozen=True)
class Image:
    """A program that is ready to link."""

    code: Code | DeviceCode
    target: Target
    kernels: tuple[KernelSummary, ...]
    host_calls: tuple[HostCallSummary, ...]
    arena_bytes: int
    stamps: Stamps  # of the tuning results and the remembered faults that the build went by
    anatomy: Anatomy
    sizes: dict[
        Symbol, tuple[int, int | None]
    ]  # the argument that gives each, and its axis if it is an array
