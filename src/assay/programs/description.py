"""What a build is given: the graph, and all that the settings and this machine add to it."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING

from assay import config
from assay.cache import about
from assay.check.build import Avoid
from assay.ir.graph import Graph
from assay.ir.signature import Signature
from assay.llvm.machine import LOCK, host
from assay.llvm.toolchain import Toolchain, toolchain
from assay.records import dataclass
from assay.runtime.shared import runtime
from assay.target import Target, choose_target

if TYPE_CHECKING:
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


def describe(
    graph: Graph, signature: Signature, check: str, tune: bool, threads: int, device: str = "cpu"
) -> Description:
    """Reads the settings as they are now."""
    target: Target
    if device == "cpu":
        target, threads, model = choose_target(host(), config.cpu_name()), runtime().pool.share(threads), ""
    else:
        with LOCK:
            from assay.devices import open_device

        gpu = open_device(device)
        target, threads, device, model = gpu.target, 1, gpu.name, gpu.model
    parts = graph, signature, target, threads, check != "off", toolchain()
    return Description(*parts, terms=_terms(tune, target), device=device, model=model)


def _terms(tune: bool, target: Target) -> Terms | None:
    denylist = config.denylist_path()
    if not tune and denylist is None:
        return None
    with LOCK:  # a fork waits for it, so no child finds the tuner half imported
        from assay.tuning.terms import present_terms

    return present_terms(tune, denylist, target)
