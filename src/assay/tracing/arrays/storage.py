"""The memory behind traced arrays, and how views read and write it.

A view is a list of steps from its storage. Writing through it makes a new value of the whole storage.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NoReturn, TypeAlias

from assay.errors import Location
from assay.ir.graph import Array, Value
from assay.ir.size import Shape
from assay.ops import Bitcast, Broadcast, Reshape, Slice, Transpose, Update
from assay.ops.restride import Restride
from assay.tracing.arrays.state import Untraceable, user_location

if TYPE_CHECKING:
    from assay.tracing.arrays.trace import Trace

Step: TypeAlias = Slice | Transpose | Reshape | Broadcast | Bitcast | Restride
Order: TypeAlias = tuple[int, ...]  # axes, outermost in memory first


def inverse(axes: Order) -> Order:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def dense_order(array: Array) -> Order | None:
    """The order of the axes in which an array has no gaps, if there is one."""
    axes = tuple(range(array.ndim))
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return axes if array.flags.c_contiguous else axes[::-1]
    order = tuple(sorted(axes, key=lambda axis: -array.strides[axis]))
    return order if array.transpose(order).flags.c_contiguous else None


class Doubt:
    """Storages that the trace keeps apart, but that might be one piece of memory in NumPy.

    Whether `reshape` copies can hang on sizes, or on a layout that is not known. It matters only if one of
    them is written or returned while another is still referred to; only then are the `remedies` run, which
    add conditions or give up.
    """

    def __init__(self) -> None:
        self.members: weakref.WeakSet[Storage] = weakref.WeakSet()
        self.remedies: list[Callable[[], object]] = []

    def settle(self) -> None:
        if len(self.members) > 1:
            remedies, self.remedies = self.remedies, []
            for remedy in remedies:
                remedy()


class Storage:
    __slots__ = (
        "__weakref__",
        "born",
        "doubt",
        "is_read_only",
        "is_sure",
        "order",
        "source",
        "trace",
        "twins",
        "value",
        "written_at",
    )

    def __init__(self, trace: Trace, value: Value, order: Order | None = None, is_sure: bool = True) -> None:
        self.trace = trace
        self.born = trace.regions_opened  # which tells the regions that it is older than
        self.value = value
        self.order = order  # None for C order
        self.is_sure = is_sure  # whether NumPy is known to lay it out so
        self.source = ""  # the name of the real array, for an input or a constant
        self.is_read_only = False
        self.written_at: Location | None = None
        self.doubt: Doubt | None = None
        # The same memory, if a branch or a loop so decides.
        self.twins: weakref.WeakSet[Storage] | None = None

    def related(self) -> set[Storage]:
        """All that may be this memory, itself included."""
        return {self, *(self.twins or ()), *(self.doubt.members if self.doubt else ())}

    def add_twins(self, others: Iterable[Storage]) -> None:
        for other in others:
            for one, twin in ((self, other), (other, self)) if other is not self else ():
                one.twins = one.twins or weakref.WeakSet()
                one.twins.add(twin)

    def spoil(self, reason: str) -> None:
        """Only the data can tell what this now holds, so the trace gives up if anybody could see it."""
        trace, failure = self.trace, Untraceable(reason, user_location())

        def give_up() -> NoReturn:
            trace.failure = trace.failure or failure
            raise failure

        if self.source or (trace.region is not None and trace.region.is_outer(self)):
            give_up()
        self.value = Value(self.value.type)
        trace.ended[self.value] = give_up

    def may_be(self, other: Storage, remedy: Callable[[], object]) -> None:
        """Note that this storage might be part of the `other`."""
        doubt = other.doubt or Doubt()
        joined = [self, other]
        if self.doubt is not None and self.doubt is not doubt:
            joined += self.doubt.members
            doubt.remedies += self.doubt.remedies
        for storage in joined:
            storage.doubt = doubt
            doubt.members.add(storage)
        doubt.remedies.append(remedy)
        self.add_twins(other.twins or ())

    def read(self, steps: tuple[Step, ...]) -> Value:
        value = self.value
        for step in steps:
            value = self.trace.shared(step, value)
        return value

    def write(self, steps: tuple[Step, ...], value: Value) -> None:
        if self.doubt is not None:
            self.doubt.settle()
        trace = self.trace
        if trace.region is not None:
            trace.region.note_write(self)
        for twin in self.twins or ():
            twin.spoil("it updates an array that a branch or a loop may have passed on unchanged; use a copy")
        outers = [self.value]
        for step in steps[:-1]:
            outers.append(trace.shared(step, outers[-1]))
        for step, outer in reversed(list(zip(steps, outers, strict=False))):
            if isinstance(step, Slice):
                value = trace.add(Update(step.starts, step.steps), outer, value)
            elif isinstance(step, Transpose):
                value = trace.transpose(value, inverse(step.axes))
            elif isinstance(step, Bitcast):
                value = trace.add(Bitcast(outer.dtype), value)
            else:
                assert isinstance(step, Reshape)  # a broadcast view is read-only
                value = trace.reshape(value, outer.shape)
        self.value = trace.reshape(value, self.value.shape)
        self.written_at = self.written_at or user_location() or Location("<unknown>", 0)


def extended(steps: tuple[Step, ...], step: Step, dims: Shape) -> tuple[Step, ...]:
    """The steps and one more, kept short. `dims` is the shape before the new step."""
    if _changes_nothing(step, dims):
        return steps
    last = steps[-1] if steps else None
    if isinstance(step, Slice) and isinstance(last, Slice):
        starts = tuple(s + t * gap for s, t, gap in zip(last.starts, step.starts, last.steps, strict=True))
        gaps = tuple(
            1 if n == 1 else a * b for a, b, n in zip(last.steps, step.steps, step.shape, strict=True)
        )
        return (*steps[:-1], Slice(starts, step.shape, gaps))
    if isinstance(step, Slice) and isinstance(last, Transpose):
        # With the slice first, a write transposes the part and not the whole.
        back = inverse(last.axes)
        starts, shape, before = (tuple(xs[axis] for axis in back) for xs in (step.starts, step.shape, dims))
        return (*extended(steps[:-1], Slice(starts, shape, tuple(step.steps[a] for a in back)), before), last)
    if isinstance(step, Transpose) and isinstance(last, Transpose):
        both = Transpose(tuple(last.axes[axis] for axis in step.axes))
        return steps[:-1] if _changes_nothing(both, dims) else (*steps[:-1], both)
    if isinstance(step, Reshape) and isinstance(last, Reshape):
        return (*steps[:-1], step)
    return (*steps, step)


def _changes_nothing(step: Step, dims: Shape) -> bool:
    if isinstance(step, Transpose):
        return step.axes == tuple(range(len(dims)))
    if isinstance(step, Slice):
        return step.shape == dims and all(s == 0 for s in step.starts) and all(s == 1 for s in step.steps)
    return not isinstance(step, Bitcast | Restride) and step.shape == dims
