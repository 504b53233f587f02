"""The threads that share a row, and how they combine their results."""

from __future__ import annotations

from collections.abc import Sequence

from assay.gpu.launch import LaunchBuilder, divide
from assay.ir.dtypes import I32
from assay.loops.code import Value
from assay.loops.combine import Combiner, State


class Team:
    """`size` threads that lie `spacing` apart. All threads of the block must call its methods together.

    `state_bytes` is the size of all that one thread merges at once, with each value padded to a word.
    """

    def __init__(self, launch: LaunchBuilder, size: int, spacing: int, state_bytes: int) -> None:
        self.b, self.size, self.spacing, self.thread = launch.b, size, spacing, launch.b.thread()
        self.in_warp = max(min(launch.target.warp // spacing, size), 1)  # members
        self.groups = size // self.in_warp  # the warps that a team has a part in
        self.threads, self.places = launch.threads, launch.threads // self.in_warp
        self.member = self._digit(spacing, size)
        self.column, self._band = self._digit(1, spacing), self._digit(spacing * size, launch.threads)
        self.number = self._band * spacing + self.column  # of the team, in its block
        self._room_bytes = self.places * state_bytes
        self._rooms: list[Value] = []

    def _digit(self, unit: int, count: int) -> Value:
        """Of the thread's number. Both are powers of two."""
        if count == 1 or unit >= self.threads:
            return self.b.constant(0, I32)
        above = divide(self.thread, self.b.constant(unit, I32))
        return above if unit * count >= self.threads else above & (count - 1)

    def merge(self, combiner: Combiner, states: Sequence[State]) -> list[State]:
        """Gives every member the same results, in an order that does not depend on timing."""
        merged = [self._within_warp(combiner, state, self.in_warp) for state in states]
        if self.groups == 1:
            return merged
        arrays = self._share(merged, (self.member & (self.in_warp - 1)).eq(0))
        if self.groups <= self.in_warp:
            group = self.member & (self.groups - 1)
            return [self._within_warp(combiner, self._read(x, group), self.groups) for x in arrays]
        return [combiner.merge_all([self._read(x, group) for group in range(self.groups)]) for x in arrays]

    def prefixes(self, combiner: Combiner, values: Sequence[Value]) -> list[tuple[Value, Value]]:
        """For each value, the total of the members before this one and that of all. `spacing` is 1."""
        b, neutral = self.b, combiner.neutral(1)
        lane = self._digit(1, self.in_warp)
        running = list(values)
        for distance in _doublings(self.in_warp):
            earlier = [b.from_lane(x, self.thread - distance) for x in running]
            running = [
                b.select(lane >= distance, combiner.combine(*pair), pair[1])
                for pair in zip(earlier, running, strict=True)
            ]
        before = [b.select(lane > 0, b.from_lane(x, self.thread - 1), neutral) for x in running]
        if self.groups == 1:
            last = self.thread | (self.size - 1)
            return [(x, b.from_lane(total, last)) for x, total in zip(before, running, strict=True)]
        results, own = [], self._digit(self.in_warp, self.groups)
        arrays = self._share([(x,) for x in running], lane.eq(self.in_warp - 1))
        for array, within in zip(arrays, before, strict=True):
            start, (total,) = neutral, self._read(array, 0)
            for group in range(1, self.groups):
                start = b.select(own.eq(group), total, start)
                total = combiner.combine(total, self._read(array, group)[0])
            results.append((combiner.combine(start, within), total))
        b.barrier()  # the loop round this writes the same room again
        return results

    def _within_warp(self, combiner: Combiner, state: State, members: int) -> State:
        b = self.b
        for distance in _doublings(members):
            other = self.thread ^ (distance * self.spacing)
            state = combiner.merge(state, tuple(b.from_lane(x, other) for x in state))
        if members > 1 and combiner.kind in ("max", "min") and combiner.dtype.is_float:
            # The members may have kept zeros of different signs.
            state = (b.from_lane(state[0], self.thread & ~((members - 1) * self.spacing)),)
        return state

    def _share(self, states: Sequence[State], speaks: Value) -> list[list[tuple[Value, Value]]]:
        """One member in each warp writes. Two rooms take turns, so no write overtakes a read."""
        b = self.b
        self._rooms = (
            [*self._rooms[1:], self._rooms[0]]
            if len(self._rooms) == 2
            else [*self._rooms, b.shared_array(self._room_bytes)]
        )
        place = self._digit(self.spacing * self.in_warp, self.threads) * self.spacing + self.column
        arrays: list[list[tuple[Value, Value]]] = []
        used = 0
        for state in states:
            arrays.append([])
            for x in state:
                arrays[-1].append((b.offset(self._rooms[-1], used), x))
                used += self.places * max(x.dtype.size, 4)
        with b.when(speaks):
            for pointer, x in (part for array in arrays for part in array):
                b.store(pointer, place, x)
        b.barrier()
        return arrays

    def _read(self, array: Sequence[tuple[Value, Value]], group: Value | int) -> State:
        b, first = self.b, self._band * (self.groups * self.spacing) + self.column
        return tuple(
            b.load(b.offset(pointer, first, x.dtype), group * self.spacing, x.dtype) for pointer, x in array
        )


def _doublings(count: int) -> list[int]:
    return [1 << power for power in range(count.bit_length() - 1)]
