"""Gradients where finite differences say nothing: ties, zeros, infinities, errors, effects and costs."""

import time

import numpy as np
import pytest
from rule_cases import CASES, DRAW, UNTIL_LARGE, graph, region, single
from transform_oracles import check_gradient, gradient_graph, run, sample

from assay import AssayError, ops
from assay.errors import Location
from assay.interpret import interpret
from assay.ir.dtypes import F64
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.regions import all_nodes
from assay.ir.text import format_graph
from assay.transforms.expand_markers import without_markers
from assay.transforms.grad import differentiate
from assay.transforms.vmap import batch

INF, NAN = np.inf, np.nan


def gradients(forward, *arrays):
    """Of the sum of all float outputs."""
    ones = [np.ones_like(x) for x in run(forward, *arrays) if x.dtype.kind not in "biu"]
    return run(gradient_graph(forward), *arrays, *ones)


def function(name, count):
    operands = "xy"[: ops.FUNCTIONS[name].arity]
    inputs = ", ".join(f"{x}: f64[{count}]" for x in operands)
    return single(inputs, f"elementwise({', '.join(operands)}, function={name!r})")


@pytest.mark.parametrize(
    ("name", "operands", "expected"),
    [
        ("maximum", [[1, 2, 3], [2, 2, 2]], [[0, 0.5, 1], [1, 0.5, 0]]),
        ("minimum", [[1, 2, 3], [2, 2, 2]], [[1, 0.5, 0], [0, 0.5, 1]]),
        ("fmax", [[NAN, 2, 1], [2, 2, NAN]], [[0, 0.5, 1], [1, 0.5, 0]]),
        ("absolute", [[-2, 0, 3]], [[-1, 0, 1]]),
        ("hypot", [[0, 0, 3e200], [0, 2, 4e200]], [[0, 0, 0.6], [0, 1, 0.8]]),
        ("power", [[0, 0, 0, 0], [0, 0.5, 1, 2]], [[0, INF, 1, 0], [0, 0, 0, 0]]),
        ("sqrt", [[0, 4]], [[INF, 0.25]]),
        ("logaddexp", [[-INF, -INF, 1e308], [-INF, 0, 1e308]], [[0.5, 0, 0.5], [0.5, 1, 0.5]]),
        ("arctan2", [[1e-200, 0], [1e-200, 0]], [[5e199, 0], [-5e199, 0]]),
        ("arcsinh", [[1e200]], [[1e-200]]),
        ("expm1", [[-100]], [[np.exp(-100)]]),
        ("heaviside", [[0, 1], [5, 5]], [[0, 0], [1, 0]]),
        ("floor", [[NAN, 1]], [[0, 0]]),
        ("log", [[NAN, INF]], [[NAN, 0]]),
    ],
)
def test_special_points(name, operands, expected):
    got = gradients(function(name, len(operands[0])), *np.array(operands, float))
    np.testing.assert_allclose(got, expected, rtol=1e-14)


@pytest.mark.parametrize("name", [name for name, f in ops.FUNCTIONS.items() if f.is_elementary] + ["divide"])
def test_an_untaken_branch_of_where_makes_no_nan(name):
    operands = ", ".join(["x"] * ops.FUNCTIONS[name].arity)
    forward = graph(
        "c: bool[7], x: f64[7]",
        f"y = elementwise({operands}, function={name!r})\n"
        "z = elementwise(c, x, y, function='where')\nreturn z",
    )
    (got,) = gradients(forward, np.ones(7, bool), np.array([NAN, INF, -INF, 0, -1, 1, 1e300]))
    np.testing.assert_array_equal(got, np.ones(7))


def test_a_second_derivative_is_right_where_the_first_is_zero():
    square = graph(
        "x: f64", "s = elementwise(x, function='sin')\ny = elementwise(s, s, function='multiply')\nreturn y"
    )
    assert run(gradient_graph(gradient_graph(square), [0]), 0.0, 1.0, 1.0) == [2]


