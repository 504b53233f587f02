"""Runs the loop IR of GPU kernels on the CPU, and reports what a GPU would let pass in silence.

A kernel becomes bytecode, so nothing is compiled for it. Each instruction names a native *handler*, which
does one op for all threads of a warp at once, under a mask. Handlers are written in loop IR for this CPU, and
compiled when the process first needs them. Races are found by bookkeeping for each thread, so they are
reported in whatever order the threads happen to run.
"""

from assay.devices.simulator.device import Simulator
from assay.devices.simulator.faults import (
    BadDivision,
    DivergentBarrier,
    Misaligned,
    OutOfRange,
    Race,
    Uninitialised,
)

__all__ = [
    "BadDivision",
    "DivergentBarrier",
    "Misaligned",
    "OutOfRange",
    "Race",
    "Simulator",
    "Uninitialised",
]
