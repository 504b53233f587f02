"""A finished trace: its graph, and the Python that goes round the compiled call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from assay.ir.graph import Graph
from assay.ir.signature import Signature


@dataclass(frozen=True)
class Recipe:
    graph: Graph
    signature: Signature
    namespace: Mapping[str, Any]  # globals that the source needs; these and its locals begin with "_t_"
    guarded: frozenset[int]  # the scalar inputs on which a guard depends, by its value or by a comparison
    pinned: frozenset[int]  # those of them that are held to one value
    written: frozenset[int]  # the array inputs that a call updates

    def source(self, inputs: Sequence[str], call: str, miss: str) -> tuple[list[str], list[str]]:
        """Lines for the body of a function, and then an expression for each result leaf.

        `inputs` are variable names, one for each input of the trace; `call` names `Compiled.call`; `miss`
        is a one-line statement that leaves, such as "return MISS". It is reached, before anything has had
        an effect, if the inputs don't fit. Indent all lines alike. Evaluate each expression at most once.
        """
        raise NotImplementedError

    def function(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """The source as a function from the inputs to a tuple of leaves, or to NotImplemented on a miss."""
        raise NotImplementedError
