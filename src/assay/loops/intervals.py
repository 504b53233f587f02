"""The numbers that a loop IR integer can hold, as far as its instructions show."""

from __future__ import annotations

from assay.ir.dtypes import BOOL, DType
from assay.loops.code import Loop, Value

Interval = tuple[int, int]  # the least and the greatest
MOST_BLOCKS = 2**31 - 1
_DEPTH = 8  # index arithmetic is shallow, and a longer chain only loses its bounds


def interval_of_dtype(dtype: DType) -> Interval:
    if dtype is BOOL:
        return 0, 1
    half = 1 << (dtype.bits - 1)
    return (-half, half - 1) if dtype.kind == "i" else (0, 2 * half - 1)


class Intervals:
    """For one function with so many `threads` in a block. It must `enter` a loop to know its index."""

    def __init__(self, threads: int) -> None:
        self._places = {"thread": (0, threads - 1), "block": (0, MOST_BLOCKS - 1)}
        self._indices: dict[Value, Interval] = {}

    def enter(self, loop: Loop) -> None:
        least = self.of(loop.start)[0]
        self._indices[loop.index] = least, max(least, self.of(loop.stop)[1] - 1)

    def of(self, value: Value, depth: int = _DEPTH) -> Interval:
        whole = interval_of_dtype(value.dtype)
        least, most = (depth and self._unwrapped(value, depth - 1)) or whole
        return (least, most) if whole[0] <= least <= most <= whole[1] else whole

    def _unwrapped(self, value: Value, depth: int) -> Interval | None:
        op, args = value.op, value.args
        if op == "constant":
            return value.constant, value.constant
        if op == "convert" and args[0].dtype.kind in "biu":
            return self.of(args[0], depth)
        if op not in ("add", "sub", "mul", "min", "max", "select", "and", "shr", "div", "rem"):
            return self._places.get(op) or self._indices.get(value)
        (a, b), (c, d) = (self.of(arg, depth) for arg in args[-2:])
        if op == "mul":
            return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
        if op == "and":
            return (0, d) if c >= 0 else None
        if op == "shr":
            return (a >> c, b >> c) if 0 <= c == d < 64 else None
        if op in ("div", "rem"):
            return None if a < 0 or c < 1 else (a // d, b // c) if op == "div" else (0, min(b, d - 1))
        return {
            "add": (a + c, b + d),
            "sub": (a - d, b - c),
            "min": (min(a, c), min(b, d)),
            "max": (max(a, c), max(b, d)),
            "select": (min(a, c), max(b, d)),
        }[op]
