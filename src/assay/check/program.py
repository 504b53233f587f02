"""The program check: the user's own inputs through the unoptimised graph. To be written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from assay.check.build import Avoid, Build
from assay.ir.graph import Graph
from assay.ir.signature import Signature


class CheckedProgram:
    """Calls a build, and checks the first call that fits, or every call if `always`.

    `make_build(graph, avoid)` compiles. `settled(call)` is told what to call in place of this object, once
    no more checks are due.
    """

    def __init__(
        self,
        graph: Graph,
        signature: Signature,
        make_build: Callable[[Graph, Avoid], Build],
        *,
        name: str,
        strict: bool,
        always: bool,
    ) -> None:
        self.build = make_build(graph, Avoid())
        self.verdict = "not run yet"
        self.settled: Callable[[Callable[..., Any]], None] = lambda call: None

    def __call__(self, *args: Any) -> Any:
        self.settled(self.build.call)
        return self.build.call(*args)
