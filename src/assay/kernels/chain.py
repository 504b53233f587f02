"""A chain is a kernel of convolutions, each of which alone reads the result of the one before."""

from __future__ import annotations

from typing import NamedTuple

from assay.ir.size import Dim, Symbol
from assay.kernels.convolution import Direction, Geometry, geometry
from assay.kernels.expr import SHORT, extent
from assay.kernels.kernel import Kernel

_LONGEST_FIXED = 2, 2 * SHORT, 128  # images, rows and columns


class Link(NamedTuple):
    """Its stage has the axes (image, row, column, channel), or the last three if there is one image."""

    parts: Geometry
    image: Symbol | None
    row: Symbol
    column: Symbol

    def direction(self, axis: Symbol | None) -> Direction | None:
        """None if each step along that axis reads only the same step of the input."""
        return next((way for way in self.parts.directions if axis and way.position == axis), None)


def links_of(kernel: Kernel) -> list[Link]:
    """Empty unless the kernel is a chain."""
    links = []
    for stage in kernel.stages if len(kernel.stages) > 1 else ():
        if (parts := geometry(stage)) is None:
            return []
        *images, row, column, _ = stage.axes
        links.append(Link(parts, images[0] if images else None, row, column))
    return links


def loosen_chain(links: list[Link]) -> tuple[dict[Symbol, Dim], dict[Symbol, int]]:
    """As `loosen`. Each input shrinks with the last result, so that its far border stays in reach."""
    loose: dict[Symbol, Dim] = {}
    fixed: dict[Symbol, int] = {}
    for axes, longest in zip(zip(*(link[1:] for link in links), strict=True), _LONGEST_FIXED, strict=True):
        if axes[-1] is None or not isinstance(size := extent(axes[-1]), int) or size <= longest:
            continue
        symbol = Symbol(f"_n{len(fixed)}_{size}")
        fixed[symbol], change = size, symbol.dim - size
        for link, axis in zip(reversed(links), reversed(axes), strict=True):
            loose[axis] = extent(axis) + change
            if way := link.direction(axis):
                change = change * way.stride
                loose[way.source] = extent(way.source) + change
    return loose, fixed
