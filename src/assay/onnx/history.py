"""What earlier traces of a graph met, which decides how general the next one is."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from assay.ir.graph import Array

VALUE_LIMIT = 16  # values of one operand that each get code of their own


class History:
    def __init__(self, dynamic_axes: Mapping[Hashable, Mapping[int, str | None]] | None = None) -> None:
        self.declared = dynamic_axes or {}  # of each input, the dynamic axes with their names
        self._shapes: dict[tuple[Hashable, int], tuple[tuple[int, ...], set[int]]] = {}
        self._contents: dict[Hashable, bytes | None] = {}  # None once they have changed
        self._values: dict[Hashable, set[bytes]] = {}
        self._has_varied = False

    def note_shape(self, key: Hashable, shape: tuple[int, ...]) -> None:
        first, varied = self._shapes.setdefault((key, len(shape)), (shape, set()))
        varied.update(axis for axis, size in enumerate(shape) if size != first[axis])
        self._has_varied |= bool(varied)

    def symbolic_axes(self, key: Hashable, shape: tuple[int, ...]) -> set[int]:
        """Those that have changed and, once any has, all that the model declares dynamic.

        Sizes 0 and 1 stay constants: they broadcast differently, and one row needs another kernel than many.
        """
        self.note_shape(key, shape)
        declared = self.declared.get(key, ()) if self._has_varied else ()
        return {axis for axis in (*self._shapes[key, len(shape)][1], *declared) if shape[axis] > 1}

    def has_changed(self, key: Hashable, array: Array) -> bool:
        """Whether this small array has had other contents."""
        if self._contents.setdefault(key, array.tobytes()) != array.tobytes():
            self._contents[key] = None
        return self._contents[key] is None

    def admits(self, key: Hashable, array: Array, limit: int = VALUE_LIMIT) -> bool:
        """Counts a value that code is to be held to. False if it is one too many."""
        known = self._values.setdefault(key, set())
        if len(known) < limit:
            known.add(array.tobytes())
        return array.tobytes() in known
