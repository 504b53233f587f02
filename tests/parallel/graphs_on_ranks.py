"""Scenarios for `mpiexec`, on graphs with given assignments."""

import os
import tempfile
import warnings
from unittest import mock

import numpy as np
from random_dags import random_assignment, random_dag, random_inputs
from scenarios import main
from simulated_ranks import exchanged

import assay
from assay.compile import compile_graph
from assay.interpret import interpret
from assay.ir.dtypes import DTYPES, F32, F64
from assay.ir.graph import GraphBuilder, TensorType, rewrite
from assay.ir.layouts import Partial
from assay.ir.signature import Parameter, Result, Signature
from assay.kernels.steps import RunOnHost
from assay.ops import Collective, Elementwise, Matmul
from assay.ops.emitter import Emitter
from assay.parallel import world as world_module
from assay.parallel.exchanges import with_exchanges
from assay.parallel.mpi_calls import MpiCalls
from assay.parallel.rank_program import RankProgram
from assay.parallel.sharded import join, part_of, scatter
from assay.parallel.step import Step
from assay.programs import making
from assay.transforms.shard import Options, data_parallel

ranks = world_module.world()
MESHES = [(ranks.size,), (2, 2)] if ranks.size == 4 else [(ranks.size,)]


def _random_plan(graph, batch, arrays, seed):
    signature, mesh = Signature.plain(graph), MESHES[seed % len(MESHES)]
    step, expected = Step.of(graph, signature, batch), interpret(graph, arrays)
    assignment = random_assignment(Options(step.graph, batch), mesh, np.random.default_rng(seed))
    outputs = (tuple(None if isinstance(x, Partial) else x for x in each) for each in assignment.outputs)
    program = RankProgram(step, signature, assignment._replace(outputs=tuple(outputs)), strict=True)
    for _ in range(2):  # the first call is checked, and the second is native throughout
        parts = program(*(scatter(x, own, mesh) for x, own in zip(arrays, program.inputs, strict=True)))
        for part, own, wanted in zip(parts, program.outputs, expected, strict=True):
            got = join(part, wanted.shape, own, mesh)
            np.testing.assert_allclose(got, wanted, 1e-8, 1e-10, strict=True, err_msg=f"seed {seed}")


def random_plans(first, count):
    for seed in range(first, first + count):
        rng = np.random.default_rng(seed)
        graph = random_dag(rng, int(rng.integers(4, 12)))
        _random_plan(graph, [0], random_inputs(graph, rng), seed)


def random_plans_of_models():
    from sharded_steps import MODELS, training_step

    for seed, name in enumerate(MODELS, ranks.size):
        _random_plan(*training_step(name, 3), seed)


def _collectives(names):
    """Each kind on each dtype, with pieces that are even, or uneven and partly empty."""
    rng, size, cases = np.random.default_rng(0), ranks.size, []
    for number, name in enumerate(names):
        dtype, rows = DTYPES[name], rng.integers(1, 9, (size, size))
        rows[rng.integers(size)] = rows[:, rng.integers(size)] = 0
        table, some = rows.tolist(), tuple(rng.permutation([0, *range(3, size + 2)]).tolist())
        some = (2,) * size if number % 3 == 1 else some
        members = {
            "all_gather": [((), some, some[k]) for k in range(size)],
            "all_to_all": [(table[k], rows[:, k].tolist(), sum(table[k])) for k in range(size)],
        }
        if not dtype.is_half and name != "bool":
            members |= {"all_reduce": [((), (), 7)] * size, "reduce_scatter": [(some, (), sum(some))] * size}
        for kind, each in members.items():
            ops = [Collective(kind, 0, k, tuple(x[0]), tuple(x[1])) for k, x in enumerate(each)]
            arrays = [
                rng.integers(0, 2 if name == "bool" else 127, (x[2], 3)).astype(dtype.numpy) for x in each
            ]
            cases.append((dtype, ops, arrays))
    builder = GraphBuilder()
    own = [(ops[ranks.rank], TensorType(dtype, arrays[ranks.rank].shape)) for dtype, ops, arrays in cases]
    graph = builder.finish([builder.add(op, builder.input(type)) for op, type in own])
    call = compile_graph(with_exchanges(graph, (size,), ranks)).call
    with mock.patch.object(MpiCalls, "__call__", side_effect=AssertionError("Python is in between")):
        results = call(*(arrays[ranks.rank] for _, _, arrays in cases))
    for got, (_, ops, arrays) in zip(results, cases, strict=True):
        np.testing.assert_array_equal(got, exchanged(ops[ranks.rank], ops, arrays), strict=True)


