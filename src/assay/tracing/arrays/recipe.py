"""A finished trace: its graph, and the Python that goes round the compiled call."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from assay.ir.graph import Graph
from assay.ir.signature import Signature
from assay.records import dataclass


@dataclass(frozen=True)
class Recipe:
    graph: Graph
    signature: Signature
    namespace: Mapping[str, Any]  # globals that the source needs; these and its locals begin with "_t_"
    pinned: frozenset[int]  # the scalar inputs that are held to one value
    written: frozenset[int]  # the array inputs that a call updates
    # The rest is source, in which input 0 is called `_t_in0`.
    prelude: tuple[tuple[str, str | None], ...]  # each expression, and its variable or None for a guard
    arguments: tuple[str, ...]
    rebuilding: tuple[str, ...]  # statements that follow the call, whose results are in `_t_out`
    leaves: tuple[str, ...]

    def source(
        self, inputs: Sequence[str], call: str, miss: str, before_call: Sequence[str] = ()
    ) -> tuple[list[str], list[str]]:
        """Lines for the body of a function, and then an expression for each result leaf.

        `inputs` are variable names, one for each input of the trace; `call` names `Compiled.call`; `miss`
        is a one-line statement that leaves, such as "return MISS". It is reached, before anything has had
        an effect, if the inputs don't fit. Indent all lines alike. Evaluate each expression at most once.
        The lines `before_call` may use the prelude's variables.
        """
        lines = [
            f"{variable} = {expression.strip()}" if variable else f"if not ({expression}): {miss}"
            for expression, variable in self.prelude
        ]
        # Before the call has checked the inputs' types, anything can go wrong with them. If the user's own
        # arithmetic raises, the trace that follows the miss raises it again.
        if lines:
            lines = ["try:", *(f"    {line}" for line in lines), f"except _t_Exception: {miss}"]
        lines += [*before_call, f"_t_out = {call}({', '.join(self.arguments)})"]
        lines += [f"if _t_out is _t_NotImplemented: {miss}", *self.rebuilding]

        def renamed(texts: Sequence[str]) -> list[str]:
            return [re.sub(r"\b_t_in(\d+)", lambda found: inputs[int(found[1])], text) for text in texts]

        return renamed(lines), renamed(self.leaves)


def generated(parameters: str, body: Sequence[str], namespace: Mapping[str, Any], title: str) -> Any:
    """A function made of these lines, with a copy of the namespace for its globals."""
    scope = dict(namespace)
    exec(compile("\n    ".join([f"def run({parameters}):", *body]), f"<{title}>", "exec"), scope)
    return scope.pop("run")  # in its own globals, it would keep a program alive until the collector ran
