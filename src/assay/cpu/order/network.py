"""Sorting networks over signed integers in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from assay.loops.builder import Builder
from assay.loops.code import Value

_BLOCK_BYTES = 16  # shuffles are cheapest within such a block


def comparators(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange, which sorts any number of wires."""
    top = (1 << max(count - 1, 0).bit_length()) // 2
    for bit in (top >> shift for shift in range(top.bit_length())):
        spans = (top >> shift for shift in range((top // bit).bit_length() - 1))
        for distance, side in ((bit, 0), *((span - bit, bit) for span in spans)):
            yield from ((wire, wire + distance) for wire in range(count - distance) if wire & bit == side)


def in_order(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    return b.minimum(x, y), b.maximum(x, y)


def sort_each_lane(b: Builder, vectors: Sequence[Value]) -> list[Value]:
    result = list(vectors)
    for low, high in comparators(len(result)):
        result[low], result[high] = in_order(b, result[low], result[high])
    return result


def sort_vectors(b: Builder, vectors: Sequence[Value]) -> list[Value]:
    """Sorts all the elements of 2, 4, 8, ... vectors: each lane by itself, and then by bitonic merges."""
    grid = _Grid(b, vectors)
    first, total = len(grid.vector_bits), len(grid.vector_bits) + len(grid.lane_bits)
    # A merge needs every other run to fall. Those runs rise too, but with their bits inverted.
    grid.invert(first)
    grid.vectors = sort_each_lane(b, grid.vectors)
    steps = [(top, bit) for top in range(first, total) for bit in range(top, -1, -1)]
    for number, (top, bit) in enumerate(steps):
        if bit == top:
            grid.invert(top, top + 1)
        if bit in grid.lane_bits:
            coming = [later for _, later in steps[number:]] + list(range(total - 1, -1, -1))
            grid.trade(bit, max(grid.vector_bits, key=coming.index))
        for low, high in grid.pairs(bit):
            grid.vectors[low], grid.vectors[high] = in_order(b, grid.vectors[low], grid.vectors[high])
    return grid.in_memory_order()


class _Grid:
    """Some bits of an element's rank say which vector holds it, and the others which lane.

    Only whole vectors are compared, so a bit of the lane first trades places with a bit of the vector.
    """

    def __init__(self, b: Builder, vectors: Sequence[Value]) -> None:
        self.b, self.vectors = b, list(vectors)
        self.lanes, self.dtype = vectors[0].lanes, vectors[0].dtype
        self.vector_bits = list(range(len(vectors).bit_length() - 1))
        self.lane_bits = [len(self.vector_bits) + bit for bit in range(self.lanes.bit_length() - 1)]

    def ranks(self) -> list[int]:
        """The part of the rank that each lane stands for."""
        return [_spread(lane, self.lane_bits) for lane in range(self.lanes)]

    def pairs(self, bit: int) -> list[tuple[int, int]]:
        distance = 1 << self.vector_bits.index(bit)
        return [(low, low + distance) for low in range(len(self.vectors)) if not low & distance]

    def invert(self, *bits: int) -> None:
        """Inverts the lanes whose rank has an odd number of these bits."""
        signs = [-(sum(rank >> bit & 1 for bit in bits) % 2) for rank in self.ranks()]
        if any(signs):
            self.vectors = [x ^ self.b.vector(signs, self.dtype) for x in self.vectors]

    def trade(self, lane_bit: int, vector_bit: int) -> None:
        old, pairs = self.ranks(), self.pairs(vector_bit)
        sources = old + [rank | 1 << vector_bit for rank in old]
        place = self.lane_bits.index(lane_bit)
        # At the top of a block, the new bit takes one instruction for each vector.
        block_bits = (_BLOCK_BYTES // self.dtype.size).bit_length() - 1
        self.lane_bits.remove(lane_bit)
        self.lane_bits.insert(max(place, block_bits - 1), vector_bit)
        self.vector_bits[self.vector_bits.index(vector_bit)] = lane_bit
        picks = [[sources.index(rank | side << lane_bit) for rank in self.ranks()] for side in (0, 1)]
        for low, high in pairs:
            pair = self.vectors[low], self.vectors[high]
            self.vectors[low], self.vectors[high] = (self.b.shuffle(*pair, side) for side in picks)

    def in_memory_order(self) -> list[Value]:
        for bit in [bit for bit in self.lane_bits if bit >= len(self.lane_bits)]:
            self.trade(bit, min(self.vector_bits))
        numbers = sorted(range(len(self.vectors)), key=lambda number: _spread(number, self.vector_bits))
        vectors, ranks = [self.vectors[number] for number in numbers], self.ranks()
        if ranks == sorted(ranks):
            return vectors
        return [self.b.shuffle(x, x, [ranks.index(rank) for rank in range(self.lanes)]) for x in vectors]


def _spread(number: int, bits: Sequence[int]) -> int:
    return sum((number >> place & 1) << bit for place, bit in enumerate(bits))
