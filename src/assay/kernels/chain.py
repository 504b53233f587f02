"""A chain is a kernel of convolutions, each of which alone reads the result of the one before."""

from __future__ import annotations

from typing import NamedTuple

from assay.ir.size import Symbol
from assay.kernels.convolution import Direction, Geometry, geometry
from assay.kernels.kernel import Kernel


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
