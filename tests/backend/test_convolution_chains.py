"""A depthwise convolution in one kernel with its neighbours."""

import inspect
import textwrap
from dataclasses import replace

import numpy as np
import pytest
from algorithm_cases import candidates_of

import assay
from assay import ops
from assay.compile import compile_graph
from assay.cpu.convolution import chain
from assay.interpret import interpret
from assay.ir.dtypes import F32
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Signature
from assay.ir.size import symbol
from assay.kernels.distinct import find_distinct
from assay.llvm.machine import object_code
from assay.llvm.module import module_text
from assay.loops.phase import Machine
from assay.passes.fusion import pipeline
from assay.passes.fusion.build_stages import build_stages
from assay.passes.fusion.chain_convolutions import chain_convolutions
from assay.passes.fusion.group_stages import group_stages
from assay.schedules import candidates, schedule
from assay.target import TARGETS


@pytest.fixture
def small_images_too(monkeypatch):
    monkeypatch.setattr(
        pipeline, "chain_convolutions", lambda steps, hints, _: chain_convolutions(steps, hints, 0)
    )


def block(shape, layers, seed=0, returned=(-1,)):
    """Of whole numbers. A layer is (taps, outputs or None for a depthwise one, stride, dilation, padding)."""
    rng, b = np.random.default_rng(seed), GraphBuilder()
    values = [b.input(TensorType(F32, shape))]
    for taps, outputs, stride, dilation, before in layers:
        _, *space, channels = (x := values[-1]).shape
        w = rng.integers(-2, 3, (taps, taps, channels if outputs else 1, outputs or channels))
        space = tuple((size + stride - 1) // stride for size in space)
        op = ops.Conv(space, (stride,) * 2, (dilation,) * 2, (before,) * 2, 1 if outputs else channels)
        y = b.add(op, x, b.add(ops.Constant(np.float32(w))))
        if len(values) == len(layers) and y.shape == shape:
            y = b.add(ops.Elementwise("add"), y, values[0])
        values.append(b.add(ops.Elementwise("maximum"), y, b.add(ops.Constant.scalar(-9, F32))))
    return b.finish([values[number] for number in returned])


def pointwise(outputs):
    return 1, outputs, 1, 1, 0


def image(shape):
    return np.float32(np.random.default_rng(1).integers(-3, 4, shape))


def kinds(compiled):
    return [kernel.chosen.partition(",")[0] for kernel in compiled.build.kernels]


INVERTED = [pointwise(40), (3, None, 1, 1, 1), pointwise(10)]


def test_every_candidate_is_right(small_images_too):
    graph, x = block((2, 11, 9, 10), INVERTED), image((2, 11, 9, 10))
    found = list(candidates_of("chain", graph, Signature.plain(graph), "first"))
    assert [(config.in_bands, len(config.configs)) for config, _ in found] == [
        (True, 3),
        (False, 3),
        (False, 0),
    ]
    for config, compiled in found:
        assert [kernel.verdict for kernel in compiled.build.kernels] == ["passed"]
        np.testing.assert_array_equal(
            compiled.build.call(x)[0], interpret(graph, [x])[0], str(config), strict=True
        )


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.full) for n in range(2, 40))])
def test_random_chains(each_target, small_images_too, seed):
    rng = np.random.default_rng([seed, len(each_target)])

    def pick(*options):
        return options[rng.integers(len(options))]

    first = pick([pointwise(35)], [pointwise(400)], [(3, 16, 2, 1, 1)], [(4, 9, 4, 1, 0)], [])
    last = pick([pointwise(3)], [pointwise(24)], *[[]] * len(first))
    layers = [*first, (pick(2, 3, 5), None, pick(1, 1, 2, 4), pick(1, 1, 2), pick(0, 1, 2, 6)), *last]
    shape = pick(1, 3), pick(17, 40), pick(18, 130), pick(3, 7)
    graph, x = block(shape, layers, seed), image(shape)
    compiled = compile_graph(graph, check="first", strict=True)
    assert kinds(compiled) == ["chain"]
    np.testing.assert_array_equal(compiled.build.call(x)[0], interpret(graph, [x])[0], strict=True)


