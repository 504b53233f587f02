"""Faults planted in the scatter's schedule. The kernel check alone must find each, at its small sizes."""

import inspect
import textwrap

import pytest

from assay import generate, ops
from assay.cpu.scatter import sharing, tables, tasks, updates
from assay.dump import Dump
from assay.ir.dtypes import F32, I32, I64
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Signature
from assay.ir.size import symbol
from assay.llvm.machine import host
from assay.llvm.toolchain import toolchain
from assay.programs.description import Description
from assay.programs.making import make_image
from assay.target import choose_target

UPDATES, BINS = symbol("updates"), symbol("bins")


def scatter(
    kind, count=UPDATES, bins=BINS, row=(), batch=(), dtype=F32, source=I32, change=None, extremes=()
):
    b = GraphBuilder()
    shape = (*batch, *filter(None, [count]))
    base, values = (b.input(TensorType(dtype, (*dims, *row))) for dims in ((*batch, bins), shape))
    given = b.input(TensorType(source, shape))
    if change:
        values, given = (b.add(ops.Elementwise(change), x) if x.dtype is F32 else x for x in (values, given))
    indices = [b.add(ops.Convert(I64), given)]
    for size in batch:
        column = b.add(ops.Reshape((size, 1)), b.add(ops.Iota(size)))
        indices.insert(0, b.add(ops.Broadcast(shape), column))
    result = b.add(ops.Scatter(kind), base, values, *indices)
    return b.finish([result, *(b.add(ops.Reduce(extreme, (0,)), given) for extreme in extremes)])


def one_bin():
    """The index is known, so the kernel has none."""
    b = GraphBuilder()
    base, values = (b.input(TensorType(F32, (size,))) for size in (5, UPDATES))
    indices = b.add(ops.Broadcast((UPDATES,)), b.add(ops.Constant.scalar(3, I64)))
    return b.finish([b.add(ops.Scatter("sum"), base, values, indices)])


PROGRAMS = {
    "sum": lambda: scatter("sum", extremes=("min", "max")),
    "large sum": lambda: scatter("sum", 10**7, 10**6),
    "maximum": lambda: scatter("max"),
    "integer product": lambda: scatter("prod", dtype=I32),
    "set": lambda: scatter("set"),
    "product": lambda: scatter("prod"),
    "rows": lambda: scatter("sum", row=(19,)),
    "batches": lambda: scatter("sum", batch=(symbol("batch"),)),
    "one element": lambda: scatter("set", None),
    "one bin": one_bin,
    "inexact updates": lambda: scatter("sum", change="tanh"),
    "inexact product": lambda: scatter("prod", change="exp"),
    "inexact indices": lambda: scatter("sum", source=F32, change="sinh"),
}

TAKE, MERGE, TILES = (updates.Updates, "take_all"), (tables.Tables, "merge"), (tasks._Tasks, "emit_tiles")
LOCATE, RUN = (updates.Updates, "locate"), (updates.Updates, "return_if_one_run")
OWN, CUT = (updates.Updates, "take_own"), (sharing.Cuts, "cut")
TURNS = updates.Updates, "turns"
ONE_COPY_LESS = TAKE, "enumerate(steps)", "enumerate(steps[:7])"
LOST_PART = MERGE, "b.loop(1, ", "b.loop(2, "
BACKWARDS = TAKE, "enumerate(steps)", "enumerate(steps[::-1])"
PAST_THE_END = LOCATE, "< count.to(U64)", "<= count.to(U64)"

# The program, the method, and the words in its source that change.
FAULTS = {
    "a dropped update": ("sum", *ONE_COPY_LESS),
    "a dropped update of a maximum": ("maximum", *ONE_COPY_LESS),
    "a dropped update of a batch": ("batches", *ONE_COPY_LESS),
    "a dropped inexact update": ("inexact updates", *ONE_COPY_LESS),
    "a dropped inexact factor": ("inexact product", *ONE_COPY_LESS),
    "a dropped update with an inexact index": ("inexact indices", *ONE_COPY_LESS),
    "a dropped tail": ("sum", TURNS, "b.loop(whole, count)", "b.loop(whole + 1, count)"),
    "strands that overlap": ("large sum", TURNS, "length * strand +", "(length - 1) * strand +"),
    "a gap between tiles": ("large sum", TILES, "stop, self.tile)", "stop, self.tile + 1)"),
    "a fault only with a table out of cache": ("sum", TAKE, "self.b.prefetch(self.address())", "continue"),
    "a lost part": ("large sum", *LOST_PART),
    "a lost part of rows": ("rows", *LOST_PART),
    "a lost part of a product": ("integer product", *LOST_PART),
    "a table that is not cleared": ("sum", (tasks._Tasks, "phase"), "self.part > 0", "self.part > 1"),
    "a table cleared to +0.0": ("sum", (tables.Tables, "clearing"), "neutral(kind, dtype)", "0.0"),
    "the wrong winner": ("set", *BACKWARDS),
    "a product out of order": ("product", *BACKWARDS),
    "a write past the end": ("set", *PAST_THE_END),
    "one element past the end": ("one element", *PAST_THE_END),
    "a write before the start": (
        "sum",
        LOCATE,
        "(position - first).to(U64) < count.to(U64)",
        "position < count",
    ),
    "an owner that drops an update": ("set", OWN, "b.loop(0, count)", "b.loop(1, count)"),
    "blocks that overlap": (
        "batches",
        CUT,
        "length: stop - start",
        "length: stop - start + (start < 1).to(start.dtype)",
    ),
    "a run that is not tested": ("large sum", RUN, 'reduced("min", ', 'reduced("max", '),
    "a run outside the target": ("sum", RUN, "same & ~inside", "same & ~same"),
    "a run that forgets the target": ("sum", RUN, ".combine(old, total)", ".combine(total - total, total)"),
    "a reduction of the last tile only": ("sum", TILES, "combiner.combine(total.get(), value)", "value"),
    "a reduction that misses a part": ("sum", MERGE, "new_axis(parts)", "new_axis(parts - 1)"),
}


def checked(monkeypatch, program):
    """The scatter's first candidate, for eight threads."""
    first = generate.candidates
    monkeypatch.setattr(generate, "candidates", lambda *given: first(*given)[:1])
    graph = PROGRAMS[program]()
    description = Description(graph, Signature.plain(graph), choose_target(host()), 8, True, toolchain())
    image, _ = make_image(description, Dump("main"))
    (kernel,) = (kernel for kernel in image.kernels if kernel.candidates[0].name.startswith("scatter"))
    return kernel


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_right_scatter_passes(monkeypatch, program):
    kernel = checked(monkeypatch, program)
    assert (kernel.candidates[0].status, kernel.verdict) == ("ok", "passed")


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.halved
def test_a_planted_fault_is_found(monkeypatch, fault):
    program, (owner, name), old, new = FAULTS[fault]
    method = getattr(owner, name)
    source, scope = textwrap.dedent(inspect.getsource(method)), dict(method.__globals__)
    assert source.count(old) == 1
    exec(source.replace(old, new), scope)
    monkeypatch.setattr(owner, name, scope[name])
    assert checked(monkeypatch, program).candidates[0].status in ("wrong_result", "redzone_modified")