def every_dtype():
    _collectives(DTYPES)


def in_chunks():
    """The way that messages take whose counts would not fit 32 bits."""
    with mock.patch.object(world_module, "LARGEST_MESSAGE", 16):
        _collectives(["f32", "f16", "bool", "i8"])


def past_32_bits():
    size = 2**31 + 4096
    builder = GraphBuilder()
    rows = (size, *[8] * (ranks.size - 1))
    x = builder.input(TensorType(DTYPES["u8"], (rows[ranks.rank],)))
    graph = builder.finish([builder.add(Collective("all_gather", 0, ranks.rank, received=rows), x)])
    own = np.zeros(x.shape, np.uint8)
    own[-8:] = ranks.rank + 1
    (whole,) = compile_graph(with_exchanges(graph, (ranks.size,), ranks)).call(own)
    assert whole[size - 9 :].tolist() == [0, *(k + 1 for k in range(ranks.size) for _ in range(8))]


def _descent(layers=3):
    """A chain whose weights are written over, with a sum over the batch for each."""
    builder = GraphBuilder()
    e, x = Emitter(builder), builder.input(TensorType(F64, (5, 4)))
    weights, outputs = [builder.input(TensorType(F64, (4, 4))) for _ in range(layers)], []
    for w in weights:
        y = e.add(Matmul(), x, w)
        outputs.append(e.apply("subtract", w, e.add(Matmul(), e.transpose(x, (1, 0)), y)))
        x = y
    graph = builder.finish(outputs)
    signature = Signature((Parameter(),) * (layers + 1), tuple(Result(into=k + 1) for k in range(layers)))
    step = Step.of(graph, signature, [0])
    program = RankProgram(step, signature, data_parallel(Options(step.graph, [0]), MESHES[0]))

    def run_and_compare(seed):
        x, *state = random_inputs(graph, np.random.default_rng(seed))
        expected = interpret(graph, [x, *state])
        assert program(part_of(x, program.inputs[0], program.mesh), *state) == ()
        np.testing.assert_allclose(state, expected, 1e-9, 1e-12)

    return program, run_and_compare


def buckets():
    program, run_and_compare = _descent()
    steps = program.compiled.build.image.code.program.steps
    (only,) = (step for step in steps if isinstance(step, RunOnHost))
    assert only.node.output.shape == (3 * 16,) and only.inputs == only.outputs
    before = assay.stats()["host_calls"]
    run_and_compare(0)
    assert program.compiled.checked.verdict.startswith("passed"), program.compiled.checked.verdict
    with mock.patch.object(MpiCalls, "__call__", side_effect=AssertionError("Python is in between")):
        run_and_compare(1)
    assert assay.stats()["host_calls"] == before and not program.compiled.build.host_calls


def fault_on_one_rank():
    """The last rank finds it after a collective, and builds and runs again while the others go on."""

    def wrong_sign(graph):
        def rule(builder, node, inputs):
            return builder.add(Elementwise("add"), *inputs) if node.op == Elementwise("subtract") else None

        return rewrite(graph, rule)

    is_faulty = ranks.rank == ranks.size - 1
    passes = (wrong_sign,) * is_faulty + making.GRAPH_PASSES
    with mock.patch.object(making, "GRAPH_PASSES", passes), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _, run_and_compare = _descent(2)
        for seed in range(2):
            run_and_compare(seed)
    assert ["wrong_sign" in str(warning.message) for warning in caught] == [True] * is_faulty


def one_rank_has_a_cache():
    with tempfile.TemporaryDirectory() as folder:
        settings = {"ASSAY_CACHE_DIR": folder, "ASSAY_CACHE_SIZE": "0" if ranks.rank else "1G"}
        with mock.patch.dict(os.environ, settings):
            for turn in range(2):
                program, run_and_compare = _descent(1)
                is_hit = turn == 1 and ranks.rank == 0
                assert (program.compiled.build.cached, program.compiled.checked is None) == (is_hit, is_hit)
                run_and_compare(turn)


def shared_cores():
    builder = GraphBuilder()
    graph = builder.finish([builder.add(Elementwise("negative"), builder.input(TensorType(F32, (3,))))])
    threads = compile_graph(graph).build.image.code.frame.threads
    assert threads == max(assay.config.usable_cores() // ranks.size, 1)


if __name__ == "__main__":
    main(globals())
