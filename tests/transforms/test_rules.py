"""Each op's rules, against finite differences and against a Python loop."""

from dataclasses import replace

import numpy as np
import pytest
from rule_cases import CASES, single
from transform_oracles import (
    SIZES,
    batched_graph,
    check_batching,
    check_gradient,
    floats,
    gradient_graph,
    run,
    sample,
)

from assay.compile import compile_graph
from assay.ir.graph import Op
from assay.ir.regions import all_nodes
from assay.ir.signature import Signature
from assay.ops import FUNCTIONS
from assay.ops.derivatives import DERIVATIVES
from assay.transforms.expand_markers import without_markers

WITHOUT_RULES = {
    "attention": "a pass makes it, after the transforms",
    "collective": "the partitioner makes it, after the transforms",
}
WITHOUT_GRADIENT = {
    **WITHOUT_RULES,
    **dict.fromkeys(["constant", "iota", "size_value"], "it has no inputs"),
    **dict.fromkeys(["require", "define_size"], "it has no results"),
    **dict.fromkeys(["search_sorted", "argsort", "top_k", "nonzero"], "it gives integers"),
    "bitcast": "bits have no derivative",
    "stop_gradient": "it passes none",
}
WITHOUT_BATCHING = {
    **WITHOUT_RULES,
    **dict.fromkeys(["constant", "iota"], "it is the same for all elements"),
    **dict.fromkeys(["host_call", "native_call", "exchange"], "it runs in a loop over the batch"),
}
TESTED_ELSEWHERE = {"require", "stop_gradient", "native_call"}
# Only the ONNX front end makes the first, and the second takes the place of a collective.
NEVER_TRANSFORMED = {"integer_matmul", "exchange"}
FLOAT_FUNCTIONS = [name for name, f in FUNCTIONS.items() if "f" in f.kinds and not f.gives_bool]
DOMAINS = {
    **dict.fromkeys(["sqrt", "log", "log2", "log10", "power"], (0.2, 3)),
    **dict.fromkeys(["arcsin", "arccos", "arctanh", "log1p", "tan"], (-0.9, 0.9)),
    "arccosh": (1.1, 4),
}


def test_every_op_has_its_rules_or_a_reason():
    ops = Op.registry
    assert {name for name, op in ops.items() if op.gradient is Op.gradient} == set(WITHOUT_GRADIENT)
    assert {name for name, op in ops.items() if op.batched is Op.batched} == set(WITHOUT_BATCHING)
    covered = {node.op.name for graph in CASES.values() for node in all_nodes(graph.nodes)}
    assert covered | TESTED_ELSEWHERE | NEVER_TRANSFORMED | set(WITHOUT_RULES) == set(ops)


def test_every_float_function_has_a_derivative_by_each_operand():
    arities = {name: len(formulas) for name, formulas in DERIVATIVES.items()}
    assert arities == {name: FUNCTIONS[name].arity for name in FLOAT_FUNCTIONS}


@pytest.mark.parametrize("name", [name for name in FLOAT_FUNCTIONS if name != "where"])
def test_function(name):
    operands = "xyz"[: FUNCTIONS[name].arity]
    graph = single(
        ", ".join(f"{x}: f64[20]" for x in operands), f"elementwise({', '.join(operands)}, function={name!r})"
    )
    rng, domain = np.random.default_rng(0), DOMAINS.get(name, (-3, 3))
    check_gradient(graph, sample(graph.inputs, rng, *domain), rng)
    check_batching(graph, [sample(graph.inputs, rng, *domain) for _ in range(2)])


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    graph = CASES[name]
    for seed in range(3):
        rng = np.random.default_rng(seed)
        check_gradient(graph, sample(graph.inputs, rng), rng, order=2 if seed else 3)
    for position in floats(graph.inputs):
        for output in floats(graph.outputs):
            check_gradient(graph, sample(graph.inputs, rng), rng, 1, wanted=[position], flowing=[output])


@pytest.mark.parametrize("name", CASES)
def test_batching(name):
    graph, rng = CASES[name], np.random.default_rng(1)
    check_batching(graph, [sample(graph.inputs, rng) for _ in range(5)])


@pytest.mark.parametrize("name", CASES)
@pytest.mark.halved
def test_transforms_nest(name):
    graph, rng = CASES[name], np.random.default_rng(2)
    backward = gradient_graph(graph)
    check_batching(backward, [sample(backward.inputs, rng) for _ in range(3)])
    for mask in rng.random((2, len(graph.inputs))) < [[1], [0.5]]:
        batched = batched_graph(graph, mask, 3)
        check_gradient(batched, sample(batched.inputs, rng), rng)
        check_batching(
            batched, [sample(batched.inputs, rng) for _ in range(2)], rng.random((2, len(mask))) < 0.7
        )


@pytest.mark.parametrize("name", CASES)
def test_an_empty_batch(name):
    graph = batched_graph(CASES[name], [True] * len(CASES[name].inputs), 0)
    assert [len(x) for x in run(graph, *sample(graph.inputs, np.random.default_rng(0)))] == [0] * len(
        graph.outputs
    )


_QUICK = ("cond in a loop", "while", "size from data in a loop", "window from data", "scatter prod rows")


@pytest.mark.parametrize(
    "name", [name if name in _QUICK else pytest.param(name, marks=pytest.mark.full) for name in CASES]
)
def test_transformed_graphs_compile(name):
    backward = gradient_graph(CASES[name])
    for graph in (backward, batched_graph(backward, [True] * len(backward.inputs), 5)):
        graph = without_markers(graph)
        arrays = sample(graph.inputs, np.random.default_rng(3))
        signature = replace(Signature.plain(graph), sizes=tuple(SIZES))
        compiled = compile_graph(graph, signature, check="first", strict="host call" not in name)
        for got, expected in zip(compiled.call(*arrays, *SIZES.values()), run(graph, *arrays), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-12, strict=True)
