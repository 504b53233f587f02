"""An image, or any other object with arrays in it, cut loose from the graph that it was made of.

Unlike `pickling`, it needs no graph to be opened again, and its large arrays are shared `weights`.
"""

from __future__ import annotations

import ctypes
import io
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from assay.cache import Key, Store, sources
from assay.ir.graph import Array
from assay.kernels.prepared import aligned_zeros
from assay.programs import weights
from assay.programs.pickling import reduced
from assay.programs.weights import Weight

_SHARED_FROM = 16 << 10  # bytes; a smaller array is not worth a file


class _View(NamedTuple):
    piece: int
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]


class Parcel(NamedTuple):
    pickled: bytes
    views: tuple[_View, ...]  # its arrays
    pieces: tuple[Weight | bytes, ...]  # their memory
    held: Mapping[Weight, Array]

    @staticmethod
    def of(item: Any, functions: Sequence[Any] = ()) -> Parcel:
        """`functions`, and what wraps them, are left out. Raises one of `pickling.UNPICKLABLE`."""
        pickler = _Pickler(file := io.BytesIO(), functions)
        pickler.dump(item)
        views, memories = _cut(pickler.arrays)
        shared = weights.share([memory for memory in memories if memory.size >= _SHARED_FROM])
        names = (weight for weight, _ in shared)
        pieces = tuple(next(names) if x.size >= _SHARED_FROM else x.tobytes() for x in memories)
        return Parcel(file.getvalue(), views, pieces, dict(shared))

    @staticmethod
    def read(store: Store, key: Key) -> Parcel | None:
        if (entry := store.read(key)) is None:
            return None
        pickled, views, pieces = pickle.loads(entry.data)
        held = weights.load([piece for piece in pieces if isinstance(piece, Weight)], store)
        return None if held is None else Parcel(pickled, views, pieces, held)

    def write(self, store: Store, key: Key) -> bool:
        if not (store.is_usable() and sources.unchanged() and weights.save(self.held, store, key.name)):
            return False
        return store.write_from(key, pickle.dumps(self[:3], pickle.HIGHEST_PROTOCOL))

    def open(self, functions: Sequence[Any] = ()) -> Any:
        """A copy of the object. Nobody may write to its arrays."""
        memories = [self.held[x] if isinstance(x, Weight) else _aligned(x) for x in self.pieces]
        arrays = [np.ndarray(x.shape, x.dtype, memories[x.piece], x.offset, x.strides) for x in self.views]
        return _Unpickler(io.BytesIO(self.pickled), [*functions, *arrays]).load()


def _cut(arrays: Sequence[Array]) -> tuple[tuple[_View, ...], list[Array]]:
    """Arrays that overlap, such as the slices of one weight, get one piece of memory between them."""
    spans: list[list[int]] = []
    views = {}
    for (low, high), place in sorted((byte_bounds(x), place) for place, x in enumerate(arrays)):
        if not spans or low >= spans[-1][1]:
            spans.append([low, high])
        spans[-1][1], array = max(spans[-1][1], high), arrays[place]
        offset = array.ctypes.data - spans[-1][0]
        views[place] = _View(len(spans) - 1, offset, array.shape, array.dtype, array.strides)
    memories = [np.asarray((ctypes.c_uint8 * (b - a)).from_address(a)) for a, b in spans]
    return tuple(views[place] for place in range(len(arrays))), memories


def _aligned(data: bytes) -> Array:
    source = np.frombuffer(data, np.uint8)
    memory = aligned_zeros(source.shape, source)
    memory[...] = source
    return memory


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, functions: Sequence[Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[Array] = []
        self._first_array = len(functions)
        self._places = {id(function): place for place, function in enumerate(functions)}

    def reducer_override(self, item: Any) -> Any:
        if type(item) is np.ndarray and item.nbytes and item.dtype.kind not in "OT":
            self.arrays.append(item)
            return _left_out, (self._first_array + len(self.arrays) - 1,)
        if self._places and callable(item):
            for function in (item, getattr(item, "__wrapped__", item)):
                if id(function) in self._places:
                    return _left_out, (self._places[id(function)],)
        return reduced(item)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, left_out: Sequence[Any]) -> None:
        super().__init__(file)
        self._left_out = left_out

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _left_out.__name__):
            return self._left_out.__getitem__
        return super().find_class(module, name)


def _left_out(place: int) -> Any:
    raise pickle.UnpicklingError("only a parcel can open its pickle")
