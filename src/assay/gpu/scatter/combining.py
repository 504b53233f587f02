"""Scatters whose updates may meet in any order. Atomics take them to the target or a block's histogram."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from assay.gpu import atomics
from assay.gpu.counts import at_most, power_of_two
from assay.gpu.launch import LaunchBuilder, largest
from assay.gpu.rows.team import Team
from assay.gpu.scatter.sweep import THREADS, Sweep
from assay.ir.dtypes import BOOL, I32, U32, DType
from assay.ir.size import Dim, Symbol, ceil_divide, estimate, substitute
from assay.kernels.expr import Apply, Literal, dense_offset
from assay.kernels.scatter_layout import Layout, count
from assay.kernels.stage import Stage
from assay.loops.code import Value
from assay.loops.combine import Combiner
from assay.loops.gpu_builder import GpuBuilder
from assay.loops.phase import Machine, Phase
from assay.ops import Convert
from assay.target import GpuTarget

UPDATES_FOR_EACH_SLOT = 4  # it takes this many to pay for clearing a histogram's slot and merging it
_USUAL_BYTES = 16 << 10  # of a block's histograms; more would leave a multiprocessor fewer blocks
_OTHER_SHARED_BYTES = 4 << 10  # left for the followers
_LEAST_PEERS = 8  # so many threads that leave one element save more by a shuffle than it costs
_STEPS = Symbol("_histogram_steps")
_SLOTS_IN_STEP = 512


class _Terms(Combiner):
    """How updates are combined before they reach the target: in 32 bits at least, as atomics have."""

    b: GpuBuilder

    def __init__(self, b: GpuBuilder, layout: Layout) -> None:
        node = layout.node
        kind = {"sum": "max", "prod": "min"}.get(node.kind, node.kind) if node.dtype is BOOL else node.kind
        super().__init__(b, kind, held_as(layout))
        self.element = node.dtype
        self.nothing = atomics.empty_update(b, kind, node.dtype).to(self.dtype)

    def combine(self, a: Value, b: Value) -> Value:
        return atomics.combined(self.b, self.kind, self.dtype, a, b)

    def land(self, pointer: Value, total: Value) -> None:
        """In the target."""
        atomics.update(self.b, self.kind, self.element, pointer, total.to(self.element))


def held_as(layout: Layout) -> DType:
    """A block counts in 32 bits even for a wider target, since NVIDIA has no wider add in shared memory."""
    dtype, update = layout.node.dtype, layout.update
    is_one = isinstance(update, Literal) and update.value == 1
    is_flag = isinstance(update, Apply) and isinstance(update.op, Convert) and update.args[0].dtype is BOOL
    if dtype.is_integer and layout.node.kind == "sum" and (is_one or is_flag):
        return U32
    return dtype if dtype.size >= U32.size else I32


class _Run:
    """A thread keeps the updates of one place in a register until it meets another place.

    Equal or sorted indices would otherwise queue for one address.
    """

    def __init__(
        self, launch: LaunchBuilder, terms: _Terms, dtype: DType, flush: Callable[[Value, Value], None]
    ) -> None:
        self.b, self.terms, self.flush = terms.b, terms, flush
        self.warp = Team(launch, launch.target.warp, 1, 0)
        self.nowhere = self.b.constant(-1 << dtype.bits - 1, dtype)
        self.place, self.total = self.b.variable(self.nowhere), self.b.variable(terms.nothing)

    def take(self, place: Value, term: Value, inside: Value) -> None:
        b, old_place, total = self.b, self.place.get(), self.total.get()
        moves = inside & place.ne(old_place)
        with b.when(moves & old_place.ne(self.nowhere)):
            self.flush(old_place, total)
        self.total.set(b.select(moves, term, b.select(inside, self.terms.combine(total, term), total)))
        self.place.set(b.select(moves, place, old_place))

    def pool(self, next_place: Value) -> None:
        """If many threads of the warp are about to leave its first thread's place, that one takes it all."""
        b, place = self.b, self.place.get()
        is_peer = place.eq(b.from_lane(place, 0)) & place.ne(self.nowhere)
        with b.when(b.unary("ones", b.ballot(is_peer & next_place.ne(place))) >= _LEAST_PEERS):
            own, is_first = self.total.get(), self.warp.member.eq(0)
            ((total,),) = self.warp.merge(self.terms, [(b.select(is_peer, own, self.terms.nothing),)])
            self.total.set(b.select(is_first, total, own))
            self.place.set(b.select(is_peer & ~is_first, self.nowhere, place))

    def end(self) -> None:
        with self.b.when(self.place.get().ne(self.nowhere)):
            self.flush(self.place.get(), self.total.get())


