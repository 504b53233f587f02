"""Lays the intermediate buffers out in one arena, in which those that are not live together share room."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate

from assay.ir.size import Dim, Shape, Symbol, ceil_divide, symbols
from assay.kernels.expr import Buffer
from assay.kernels.steps import (
    Allocate,
    Branch,
    Count,
    Program,
    Repeat,
    RunOnHost,
    Step,
    all_steps,
    buffers_used,
)
from assay.records import dataclass

ALIGNMENT = 64


@dataclass(frozen=True)
class MemoryPlan:
    offsets: dict[Buffer, Dim]  # bytes into the arena
    size: Dim
    # Buffers whose size depends on data are allocated as the program runs. Those with one number take turns.
    late: dict[Buffer, int]


def plan_memory(
    program: Program, known: Collection[Symbol], results: Sequence[Shape]
) -> tuple[Program, MemoryPlan]:
    """Adds the `Allocate` steps. `known` are the sizes that have a value when the call begins.

    An empty output may still have to wait for a size, so the shapes of the `results` are needed too.
    """
    callers = program.callers_buffers
    spans = _lifetimes(program.steps)
    needs = [(buffer, buffer.count) for buffer in spans]
    needs += [
        (place.buffer, dim) for place, shape in zip(program.outputs, results, strict=True) for dim in shape
    ]
    is_late = {buffer for buffer, dim in needs if not all(symbol in known for symbol in symbols(dim))}
    events = sorted(
        (time, is_end, number, buffer)
        for number, (buffer, span) in enumerate(spans.items())
        if buffer.data is None and (buffer not in callers or buffer in is_late)
        for is_end, time in enumerate(span)
    )
    # Symbolic sizes can be compared only if they are multiples of one unit, so each unit has its own part.
    parts: dict[Dim, _FirstFit] = defaultdict(_FirstFit, {1: _FirstFit()})
    taken: dict[Buffer, tuple[Dim, int]] = {}
    late: dict[Buffer, int] = {}
    vacant_numbers: list[int] = []
    for _, is_end, _, buffer in events:
        count, unit = _in_units(ALIGNMENT * ceil_divide(buffer.size, ALIGNMENT))
        if buffer in is_late:
            if not is_end:
                late[buffer] = vacant_numbers.pop() if vacant_numbers else len(late)
            elif buffer not in callers:
                vacant_numbers.append(late[buffer])
        elif is_end:
            parts[unit].release(taken[buffer][1], count)
        else:
            taken[buffer] = unit, parts[unit].take(count)
    *starts, end = accumulate((part.end * unit for unit, part in parts.items()), initial=0)
    start_of = dict(zip(parts, starts, strict=True))
    offsets = {buffer: start_of[unit] + place * unit for buffer, (unit, place) in taken.items()}
    unused = [p.buffer for p in program.outputs if p.buffer in is_late and p.buffer not in late]  # empty ones
    late |= {buffer: len(late) + number for number, buffer in enumerate(unused)}
    steps = (*_with_allocations(program.steps, set(late) - set(unused)), *map(Allocate, unused))
    return replace(program, steps=steps), MemoryPlan(offsets, end, late)


def _in_units(size: Dim) -> tuple[int, Dim]:
    """The greatest whole factor of a size, and the rest."""
    if isinstance(size, int):
        return size, 1
    count = math.gcd(*size.terms.values())
    return count, size // count


def _lifetimes(steps: Sequence[Step]) -> dict[Buffer, tuple[int, int]]:
    """The first and last step that needs each buffer. A whole branch or loop counts as one step."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for time, step in enumerate(steps):
        for buffer in (buffer for inner in all_steps([step]) for buffer in buffers_used(inner)):
            spans[buffer] = spans.get(buffer, (time,))[0], time
    return spans


def _with_allocations(steps: Sequence[Step], pending: set[Buffer]) -> tuple[Step, ...]:
    """Allocate each `pending` buffer just before its first use, when its size has a value."""
    result: list[Step] = []
    for step in steps:
        first_used = [buffer for buffer in dict.fromkeys(buffers_used(step)) if buffer in pending]
        pending.difference_update(first_used)
        if isinstance(step, RunOnHost):
            # It allocates its own results, since it may be what finds their sizes.
            first_used = [b for b in first_used if all(b is not place.buffer for place in step.outputs)]
        elif isinstance(step, Branch):
            other = set(pending)
            if_true, if_false = (
                _with_allocations(step.if_true, pending),
                _with_allocations(step.if_false, other),
            )
            pending &= other
            step = replace(step, if_true=if_true, if_false=if_false)
        elif isinstance(step, Repeat):
            step = replace(
                step, test=_with_allocations(step.test, pending), body=_with_allocations(step.body, pending)
            )
        elif isinstance(step, Count):
            step = replace(step, body=_with_allocations(step.body, pending))
        result += [*map(Allocate, first_used), step]
    return tuple(result)


class _FirstFit:
    def __init__(self) -> None:
        self.gaps: list[tuple[int, int]] = []  # start and stop, in order
        self.end = 0

    def take(self, size: int) -> int:
        for position, (start, stop) in enumerate(self.gaps):
            if stop - start >= size or stop == self.end:
                self.gaps[position : position + 1] = [(start + size, stop)] if start + size < stop else []
                self.end = max(self.end, start + size)
                return start
        self.end += size
        return self.end - size

    def release(self, start: int, size: int) -> None:
        stop = start + size
        position = bisect.bisect(self.gaps, (start, stop))
        if position < len(self.gaps) and self.gaps[position][0] == stop:
            stop = self.gaps.pop(position)[1]
        if position and self.gaps[position - 1][1] == start:
            position -= 1
            start = self.gaps.pop(position)[0]
        if start < stop:
            self.gaps.insert(position, (start, stop))
