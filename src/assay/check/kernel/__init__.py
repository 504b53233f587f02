"""The kernel check: runs generated code on seeded data between guard zones, beside the kernel's reference."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from assay.check.faults import Outcome
from assay.check.kernel.attempt import WORKERS, Attempt
from assay.check.kernel.script import Call
from assay.check.kernel.trials import can_run, trials
from assay.ir.graph import Array
from assay.ir.size import Symbol
from assay.kernels.expr import Hints
from assay.kernels.kernel import Kernel
from assay.loops.phase import Phase
from assay.target import Target

if TYPE_CHECKING:
    from assay.check.kernel.on_device import OnDevice

_TASK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_LEAST_INFORMATIVE = 0.01  # the share of results that must have digits left, for a verdict

# Runs calls on regions of memory. The default runs them in this process.
Runner = Callable[[Sequence[Call], Sequence[Array]], None]


def run_here(address_of: Callable[[str], int], calls: Sequence[Call], regions: Sequence[Array]) -> None:
    for call in calls:
        words = [x if isinstance(x, int) else regions[x[0]].ctypes.data + x[1] for x in call.arguments]
        arguments, function = (ctypes.c_int64 * len(words))(*words), _TASK(address_of(call.function))
        for task in reversed(range(call.tasks)):  # so that a task that writes into the next is seen
            function(arguments, task, task % WORKERS)


def check_kernel(
    kernel: Kernel,
    phases: Sequence[Phase],
    target: Target,
    run: Runner | OnDevice,
    hints: Hints,
    fixed: Mapping[Symbol, int],
) -> Outcome:
    """`fixed` are the kernel's sizes that have one value in the program."""
    count = compared = informative = 0
    for trial in trials(kernel, phases, hints, fixed):
        if not can_run(kernel, trial.sizes):
            continue
        attempt = Attempt(kernel, phases, target, trial)
        if not callable(run):
            try:
                is_aligned = count % 2 == 0 if trial.is_aligned is None else trial.is_aligned
                finding = attempt.run_on(run, is_shifted=not is_aligned)
            except MemoryError:  # its strides are those of the real arrays, which may fill the device
                continue
        else:
            finding = None
            run(attempt.calls, attempt.regions)
        # NumPy's own vector maths may be what is wrong, so a mismatch is put to higher precision.
        finding = finding or (attempt.compare(precise=False) and attempt.compare(precise=True))
        if finding:
            return Outcome("failed", f"on {trial.data} numbers", finding)
        count += 1
        compared += attempt.compared
        informative += attempt.informative
    extent = "at a smaller size" if fixed else "at other sizes" if kernel.sizes else "whole"
    how = f"{extent}: {compared:,} results in {count} trials"
    return Outcome("passed" if informative > _LEAST_INFORMATIVE * compared else "inconclusive", how)
