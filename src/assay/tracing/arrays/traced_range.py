"""The stand-in for a range with traced bounds. As an index it stays symbolic; a loop over it pins them."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from assay.tracing.arrays.state import Traced


class TracedRange(Traced):
    __slots__ = ("start", "step", "stop")

    def __init__(self, start: Any, stop: Any, step: int) -> None:
        self.start, self.stop, self.step = start, stop, step

    def pin(self) -> range:
        return range(operator.index(self.start), operator.index(self.stop), self.step)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return range

    def __getattr__(self, name: str) -> Any:
        if name not in ("count", "index"):
            raise AttributeError(f"'range' object has no attribute {name!r}")
        return getattr(self.pin(), name)

    def __iter__(self) -> Iterator[int]:
        return iter(self.pin())

    def __reversed__(self) -> Iterator[int]:
        return reversed(self.pin())

    def __len__(self) -> int:
        return len(self.pin())

    def __getitem__(self, key: Any) -> Any:
        return self.pin()[key]

    def __contains__(self, item: Any) -> bool:
        return item in self.pin()

    def __eq__(self, other: object) -> bool:
        return self.pin() == other

    def __hash__(self) -> int:
        return hash(self.pin())

    def __repr__(self) -> str:
        return repr(self.pin())
