"""The driver: a graph in, a checked callable out.

    describe -> the stored image, or else make_image -> link_image -> CheckedProgram

A warm start only reads and links, so the compiler and the checks are imported when they are first needed.
That is done under `LOCK`: a fork waits for it, so no child finds a module half imported.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from assay.check.build import Avoid
from assay.counters import count
from assay.ir.graph import Graph
from assay.ir.regions import all_nodes
from assay.ir.signature import Signature
from assay.llvm.machine import LOCK
from assay.ops import NativeCall
from assay.programs.description import Description, describe
from assay.programs.image import Image, Linked, link_image
from assay.programs.stored import StoredProgram

if TYPE_CHECKING:
    from assay.check.faults import Fault, Setback
    from assay.check.program import CheckedProgram
    from assay.generate import Chooser


class Compiled:
    """A program and, unless its code has passed in an earlier run or checks are off, its program check."""

    def __init__(
        self, build: Linked, checked: CheckedProgram | None = None, verdict: str | None = None
    ) -> None:
        self.call: Callable[..., Any] = checked or build.call  # takes and gives what `Linked.call` does
        self.checked, self._first = checked, build
        self.earlier_verdict = verdict  # of a check that the code passed before it was linked

    @staticmethod
    def from_cache(build: Linked, verdict: str | None) -> Compiled:
        return Compiled(build, verdict=verdict and f"{verdict} (from the cache)")

    @property
    def build(self) -> Linked:
        """The one in use: a failed program check makes another."""
        return cast(Linked, self.checked.build) if self.checked else self._first

    @property
    def verdict(self) -> str | None:
        """That of the program check. None if checks are off."""
        return self.checked.verdict if self.checked else self.earlier_verdict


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
    always, signature = check == "always", signature or Signature.plain(graph)
    if check != "off":
        graph = _with_custom_ops_checked(graph, strict, always)
    description = replace(describe(graph, signature, check, tune, threads, device), choose=choose)
    stored = StoredProgram.find(description, name) if cache else None
    builder = _Builder(description, stored, name, strict)

    if check == "off":
        compiled = Compiled(builder.build(graph, Avoid()))
    elif stored and not always and (passed := stored.passed()):
        image, verdict = passed
        compiled = Compiled.from_cache(link_image(graph, image, cached=True), verdict)
    else:
        checked = _program_check(description.device)(
            graph,
            signature,
            builder.build,
            name=name,
            strict=strict,
            always=always,
            device=description.device,
        )
        if stored:
            checked.judged = stored.note_verdict
        compiled = Compiled(cast(Linked, checked.build), checked)
    count("cache_hits" if compiled.build.cached else "compiles")
    return compiled


class _Builder:
    """Makes the first build and, for the program check, those that do without a part of the compiler."""

    def __init__(
        self, description: Description, stored: StoredProgram | None, name: str, strict: bool
    ) -> None:
        self._description, self._stored, self._name, self._strict = description, stored, name, strict
        self._told: set[str] = set()  # a later build may meet a fault again

    def build(self, graph: Graph, avoid: Avoid) -> Linked:
        """`graph` is the described one, or a copy of it whose host calls the check can hear."""
        asked, is_usual = replace(self._description, graph=graph, avoid=avoid), avoid == Avoid()
        if self._stored and is_usual:  # a build that works round a fault is never stored
            image, faults, cached = self._stored.image(graph, partial(self._make, asked))
        else:
            (image, faults), cached = self._make(asked), False
        if faults:
            from assay.check.faults import announce  # the build that found them has imported it

            announce([fault for fault in faults if fault.subject not in self._told], self._name, self._strict)
            self._told.update(fault.subject for fault in faults)
        return link_image(graph, image, cached, is_sound=is_usual and not faults, description=asked)

    def _make(self, description: Description) -> tuple[Image, list[Fault | Setback]]:
        with LOCK:
            from assay.dump import Dump
            from assay.programs.making import make_image

        return make_image(description, Dump(self._name))


def _with_custom_ops_checked(graph: Graph, strict: bool, always: bool) -> Graph:
    ops = (node.op for node in all_nodes(graph.nodes))
    if not any(isinstance(op, NativeCall) and op.function.reference for op in ops):
        return graph
    with LOCK:
        from assay.check.native import with_gates

    return with_gates(graph, strict, always)


def _program_check(device: str) -> type[CheckedProgram]:
    with LOCK:
        if device == "cpu":
            from assay.check.program import CheckedProgram

            return CheckedProgram
        from assay.check.program.on_device import CheckedOnDevice

        return CheckedOnDevice