def test_ties_share_equally():
    x = np.array([[1.0, 3, 3, 3], [2, 0, NAN, 0]])
    (got,) = gradients(single("x: f64[2, 4]", "reduce(x, kind='max', axes=(1,))"), x)
    np.testing.assert_allclose(got, [[0, 1 / 3, 1 / 3, 1 / 3], [0, 0, 1, 0]])
    (got,) = gradients(single("x: f64[4]", "scan(x, kind='max', axis=0)"), np.array([1.0, 3, 2, 3]))
    np.testing.assert_array_equal(got, [1, 2, 0, 1])
    scatter = single("x: f64[2], u: f64[4], i: i64[4]", "scatter(x, u, i, kind='max')")
    got = gradients(scatter, np.array([5.0, 0]), np.array([5.0, 1, 1, 1]), np.array([0, 1, 1, 2]))
    assert [list(x) for x in got] == [[0.5, 0], [0.5, 0.5, 0.5, 0]]


@pytest.mark.parametrize("name", ["prod over (0, 2)", "cumprod of 2, n, 3", "scatter prod rows"])
@pytest.mark.parametrize("share", [0.1, 0.3, 1])
def test_products_with_zeros(name, share):
    rng = np.random.default_rng(0)
    arrays = [
        x * (rng.random(x.shape) > share) if x.dtype == float else x for x in sample(CASES[name].inputs, rng)
    ]
    check_gradient(CASES[name], arrays, rng, order=3)


def test_a_product_that_underflows_still_has_its_gradient():
    (got,) = gradients(single("x: f64[2]", "reduce(x, kind='prod', axes=(0,))"), np.array([1e-200, 2e-200]))
    np.testing.assert_array_equal(got, [2e-200, 1e-200])


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_gradients_of_16_bit_floats_add_up_in_float32(dtype):
    forward = graph(
        f"xs: {dtype}[17], w: {dtype}",
        region("body", f"x: {dtype}, w: {dtype}", "y = elementwise(x, w, function='multiply')\nreturn y")
        + "ys = loop(xs, w, body=body, length=17, carried=0, scanned=1)\n"
        + "wide = convert(ys, dtype=f64)\nreturn wide",
    )
    of_rows, of_fixed = gradients(forward, [1] * 16 + [2048], 3)
    assert of_rows.dtype == of_fixed.dtype == forward.inputs[0].dtype.numpy
    assert of_fixed == 2064
    assert (of_rows == 3).all()


def test_a_custom_gradient_replaces_the_true_one_in_any_nesting():
    rounded = graph(
        "x: f64[2]",
        region("forward", "x: f64[2]", "y = elementwise(x, function='floor')\nreturn y")
        + region("backward", "g: f64[2]", "return g")
        + "y = custom_gradient(x, forward=forward, backward=backward, results=1)\n"
        + "z = elementwise(y, y, function='multiply')\nreturn z",
    )
    x, ones = np.array([1.5, 3.5]), np.ones(2)
    np.testing.assert_array_equal(gradients(rounded, x), [[2, 6]])
    np.testing.assert_array_equal(run(gradient_graph(gradient_graph(rounded), [0]), x, ones, ones), [[2, 2]])
    builder = GraphBuilder()
    batched = builder.finish(batch(builder, rounded, [builder.input(TensorType(F64, (1, 2)))], [True], 1))
    np.testing.assert_array_equal(gradients(batched, x[None]), [[[2, 6]]])


def test_a_custom_gradient_refuses_to_drop_the_gradient_of_a_captured_value():
    forward = graph(
        "x: f64, k: f64",
        region("forward", "x: f64, k: f64", "y = elementwise(x, k, function='multiply')\nreturn y")
        + region("backward", "g: f64", "return g")
        + "y = custom_gradient(x, k, forward=forward, backward=backward, results=1)\nreturn y",
    )
    assert run(gradient_graph(forward, [0]), 2.0, 3.0, 5.0) == [5]
    with pytest.raises(TypeError, match="not one of its arguments"):
        gradient_graph(forward, [0, 1])


