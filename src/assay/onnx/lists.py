"""The ops on sequences and optionals that touch no tensor's data, and so serve traced and real ones alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

LONGEST_TRACED = 256  # tensors in a sequence


def _place(position: Any, count: int, last: int) -> int:
    place = int(np.ravel(position).item())
    if not -count <= place <= last:
        raise IndexError(f"position {place} is out of range for a sequence of {count}")
    return place + count if place < 0 else place


def length(sequence: list[Any]) -> Any:
    return np.array(len(sequence), np.int64)


def at(sequence: list[Any], position: Any) -> Any:
    return sequence[_place(position, len(sequence), len(sequence) - 1)]


def insert(sequence: list[Any], x: Any, position: Any = None) -> list[Any]:
    place = len(sequence) if position is None else _place(position, len(sequence), len(sequence))
    return [*sequence[:place], x, *sequence[place:]]


def erase(sequence: list[Any], position: Any = None) -> list[Any]:
    place = _place(-1 if position is None else position, len(sequence), len(sequence) - 1)
    return sequence[:place] + sequence[place + 1 :]


def element(optional: Any) -> Any:
    if optional is None:
        raise ValueError("the optional is empty")
    return optional


def mapped(operands: Sequence[Any]) -> list[list[Any]]:
    """The arguments for each turn of a `SequenceMap`."""
    lengths = [len(x) for x in operands if type(x) is list]
    if len(set(lengths)) != 1:
        raise ValueError(f"its sequences must have one length, not {lengths}")
    return [[x[turn] if type(x) is list else x for x in operands] for turn in range(lengths[0])]
