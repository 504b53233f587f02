"""One rank's share of a step, compiled."""

from __future__ import annotations

import hashlib
import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from assay import config
from assay.compile import compile_graph
from assay.errors import error
from assay.ir.signature import Signature
from assay.ops import Constant
from assay.parallel.exchanges import with_exchanges
from assay.parallel.step import Step
from assay.parallel.world import Ranks, Task, world
from assay.programs.outline import Outline
from assay.transforms.shard import Assignment, partition

CALLS_BETWEEN_LEVELLINGS = 64


class RankProgram:
    """Making one and calling it are collective. `signature` is that of the whole graph, with no sizes.

    A call takes what the whole graph's would, but of each array this rank's part, C-ordered and laid out as
    `inputs` says. Parts that the signature writes over are updated in place. It returns the other outputs,
    laid out as `outputs` says.
    """

    def __init__(
        self,
        step: Step,
        signature: Signature,
        assignment: Assignment,
        name: str = "main",
        *,
        check: str | None = None,
        strict: bool = False,
        tune: bool = False,
    ) -> None:
        ranks, pairs = world(), zip(signature.results, assignment.outputs, strict=True)
        self.mesh, self.inputs = assignment.mesh, assignment.inputs
        self.outputs = tuple(own if x.into is None else self.inputs[x.into] for x, own in pairs)
        signature = Signature(
            tuple(replace(parameter, strides=None) for parameter in signature.parameters),
            tuple(replace(result, order=None) for result in signature.results),
        )
        assignment = assignment._replace(outputs=self.outputs)
        splits = f"the plan {_digest(repr((*assignment[:4], [*(assignment.kept or {}).values()])))}"
        preparing = Task(f"compiles {name}", [*outline_of(step), splits])
        with ranks.together(preparing):
            graph = partition(step.graph, assignment, ranks.rank)
            if isinstance(ranks, Ranks):
                graph = with_exchanges(graph, self.mesh, ranks)
            # No collective runs here, so it doesn't matter which ranks find their program in the cache.
            mode = config.check_mode(check)
            self.compiled = compile_graph(graph, signature, name, check=mode, strict=strict, tune=tune)
        self._name, self._call, self._together = name, self.compiled.call, ranks.together
        self._task = Task(f"calls {name}", [f"the program {preparing.code:x}"])
        self._calls, self._state = itertools.count(), {*step.renewed.values()}
        self._into = [result.into for result in signature.results]
        if checked := self.compiled.checked:
            checked.settled = lambda native: setattr(self, "_call", native)

    def __call__(self, *parts: Any) -> tuple[Any, ...]:
        with self._together(self._task):
            results: tuple[Any, ...] = self._call(*parts)
            if results is NotImplemented:
                problem = (
                    "their types or shapes are not those planned for, or an updated one overlaps another"
                )
                raise error(TypeError, f"{self._name} can't take these arguments: {problem}")
            if next(self._calls) % CALLS_BETWEEN_LEVELLINGS == 0:
                results = self._level(parts, results)
        return results

    def _level(self, parts: tuple[Any, ...], results: tuple[Any, ...]) -> tuple[Any, ...]:
        """Makes the copies of replicated state equal.

        Ranks may round differently, as their shards or CPUs differ. Nothing in a step pulls the copies back
        together, and training magnifies a difference until the ranks hold different models.
        """
        ranks, returned, levelled = world(), iter(results), []
        if not isinstance(ranks, Ranks):
            return results
        for number, (into, layout) in enumerate(zip(self._into, self.outputs, strict=True)):
            x = next(returned) if into is None else parts[into]
            if number in self._state:
                array = np.array(x) if into is None and not np.ndim(x) else x
                for dimension, place in enumerate(layout):
                    if place is None:
                        ranks.broadcast(array, among=ranks.group(self.mesh, dimension))
                x = array if isinstance(x, np.ndarray) else type(x)(array[()])
            if into is None:
                levelled.append(x)
        return tuple(levelled)


def outline_of(step: Step) -> list[str]:
    """Lines that tell one program from another, in words that suit a message."""
    graph = step.graph
    lines = [f"{step.name(number)} of type {x.type}" for number, x in enumerate(graph.inputs)]
    for node in graph.nodes:
        is_number = isinstance(node.op, Constant) and not node.op.value.shape
        what = f"the number {node.op.reference()}" if is_number else node.op.label
        lines.append(f"{what}, of type {', '.join(repr(x.type) for x in node.outputs)}")
    return [*lines, f"a graph whose constants and attributes have the digest {_digest(Outline(graph).text)}"]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
