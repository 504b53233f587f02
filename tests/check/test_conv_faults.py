"""Faults planted in the Winograd and depthwise convolutions. The kernel check alone must find each."""

import inspect
import subprocess
import sys
import textwrap
from dataclasses import replace

import numpy as np
import pytest

from assay import generate, ops
from assay.cpu.convolution.depthwise_loops import DepthwiseLoops
from assay.cpu.convolution.depthwise_planes import PlaneLoops
from assay.cpu.convolution.depthwise_rows import RowLoops
from assay.cpu.convolution.winograd import WinogradConfig
from assay.cpu.convolution.winograd_loops import WinogradLoops
from assay.cpu.convolution.winograd_taps import Taps
from assay.cpu.convolution.winograd_transforms import TransformedPanels
from assay.cpu.convolution.winograd_weights import Weights
from assay.dump import Dump
from assay.ir.dtypes import F32
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Signature
from assay.llvm.machine import host
from assay.llvm.toolchain import toolchain
from assay.programs.description import Description
from assay.programs.making import make_image
from assay.target import choose_target

# The start of a candidate's name; the batch, side, channels and groups; and whether the weights are constant.
PROGRAMS = {
    "F2": ("winograd F(2", 2, 11, 20, 1, True),
    "F4": ("winograd F(4", 2, 11, 20, 1, True),
    "F4, run-time weights": ("winograd F(4", 2, 11, 20, 1, False),
    "F4, large": ("winograd F(4", 32, 28, 128, 1, True),
    "F4, large weights": ("winograd F(4", 4, 14, 176, 1, True),
    "depthwise": ("depthwise", 2, 11, 20, 20, True),
    "one channel": ("depthwise", 2, 700, 1, 1, True),
    "depthwise, large": ("depthwise", 32, 56, 144, 144, True),
}
INPUTS, SUMS, PRODUCTS = (
    (WinogradLoops, name) for name in ("transform_inputs", "transform_sums", "multiply")
)
TASK, LOCATE, TAPS = (WinogradLoops, "phase"), (WinogradLoops, "locate"), (DepthwiseLoops, "sums")
BLOCK, ROWS = (WinogradLoops, "block"), (RowLoops, "tasks")
WINOGRAD_FAULTS = {
    "a dropped tap": ((TransformedPanels, "arranged"), "both @", "(both * (np.arange(9) != 8)) @"),
    "a dropped channel": (PRODUCTS, "b.minimum(channels - k,", "b.minimum(channels - k - 1,"),
    "no padding below": (INPUTS, "size(extent(down.source)), 0)", "size(extent(down.source)) + 1, 0)"),
    "a lost last column": (INPUTS, "size(extent(across.source))", "size(extent(across.source) - 1)"),
    "a wrong tile": (
        BLOCK,
        "self.transform_sums(tile,",
        "self.transform_sums(b.select(tile.eq(2), 1, tile),",
    ),
    "a tile past the edge": (
        LOCATE,
        "extent(axis) - self.moves[axis]",
        "extent(axis) + 1 - self.moves[axis]",
    ),
    "no direct way": ((WinogradLoops, "mend"), "b.loop(0, values[_ROWS])", "b.loop(0, 0)"),
    "a slightly wrong result": (SUMS, "self.span, value)", "self.span, value * 1.002)"),
}
FAULTS = {
    **{
        f"{name} in {program}": (program, *fault)
        for name, fault in WINOGRAD_FAULTS.items()
        for program in ("F2", "F4")
    },
    **{
        f"{name} at a large size": ("F4, large", *WINOGRAD_FAULTS[name])
        for name in ("a dropped channel", "a wrong tile", "no padding below", "no direct way")
    },
    "a wrong later block": (
        "F4, large",
        TASK,
        "b.loop(block * size(own_tiles),",
        "b.loop(block * size(own_tiles + 1),",
    ),
    "a wrong later span": ("F4, large", BLOCK, "output * size(self.weights.output_step)", "0"),
    **{
        f"{name} of large weights": ("F4, large weights", *fault)
        for name, fault in {
            "a wrong last row": ((Taps, "transform"), "b.minimum(row, TAPS - 1)", "b.minimum(row, 1)"),
            "a short last piece": ((WinogradLoops, "pieces"), "channels - first,", "channels - first - 1,"),
            "a direct sum's dropped tap": ((WinogradLoops, "sum_directly"), "TAPS**2)", "TAPS**2 - 1)"),
        }.items()
    },
    "a wrong tap at run time": (
        "F4, run-time weights",
        (Weights, "phases"),
        "j * across",
        "min(j, 1) * across",
    ),
    "a depthwise border": ("depthwise", TAPS, "size(extent(last.source))", "size(extent(last.source) + 1)"),
    "a later depthwise task": (
        "depthwise, large",
        ROWS,
        "b.loop(down * rows,",
        "b.loop(down * rows + b.minimum(down, 1),",
    ),
    "a row's far edge": ("one channel", (PlaneLoops, "row"), "+ self.block)", "+ self.block - 200)"),
    "a row's middle": ("one channel", (PlaneLoops, "sums"), "factor, total", "factor * (2 - at_edge), total"),
    "a depthwise tap": ("depthwise, large", TAPS, "factors[which]", "factors[min(which, 1)]"),
}


