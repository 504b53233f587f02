"""One kernel to be tuned, and the text by which its results are found again."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from assay.devices import open_device
from assay.ir.size import Dim, Symbol, estimate, substitute, symbols, terms
from assay.kernels.distinct import Distinct
from assay.kernels.expr import Apply, Buffer, Element, Expr, Index, Nested, extent
from assay.kernels.stage import Stage, stride
from assay.llvm.machine import host
from assay.locks import cached_property
from assay.loops.phase import Machine
from assay.ops import Elementwise


@dataclass(frozen=True, eq=False)
class Problem:
    op: str
    title: str  # the op with its shapes
    distinct: Distinct
    machine: Machine
    device: str | None = None  # the name of a GPU

    @property
    def processor(self) -> str:
        """The model of what runs it."""
        return open_device(self.device).model if self.device else host().cpu

    @cached_property
    def text(self) -> str:
        """Loops, strides, dtypes and ops, free of the names and the loosening that a release may change."""
        buffers: dict[Buffer, int] = {}
        return " | ".join(self._stage(stage, buffers) for stage in self.distinct.kernel.stages)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:32]

    @property
    def work(self) -> int:
        return sum(stage.work(self.machine.hints) for stage in self.distinct.kernel.stages)

    def _stage(self, stage: Stage, buffers: dict[Buffer, int]) -> str:
        hints = self.machine.hints

        def steps(offset: Dim) -> str:
            return ",".join(str(stride(offset, axis, hints)) for axis in stage.all_axes)

        def first(node: Index) -> str:
            return f"{terms(node.offset).get((), 0):+}"  # such as a convolution's padding

        def word(node: Expr) -> str | None:
            if isinstance(node, Element):
                name = (
                    f"{'const' if node.buffer.frozen else 'x'}{buffers.setdefault(node.buffer, len(buffers))}"
                )
                return f"{name}:{node.dtype}[{steps(node.offset)}]"
            if isinstance(node, Index):
                return f"index[{steps(node.offset)}]{first(node)}"
            if isinstance(node, Apply):
                return (
                    node.op.function if isinstance(node.op, Elementwise) else f"{node.op.name}:{node.dtype}"
                )
            return f"{node.kind}/{len(node.over)}" if isinstance(node, Nested) else None

        loops = ",".join(
            _length(extent(axis), self.distinct.fixed, hints)
            + "r" * (axis in stage.reduced or axis == stage.scanned)
            for axis in stage.all_axes
        )
        words = filter(None, (*map(word, stage.expressions), stage.combine))
        return f"({loops}) {' '.join(words)} > {word(stage.target)}"


def _length(dim: Dim, fixed: Mapping[Symbol, int], hints: Mapping[Symbol, int]) -> str:
    """A size that is only typical starts with ~."""
    return "~" * bool(symbols(substitute(dim, fixed))) + str(estimate(dim, hints))