def _take_all(sweep: Sweep, terms: _Terms, place: Dim, flush: Callable[[Value, Value], None]) -> None:
    layout, launch = sweep.layout, sweep.launch
    run = _Run(launch, terms, launch.index_dtype(place), flush)
    pools = not layout.row  # along a row, the threads of a warp have different places
    for updates in sweep.turns():
        places = [launch.index(place, update.point) for update in updates]
        values = [sweep.expressions.evaluate(layout.update, update.point) for update in updates]
        if pools:
            run.pool(places[-1])
        for update, at, value in zip(updates, places, values, strict=True):
            run.take(at, value.to(terms.dtype), update.inside)
    if pools:
        run.pool(run.nowhere)
    run.end()


def by_atomics(layout: Layout, followers: Sequence[Stage], machine: Machine) -> list[Phase]:
    sweep, target = Sweep(layout, machine, layout.stage.axes, followers), layout.stage.target
    terms, pointer = _Terms(sweep.b, layout), sweep.launch.operand(target.buffer)

    def flush(place: Value, total: Value) -> None:
        terms.land(sweep.b.offset(pointer, place, target.dtype), total)

    _take_all(sweep, terms, target.offset, flush)
    return sweep.finish()


def histogram_axes(layout: Layout) -> list[Symbol]:
    """The target's axes that a block's histogram covers. It stays at one point of the others."""
    return [axis for axis in layout.table if axis not in layout.apart]


def most_slots(layout: Layout, target: GpuTarget) -> int:
    return (target.shared_bytes - _OTHER_SHARED_BYTES) // held_as(layout).size


def by_histograms(layout: Layout, followers: Sequence[Stage], machine: Machine) -> list[Phase]:
    return _Histograms(layout, followers, machine).phases()


class _Histograms:
    """A block has the first `slots` elements of its table in shared memory. Any others get global atomics.

    Where there is room each slot has several copies side by side, and a thread's lane picks one.
    """

    def __init__(self, layout: Layout, followers: Sequence[Stage], machine: Machine) -> None:
        target, size = machine.gpu, held_as(layout).size
        self.layout, self.axes = layout, histogram_axes(layout)
        swept = [axis for axis in layout.stage.axes if axis not in layout.apart]
        table, usual = count(self.axes), _USUAL_BYTES // size
        bound, choices = largest(table, machine.fixed), {}
        self.may_overflow = bound > most_slots(layout, target)
        if self.may_overflow:
            room = min(max(power_of_two(estimate(table, machine.hints)), usual), most_slots(layout, target))
            # A choice, so that the check meets a table that overflows.
            choices[_STEPS] = ceil_divide(room, _SLOTS_IN_STEP)
        else:
            paid = estimate(count(swept), machine.hints) // UPDATES_FOR_EACH_SLOT
            room = max(bound, min(bound * target.warp, usual, paid), 1)
        self.sweep = sweep = Sweep(
            layout,
            machine,
            swept,
            followers,
            groups=layout.apart,
            threads=THREADS if room <= usual else 2 * THREADS,
            least=UPDATES_FOR_EACH_SLOT * at_most(substitute(table, machine.fixed), room),
            choices=choices,
        )
        self.launch, self.b = launch, b = sweep.launch, sweep.b
        self.terms, self.memory = _Terms(b, layout), b.shared_array(room * size)
        slots = launch.size(table)
        if self.may_overflow:
            slots = b.minimum(b.minimum(launch.size(_STEPS.dim) * _SLOTS_IN_STEP, room), slots)
        self.slots, self.copies = slots.to(I32), b.constant(1, I32)
        for power in range(1, target.warp.bit_length()):
            self.copies = b.select(self.slots * (1 << power) <= room, 1 << power, self.copies)

    def phases(self) -> list[Phase]:
        b, launch, terms = self.b, self.launch, self.terms
        with launch.loop(b.thread(), self.slots * self.copies, launch.threads) as at:
            b.store(self.memory, at, terms.nothing)
        b.barrier()
        _take_all(self.sweep, terms, dense_offset(self.axes), self.flush)
        b.barrier()
        with launch.loop(b.thread(), self.slots, launch.threads) as slot:
            total = b.variable(terms.nothing)
            with launch.loop(0, self.copies) as copy:  # each thread starts in another bank
                total.set(terms.combine(total.get(), b.load(self.copy_of(slot, copy), 0, terms.dtype)))
            with b.when(atomics.bits_of(total.get()).ne(atomics.bits_of(terms.nothing))):
                self.land(slot, total.get())
        return self.sweep.finish()

    def copy_of(self, slot: Value, turn: Value | int = 0) -> Value:
        at = slot * self.copies + (self.b.thread() + turn & self.copies - 1)
        return self.b.offset(self.memory, at, self.terms.dtype)

    def flush(self, place: Value, total: Value) -> None:
        b, terms = self.b, self.terms
        with b.when(place < self.slots.to(place.dtype)) if self.may_overflow else nullcontext():
            atomics.update(b, terms.kind, terms.dtype, self.copy_of(place.to(I32)), total)
        if self.may_overflow:
            with b.otherwise():
                self.land(place, total)

    def land(self, place: Value, total: Value) -> None:
        point = {**self.sweep.group, **self.launch.point_at(place, self.axes)}
        self.terms.land(self.sweep.expressions.address(self.layout.stage.target, point), total)
