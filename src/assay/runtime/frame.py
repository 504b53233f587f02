"""The words that one call of a program works with: its sizes, and where its buffers are."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from assay.ir.size import Dim, Size, as_symbol, terms
from assay.kernels.expr import Buffer, Element
from assay.kernels.steps import Launch, Program
from assay.passes.plan_memory import MemoryPlan

Operand = tuple[int, int, int]  # frame[first] + frame[second] + third

# Besides these, a word is named by a size or a buffer (for its address), or by ("owner", one of those).
ZERO, FRAME, SELF, HELD, ARENA = "zero", "frame", "self", "held", "arena"


class Frame:
    def __init__(self, program: Program, memory: MemoryPlan, threads: int) -> None:
        self.memory, self.threads = memory, threads
        self.slots: dict[Hashable, int] = {
            name: slot for slot, name in enumerate((ZERO, FRAME, SELF, HELD, ARENA))
        }
        self.callers = program.callers_buffers

    def slot(self, name: Hashable) -> int:
        return self.slots.setdefault(name, len(self.slots))

    def home(self, buffer: Buffer) -> Hashable:
        """The name of the word that holds the start of the memory that a buffer is in."""
        return ARENA if buffer in self.memory.offsets else buffer

    def size(self, dim: Dim) -> Operand:
        constant = terms(dim).get((), 0)
        return 0, self.slot(dim - constant) if isinstance(dim, Size) else 0, constant

    def address(self, element: Element) -> Operand:
        buffer = element.buffer
        _, slot, constant = self.size(self.memory.offsets.get(buffer, 0) + element.offset * buffer.dtype.size)
        if buffer.data is not None:
            return 0, slot, constant + buffer.data.ctypes.data
        return self.slot(self.home(buffer)), slot, constant

    def operands(self, items: Iterable[Element | Dim]) -> list[Operand]:
        return [self.address(item) if isinstance(item, Element) else self.size(item) for item in items]

    def launch(self, step: Launch) -> list[Operand]:
        """The count of tasks, the most workers, and then a task's arguments."""
        scratch = Element(step.scratch, 0) if step.scratch else 0
        return self.operands((step.tasks, self.threads, scratch, step.scratch_bytes, *step.operands))

    def derived_sizes(self) -> list[Size]:
        """The sizes that are computed from symbols."""
        return [name for name in self.slots if isinstance(name, Size) and as_symbol(name) is None]
