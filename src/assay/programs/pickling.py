"""An image as bytes, which any graph with the same outline can turn into an image again."""

from __future__ import annotations

import bisect
import ctypes
import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from assay.errors import Location
from assay.ir.graph import Array, Node, Op, Value
from assay.ir.size import Size
from assay.programs.image import Image

_ALIGNMENT = 64  # a copy keeps its place within a cache line
# What a pickler raises for something that means nothing to another process.
UNPICKLABLE = (pickle.PicklingError, AttributeError, TypeError, KeyError, RecursionError)


def dumps(image: Image, outside: Sequence[Any]) -> list[Any]:
    """In pieces: the length of a pickle, the pickle, and the memory of arrays that are not the graph's."""
    file = io.BytesIO()
    pickler = _Pickler(file, outside)
    pickler.dump(image)
    return [file.tell().to_bytes(8, "little"), file.getbuffer(), *pickler.memories]


def loads(data: memoryview, outside: Sequence[Any]) -> Image:
    end = 8 + int.from_bytes(data[:8], "little")
    image: Image = _Unpickler(io.BytesIO(data[8:end]), outside, data[end:]).load()
    return image


def reduced(item: Any) -> Any:
    """For a pickler's `reducer_override`."""
    if isinstance(item, Size):
        return Size, (item.terms,)  # its hash differs between processes
    if isinstance(item, Value):
        return Value, (item.type,)  # without its node, which leads to the whole graph
    if isinstance(item, Node):
        return _node, (item.op, item.inputs, item.outputs, item.location)
    return NotImplemented


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, outside: Sequence[Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.memories: list[Any] = []
        self._memory_bytes = 0
        self._arrays: list[Array] = []  # they own the `memories`
        self._positions: dict[Any, int] = {}
        # Only in an array without gaps does the key cover every byte.
        self._dense: list[tuple[int, int, int]] = []
        for position, item in enumerate(outside):
            if not isinstance(item, np.ndarray):
                self._positions.setdefault(item if isinstance(item, Location) else id(item), position)
            elif item.flags.forc and item.size:
                self._dense.append((*byte_bounds(item), position))
        self._dense.sort()

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Location):
            return _outside, (self._positions[item],)
        if id(item) in self._positions:
            return _outside, (self._positions[id(item)],)
        if isinstance(item, np.ndarray):
            return self._array(item)
        return reduced(item)

    def _array(self, array: Array) -> Any:
        low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        layout = array.shape, array.dtype, array.strides
        if nearest := bisect.bisect(self._dense, (low + 1,)):
            start, stop, position = self._dense[nearest - 1]
            if high <= stop:
                return _view, (position, array.ctypes.data - start, *layout)
        self._arrays.append(array)
        self.memories.append((ctypes.c_char * (high - low)).from_address(low))
        start, self._memory_bytes = self._memory_bytes, self._memory_bytes + high - low
        return _copy, (start, high - low, low % _ALIGNMENT, array.ctypes.data - low, *layout)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, outside: Sequence[Any], memory: memoryview) -> None:
        super().__init__(file)
        self._given = {_outside.__name__: outside, _view.__name__: outside, _copy.__name__: memory}

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module == __name__ and name in self._given:
            given = self._given[name]
            return lambda *stored: found(given, *stored)
        return found


# A pickle calls these. `_Unpickler` supplies the first argument of all but `_node`.


def _outside(outside: Sequence[Any], position: int) -> Any:
    return outside[position]


def _view(outside: Sequence[Any], position: int, offset: int, shape: Any, dtype: Any, strides: Any) -> Array:
    return np.ndarray(shape, dtype, outside[position].ravel("K").view(np.uint8), offset, strides)


def _copy(
    memory: memoryview, start: int, size: int, skew: int, offset: int, shape: Any, dtype: Any, strides: Any
) -> Array:
    room = np.empty(size + _ALIGNMENT, np.uint8)
    first = (skew - room.ctypes.data) % _ALIGNMENT
    room[first : first + size] = memory[start : start + size]
    return np.ndarray(shape, dtype, room, first + offset, strides)


def _node(op: Op, inputs: tuple[Value, ...], outputs: tuple[Value, ...], location: Location | None) -> Node:
    node = Node(op, inputs, location)
    node.outputs = outputs
    for value in outputs:
        value.node = node
    return node
