"""What earlier traces of a function met, which decides how general the next one is."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import field
from typing import Any, TypeAlias

from assay.ir.graph import Array
from assay.records import dataclass
from assay.tracing.limits import VALUE_LIMIT

Key: TypeAlias = tuple[str, int]  # a value's label, and how many earlier values of the trace had that label


@dataclass(frozen=True)
class _Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    varying_axes: frozenset[int] = frozenset()
    varying_strides: bool = False


@dataclass
class History:
    _layouts: dict[tuple[Key, int], _Layout] = field(default_factory=dict)
    _first_ints: dict[Key, int | None] = field(default_factory=dict)  # None once it has changed
    _values: dict[Key, frozenset[Any]] = field(default_factory=dict)
    overfull: str | None = None  # the label of the first scalar or size that had one value too many

    def copy(self) -> History:
        return History(dict(self._layouts), dict(self._first_ints), dict(self._values), self.overfull)

    def of_ints(self) -> History:
        """With it, the next trace has static sizes, and may hold a scalar to yet another value."""
        return History(_first_ints=dict(self._first_ints))

    def note_array(self, key: Key, array: Array) -> tuple[frozenset[int], bool]:
        """The axes that have had more than one size, and whether one shape has had different strides."""
        strides = tuple(stride // max(array.itemsize, 1) for stride in array.strides)
        last = self._layouts.get((key, array.ndim)) or _Layout(array.shape, strides)
        changed = {axis for axis, size in enumerate(array.shape) if size != last.shape[axis]}
        moved = last.varying_strides or (not changed and strides != last.strides)
        layout = _Layout(array.shape, strides, last.varying_axes | changed, moved)
        self._layouts[key, array.ndim] = layout
        return layout.varying_axes, layout.varying_strides

    def note_int(self, key: Key, value: int) -> bool:
        """Whether this int has had another value."""
        if self._first_ints.setdefault(key, value) != value:
            self._first_ints[key] = None
        return self._first_ints[key] is None

    def note_value(self, key: Key, value: Hashable) -> frozenset[Any] | None:
        """Count a value that a variant is held to. If it is one too many, gives the earlier ones.

        From then on any new value is too many, or each would be compiled with all values of the others.
        A flag has only two.
        """
        known = self._values.get(key, frozenset())
        most = 1 if self.overfull and not isinstance(value, bool) else VALUE_LIMIT
        if value not in known and len(known) >= most:
            self.overfull = self.overfull or key[0]
            return known
        self._values[key] = known | {value}
        return None