def checked(monkeypatch, program):
    """The program's one kernel, and its faults."""
    name, batch, side, channels, groups, constant = PROGRAMS[program]
    every = generate.candidates
    monkeypatch.setattr(
        generate, "candidates", lambda *given: [c for c in every(*given) if str(c).startswith(name)][:1]
    )
    b, shape = GraphBuilder(), (3, 3, channels // groups, channels)
    x = b.input(TensorType(F32, (batch, side, side, channels)))
    w = (
        b.add(ops.Constant(np.random.default_rng(0).random(shape, np.float32)))
        if constant
        else b.input(TensorType(F32, shape))
    )
    graph = b.finish([b.add(ops.Conv((side, side), (1, 1), (1, 1), (1, 1), groups), x, w)])
    description = Description(graph, Signature.plain(graph), choose_target(host()), 2, True, toolchain())
    image, faults = make_image(description, Dump("main"))
    (kernel,) = image.kernels
    assert kernel.candidates[0].name.startswith(name)
    return kernel, faults


def plant(monkeypatch, place, old, new):
    owner, name = place
    method = getattr(owner, name)
    source, scope = textwrap.dedent(inspect.getsource(method)), dict(method.__globals__)
    assert source.count(old) == 1
    exec(source.replace(old, new).replace("super()", "super(type(self), self)"), scope)
    monkeypatch.setattr(owner, name, scope[name])


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_right_convolution_passes(monkeypatch, program):
    kernel, _ = checked(monkeypatch, program)
    assert (kernel.candidates[0].status, kernel.verdict) == ("ok", "passed")


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.halved
def test_a_planted_fault_is_found(monkeypatch, fault):
    program, *change = FAULTS[fault]
    plant(monkeypatch, *change)
    assert checked(monkeypatch, program)[0].candidates[0].status in ("wrong_result", "redzone_modified")


def test_no_other_algorithm_gets_the_wider_bound(monkeypatch):
    phases = WinogradConfig.phases
    monkeypatch.setattr(
        WinogradConfig, "phases", lambda *given: [replace(phase, winograd=0) for phase in phases(*given)]
    )
    assert checked(monkeypatch, "F4")[0].candidates[0].status == "wrong_result"


def test_the_script_holds_the_transformed_weights(monkeypatch):
    plant(monkeypatch, *WINOGRAD_FAULTS["a wrong tile"])
    (fault,) = checked(monkeypatch, "F4")[1]
    done = subprocess.run([sys.executable, "-"], input=fault.script(), capture_output=True, text=True)
    got = float(done.stdout.split()[1])
    assert done.returncode == 1 and got == pytest.approx(float(fault.mismatch.got)), done.stderr