def test_stop_gradient_holds_in_second_derivatives_and_batches():
    forward = graph("x: f64", "c = stop_gradient(x)\ny = elementwise(x, c, function='multiply')\nreturn y")
    assert gradients(forward, 3.0) == [3]
    assert run(gradient_graph(gradient_graph(forward), [0]), 3.0, 1.0, 1.0) == [0]
    builder = GraphBuilder()
    batched = builder.finish(batch(builder, forward, [builder.input(TensorType(F64, (2,)))], [True], 2))
    np.testing.assert_array_equal(gradients(batched, np.array([3.0, 4])), [[3, 4]])


SCALAR = TensorType(F64, ())
OPAQUE = {
    "numpy.i0": ops.HostCall(lambda x: [np.i0(x)], "numpy.i0", (SCALAR,)),
    "my_kernel": ops.NativeCall(ops.NativeFunction(0), "my_kernel", "", (SCALAR,)),
}


@pytest.mark.parametrize("name", OPAQUE)
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_what_has_no_gradient_is_named_only_if_one_must_pass_it(name, in_a_loop):
    builder = GraphBuilder()
    x, y = builder.input(SCALAR), builder.input(SCALAR)
    builder.location = Location("model.py", 7)
    forward = builder.finish([builder.add(OPAQUE[name], x), builder.add(ops.Elementwise("sin"), y)])
    if in_a_loop:
        builder = GraphBuilder()
        forward = builder.finish(
            builder.add_node(ops.Loop(forward, 2, 2, 0), *map(builder.input, [SCALAR] * 2))
        )
    gradient_graph(forward, wanted=[1])
    gradient_graph(forward, flowing=[1])
    with pytest.raises(TypeError, match=rf"can't differentiate {name}: .*model\.py:7") as caught:
        gradient_graph(forward)
    assert isinstance(caught.value, AssayError)


def test_complex_numbers_are_refused():
    forward = graph("x: f64", "z = convert(x, dtype=c128)\ny = convert(z, dtype=f64)\nreturn y")
    with pytest.raises(TypeError, match="complex numbers have no gradient"):
        gradient_graph(forward)


def test_a_host_call_in_a_branch_in_a_loop_runs_once_a_turn():
    draws = iter([2.0, 3.0, 5.0])
    branches = region("yes", "x: f64", DRAW + "y = elementwise(x, r, function='multiply')\nreturn y")
    branches += region("no", "x: f64", "return x")
    forward = graph(
        "x: f64, ps: bool[4]",
        region("body", "x: f64, p: bool", branches + "y = cond(p, x, if_true=yes, if_false=no)\nreturn y")
        + "y = loop(x, ps, body=body, length=4, carried=1, scanned=1)\nreturn y",
        draw=lambda: [next(draws)],
    )
    builder = GraphBuilder()
    (y,), pull_back = differentiate(builder, forward, [builder.input(x.type) for x in forward.inputs], [0])
    both = builder.finish([y, *pull_back([y]), *pull_back([builder.inputs[0]])])
    assert run(both, 7.0, [True, False, True, True]) == [210, 210 * 30, 210]


def test_a_while_loop_with_a_host_call_points_to_scan():
    body = UNTIL_LARGE.replace("    return y", f"    {DRAW}    return y")
    forward = graph(
        "x: f64[2], k: f64", body + "y = while_loop(x, k, test=test, body=body)\nreturn y", draw=list
    )
    with pytest.raises(TypeError, match=r"numpy\.random\.random; use assay\.scan"):
        gradient_graph(forward)


