"""Faults planted in the direct convolution. The kernel check alone must find each, at its smaller sizes."""

import numpy as np
import pytest
from test_conv_faults import plant

from assay import generate, ops
from assay.cpu.convolution.finish import Finish
from assay.cpu.convolution.table import Table
from assay.cpu.convolution.windows import Windows
from assay.dump import Dump
from assay.ir.dtypes import F32
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Signature
from assay.llvm.machine import host
from assay.llvm.toolchain import toolchain
from assay.programs.description import Description
from assay.programs.making import make_image
from assay.target import choose_target

# The batch, side, channels, outputs, window and stride. The output counts leave a tail in every tile.
PROGRAMS = {
    "wide": (32, 28, 96, 70, 3, 1),
    "small": (32, 7, 64, 70, 3, 1),
    "first": (8, 224, 3, 35, 7, 2),
    "one tap": (32, 56, 24, 102, 1, 1),
}
LINE, ENDS = (Table, "_fill_line"), (Table, "_mend_ends")
ROWS, HEIGHT = "scope.size(direction.read, indices).to(U64)", "scope.size(extent(direction.source)).to(U64)"
FAULTS = {
    "a dropped tap": (
        "wide",
        LINE,
        "b.constant(True, BOOL))",
        "b.constant(True, BOOL)) & (indices[problem.taps[0]] * indices[problem.taps[1]] < 4)",
    ),
    "the top row lost": ("wide", LINE, ROWS, f"({ROWS} - 1)"),
    "the bottom row lost": ("wide", LINE, HEIGHT, f"({HEIGHT} - 1)"),
    "the next image for padding": ("small", LINE, HEIGHT, f"({HEIGHT} + 1)"),
    "the bottom row lost, with a stride": ("first", LINE, HEIGHT, f"({HEIGHT} - 1)"),
    "no padding on the left": ("wide", ENDS, "b.maximum(-read, 0)", "b.maximum(-read - 1, 0)"),
    "no padding on the right": ("wide", ENDS, "extent(across.source))", "extent(across.source) + 1)"),
    "a wrong copy at the border": ("first", (Table, "_patch"), "< length.to(U64)", "< (length - 1).to(U64)"),
    "a forgotten pass": ("wide", (Windows, "_pass"), "b.when(k > 0)", "b.when(k < 0)"),
    "a later task": (
        "one tap",
        (Windows, "phases"),
        "row_block * own_rows",
        "b.minimum(row_block, 1) * own_rows",
    ),
    "a later task, small images": (
        "small",
        (Windows, "phases"),
        "row_block * own_rows",
        "row_block * (own_rows + 1)",
    ),
    "a lost last row": (
        "one tap",
        (Finish, "_emit"),
        "valid_rows > number",
        "(valid_rows > number + 1) | (valid_rows >= len(rows))",
    ),
    "a lost last column": (
        "one tap",
        (Finish, "emit"),
        "valid_rows, total % width)",
        "valid_rows, total % width - 1)",
    ),
    "a missed epilogue in the tail": (
        "wide",
        (Finish, "_emit"),
        "plan, prefetches =",
        "stage = stage if columns == width else replace(stage, value=stage.value.args[0]); "
        "plan, prefetches =",
    ),
}


def checked(monkeypatch, program):
    """The one kernel of a convolution with a residual and a relu."""
    batch, side, channels, outputs, window, stride = PROGRAMS[program]
    every = generate.candidates
    monkeypatch.setattr(
        generate, "candidates", lambda *given: [c for c in every(*given) if str(c).startswith("direct")][:1]
    )
    b, shape = GraphBuilder(), (batch, side // stride, side // stride, outputs)
    x, residual = (b.input(TensorType(F32, s)) for s in ((batch, side, side, channels), shape))
    w = b.add(ops.Constant(np.random.default_rng(0).random((window, window, channels, outputs), np.float32)))
    y = b.add(ops.Conv(shape[1:3], (stride,) * 2, (1, 1), (window // 2,) * 2), x, w)
    y = b.add(ops.Elementwise("add"), y, residual)
    graph = b.finish([b.add(ops.Elementwise("maximum"), y, b.add(ops.Constant.scalar(0, F32)))])
    description = Description(graph, Signature.plain(graph), choose_target(host()), 2, True, toolchain())
    (kernel,) = make_image(description, Dump("main"))[0].kernels
    return kernel


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_right_convolution_passes(monkeypatch, program):
    kernel = checked(monkeypatch, program)
    assert kernel.chosen.startswith("direct") and kernel.verdict == "passed"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(monkeypatch, fault):
    program, *change = FAULTS[fault]
    plant(monkeypatch, *change)
    assert checked(monkeypatch, program).candidates[0].status in ("wrong_result", "redzone_modified")
