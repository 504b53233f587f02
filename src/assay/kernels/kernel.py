"""A kernel is a few stages that run together, a tile of rows at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from assay.ir.size import Dim, Shape, Symbol, symbols
from assay.kernels.expr import (
    Apply,
    Buffer,
    Element,
    Expr,
    Index,
    Literal,
    Nested,
    Ranked,
    Reduction,
    Scattered,
    extent,
    moved,
    replace_leaves,
)
from assay.kernels.integer import IntegerProduct
from assay.kernels.stage import Stage
from assay.locks import cached_property
from assay.ops import Elementwise

# Past this many, places in one buffer share a pointer, or the registers would run out.
_MOST_POINTERS_INTO_BUFFER = 6


@dataclass(frozen=True, eq=False)
class Kernel:
    """The first `depth` axes of all stages have equal extents: they are the kernel's rows.

    No row reads or overwrites what another writes, so rows may run in any order, and the stages may take
    turns on a few rows while those are in cache. `local` buffers are not used outside of the kernel, so they
    need room only for those few rows. A stage that fills a local buffer may have a halo: a few more rows than
    the last stage, which it makes anew for each tile.

    A scatter is the first stage of a kernel with no rows. Any others are reductions along its only axis.
    """

    stages: tuple[Stage, ...]
    depth: int
    local: frozenset[Buffer] = frozenset()

    @property
    def rows(self) -> Shape:
        return tuple(map(extent, self.stages[-1].axes[: self.depth]))

    @property
    def halos(self) -> Shape:
        return tuple(extent(stage.axes[0]) - self.rows[0] if self.depth else 0 for stage in self.stages)

    @cached_property
    def sizes(self) -> tuple[Symbol, ...]:
        """The size symbols that it needs a value for."""
        dims = [buffer.count for buffer in self.local]
        for stage in self.stages:
            leaves = (
                node for node in (stage.target, *stage.expressions) if isinstance(node, Element | Index)
            )
            dims += [*map(extent, stage.all_axes), *(leaf.offset for leaf in leaves)]
        return tuple(sorted({s for dim in dims for s in symbols(dim) if s.extent is None}, key=repr))

    @cached_property
    def text(self) -> str:
        """Equal for two kernels from `abstract` only if they do the same."""
        return _Printer(self).text()


def most_rows(stage: Stage) -> int:
    """How many of a stage's outer axes can be rows."""
    if isinstance(stage.value, Ranked | Scattered):
        return 0
    reducing = False
    for position, axis in enumerate(stage.axes):
        if axis == stage.scanned or (reducing and axis not in stage.reduced):
            return position
        reducing = axis in stage.reduced
    return len(stage.axes)


def abstract(kernel: Kernel, loose: Mapping[Symbol, Dim]) -> tuple[Kernel, dict[Buffer, Element]]:
    """The kernel over buffers of its own, and where each of those starts in the program's buffers.

    Kernels that differ only in where they work, as in an unrolled Python loop, then compile once.
    `loose` gives some axes a new extent.
    """
    accesses = [access for stage in kernel.stages for access in (*stage.reads, stage.target)]
    starts = {access: access.start for access in accesses}
    places = Counter(buffer for buffer, _ in {(access.buffer, start) for access, start in starts.items()})
    first: dict[Buffer, Dim] = dict.fromkeys(kernel.local, 0)
    parameters: dict[tuple[Buffer, Dim], Buffer] = {}
    renamed: dict[Symbol, Symbol] = {}

    def leaf(node: Element | Index) -> Expr:
        if isinstance(node, Element):
            buffer, start = node.buffer, starts[node]
            if buffer in kernel.local or places[buffer] > _MOST_POINTERS_INTO_BUFFER:
                start = first.setdefault(buffer, start)
            if (buffer, start) not in parameters:
                parameters[buffer, start] = replace(
                    buffer, data=None, frozen=buffer.frozen and isinstance(start, int)
                )
            node = Element(parameters[buffer, start], node.offset - start)
        return moved(node, {axis: renamed[axis].dim for axis in node.axes})

    stages = []
    for stage in kernel.stages:
        for axis in stage.all_axes:
            renamed.setdefault(axis, Symbol(f"_a{len(renamed)}", loose.get(axis, axis.extent)))
        value, target = replace_leaves(stage.value, leaf, renamed), leaf(stage.target)
        assert isinstance(target, Element)
        axes, reduced = (tuple(renamed[axis] for axis in group) for group in (stage.axes, stage.reduced))
        scanned = stage.scanned and renamed[stage.scanned]
        stages.append(
            replace(stage, axes=axes, target=target, value=value, reduced=frozenset(reduced), scanned=scanned)
        )
    local = frozenset(parameters[buffer, 0] for buffer in kernel.local)
    outside = {new: Element(*old) for old, new in parameters.items() if new not in local}
    return Kernel(tuple(stages), kernel.depth, local), outside


class _Printer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.buffers: dict[Buffer, str] = {}
        self.names: dict[Expr, str] = {}

    def text(self) -> str:
        lines = [f"rows {list(self.kernel.rows)}"]
        for stage in self.kernel.stages:
            lines.append(f"for {self.loops(stage.axes)}:")
            for node in stage.expressions:
                self.names[node] = f"t{len(self.names)}"
                lines.append(f"    {self.names[node]}: {node.dtype} = {self.expression(node)}")
            value = self.names[stage.value]
            if stage.combine:
                along = [axis for axis in stage.axes if axis in stage.reduced or axis == stage.scanned]
                value = f"{'running ' if stage.scanned else ''}{stage.combine} of {value} along {along}"
            lines.append(f"    {self.expression(stage.target)} = {value}")
        return "\n".join(lines)

    def loops(self, axes: tuple[Symbol, ...]) -> str:
        return ", ".join(f"{axis} < {axis.extent}" for axis in axes) or "once"

    def expression(self, node: Expr) -> str:
        operands = ", ".join(self.names[arg] for arg in node.args)
        if isinstance(node, Element):
            number = len(self.buffers)
            name = f"{'constant' if node.buffer.frozen else 'b'}{number}"
            name = f"local{number}<{node.buffer.count}>" if node.buffer in self.kernel.local else name
            return f"{self.buffers.setdefault(node.buffer, name)}[{node.offset}]"
        if isinstance(node, Apply):
            return f"{node.op.function if isinstance(node.op, Elementwise) else node.op.name}({operands})"
        if isinstance(node, Reduction):
            kind = "contraction" if node.contraction else node.kind
            kind += f" in runs of {node.narrow_terms}" if isinstance(node, IntegerProduct) else ""
            return f"{kind} of {operands} for {self.loops(node.over)}"
        if isinstance(node, Nested):
            return f"{type(node).__name__.lower()} {node.kind}({operands}) along {self.loops(node.over)}"
        if isinstance(node, Literal):
            return f"{node.value.item()} (0x{node.value.tobytes().hex()})"
        assert isinstance(node, Index)
        return f"index {node.offset}"
