"""Brings a factor into shared memory, a slice of its depth at a time.

A slice lies there as [depth][side], where the side is the tile's rows or its columns. It passes through
registers, so the loads of the next slice are under way while the current one is multiplied.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from assay.gpu.conditions import all_of, only_if
from assay.gpu.launch import LaunchBuilder
from assay.gpu.tiles.factors import WIDEST, Factor, Group, longest_run, parted
from assay.gpu.tiles.places import Odometer, are_aligned, is_within, load_if, nearest_point, point_at
from assay.ir.dtypes import I32, I64, U8, U32, DType
from assay.ir.size import Symbol
from assay.kernels.expr import Hints, axes_in, extent
from assay.loops.builder import Variable
from assay.loops.code import Value
from assay.loops.conversion import convert, register_dtype

_BANK_BYTES = 128  # all banks of shared memory, side by side
_NEAR_IN_DEPTH = 8  # words that neighbouring threads take from one row: a whole sector of the cache


@dataclass(frozen=True)
class Route:
    """Which thread moves what. Each has one place in the depth, and a few along the side.

    A word is an element of the slice: one of the factor's, converted, or else four of its bytes.
    """

    factor: Factor
    side: Group
    depth: Group
    dtype: DType  # of a word
    pack: int  # elements in a word
    width: int  # of a slice, along the side
    length: int  # of a slice, in words
    along_depth: bool  # the direction in which the factor is denser, and so of neighbouring threads
    words: int  # that a thread takes at one place
    is_wide: bool  # whether one load usually does for those
    side_threads: int

    @property
    def depth_threads(self) -> int:
        return self.length // self.words if self.along_depth else self.length

    @property
    def span(self) -> int:
        """How much of the side the threads cover at once."""
        return self.side_threads * (1 if self.along_depth else self.words)

    @property
    def slots(self) -> int:
        """How many places along the side a thread has."""
        return self.width // self.span

    @property
    def pitch(self) -> int:
        """The padding puts the words that a warp stores together into different banks."""
        widest = WIDEST // self.dtype.size
        if self.along_depth:
            return self.width + (widest if self.width > widest else 0)
        is_narrow = self.span < self.width and self.span * self.dtype.size < _BANK_BYTES
        return self.width + (max(self.span, widest) if is_narrow else 0)

    @property
    def size(self) -> int:
        """The bytes of both slices."""
        return 2 * self.length * self.pitch * self.dtype.size


def route(
    factor: Factor,
    groups: tuple[Group, Group],
    dtype: DType,
    shape: tuple[int, int],
    threads: int,
    hints: Hints,
) -> Route:
    """`groups` and `shape` have the side first, and then the depth."""
    (side, depth), (width, length) = groups, shape
    pack = dtype.size if factor.dtype.size == 1 else 1
    along_depth = factor.step(depth.axes, hints) <= factor.step(side.axes, hints)
    group, count = depth if along_depth else side, 1
    limited = frozenset().union(*(axes_in(index) for index, _ in factor.limits))
    if group.axes and group.axes[-1] not in limited and (along_depth or pack == 1):
        share = min(max(width * length // threads, 1), WIDEST // dtype.size)
        count = longest_run(factor.offset, group.axes[-1], min(share * pack, group.run), hints)
    words = max(count // pack, 1)
    most = (threads * words // length, width) if along_depth else (threads // length, width // words)
    is_wide = count > 1 and count >= pack
    return Route(factor, side, depth, dtype, pack, width, length, along_depth, words, is_wide, min(most))


class _Slot(NamedTuple):
    """One of a thread's places along the side."""

    starts: list[Value]  # of the offset, and of the index of each limit
    room: Value | None  # how many elements follow it in its row, where a run may overhang
    words: Variable


