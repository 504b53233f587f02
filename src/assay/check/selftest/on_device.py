"""Runs maths functions on a GPU, with a thread for each case."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from assay.check.faults import Mismatch
from assay.check.kernel.on_device import OnDevice
from assay.check.kernel.script import Call, Region, kernel_script
from assay.check.selftest.inputs import operands
from assay.check.selftest.script import UNWRITTEN
from assay.check.selftest.trial import Subject, Trial, judged
from assay.devices.device import Device
from assay.ir.dtypes import I32, I64
from assay.ir.graph import Array
from assay.llvm.module import module_text
from assay.loops.code import Function, Type
from assay.loops.conversion import register_dtype
from assay.loops.elementwise import apply
from assay.loops.gpu_builder import GLOBAL, GpuBuilder
from assay.ops import FUNCTIONS

_THREADS = 128


def run_trials_on(device: Device, subjects: Sequence[Subject]) -> list[Trial]:
    functions = [_kernel(device, subject) for subject in subjects]
    loaded = OnDevice(device, device.compile(functions), functions)
    with np.errstate(all="ignore"):
        return [_trial(loaded, *pair) for pair in zip(subjects, functions, strict=True)]


def _kernel(device: Device, subject: Subject) -> Function:
    function, dtype = subject
    parameters = [Type(I64)] + [GLOBAL] * (1 + FUNCTIONS[function].arity)
    b = GpuBuilder(device.target, subject.symbol, parameters, threads=_THREADS)
    count, out, *inputs = b.arguments
    position = b.block() * _THREADS + b.thread()
    with b.when(position < count.to(I32)):
        values = [b.load(pointer, position, register_dtype(dtype)) for pointer in inputs]
        b.store(out, position, apply(b, function, dtype, *values))
    return b.function


def _trial(loaded: OnDevice, subject: Subject, function: Function) -> Trial:
    cases, target = operands(*subject), loaded.device.target
    count = len(cases[0])
    arrays: list[Array] = [np.full(count, UNWRITTEN, cases[0].dtype), *(x.copy() for x in cases)]
    regions = [x.view(np.uint8) for x in arrays]
    recipes = [Region(len(region), region.tobytes()) for region in regions]
    calls = [Call(function.name, -(-count // _THREADS), (count, *((n, 0) for n in range(len(arrays)))))]
    loaded.run(calls, regions, {}, {})

    def script(row: int, mismatch: Mismatch, tolerance: float) -> str:
        place, expected = (0, mismatch.index[0] * subject.dtype.size), np.array([mismatch.expected])
        text = module_text([function], target)
        return kernel_script(target, recipes, calls, place, expected, tolerance, text, loaded.script({}))

    return judged(target, subject, np.arange(count)[None], arrays[0][None], target.warp, script)
