"""The driver: a graph in, a checked callable out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from assay import config
from assay.check.build import Avoid, Build, CandidateSummary, KernelSummary
from assay.counters import count
from assay.ir.graph import Graph, Node
from assay.ir.regions import all_nodes
from assay.ir.signature import Signature
from assay.llvm.machine import LOCK, host
from assay.llvm.toolchain import toolchain
from assay.ops import NativeCall
from assay.programs.description import Description, Image
from assay.programs.stored import StoredProgram
from assay.records import dataclass
from assay.runtime.load import Code, link
from assay.runtime.shared import runtime
from assay.target import Target, choose_target

if TYPE_CHECKING:
    from assay.check.faults import Fault, Setback
    from assay.check.program import CheckedProgram
    from assay.generate import Chooser
    from assay.tuning.terms import Terms


@dataclass(frozen=True, kw_only=True)
class Linked(Build):
    """Every build that the driver makes."""

    image: Image
    is_sound: bool  # it met no fault, and avoids nothing


@dataclass(frozen=True)
class Compiled:
    call: Callable[..., Any]  # as `Build.call`, but through `checked` if there is one
    build: Build  # the first; a failed program check makes another
    checked: CheckedProgram | None = None
    verdict: str | None = None  # of the program check that the cached code has already passed


def compile_graph(
    graph: Graph,
    signature: Signature | None = None,
    name: str = "main",
    *,
    check: str = "off",
    strict: bool = False,
    tune: bool = False,
    threads: int = 0,
    choose: Chooser | None = None,
    cache: bool = True,
    device: str = "cpu",
) -> Compiled:
    """`check` is "first", "always" or "off". `choose` picks among each kernel's candidate configs.

    The program uses at most `threads` of the pool's threads; with 0, all of them. Without `cache` it is
    neither looked up nor stored, for a caller that has a cheaper key than the graph. On a GPU, which `device`
    names, an array argument may also be a `DeviceArray`, and with one the results are too.
    """
    signature = signature or Signature.plain(graph)
    if check != "off" and any(op.function.reference for _, op in _native_calls(graph)):
        with LOCK:
            from assay.check.native import with_gates

        graph = with_gates(graph, strict, always=check == "always")
    description = replace(describe(graph, signature, check, tune, threads, device), choose=choose)
    stored = StoredProgram.find(description, name) if cache else None
    reuse = config.dump_dir() is None  # only a build can be dumped
    told: set[str] = set()  # the program check may build again, and so meet a fault again

    def make_build(graph: Graph, avoid: Avoid) -> Build:
        asked = replace(description, graph=graph, avoid=avoid)
        make = partial(_make_image, asked, name)
        # A build that works round a fault is never stored.
        if stored and avoid == description.avoid:
            image, faults, cached = stored.image(graph, make, reuse=reuse)
        else:
            (image, faults), cached = make(), False
        if faults:  # only a build finds any, and that has imported this
            from assay.check.faults import announce

            announce([fault for fault in faults if fault.subject not in told], name, strict)
        told.update(fault.subject for fault in faults)
        return _link(asked, image, cached, is_sound=not faults and avoid == description.avoid)

    if check == "off":
        build = make_build(graph, description.avoid)
        compiled = Compiled(build.call, build)
    elif check == "first" and reuse and stored and (passed := stored.passed()):
        build = _link(description, passed[0], cached=True)
        compiled = Compiled(build.call, build, verdict=f"{passed[1]} (from the cache)")
    else:
        # The checks load on first use. A fork waits for this lock, so no child finds them half imported.
        with LOCK:
            import assay.check.kernel
            import assay.check.selftest.trial  # noqa: F401
            from assay.check.program import CheckedProgram

            if device != "cpu":
                from assay.check.program.on_device import CheckedOnDevice

        kind, always = CheckedProgram if device == "cpu" else CheckedOnDevice, check == "always"
        checked = kind(
            graph, signature, make_build, name=name, strict=strict, always=always, device=description.device
        )
        if stored:
            checked.judged = stored.note_verdict
        compiled = Compiled(checked, checked.build, checked)
    count("cache_hits" if compiled.build.cached else "compiles")
    return compiled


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
    with LOCK:
        from assay.tuning.terms import present_terms

    return present_terms(tune, denylist, target)


def _make_image(description: Description, name: str) -> tuple[Image, list[Fault | Setback]]:
    with LOCK:
        from assay.dump import Dump
        from assay.programs.making import make_image

    return make_image(description, Dump(name))


def _run_passes(description: Description) -> Iterator[tuple[str, Graph]]:
    with LOCK:
        from assay.programs.making import run_passes

    return run_passes(description)


def _link(description: Description, image: Image, cached: bool, is_sound: bool = True) -> Linked:
    build = link_image(description.graph, image, cached)
    return replace(build, run_passes=partial(_run_passes, description), is_sound=is_sound)


def link_image(graph: Graph, image: Image, cached: bool) -> Linked:
    """Of the graph's nodes it needs only the custom ops, and it keeps none."""
    call = link(graph, image.code) if isinstance(image.code, Code) else image.code.link(graph)
    kernels = (*image.kernels, *(_native_summary(*call) for call in _native_calls(graph)))
    parts = call, image.target, tuple, kernels, image.host_calls, image.arena_bytes, cached
    return Linked(*parts, image=image, is_sound=True)


def _native_calls(graph: Graph) -> Iterator[tuple[Node, NativeCall]]:
    return ((node, node.op) for node in all_nodes(graph.nodes) if isinstance(node.op, NativeCall))


def _native_summary(node: Node, op: NativeCall) -> KernelSummary:
    only = CandidateSummary("custom op", "ok", f"from the library {op.digest[:12]}", scratch_bytes=0)
    locations = (node.location,) if node.location else ()
    return KernelSummary(op.title, (op.label,), locations, only.name, (only,), "unchecked", op.function.note)
