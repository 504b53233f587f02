"""What every schedule is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from assay.ir.size import Dim, Shape, Symbol, coefficient, product, symbols
from assay.kernels.expr import Buffer, Element, Hints, extent
from assay.kernels.kernel import Kernel
from assay.kernels.prepared import Prepared
from assay.loops.code import Function
from assay.target import GpuTarget, Target


@dataclass(frozen=True)
class Machine:
    """What a schedule is made for. The thread count steers how work is cut, but never the order of a sum."""

    target: Target
    threads: int
    hints: Hints
    vector_bytes: int | None = None  # less than the target has, if a config asks for that
    fixed: Mapping[Symbol, int] = field(default_factory=dict)  # sizes that differ only in the check

    @property
    def gpu(self) -> GpuTarget:
        """The target, for a GPU's schedules."""
        assert isinstance(self.target, GpuTarget)
        return self.target

    def knows(self, *dims: Dim) -> bool:
        """Whether these sizes have their real values when the program is built."""
        return all(symbols(dim) <= self.fixed.keys() for dim in dims)

    def may_be_empty(self, axes: Sequence[Symbol]) -> bool:
        count = product(map(extent, axes))
        return count == 0 or not self.knows(count)

    def constant_layout(self, element: Element, axes: Sequence[Symbol]) -> tuple[Shape, Shape] | None:
        """The shape and strides, if the element is of a constant that can be `Prepared`."""
        shape = tuple(map(extent, axes))
        strides = tuple(step for axis in axes if (step := coefficient(element.offset, axis)) is not None)
        is_known = len(strides) == len(axes) and self.knows(*shape, *strides)
        return (shape, strides) if element.buffer.frozen and element.start == 0 and is_known else None


class Config(Protocol):
    """One candidate for a kernel: a frozen dataclass, whose `str` is its name in reports."""

    @property
    def algorithm(self) -> str:
        """What a denylist calls all the configs of its kind."""


Argument: TypeAlias = Buffer | Symbol | Prepared


@dataclass(frozen=True)
class Phase:
    """One parallel launch. See `Launch` for the arguments that the function gets.

    `choices` are sizes that the launch works out from the kernel's, such as how many partial results to keep.
    The code must be right for any positive value of each, so the check can try them at a small size.
    """

    function: Function
    operands: tuple[Argument, ...]
    tasks: Dim
    scratch_bytes: Dim
    choices: Mapping[Symbol, Dim] = field(default_factory=dict)
    winograd: int = 0  # the side of its tiles, if it uses that rewrite, for which the check has another bound


# The phases run one after another. Buffers that are not the kernel's own pass results between them.
Schedule: TypeAlias = Callable[[Kernel, Machine, Any], list[Phase]]