def test_one_program_serves_every_size(small_images_too):
    layers, sizes = [pointwise(20), (3, None, 2, 1, 1), pointwise(6)], tuple(map(symbol, "nhw"))
    graph = block((*sizes, 5), layers)
    signature = replace(
        Signature.plain(graph), hints=dict.fromkeys((s for d in sizes for s in d.symbols), 40)
    )
    compiled = compile_graph(graph, signature, check="first", strict=True)
    assert kinds(compiled) == ["chain"]
    for shape in ((1, 1, 1, 5), (0, 3, 3, 5), (2, 0, 4, 5), (2, 4, 0, 5), (3, 150, 7, 5), (1, 6, 300, 5)):
        expected = interpret(block(shape, layers), [image(shape)])[0]
        np.testing.assert_array_equal(compiled.build.call(image(shape))[0], expected, strict=True)


def test_a_result_that_is_needed_elsewhere_ends_the_chain(small_images_too):
    graph, x = block((1, 9, 9, 10), INVERTED, returned=(1, 3)), image((1, 9, 9, 10))
    compiled = compile_graph(graph, strict=True)
    assert kinds(compiled) == ["direct", "chain"]
    for got, expected in zip(compiled.call(x), interpret(graph, [x]), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_block_may_update_its_input(small_images_too):
    shapes = (16, 8, 1, 1), (16, 1, 3, 3), (8, 16, 1, 1)
    wide, middle, narrow = (assay.constant(image(shape)) for shape in shapes)

    def update(x):
        x += assay.nn.conv(assay.nn.conv(assay.nn.conv(x, wide), middle, padding=1, groups=16), narrow)

    got, expected = (image((1, 20, 9, 8)).transpose(0, 3, 1, 2) for _ in range(2))
    update(expected)
    assay.jit(update, strict=True, check="off")(got)
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("target", ["avx512", "neon"])
def test_only_large_images_are_chained_and_other_targets_compile(target):
    def kernels(side):
        graph = block((1, side, side, 10), INVERTED)
        program = group_stages(build_stages(graph, Signature.plain(graph), {}), {})
        return find_distinct(chain_convolutions(program, {}, TARGETS[target].l2_bytes), {})[1]

    assert len(kernels(40)) == 3
    (distinct,) = kernels(80)
    machine = Machine(TARGETS[target], 4, distinct.fixed, fixed=distinct.fixed)
    (phase,) = schedule(distinct.kernel, machine, candidates(distinct.kernel, machine)[0])
    assert b"task" in object_code(module_text([phase.function], machine.target), machine.target)


def test_weights_that_would_leave_the_cache_stay_out_of_the_chain():
    graph = block((1, 20, 20, 8), [pointwise(400), (3, None, 1, 1, 1), pointwise(200)])
    program = group_stages(build_stages(graph, Signature.plain(graph), {}), {})
    assert [len(step.stages) for step in chain_convolutions(program, {}, 512 << 10).steps] == [2, 1]


FAULTS = {
    "rows that are not moved": ("phase", "room, kept * row)", "room, kept * 0)"),
    "a short strip": ("phase", "(strip + 1) * size(STRIP.dim),", "(strip + 1) * size(STRIP.dim) - 1,"),
    "a lost last row": ("rows_read", "size(reach - way.before)", "size(reach - way.before - 1)"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_kernel_check_finds_a_planted_fault(monkeypatch, small_images_too, fault):
    name, old, new = FAULTS[fault]
    source, scope = textwrap.dedent(inspect.getsource(getattr(chain._Bands, name))), dict(vars(chain))
    assert source.count(old) == 1
    exec(source.replace(old, new), scope)
    monkeypatch.setattr(chain._Bands, name, scope[name])
    with pytest.warns(assay.AssayWarning, match="one after another"):
        compile_graph(block((3, 12, 9, 10), INVERTED), check="first")
