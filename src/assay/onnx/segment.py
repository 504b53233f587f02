"""A run of nodes as one compiled program, which lets go of its graph once it has passed its check."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from assay import config
from assay.cache.notes import still_stand
from assay.compile import Compiled, compile_graph
from assay.counters import count
from assay.errors import error, is_meant, warn
from assay.interpret import interpret
from assay.ir.graph import Graph
from assay.ir.regions import all_nodes
from assay.ir.signature import bind_sizes
from assay.onnx import room
from assay.onnx.settings import Settings
from assay.onnx.shelf import Shelf, new_mark
from assay.ops import HostCall
from assay.programs.image import link_image
from assay.programs.parcel import Parcel
from assay.programs.pickling import UNPICKLABLE
from assay.tracing.arrays import Recipe
from assay.tracing.arrays.recipe import generated


class Wrapper(NamedTuple):
    """The Python round a compiled call. It adds the results to `given`, or returns False."""

    body: list[str]
    namespace: Mapping[str, Any]

    def bind(self, call: Callable[..., Any]) -> Callable[[dict[str, Any]], bool]:
        return generated("given", self.body, {**self.namespace, "call": call}, "ONNX segment")


class Traced(NamedTuple):
    end: int  # the position of the first node that is left out
    recipe: Recipe
    wrapper: Wrapper


class _Reached(Exception):
    """A wrapper's guards have passed."""


class Shell(NamedTuple):
    """All of a segment but its program."""

    end: int
    live: frozenset[str] | None  # the names that are needed after it; None if it is the last
    wrapper: Wrapper
    inputs: tuple[tuple[str, tuple[int | None, ...]], ...]  # dtypes, and shapes with None where symbolic
    functions: tuple[Any, ...]  # of its host calls

    @staticmethod
    def of(traced: Traced, live: frozenset[str] | None) -> Shell:
        graph = traced.recipe.graph
        inputs = tuple(
            (x.dtype.numpy_name, tuple(n if isinstance(n, int) else None for n in x.shape))
            for x in graph.inputs
        )
        functions = tuple(n.op.function for n in all_nodes(graph.nodes) if isinstance(n.op, HostCall))
        return Shell(traced.end, live, traced.wrapper, inputs, functions)

    @property
    def generality(self) -> int:
        return sum(shape.count(None) for _, shape in self.inputs)

    def may_fit(self, given: Mapping[str, Any]) -> bool:
        """Tells most misfits without the program. That has the last word."""

        def probe(*arguments: Any) -> Any:
            for (dtype, shape), x in zip(self.inputs, arguments, strict=False):
                if type(x) is np.ndarray and not (
                    (x.dtype.name, x.ndim) == (dtype, len(shape))
                    and all(wanted in (None, size) for wanted, size in zip(shape, x.shape, strict=True))
                ):
                    return NotImplemented
            raise _Reached

        try:
            return self.wrapper.bind(probe)(dict(given))
        except _Reached:
            return True


class Segment:
    """`compiled` is None if the graph runs in the interpreter."""

    def __init__(self, shell: Shell, mark: str) -> None:
        self.end, self.live, self.mark, self.last_run = shell.end, shell.live, mark, 0
        self.compiled: Compiled | None = None
        self._shell = shell

    @staticmethod
    def stored(shell: Shell, mark: str, shelf: Shelf) -> Segment | None:
        """None if an entry is gone or damaged, or the build went by something that has changed."""
        if (parcel := shelf.parcel(mark)) is None:
            return None
        ends, image, verdict = parcel.open(shell.functions)
        if not still_stand(image.stamps):
            return None
        segment, build = Segment(shell, mark), link_image(ends, image, cached=True)
        segment._use(Compiled.from_cache(build, verdict))
        count("cache_hits")
        return segment

    @staticmethod
    def built(
        shell: Shell, recipe: Recipe, settings: Settings, shelf: Shelf, freed: Callable[[], None]
    ) -> Segment:
        """`freed` is called when it has let go of the graph."""
        segment, pickled = Segment(shell, new_mark()), None
        if shelf.key:
            with suppress(*UNPICKLABLE):  # now, before a run can change the functions' state
                pickled = pickle.dumps(shell, pickle.HIGHEST_PROTOCOL)
        # What the shelf can't take is at least found by its graph.
        compiled = None if config.disabled() else _compiled(recipe, settings, cache=pickled is None)
        if compiled is None:
            segment.run = shell.wrapper.bind(_interpreted(recipe))
            return segment
        segment._use(compiled)
        once = threading.Lock()  # several threads may each make a first call

        def judged(verdict: str | None) -> None:
            nonlocal pickled
            pickled = pickled if verdict else None

        def settled(call: object = None) -> None:
            if once.acquire(blocking=False):
                segment._settle(compiled, recipe.graph, shelf, pickled)
                freed()

        if compiled.checked is None:
            settled()
        else:
            compiled.checked.settled = settled
            if pickled:
                compiled.checked.judged = judged
        return segment

    def run_with(self, given: Mapping[str, Any], call: Callable[..., Any]) -> None:
        """Hands the program's arguments to `call` in its place."""
        self._shell.wrapper.bind(call)(dict(given))

    def _use(self, compiled: Compiled) -> None:
        self.compiled, self.run = compiled, self._shell.wrapper.bind(compiled.call)

    def _settle(self, compiled: Compiled, graph: Graph, shelf: Shelf, pickled: bytes | None) -> None:
        """Links the image anew, as a warm start would: with shared weights, and without the graph."""
        build, verdict = compiled.build, compiled.verdict
        try:
            parcel = Parcel.of((replace(graph, nodes=()), build.image, verdict), self._shell.functions)
        except UNPICKLABLE:
            return
        ends, image, _ = parcel.open(self._shell.functions)
        self._use(Compiled(link_image(ends, image, build.cached), verdict=verdict))
        if pickled and build.is_sound and shelf.put(self.mark, parcel):
            shelf.add(self.mark, pickled)


def _compiled(recipe: Recipe, settings: Settings, cache: bool) -> Compiled | None:
    try:
        compiled = compile_graph(
            recipe.graph,
            recipe.signature,
            settings.name,
            check=settings.check,
            strict=settings.strict,
            tune=settings.tune,
            threads=settings.threads,
            cache=cache,
            device=settings.device,
        )
    except Exception as fault:
        if settings.strict or is_meant(fault):
            raise
        problem = f"the compiler failed with {type(fault).__name__}: {fault}"
        warn(f"{settings.name} runs in NumPy, as {problem}. This is a fault in Assay: please report it")
        return None
    # Each node's results fit, but a lowering may need far more on the way, as for a huge padding.
    is_exact = settings.device == "cpu" and not recipe.signature.hints
    if is_exact and (needed := compiled.build.image.arena_bytes) > room.memory_bytes():
        problem = f"needs {needed:,} bytes for intermediates, and this machine has {room.memory_bytes():,}"
        raise error(MemoryError, f"{settings.name} {problem}; look for a huge window, padding or batch")
    return compiled


def _interpreted(recipe: Recipe) -> Callable[..., Any]:
    graph = recipe.graph

    def call(*arguments: Any) -> Any:
        if (sizes := bind_sizes(graph, recipe.signature, arguments)) is None:
            return NotImplemented
        count("fallbacks")
        return tuple(x.copy() for x in interpret(graph, arguments[: len(graph.inputs)], sizes))

    return call
