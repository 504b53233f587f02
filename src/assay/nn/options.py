"""The options that convolutions and pools share, and where they put the windows on each spatial axis."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from assay.ir.size import Dim, Shape, ceil_divide
from assay.nn.calls import Call, real_array
from assay.tracing.arrays import concrete
from assay.tracing.arrays.arguments import is_sequence

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | Sequence[int]] | str

_LARGEST = 2**31 - 1  # so that products of options and sizes fit an index


@dataclass(frozen=True)
class Windows:
    """On one axis, tap k of window p lies at `p * stride + k * dilation - before`."""

    length: Dim
    taps: int
    stride: int
    dilation: int
    before: Dim
    after: Dim
    count: Dim
    may_overhang: bool  # whether `ceil_mode` may take the last window beyond the padding

    @property
    def span(self) -> int:
        return span(self.taps, self.dilation)

    @property
    def is_inside(self) -> bool:
        """Whether it is sure that no tap lies outside the input."""
        spare = self.length - (self.count - 1) * self.stride - self.span
        ends_inside = spare >= 0 if isinstance(spare, int) else self.after == 0 and not self.may_overhang
        return self.before == 0 and ends_inside


def image_array(given: Any) -> Any:
    x = real_array(given, "x")
    if not 3 <= x.ndim <= 5:
        advice = "; x[None] adds a batch axis" if x.ndim == 2 else ""
        raise ValueError(
            f"x must have a batch axis, channels and 1 to 3 spatial axes, not {x.ndim} axes{advice}"
        )
    return x


def integer(given: Any, name: str, least: int) -> int:
    try:
        number = operator.index(given)
    except TypeError:
        raise TypeError(f"{name} must be made of ints, not of {given.__class__.__name__}") from None
    if not least <= number <= _LARGEST:
        raise ValueError(
            f"{name} must be at {f'least {least}' if number < least else f'most {_LARGEST}'}, not {number}"
        )
    return number


def per_axis(given: Any, name: str, rank: int, least: int = 1) -> tuple[int, ...]:
    return tuple(integer(item, name, least) for item in _items(given, name, rank))


def _items(given: Any, name: str, rank: int) -> list[Any]:
    items = list(given) if is_sequence(given) else [given] * rank
    if len(items) != rank:
        raise ValueError(
            f"{name} must be one int, or one item for each of the {rank} spatial axes, not {len(items)}"
        )
    return items


def paddings(given: Any, rank: int) -> list[tuple[int, int]] | None:
    """What goes before and after each axis, or None for "same"."""
    if isinstance(given, str):
        if given not in ("same", "valid"):
            raise ValueError(f"padding must be numbers, 'same' or 'valid', not {given!r}")
        return None if given == "same" else [(0, 0)] * rank
    pairs = [list(item) if is_sequence(item) else [item] * 2 for item in _items(given, "padding", rank)]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"the padding of an axis must be an int or (before, after), not {concrete(given)}")
    return [(integer(before, "padding", 0), integer(after, "padding", 0)) for before, after in pairs]


def require_elements(b: Call, length: Dim, axis: int) -> None:
    b.require_size(length, 1, f"axis {axis + 2} of x is empty; a spatial axis needs at least one element")


def span(taps: int, dilation: int) -> int:
    return (taps - 1) * dilation + 1


def place_windows(
    b: Call,
    space: Shape,
    taps: Sequence[int],
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool = False,
    odd_first: bool = False,
) -> list[Windows]:
    """With `odd_first`, the odd element of the padding "same" goes before the axis."""
    rank, found = len(space), []
    strides, dilations = per_axis(stride, "stride", rank), per_axis(dilation, "dilation", rank)
    pairs = paddings(padding, rank)
    for axis, (length, step) in enumerate(zip(space, strides, strict=True)):
        reach = span(taps[axis], dilations[axis])
        require_elements(b, length, axis)
        before, after = _same_padding(length, reach, step) if pairs is None else pairs[axis]
        if pairs is None:
            before, after = (after, before) if odd_first else (before, after)
            count = ceil_divide(length, step)
        else:
            room = length + before + after - reach + (step - 1) * ceil_mode
            problem = (
                f"the window spans {reach} elements, more than axis {axis + 2} of x has with its padding"
            )
            b.require_size(room, 0, f"{problem}; use a smaller window or more padding")
            # The window that `ceil_mode` adds must not start in the padding.
            if ceil_mode and pairs[axis][1] - reach + step > 0:
                room = length + before - 1
            count = room // step + 1
        found.append(
            Windows(
                length,
                taps[axis],
                step,
                dilations[axis],
                before,
                after,
                count,
                ceil_mode and pairs is not None,
            )
        )
    return found


def _same_padding(length: Dim, reach: int, stride: int) -> tuple[Dim, Dim]:
    """The least that gives `ceil(length / stride)` windows. An odd element goes after."""
    total = reach - 1 - (length - 1) % stride
    if reach < stride:
        total *= (total + stride) // stride  # max(total, 0), with no condition on a symbolic length
    before = total // 2 if reach > 2 else 0
    return before, total - before