class Staging:
    """`corner` is where the first slice starts, along the side and the depth."""

    def __init__(
        self,
        launch: LaunchBuilder,
        route: Route,
        memory: Value,
        batch: Mapping[Symbol, Value],
        corner: tuple[Value, Value],
    ) -> None:
        self.launch, self.b, self.route, self.memory, self.batch = launch, launch.b, route, memory, batch
        thread, factor = self.b.thread().to(U32), route.factor
        near = min(_NEAR_IN_DEPTH // route.words, route.depth_threads) if route.along_depth else 1
        side = (thread // near % route.side_threads).to(I32)
        depth = (thread % near + thread // (near * route.side_threads) * near).to(I32)
        side, depth = (side, depth * route.words) if route.along_depth else (side * route.words, depth)
        busy = route.side_threads * route.depth_threads
        self.is_busy = [thread < busy] if busy < launch.threads else []
        self.place = self.b.offset(memory, (depth * route.pitch + side).to(I64), route.dtype)
        self.pointer = launch.operand(factor.memory)
        self.word_dtype = route.dtype if route.pack > 1 else register_dtype(factor.dtype)

        first = corner[1] + (depth * route.pack).to(corner[1].dtype)
        self.odometer = Odometer(launch, route.depth, first, route.length * route.pack)
        self.starts, self.moves = zip(*(parted(dim, route.depth.axes) for dim in factor.dims), strict=True)
        self.dtypes = [launch.index_dtype(dim) for dim in factor.dims]
        first = corner[0] + side.to(corner[0].dtype)
        self.slots = [self._slot(first + at) for at in range(0, route.width, route.span)]

    def _slot(self, flat: Value) -> _Slot:
        b, launch, route, room = self.b, self.launch, self.route, None
        if route.along_depth or not route.is_wide:
            point = nearest_point(launch, route.side, flat)
        else:
            last = launch.size(route.side.size - route.words, dtype=flat.dtype)
            point = point_at(launch, route.side, b.minimum(flat, last))
            room = self._room(route.side, point)
        point |= self.batch
        starts = [launch.size(dim, point, dtype) for dim, dtype in zip(self.starts, self.dtypes, strict=True)]
        return _Slot(starts, room, b.variable(b.constant(0, self.word_dtype, route.words)))

    def _room(self, group: Group, point: Mapping[Symbol, Value]) -> Value | None:
        if not group.is_padded:
            return None
        index = point[group.axes[-1]]
        return self.launch.size(extent(group.axes[-1]), dtype=index.dtype) - index

    def fetch(self) -> None:
        """Starts the loads of the next slice. What lies outside the factor is 0."""
        b, launch, route = self.b, self.launch, self.route
        with only_if(all_of(b, self.is_busy)):
            point, is_inside = self.odometer.read()
            at, depth_room = {**self.batch, **point}, self._room(route.depth, point)
            moves = [launch.size(dim, at, dtype) for dim, dtype in zip(self.moves, self.dtypes, strict=True)]
            addresses, limits = [], []
            for slot in self.slots:
                offset, *indices = map(operator.add, slot.starts, moves)
                addresses.append(b.offset(self.pointer, offset.to(I64), route.factor.dtype))
                sizes = (size for _, size in route.factor.limits)
                limits.append([is_within(launch, *pair) for pair in zip(indices, sizes, strict=True)])

            def exists(slot: _Slot, word: int, byte: int) -> list[Value]:
                side, depth = (0, word * route.pack + byte) if route.along_depth else (word, byte)
                rooms = (slot.room, side), (depth_room, depth)
                return [is_inside, *(room > ahead for room, ahead in rooms if room is not None)]

            def one_by_one() -> None:
                for slot, address, tests in zip(self.slots, addresses, limits, strict=True):
                    own = functools.partial(exists, slot)
                    words = [self._word(address, word, tests, own) for word in range(route.words)]
                    slot.words.set(b.pack(words) if route.words > 1 else words[0])

            if route.is_wide:
                whole = [
                    test for slot in self.slots for test in exists(slot, route.words - 1, route.pack - 1)
                ]
                with b.when(all_of(b, [*whole, are_aligned(addresses, route.words * self.word_dtype.size)])):
                    for slot, address, tests in zip(self.slots, addresses, limits, strict=True):
                        slot.words.set(load_if(b, tests, address, self.word_dtype, route.words))
                with b.otherwise():
                    one_by_one()
            else:
                one_by_one()
            self.odometer.advance()

    def _word(
        self, first: Value, word: int, tests: list[Value], exists: Callable[[int, int], list[Value]]
    ) -> Value:
        b, route = self.b, self.route
        if route.pack == 1:
            address = b.offset(first, word, self.word_dtype)
            return load_if(b, [*exists(word, 0), *tests], address, self.word_dtype)
        _, step = parted(route.factor.offset, route.depth.axes)
        value = b.constant(0, route.dtype)
        for byte in range(route.pack):
            ahead = dict.fromkeys(route.depth.axes, b.constant(word * route.pack + byte))
            address = b.offset(first, self.launch.size(step, ahead))
            value |= load_if(b, [*exists(word, byte), *tests], address, U8).to(route.dtype) << 8 * byte
        return value

    def keep(self, half: Value) -> None:
        """Stores what was fetched as one of the two slices."""
        b, route = self.b, self.route
        with only_if(all_of(b, self.is_busy)):
            place = self._in_half(self.place, half)
            for number, slot in enumerate(self.slots):
                fetched = slot.words.get()
                words = [b.lane(fetched, lane) for lane in range(route.words)]
                if route.pack == 1:
                    words = [convert(b, word, route.factor.dtype, route.dtype) for word in words]
                if not route.along_depth and route.words > 1:
                    words = [b.pack(words)]
                for below, word in enumerate(words):
                    b.store(place, below * route.pitch + number * route.span, word)

    def lines(self, half: Value, first: Value) -> list[Value]:
        """Where each step of a slice's depth has the place `first` of its side."""
        route = self.route
        start = self._in_half(self.b.offset(self.memory, first.to(I64), route.dtype), half)
        return [self.b.offset(start, step * route.pitch, route.dtype) for step in range(route.length)]

    def _in_half(self, pointer: Value, half: Value) -> Value:
        return self.b.offset(pointer, (half * (self.route.size // 2)).to(I64))


def stream(
    launch: LaunchBuilder, stagings: Sequence[Staging], count: Value, use: Callable[[Value, Value], None]
) -> None:
    """Calls `use(number, half)` for each of `count` slices, with one barrier for each and one at the end."""
    b = launch.b
    with launch.loop(0, count + 1) as number:
        half, is_due = number.to(I32) & 1, number < count
        with b.when(is_due):
            for staging in stagings:
                staging.fetch()
        with b.when(number > 0):
            use(number - 1, half ^ 1)
        with b.when(is_due):
            for staging in stagings:
                staging.keep(half)
        b.barrier()
