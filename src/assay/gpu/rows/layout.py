"""How a job's points are shared among threads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from assay.gpu.counts import power_of_two
from assay.gpu.launch import UNBOUNDED, largest
from assay.gpu.rows.batch import is_wide, units
from assay.gpu.rows.job import Job, Pass, Reads
from assay.ir.size import Shape, Symbol, estimate, product
from assay.kernels.expr import Element, extent, is_short, points
from assay.kernels.stage import may_reorder, stride
from assay.loops.phase import Machine

# No card's own size appears here, so that the order of a sum follows from the shapes alone.
ENOUGH_THREADS = 1 << 16  # to keep a card's memory busy
_THREADS_IN_PARTS = 1 << 18
LARGEST_TEAM = 512  # each thread of a larger block would have only 64 registers
LONGEST_HELD_BYTES = 32 << 10  # of a row that such a team holds twice, as a softmax does
_MOST_HELD = 32  # elements of a row in each thread
# Registers for a thread's elements. Its addresses, masks and partial results take up to twice as many again.
_MOST_WORDS, _MOST_WORDS_IN_LARGEST = 64, 48
_MOST_COST = 1024  # of the code for all of a thread's elements
_MOST_LANES, _MOST_COLUMNS = 8, 4
_MOST_MERGED = 1024  # states in a block, of which shared memory must hold two sets
_LEAST_FOR_LANES = 512  # points; fewer are not worth the test of alignment
_LONGEST_UNCUT, _SHORTEST_PART = 64, 16  # in elements for each thread
_WRITTEN_OUT = 16  # turns down a column
_LEAST_TEAM = 8  # along a row, so that each of its accesses fills whole sectors of the cache
# A length that is known only at run time may grow, and with few rows it alone can give the threads work.
_GROWN_LENGTH, _FEW_ROWS, _FEW_COLUMNS = 1 << 15, 16, 512


@dataclass(frozen=True)
class RowsConfig:
    algorithm = "rows"
    threads: int  # in a block
    elements: int  # that a thread of a map takes at once; those of a reduction take a few times more
    vector_bytes: int  # 1 for no wide loads
    fused: bool = True

    def __str__(self) -> str:
        width = f"loads of {self.vector_bytes} bytes" if self.vector_bytes > 1 else "single loads"
        stages = "" if self.fused else ", a launch for each stage"
        return f"rows, {self.threads} threads, {self.elements} elements at once, {width}{stages}"


@dataclass(frozen=True)
class Pace:
    """A thread takes `copies` units at once, each of `lanes` neighbours along the last axis."""

    lanes: int = 1
    copies: int = 1
    holds: bool = False  # whether the first turn's elements stay in registers for later passes


@dataclass(frozen=True)
class Layout:
    threads: int
    team: int
    by_columns: bool  # neighbouring threads take neighbouring rows, and the members of a team lie apart
    rows: tuple[Symbol, ...]  # in the order in which the threads go through them
    pace: Pace  # along the rows
    paces: Mapping[Shape, Pace]  # within a row
    long: Pass | None = None  # one that several blocks share, because the rows are few
    parts: int = 1  # into which that is typically cut


def choose_layout(job: Job, machine: Machine, config: RowsConfig) -> Layout:
    chooser = _Chooser(job, machine, config)
    return chooser.for_teams() if chooser.shapes else chooser.for_map()


def _power_below(count: int) -> int:
    return 1 << max(count, 1).bit_length() - 1


class _Chooser:
    def __init__(self, job: Job, machine: Machine, config: RowsConfig) -> None:
        self.job, self.config, self.warp = job, config, machine.gpu.warp
        self.hints, self.bounds = machine.hints, machine.fixed
        self.count = points(job.rows, self.hints)
        # A scan shuffles for each of its units, and a reduction only once.
        self.row_elements = config.elements * (2 if job.stages[0].scanned else 4)
        self.shapes: dict[Shape, list[Pass]] = {}
        for one in job.passes:
            if one.axes:
                self.shapes.setdefault(one.shape, []).append(one)

    # What one thread can take

    def room(self, passes: Sequence[Pass], along_rows: bool = False, team: int = 1) -> int:
        """How many points a thread's registers and code have room for."""
        reads = [*(one.reads for one in passes), *(one.row_reads for one in passes if along_rows)]
        if any(found.has_loop for found in reads):
            return 1
        used = [{one.key(x): x for x in one.accesses} for one in passes]
        words = 0
        for number, one in enumerate(passes):  # an element is held from its first pass to its last
            so_far = {key: x for earlier in used[: number + 1] for key, x in earlier.items()}
            alive = [x for key, x in so_far.items() if any(key in later for later in used[number:])]
            spare = alive[:1] if len(alive) == 2 and len(passes) > 1 else []  # for what lies between the two
            words = max(words, _words([*alive, *spare, *one.reads.indirect * 2]))
        if along_rows:
            words += _words({one.key(x): x for one in passes for x in _row_accesses(one) if x.axes}.values())
            words += 2 * _words(x for one in passes for x in one.row_reads.indirect)
        most_words = _MOST_WORDS if team < LARGEST_TEAM else _MOST_WORDS_IN_LARGEST
        return max(min(most_words // max(words, 1), _MOST_COST // max(sum(x.cost for x in reads), 1)), 1)

    def lanes(self, uses: Sequence[tuple[Symbol, Sequence[Element], Reads]], most: int) -> int:
        """More than 1 only if all that moves along an axis can be loaded or stored whole."""
        moving = []
        for axis, accesses, reads in uses:
            whole = [x.body for x in reads.picks if all(axis not in y.axes for y in x.operands)]
            if any(axis in x.axes and x not in whole for x in reads.indirect):
                return 1
            moving += [(axis, x) for x in (*accesses, *whole) if axis in x.axes]
        if not moving:
            return 1
        lanes = _power_below(min(self.config.vector_bytes // max(x.dtype.size for _, x in moving), most))
        while lanes > 1 and not all(
            is_wide(x, axis, lanes, self.hints) and 2 * lanes <= points([axis], self.hints)
            for axis, x in moving
        ):
            lanes //= 2
        return lanes

    def row_lanes(self, rows: Sequence[Symbol], most: int) -> int:
        uses = [(rows[-1], _row_accesses(one), one.row_reads) for one in self.job.passes]
        return self.lanes([*uses, *((rows[-1], one.accesses, one.reads) for one in self.job.passes)], most)

    def block(self, rows: Sequence[Symbol], pace: Pace, team: int) -> int:
        """No more warps than the job can ever have work for."""
        needed = -(-largest(units(rows, pace.lanes), self.bounds) // pace.copies) * team
        return max(min(power_of_two(needed), self.config.threads), team, self.warp)

    # Layouts

    def for_map(self) -> Layout:
        rows, room = self.job.rows, self.room(self.job.passes, along_rows=True)
        lanes = self.row_lanes(rows, min(room, _MOST_LANES)) if self.count >= _LEAST_FOR_LANES else 1
        spare = self.count // (lanes * ENOUGH_THREADS)
        pace = Pace(lanes, _power_below(min(min(room, self.config.elements) // lanes, spare)))
        return Layout(self.block(rows, pace, 1), 1, False, rows, pace, {})

    def for_teams(self) -> Layout:
        job, stage = self.job, self.job.stages[0]
        longest = max((one for one in job.passes if one.axes), key=lambda one: points(one.axes, self.hints))
        in_order = bool(stage.scanned and stage.combine and not may_reorder(stage.combine, stage.value.dtype))
        columns = self.columns(longest)
        by_columns = columns is not None or in_order
        rows = job.rows if columns is None else columns
        cuttable = [one for one in job.passes if not in_order and self.may_cut(one)]
        length = points(longest.axes, self.hints)
        may_grow = longest in cuttable and largest(product(longest.shape), self.bounds) == UNBOUNDED
        if may_grow and self.count <= (_FEW_COLUMNS if by_columns else _FEW_ROWS):
            length = max(length, _GROWN_LENGTH)

        if by_columns:
            pace, team, paces = self.down_columns(rows, length, alone=bool(stage.scanned))
        else:
            pace, (team, paces) = Pace(), self.along_rows(longest, length)
        working = -(-self.count // pace.lanes) * team
        for one in cuttable if working < ENOUGH_THREADS else ():
            each = (length if one.shape == longest.shape else points(one.axes, self.hints)) // team
            if each > _LONGEST_UNCUT:
                parts = _power_below(min(_THREADS_IN_PARTS // max(working, 1), each // _SHORTEST_PART))
                threads = self.block(rows, pace, team) if by_columns and team > 1 else self.config.threads
                paces = {shape: replace(found, holds=False) for shape, found in paces.items()}
                return Layout(max(threads, team), team, by_columns, rows, pace, paces, one, parts)
        return Layout(self.block(rows, pace, team), team, by_columns, rows, pace, paces)

    def may_cut(self, one: Pass) -> bool:
        """A partial result needs the precision of the whole, and can't wait for an earlier pass."""
        if len(self.job.stages) > 1 or not self.job.parts.isdisjoint(one.axes):
            return False
        if one.reduction is None:
            return self.job.stages[0].scanned is not None
        return not one.root.dtype.is_half

    def columns(self, longest: Pass) -> tuple[Symbol, ...] | None:
        """The rows in the order of memory, if neighbouring rows lie closer than the elements of one."""
        job, hints = self.job, self.hints
        if not job.rows:
            return None
        reads = [*longest.accesses, *longest.reads.indirect]
        long_rows = {axis for axis in job.rows if not is_short(extent(axis))} or set(job.rows)
        main = max(
            (x for x in reads if not x.axes.isdisjoint(long_rows) and not x.axes.isdisjoint(longest.axes)),
            key=lambda x: points(x.axes, hints),
            default=None,
        )
        if main is None:  # all rows read the same, which a warp loads once
            return job.rows if self.count >= self.warp else None
        steps = {axis: stride(main.offset, axis, hints) for axis in (*job.rows, *longest.axes)}
        nearest = min((axis for axis in steps if axis in main.axes), key=steps.__getitem__)
        if nearest not in job.rows:
            is_window = len(longest.axes) > 1 and is_short(longest.shape[-1])
            return job.rows if is_window and self.count >= self.warp else None
        # Down a column a scan has one thread for each part. The totals of many parts need a team.
        scanned, is_long = job.stages[0].scanned, points(longest.axes, hints) > _LONGEST_UNCUT
        if scanned and self.count < (_FEW_COLUMNS if scanned in job.parts and is_long else _LEAST_TEAM):
            return None
        return (*(axis for axis in job.rows if axis != nearest), nearest)

    def down_columns(
        self, rows: Sequence[Symbol], length: int, *, alone: bool
    ) -> tuple[Pace, int, dict[Shape, Pace]]:
        room, last = self.room(self.job.passes, along_rows=True), extent(rows[-1]) if rows else 1
        room = min(room, _MOST_MERGED // self.config.threads)
        if isinstance(last, int) and is_short(last):  # written out, so its points share what they can
            lanes = last if last <= room and not alone else 1
        else:
            is_large = self.count * length >= _SHORTEST_PART * ENOUGH_THREADS and self.count >= 4 * self.warp
            lanes = self.row_lanes(rows, min(room, _MOST_COLUMNS)) if is_large and not self.job.parts else 1
        across = -(-self.count // lanes)
        most = self.config.threads // min(power_of_two(across), self.warp)
        team = 1 if alone else _power_below(min(most, _THREADS_IN_PARTS // max(across, 1), length // 8))
        paces = {}
        for shape, passes in self.shapes.items():
            most_copies = max(self.room(passes) // lanes, 1)
            turns = -(-largest(product(shape), self.bounds) // team)
            if turns <= min(most_copies, _WRITTEN_OUT):
                paces[shape] = Pace(1, max(turns, 1), self.is_reused(passes))
            else:
                wanted = self.config.elements * (1 if lanes > 1 else 2)
                paces[shape] = Pace(1, _power_below(min(most_copies, wanted)))
        return Pace(lanes), team, paces

    def along_rows(self, longest: Pass, length: int) -> tuple[int, dict[Shape, Pace]]:
        lanes = {}
        for shape, passes in self.shapes.items():
            uses = [(one.axes[-1], one.accesses, one.reads) for one in passes]
            is_tiny = self.count * max(points(passes[0].axes, self.hints), length) < _LEAST_FOR_LANES
            lanes[shape] = 1 if is_tiny else self.lanes(uses, min(self.room(passes), _MOST_LANES))

        team, paces = self.team_along(longest, length, lanes[longest.shape]), {}
        for shape, passes in self.shapes.items():
            width, count = lanes[shape], units(passes[0].axes, lanes[shape])
            most = max(min(self.room(passes, team=team), _MOST_HELD) // width, 1)
            turns = -(
                -max(estimate(count, self.hints), length // width * (shape == longest.shape), 1) // team
            )
            if self.is_reused(passes) and turns <= most:
                may_grow = largest(count, self.bounds) == UNBOUNDED
                paces[shape] = Pace(width, min(power_of_two(turns), most) if may_grow else turns, True)
            else:
                looped = min(most, max(self.row_elements // width, 1))
                paces[shape] = Pace(width, turns if turns <= looped else _power_below(looped))
        return team, paces

    def team_along(self, longest: Pass, length: int, lanes: int) -> int:
        """With many rows each thread takes more, which leaves less to combine. With few, it takes less."""
        room = min(self.room(self.shapes[longest.shape]), _MOST_HELD)
        spare = self.count * length // ENOUGH_THREADS
        team = min(
            power_of_two(-(-length // max(min(room, spare, self.row_elements), lanes))), self.config.threads
        )
        if (
            team == 2 * self.warp
            and length <= self.warp * min(room, spare)
            and not self.job.stages[0].scanned
        ):
            return self.warp  # which needs no barrier
        if len(self.job.stages) > 1 and length > team * room:
            return max(LARGEST_TEAM, team)
        if largest(product(longest.shape), self.bounds) == UNBOUNDED:
            return max(team, self.warp)
        return max(team, min(_power_below(length // lanes), _LEAST_TEAM))

    def is_reused(self, passes: Sequence[Pass]) -> bool:
        return any(self.job.uses[one.key(x)] > 1 for one in passes for x in one.accesses)


def _words(elements: Iterable[Element]) -> int:
    return sum(max(x.dtype.size // 4, 1) for x in elements)


def _row_accesses(one: Pass) -> list[Element]:
    return [*one.row_reads.direct, *([one.target] if one.target and not one.axes else [])]
