"""Batching of errors, effects, branches that must not run, and sizes that come from data."""

import ctypes
import itertools

import numpy as np
import pytest
from rule_cases import CASES, DRAW, POSITIVE_PART, graph, region
from transform_oracles import batched_graph, gradient_graph, run

from assay import ops
from assay.ir.dtypes import F64
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.regions import all_nodes

IS_POSITIVE = "zero = constant(value=f64(0))\np = elementwise(x, zero, function='greater')\n"
REQUIRE = IS_POSITIVE + "require(p, x, raises='ValueError', message='{0} is not positive')\n"


def if_positive(body, inputs="x: f64", **functions):
    names = ", ".join(part.split(":")[0] for part in inputs.split("; "))
    inputs = inputs.replace(";", ",")
    branches = region("yes", inputs, body) + region("no", inputs, "return x")
    call = f"y = cond(p, {names}, if_true=yes, if_false=no)\nreturn y"
    return graph(inputs, branches + IS_POSITIVE + call, **functions)


def mapped(forward, x):
    return run(batched_graph(forward, [True], len(x)), np.array(x, float))[0].tolist()


def labels(batched):
    return [node.op.label for node in all_nodes(batched.nodes)]


def test_a_requirement_names_the_first_element_that_fails():
    forward = graph("x: f64", REQUIRE + "return x")
    assert mapped(forward, [1, 2]) == [1, 2]
    assert mapped(forward, []) == []
    with pytest.raises(ValueError, match=r"-2\.0 is not positive"):
        mapped(forward, [1, -2, -3])


@pytest.mark.parametrize("x", [[-1, 4, -9, 16], [-1, -2], [4]])
def test_a_requirement_in_a_branch_holds_only_for_those_that_take_it(x):
    forward = if_positive(REQUIRE + "y = elementwise(x, function='sqrt')\nreturn y")
    assert mapped(forward, x) == [v**0.5 if v > 0 else v for v in x]


def test_a_requirement_in_a_branch_that_is_taken_still_raises():
    forward = if_positive(
        "one = constant(value=f64(1))\nx = elementwise(x, one, function='subtract')\n" + REQUIRE + "return x"
    )
    with pytest.raises(ValueError, match=r"-0\.5 is not positive"):
        mapped(forward, [-7, 2, 0.5])


def test_a_loop_that_would_never_end_is_not_run_for_an_element_that_skips_it():
    small = "limit = constant(value=f64(10))\np = elementwise(x, limit, function='less')\nreturn p"
    forward = if_positive(
        region("test", "x: f64", small)
        + region("body", "x: f64", "y = elementwise(x, x, function='add')\nreturn y")
        + "y = while_loop(x, test=test, body=body)\nreturn y"
    )
    assert mapped(forward, [0, 1, -1, 3, 11]) == [0, 16, -1, 12, 11]


def test_an_element_that_has_left_a_loop_meets_none_of_its_requirements():
    step = REQUIRE + "one = constant(value=f64(1))\ny = elementwise(x, one, function='subtract')\nreturn y"
    forward = graph(
        "x: f64",
        region("test", "x: f64", IS_POSITIVE + "return p")
        + region("body", "x: f64", step)
        + "y = while_loop(x, test=test, body=body)\nreturn y",
    )
    assert mapped(forward, [0.5, 3, -4]) == [-0.5, 0, -4]


def test_an_untaken_branch_puts_no_nan_into_a_shared_gradient():
    forward = if_positive(
        """
        l = elementwise(x, function='log')
        row = reshape(l, shape=(1, 1))
        product = matmul(row, w)
        y = reshape(product, shape=())
        return y
        """,
        "x: f64; w: f64[1, 1]",
    )
    backward = gradient_graph(batched_graph(forward, [True, False], 3))
    of_x, of_w = run(backward, [-1.0, 2.0, 0.0], [[3.0]], np.ones(3))
    np.testing.assert_allclose(of_x, [1, 1.5, 1])
    np.testing.assert_allclose(of_w, [[np.log(2)]])


def test_a_host_call_runs_once_for_each_element_that_reaches_it():
    seen = []
    forward = if_positive(
        "y = host_call(x, function=python('note'), title='note', results=(f64[()],), effect=True)\nreturn y",
        note=lambda x: seen.append(float(x)) or [x * 10],
    )
    assert mapped(forward, [1, -2, 3]) == [10, -2, 30]
    assert seen == [1, 3]


def test_a_native_call_runs_for_each_element():
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.POINTER(ctypes.c_double)), *[ctypes.c_void_p] * 2)
    def triple(buffers, sizes, stream):
        buffers[1][0] = 3 * buffers[0][0]
        return 0

    function, scalar = ops.NativeFunction(ctypes.cast(triple, ctypes.c_void_p).value), TensorType(F64, ())
    builder = GraphBuilder()
    result = builder.add(ops.NativeCall(function, "triple", "", (scalar,)), builder.input(scalar))
    assert mapped(builder.finish([result]), [1, 2]) == [3, 6]


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_each_element_gets_its_own_random_draw(in_a_loop):
    counter = itertools.count(1.0)
    body = DRAW + "return r"
    if in_a_loop:
        body = region("body", "", body) + "r = loop(body=body, length=1, carried=0, scanned=0)\nreturn r"
    assert np.ravel(mapped(graph("x: f64", body, draw=lambda: [next(counter)]), [0, 0, 0])).tolist() == [
        1,
        2,
        3,
    ]


def test_results_of_different_sizes_are_refused():
    forward = graph("x: f64[5]", POSITIVE_PART + "return part")
    with pytest.raises(ValueError, match="size depends on the data of each element"):
        batched_graph(forward, [True], 2)


def test_a_size_from_shared_data_may_be_in_a_result_beside_ragged_intermediates():
    shared = POSITIVE_PART.replace("kept", "shared") + "first = reshape(part, shape=(shared,))\n"
    own = "x = elementwise(y, function='negative')\n" + POSITIVE_PART
    forward = graph(
        "x: f64[5], y: f64[5]", shared + own + "z = elementwise(first, total, function='add')\nreturn z"
    )
    x, ys = np.array([1.0, -1, 2, -1, -1]), np.random.default_rng(0).normal(size=(3, 5))
    (got,) = run(batched_graph(forward, [False, True], 3), x, ys)
    np.testing.assert_allclose(got, [run(forward, x, y)[0] for y in ys])


@pytest.mark.parametrize("mask", [[True, False], [False, True]])
def test_a_product_with_one_shared_side_is_one_large_product(mask):
    batched = batched_graph(CASES["matmul"], mask, 7)
    assert [node.output.type.rank for node in batched.nodes if node.op == ops.Matmul()] == [2]


def test_a_window_that_moves_with_the_element_needs_no_loop():
    found = labels(batched_graph(CASES["window from data"], [False, True, True], 7))
    assert {"gather", "scatter_set"} <= set(found)
    assert "loop" not in found
