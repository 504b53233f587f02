"""Constants that are rearranged once, when the program is built, into the form that a schedule reads best."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Self, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from assay.ir.graph import Array
from assay.ir.size import Shape, Symbol, evaluate
from assay.kernels.expr import Buffer, Element
from assay.records import dataclass

_ALIGNMENT = 64  # no vector then straddles two cache lines


@dataclass(frozen=True)
class Prepared:
    """A dense copy of the frozen `source`, which has this `shape` and these `strides`.

    Other forms derive from this. Their fields are pickled, and equal forms of one constant are made once. The
    only symbols allowed are those of `Machine.fixed`, so that the check can try a smaller constant.
    """

    source: Buffer
    shape: Shape
    strides: Shape

    def at(self, sizes: Mapping[Symbol, int]) -> Self:
        shape, strides = (tuple(evaluate(dim, sizes) for dim in dims) for dims in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def made_from(self, place: Element) -> Buffer:
        """For a form without symbols, whose source starts at that place in a constant."""
        data, size = place.buffer.data, place.dtype.size
        assert data is not None
        strides = [size * cast(int, step) for step in (place.offset, *self.strides)]
        shape = 2, *cast(tuple[int, ...], self.shape)  # the first axis steps to the first element
        result = self.arranged(as_strided(data, shape, strides)[1])
        return Buffer(place.dtype, result.size, result)

    def arranged(self, array: Array) -> Array:
        result = aligned_zeros(array.shape, array)
        result[...] = array
        return result


@dataclass(frozen=True)
class Panels(Prepared):
    """Matrices in the order in which the register tile reads them.

    The source's shape ends in (*depth, columns), with `depth_axes` axes that together make the depth. The
    copy has the shape (..., panel, *depth, width), padded with zeros.
    """

    width: int
    depth_axes: int = 1

    def arranged(self, array: Array) -> Array:
        first, width = array.ndim - 1 - self.depth_axes, self.width
        count = math.ceil(array.shape[-1] / width)
        result = aligned_zeros((*array.shape[:first], count, *array.shape[first:-1], width), array)
        for number, panel in enumerate(np.moveaxis(result, first, 0)):
            part = array[..., number * width : (number + 1) * width]
            panel[..., : part.shape[-1]] = part
        return result


def aligned_zeros(shape: tuple[int, ...], like: Array) -> Array:
    room = np.zeros(math.prod(shape) + _ALIGNMENT // like.itemsize, like.dtype)
    return room[-room.ctypes.data % _ALIGNMENT // like.itemsize :][: math.prod(shape)].reshape(shape)
