"""Every kind of kernel passes both verifiers, becomes machine code for each target, and spills nothing.

PTX is assembled, and its spills are counted, only where ptxas is installed.
"""

import itertools
from dataclasses import replace

import pytest
from kernel_kinds import COMBINERS, KINDS, MORE_KINDS, scatter_case
from through_llvm import ThroughLlvm

from assay.devices.simulator import Simulator
from assay.gpu import atomics
from assay.gpu.schedule import ALGORITHM_NAMES
from assay.ir.dtypes import DTYPES, I32
from assay.kernels.expr import Scattered
from assay.llvm.machine import object_code
from assay.llvm.module import module_text
from assay.llvm.resources import find_ptxas, resources
from assay.loops.conversion import register_dtype
from assay.loops.gpu_builder import GLOBAL, GpuBuilder
from assay.schedules import candidates, schedule
from assay.target import GPU_TARGETS

full = pytest.mark.full
every_target = pytest.mark.parametrize("target", GPU_TARGETS.values(), ids=GPU_TARGETS)
ALL_KINDS = KINDS | MORE_KINDS
REAL_DTYPES = [dtype for dtype in DTYPES.values() if dtype.kind != "c"]
FEW_BINS, MANY_BINS = 1000, 1 << 22


def spills(functions, target):
    """Takes a label for each function, and gives the bytes that each spills, if any."""
    for number, function in enumerate(functions):
        function.name = f"kernel{number}"
    code = object_code(module_text([*functions], target), target)
    if target.is_nvidia and not find_ptxas():
        assert code.count(b".entry") == len(functions)
        return {}
    used = resources(code, target)
    assert len(used) == len(functions) > 0
    assert all(0 < used[f.name].registers * f.threads <= 2 * target.block_registers for f in functions)
    return {label: used[f.name].spilled_bytes for f, label in functions.items() if used[f.name].spilled_bytes}


def functions_of(label, kernels, target, which=slice(1), is_symbolic=False):
    """Those of the default config. With symbolic sizes they count in 64 bits."""
    functions = {}
    for kernel, machine in kernels:
        machine = replace(machine, target=target, fixed={} if is_symbolic else machine.fixed)
        for config in candidates(kernel, machine)[which]:
            for number, phase in enumerate(schedule(kernel, machine, config)):
                functions[phase.function] = f"{label}: {config}: phase {number}"
    return functions


def scatters(dtype, combiner, bins):
    """Without the kernels that test the indices."""
    kernels = scatter_case(dtype, combiner, bins).kernels
    (own,) = (pair for pair in kernels if isinstance(pair[0].stages[0].value, Scattered))
    return [own]


def test_the_kinds_cover_every_algorithm():
    defaults = {candidates(*pair)[0].algorithm for case in KINDS.values() for pair in case.kernels}
    assert defaults | {"plain"} == set(ALGORITHM_NAMES)


@every_target
@pytest.mark.halved
def test_every_kind(target):
    functions = functions_of("softmax", KINDS["softmax"].kernels, target, slice(-1, None))  # the plain one
    for name, case in KINDS.items():
        functions |= functions_of(name, case.kernels, target)
    assert not spills(functions, target)


@every_target
def test_every_atomic_update(target):
    functions = {}
    for dtype in REAL_DTYPES:
        b = GpuBuilder(target, "kernel", [GLOBAL] * 3, threads=256)
        table, indices, updates = b.arguments
        tables = [table, b.shared_array(8000)] if dtype.size >= 4 else [table]
        index, update = b.load(indices, b.thread(), I32), b.load(updates, b.thread(), register_dtype(dtype))
        for kind, table in itertools.product(["set", "sum", "prod", "max", "min"], tables):
            atomics.update(b, kind, dtype, b.offset(table, index, dtype), update)
        functions[b.function] = str(dtype)
    assert not spills(functions, target)


@pytest.mark.parametrize("turn", range(3))
@pytest.mark.parametrize("vendor", ["sm", "gfx"])
@pytest.mark.halved
def test_the_grid_of_scatters(vendor, turn):
    """Each cell is compiled for both vendors. Their three targets take turns, as do few and many bins."""
    target, functions = [t for name, t in GPU_TARGETS.items() if name.startswith(vendor)][turn], {}
    for number, (dtype, combiner) in enumerate(itertools.product(REAL_DTYPES, COMBINERS)):
        if number % 3 == turn:
            kernels = scatters(dtype, combiner, MANY_BINS if number % 2 else FEW_BINS)
            functions |= functions_of(f"{combiner} of {dtype}", kernels, target)
    assert not spills(functions, target)


@full
@every_target
@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
def test_the_grid_of_scatters_on_every_target(target, dtype):
    functions = {}
    for combiner, bins in itertools.product(COMBINERS, (FEW_BINS, MANY_BINS)):
        functions |= functions_of(f"{combiner} into {bins}", scatters(dtype, combiner, bins), target)
    assert not spills(functions, target)


@full
@every_target
@pytest.mark.parametrize("variant", ["float32", "symbolic", "float64", "float16"])
def test_every_kind_in_other_forms(target, variant):
    functions, is_symbolic = {}, variant == "symbolic"
    for name, case in (MORE_KINDS if variant == "float32" else ALL_KINDS).items():
        kernels = (case if is_symbolic else case.as_dtype(variant)).kernels
        functions |= functions_of(name, kernels, target, is_symbolic=is_symbolic)
    assert not spills(functions, target)


@full
@pytest.mark.parametrize("target", ["sm_75", "gfx906"])
def test_every_other_candidate_compiles(target):
    """These may spill: the tuner times them."""
    for name, case in KINDS.items():
        if functions := functions_of(name, case.kernels, GPU_TARGETS[target], slice(1, None)):
            spills(functions, GPU_TARGETS[target])


@pytest.mark.parametrize("target", ["sm_80", "gfx90a"])
@pytest.mark.parametrize(
    "name",
    [name if name == "softmax" else pytest.param(name, marks=full) for name in ALL_KINDS],
)
def test_the_llvm_modules_pass_the_kernel_check(name, target, monkeypatch):
    monkeypatch.setattr(Simulator, "compile", ThroughLlvm.compile)
    monkeypatch.setattr(Simulator, "load", ThroughLlvm.load)
    for kernel in ALL_KINDS[name].explain(f"gpu-sim:{target}", check="first").kernels:
        assert (kernel.verdict, kernel.candidates[0].status) == ("passed", "ok")