def test_a_loop_stacks_only_what_changes_and_is_needed():
    backward = gradient_graph(CASES["reversed loop"], flowing=[0])
    forward, reverse = (node for node in backward.nodes if isinstance(node.op, ops.Loop))
    # The state before each turn. The state after it is a result anyway; `w` and `sin(w)` never change.
    assert [x.shape for x in forward.outputs[4:]] == [(3, 1, 2)]
    assert [x.shape for x in reverse.outputs] == [(2, 2), (1, 2), (3, 1, 2)]


def test_a_lookup_in_a_loop_touches_only_its_row_of_the_gradient():
    backward = gradient_graph(CASES["lookups in a loop"])
    table = backward.inputs[2].type
    body = [node for node in backward.nodes if isinstance(node.op, ops.Loop)][1].op.body
    assert [node.op.label for node in body.nodes if node.outputs[0].type == table] == ["scatter_sum"]


def test_a_lookup_in_a_branch_in_a_loop_does_so_too():
    inputs = "s: f64, i: i64, table: f64[n]"
    branches = region("yes", inputs, "t = gather(table, i)\nreturn t") + region("no", inputs, "return s")
    step = branches + "t = cond(p, s, i, table, if_true=yes, if_false=no)\nreturn t, t"
    forward = graph(
        "s: f64, p: bool[9], i: i64[9], table: f64[n]",
        region("body", "s: f64, p: bool, i: i64, table: f64[n]", step)
        + "y, ys = loop(s, p, i, table, body=body, length=9, carried=1, scanned=2)\nreturn ys",
    )
    body = [node for node in gradient_graph(forward).nodes if isinstance(node.op, ops.Loop)][1].op.body
    whole = [node.op.label for node in all_nodes(body.nodes) if any(x.shape for x in node.outputs)]
    assert whole == ["cond", "scatter_sum"]
    rng = np.random.default_rng(0)
    check_gradient(forward, sample(forward.inputs, rng), rng)


def test_new_nodes_keep_their_source_line():
    builder = GraphBuilder()
    x = builder.input(SCALAR)
    for line, name in enumerate(["sin", "cosh"], 1):
        builder.location = Location("model.py", line)
        x = builder.add(ops.Elementwise(name), x)
    lines = {node.op.label: node.location.line for node in gradient_graph(builder.finish([x])).nodes}
    assert (lines["cos"], lines["sinh"]) == (1, 2)


def test_the_plain_graph_has_no_markers_and_the_same_text_each_time():
    first, second = (
        without_markers(gradient_graph(gradient_graph(CASES["while in a loop"]))) for _ in range(2)
    )
    assert format_graph(first) == format_graph(second)
    assert not {"guarded", "stop_gradient"} & {node.op.name for node in all_nodes(first.nodes)}
    assert without_markers(first) is first


@pytest.mark.parametrize(
    "name", ["custom gradient with a size from data", "cond in a loop", "guarded quotient"]
)
def test_markers_mean_what_their_expansions_mean(name):
    backward = gradient_graph(gradient_graph(CASES[name]))
    arrays = sample(backward.inputs, np.random.default_rng(0))
    for marked, plain in zip(interpret(backward, arrays), run(backward, *arrays), strict=True):
        np.testing.assert_array_equal(marked, plain)


@pytest.mark.full
def test_time_grows_with_the_graph_and_no_faster():
    def seconds(length):
        builder = GraphBuilder()
        x = y = builder.input(TensorType(F64, (2,)))
        for _ in range(length // 2):
            y = builder.add(ops.Elementwise("multiply"), builder.add(ops.Elementwise("negative"), y), x)
        start = time.process_time()
        backward, builder = gradient_graph(builder.finish([y])), GraphBuilder()
        inputs = [builder.input(TensorType(F64, (3, 2))) for _ in range(2)]
        without_markers(builder.finish(batch(builder, backward, inputs, [True, True], 3)))
        return time.process_time() - start

    assert seconds(10_000) < 30 * seconds(1000)
