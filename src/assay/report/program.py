"""A compiled program as the page needs it, and the timing of its kernels on copies of a call's arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from assay.ir.graph import Array
from assay.ir.size import Symbol
from assay.kernels.steps import Program, RunOnHost, all_steps
from assay.programs.image import Linked
from assay.runtime.load import Code
from assay.runtime.stopwatch import Stopwatch, median_times

# Makes the explained call again, with the given function in place of the compiled program. That function
# returns NotImplemented, after which a front end has had no effect.
RunWith: TypeAlias = Callable[[Callable[..., Any]], object]

_ALIGNMENT = 64  # a copy keeps its place within a cache line
_CHANGED = "its arguments, or what it reads, have changed since it was explained"


class Measured(NamedTuple):
    sizes: dict[Symbol, int]
    seconds: Sequence[float | None] = ()
    obstacle: str | None = None  # why there are no seconds


class ReportedProgram:
    """It holds the call's arguments until it has been measured."""

    def __init__(self, build: Linked, run_with: RunWith | None) -> None:
        code = build.image.code
        self.kernels, self.host_calls, self.anatomy = build.kernels, build.host_calls, build.image.anatomy
        self.target, self.threads = build.target, code.frame.threads if isinstance(code, Code) else None
        self._pending = run_with and (build, run_with)
        self._measured = Measured({}, (), "it is one rank's share, which can't run without the others")

    def __getstate__(self) -> dict[str, Any]:
        lost = Measured({}, (), "this report is a copy, which has no compiled code")
        return vars(self) | ({"_pending": None, "_measured": lost} if self._pending else {})

    def measured(self, seconds: float) -> Measured:
        """With 0 `seconds` it finds only the sizes."""
        if pending := self._pending:
            build, run_with = pending
            found: list[Measured] = []

            def in_its_place(*arguments: Any) -> Any:
                found.append(_measure(build, arguments, seconds))
                return NotImplemented

            run_with(in_its_place)
            self._measured, self._pending = found[0] if found else Measured({}, (), _CHANGED), None
        return self._measured


class _Misfit(Exception):
    pass


def _measure(build: Linked, arguments: Sequence[Any], seconds: float) -> Measured:
    code, sizes = build.image.code, {}
    try:
        for symbol, (k, axis) in build.image.sizes.items():
            sizes[symbol] = arguments[k] if axis is None else arguments[k].shape[axis]
    except (AttributeError, IndexError):
        return Measured({}, (), _CHANGED)
    if not isinstance(code, Code) and code.device.startswith("gpu-sim"):
        return Measured(sizes, (), "the simulator's times say nothing about a GPU's")
    if not seconds or not build.kernels:
        return Measured(sizes)
    for step in all_steps(code.program.steps):
        if isinstance(step, RunOnHost) and step.node.op.is_random:
            return Measured(sizes, (), f"running it would use up random numbers in {step.node.op.label}")
    written = _written_inputs(code.program)
    if any(type(arguments[k]) is not np.ndarray for k in written):
        return Measured(sizes, (), "it updates an array on a device")
    own = [_room_like(x) if k in written else x for k, x in enumerate(arguments)]

    def run() -> None:
        for k in written:
            np.copyto(own[k], arguments[k])
        if build.call(*own) is NotImplemented:
            raise _Misfit

    names = [kernel.name for kernel in build.kernels]
    try:
        with np.errstate(all="ignore"):
            (times,) = median_times([names], [Stopwatch.of(build.call)], run, seconds)
    except _Misfit:
        return Measured({}, (), _CHANGED)
    except Exception as raised:  # as the real call would, for an index out of range
        return Measured(sizes, (), f"running it raises {type(raised).__name__}: {raised}")
    return Measured(sizes, times)


def _written_inputs(program: Program) -> set[int]:
    outputs = {place.buffer for place in program.outputs}
    return {k for k, place in enumerate(program.inputs) if place.buffer in outputs}


def _room_like(array: Array) -> Array:
    """With the same strides, since the code is compiled for those."""
    if not array.size:
        return np.empty_like(array)
    low, high = byte_bounds(array)
    room = np.empty(high - low + _ALIGNMENT, np.uint8)
    start = (low - room.ctypes.data) % _ALIGNMENT + array.ctypes.data - low
    return np.ndarray(array.shape, array.dtype, room, start, array.strides)
