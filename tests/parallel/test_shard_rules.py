"""Every choice of every op, on its own, against one process."""

import numpy as np
import pytest
from random_dags import random_assignment
from simulated_ranks import check, simulate

from assay.ir.graph import Op
from assay.ir.layouts import SUM, Split, replicated
from assay.ir.regions import all_nodes
from assay.ir.text import parse_graph
from assay.transforms.shard import Assignment, Options, data_parallel, partition

REPLICATED = {
    **dict.fromkeys(["size_value", "require", "define_size"], "it works on 0-d values"),
    **dict.fromkeys(["host_call", "native_call"], "nothing is known of the function"),
    **dict.fromkeys(["stop_gradient", "custom_gradient"], "it is expanded first"),
    "constant": "a slice of it is folded",
    **dict.fromkeys(["collective", "exchange"], "it is made afterwards"),
}


def graph(inputs, *lines, **functions):
    """The last line is the node under test."""
    lines = [*lines[:-1], lines[-1] if " = " in lines[-1] else f"result = {lines[-1]}"]
    lines.append(f"return {lines[-1].split(' = ')[0]}")
    return parse_graph("\n    ".join([f"def main({inputs}):", *lines]), functions)


def conv(x, w, shape, groups=1, strides=(1,), before=(0,)):
    call = f"conv(x, w, shape={shape}, strides={strides}, dilations=(1,), before={before}, groups={groups})"
    return graph(f"x: f64{x}, w: f64{w}", call)


ROWS = ["n = iota(length=5)", "r = reshape(n, shape=(5, 1))", "i = broadcast(r, shape=(5, 2))"]
RECURRENT = [
    "def body(h: f64[5, 2], total: f64[2], x: f64[5, 2], w: f64[2, 2]):",
    "    p = matmul(h, w)",
    "    q = elementwise(p, x, function='add')",
    "    s = reduce(x, kind='sum', axes=(0,))",
    "    t = elementwise(total, s, function='add')",
    "    return q, t, q, s",
]
# Each with its number of ways to split.
CASES = {
    "where": (2, graph("c: bool[5, 2], x: f64[5, 2], s: f64", "elementwise(c, x, s, function='where')")),
    "subtract": (3, graph("x: i32[5, 2], y: i32[5, 2]", "elementwise(x, y, function='subtract')")),
    "add a number": (1, graph("x: f64[5], y: f64", "elementwise(x, y, function='add')")),
    "scale": (1, graph("x: f64", "k = constant(value=f64(3))", "elementwise(x, k, function='divide')")),
    "divide by a sum": (
        0,
        graph("x: f64", "k = constant(value=f64(3))", "elementwise(k, x, function='divide')"),
    ),
    "any factor": (0, graph("x: f64, k: f64", "elementwise(x, k, function='multiply')")),
    "guarded": (1, graph("x: f64[5], y: f64", "guarded(x, y, function='multiply')")),
    "convert": (2, graph("x: f64[5, 2]", "convert(x, dtype=f32)")),
    "bitcast": (1, graph("x: f64[5]", "bitcast(x, dtype=i64)")),
    "iota": (1, graph("", "iota(length=5)")),
    "join axes": (3, graph("x: f64[1, 5, 3, 2]", "reshape(x, shape=(15, 1, 2))")),
    "regroup": (2, graph("x: f64[10, 3]", "reshape(x, shape=(15, 2))")),
    "no common factor": (1, graph("x: f64[2, 3]", "reshape(x, shape=(3, 2))")),
    "transpose": (4, graph("x: f64[5, 2, 3]", "transpose(x, axes=(1, 2, 0))")),
    "broadcast": (3, graph("x: f64[2, 1]", "broadcast(x, shape=(3, 2, 5))")),
    "slice": (2, graph("x: f64[5, 4, 3]", "slice(x, starts=(0, 0, 2), shape=(5, 3, 3), steps=(1, 1, -1))")),
    "update": (2, graph("x: f64[5, 4], y: f64[5, 2]", "update(x, y, starts=(0, 0), steps=(1, 2))")),
    "concatenate": (2, graph("x: f64[5, 4], y: f64[5, 2]", "concatenate(x, y, x, axis=1)")),
    "windows": (1, graph("x: f64[5, 4]", "restride(x, shape=(3, 5, 2), sums=((1,), (0, 2)))")),
    "diagonal": (1, graph("x: f64[3, 3, 2]", "restride(x, shape=(3, 2), sums=((0,), (0,), (1,)))")),
    **{
        f"{kind} of {dtype}": (ways, graph(f"x: {dtype}[2, 5, 3]", f"reduce(x, kind={kind!r}, axes=(0, 2))"))
        for kind, dtype, ways in [
            *[
                ("sum", "f64", 4),
                ("max", "f64", 4),
                ("min", "i32", 4),
                ("sum", "bool", 4),
                ("min", "bool", 4),
            ],
            *[("prod", "f64", 1), ("sum", "f16", 1), ("max", "f16", 4)],
        ]
    },
    "argmax": (1, graph("x: f64[5, 3]", "reduce(x, kind='argmax', axes=(1,))")),
    "scan": (1, graph("x: f64[3, 5]", "scan(x, kind='sum', axis=0)")),
    "matmul": (4, graph("x: f64[2, 5, 2], y: f64[2, 2, 3]", "matmul(x, y)")),
    "square": (3, graph("x: f64[5, 5]", "matmul(x, x)")),
    "integer matmul": (3, graph("x: u8[5, 2], y: i8[2, 3]", "integer_matmul(x, y)")),
    "attention": (2, graph("x: f64[2, 5, 4], y: f64[2, 4, 3]", "attention(x, y)")),
    "conv": (3, conv([5, 7, 2], [3, 2, 4], (4,), strides=(2,), before=(1,))),
    "conv in groups": (2, conv([2, 7, 10], [3, 2, 15], (5,), groups=5)),
    "depthwise": (2, conv([3, 7, 2], [3, 1, 2], (5,), groups=2)),
    "one window": (3, conv([3, 2, 4], [2, 2, 6], (1,), groups=2)),
    "gather rows": (4, graph("x: f64[2, 3], i: i64[5, 2]", "gather(x, i)")),
    "gather elements": (3, graph("x: f64[5, 3], i: i64[7], j: i64[7]", "gather(x, i, j)")),
    "gather bools": (1, graph("x: bool[5], i: i64[7]", "gather(x, i)")),
    "gather along": (3, graph("x: f64[5, 3], j: i64[5, 2]", *ROWS, "gather(x, i, j)")),
    "gather some rows": (4, graph("x: f64[7, 3], j: i64[5, 2]", *ROWS, "gather(x, i, j)")),
    **{
        f"scatter {kind}": (
            ways,
            graph("x: f64[5, 2], u: f64[7, 2], i: i64[7]", f"scatter(x, u, i, kind={kind!r})"),
        )
        for kind, ways in [("sum", 3), ("max", 3), ("prod", 2), ("set", 2)]
    },
    "scatter along": (
        3,
        graph("x: f64[3, 5], u: f64[5, 2], j: i64[5, 2]", *ROWS, "scatter(x, u, j, i, kind='sum')"),
    ),
    "search": (2, graph("t: f64[2, 4], x: f64[2, 5]", "search_sorted(t, x, side='left')")),
    "sort": (1, graph("x: f64[5, 4]", "sort(x)")),
    "argsort": (1, graph("x: f64[5, 4]", "argsort(x)")),
    "top k": (1, graph("x: f64[2, 4]", "top_k(x, count=2)")),
    "nonzero": (1, graph("x: bool[5, 4]", "nonzero(x, count=2)")),
    "loop": (
        2,
        graph(
            "h: f64[5, 2], total: f64[2], x: f64[3, 5, 2], w: f64[2, 2]",
            *RECURRENT,
            "a, b, c, d = loop(h, total, x, w, body=body, length=3, carried=2, scanned=1, reverse=True)",
        ),
    ),
    "map": (
        2,
        graph(
            "x: f64[5, 2, 3], k: f64",
            *["def body(x: f64[2, 3], k: f64):", "    y = sort(x)", "    return y"],
            "loop(x, k, body=body, length=5, carried=0, scanned=1)",
        ),
    ),
    "cond": (
        2,
        graph(
            "p: bool, x: f64[5, 2], y: f64[5, 2]",
            *[
                "def yes(x: f64[5, 2], y: f64[5, 2]):",
                "    s = reduce(x, kind='sum', axes=(0,))",
                "    return y, s",
            ],
            *[
                "def no(x: f64[5, 2], y: f64[5, 2]):",
                "    s = constant(value=f64([1, 2]))",
                "    return x, s",
            ],
            "a, b = cond(p, x, y, if_true=yes, if_false=no)",
        ),
    ),
    "while": (
        1,
        graph(
            "x: f64[5], n: f64[2]",
            "def test(x: f64[5], n: f64[2]):",
            "    s = reduce(n, kind='max', axes=(0,))",
            "    end = constant(value=f64(9))",
            "    more = elementwise(s, end, function='less')",
            "    return more",
            "def body(x: f64[5], n: f64[2]):",
            "    y = elementwise(x, function='sin')",
            "    m = elementwise(n, function='exp')",
            "    return y, m",
            "a, b = while_loop(x, n, test=test, body=body)",
        ),
    ),
}


def sample(graph, rng):
    """Some integers are no index of any axis."""
    shapes = [(x.dtype, x.shape) for x in graph.inputs]
    arrays = [
        rng.normal(size=shape) if dtype.is_float else rng.integers(-1, 7, shape) for dtype, shape in shapes
    ]
    return [
        np.asarray(x > 2 if dtype.kind == "b" else x).astype(dtype.numpy)
        for x, (dtype, _) in zip(arrays, shapes, strict=True)
    ]


def test_every_op_has_a_rule_or_a_reason():
    assert {name for name, op in Op.registry.items() if op.ways is Op.ways} == set(REPLICATED)
    covered = {node.op.name for _, case in CASES.values() for node in all_nodes(case.nodes)}
    assert covered | set(REPLICATED) == set(Op.registry)


@pytest.mark.parametrize(
    "meshes", [[(3,), (2, 2)], pytest.param([(2,), (4,), (2, 3), (3, 2)], marks=pytest.mark.full)]
)
@pytest.mark.parametrize("name", CASES)
def test_every_choice(name, meshes):
    (count, case), rng = CASES[name], np.random.default_rng(0)
    options = Options(case, range(len(case.inputs)))
    assert len(options.ways[case.nodes[-1]]) == 1 + count
    for mesh in meshes:
        for choice in options.choices(case.nodes[-1], mesh):
            before = random_assignment(options, mesh, rng).choices[:-1]
            inputs = (replicated(mesh),) * len(case.inputs)
            check(case, Assignment(mesh, inputs, (*before, choice), choice.results), sample(case, rng))


def test_a_split_maximum_keeps_a_nan():
    case = graph("x: f64[4]", "reduce(x, kind='max', axes=(0,))")
    for place in range(4):
        x = np.where(np.arange(4) == place, np.nan, 1.0)
        assert np.isnan(simulate(case, data_parallel(Options(case, [0]), (3,)), [x])[0])


def test_an_uneven_batch_stays_in_place_through_a_reshape():
    case = graph(
        "x: f64[5, 4, 3], w: f64[3, 2]",
        "r = reshape(x, shape=(20, 3))",
        "p = matmul(r, w)",
        "reshape(p, shape=(5, 4, 2))",
    )
    assignment = data_parallel(Options(case, [0]), (2,), outputs={0: (Split(0),)})
    assert assignment.choices[1].results == ((Split(0, 4),),)
    assert not assignment.transfers(case)


def test_images_are_not_split_in_space_but_their_flattened_features_are():
    case = graph(
        "x: f64[2, 8, 3], w: f64[3, 3, 4], dense: f64[24, 5]",
        "c = conv(x, w, shape=(6,), strides=(1,), dilations=(1,), before=(0,), groups=1)",
        "t = elementwise(c, function='tanh')",
        "r = reshape(t, shape=(2, 24))",
        "matmul(r, dense)",
    )
    options = Options(case, [0])
    of_tanh, of_matmul = ({x.results[0][0] for x in options.choices(node, (2,))} for node in case.nodes[1::2])
    assert of_tanh == {None, Split(0), Split(2)}
    assert of_matmul == {None, Split(0), Split(1), SUM}


def test_a_value_is_moved_once_for_all_its_users():
    lines = [
        "s = reduce(x, kind='sum', axes=(0,))",
        "a = elementwise(s, function='sin')",
        "b = elementwise(s, function='cos')",
    ]
    case = graph("x: f64[5, 4]", *lines, "elementwise(a, b, function='add')")
    assignment = data_parallel(Options(case, [0]), (2,))._replace(kept=None)
    assert assignment.choices[0].results == ((SUM,),)
    assert [node.op.label for node in partition(case, assignment, 1).nodes if node.op.has_effect] == [
        "all_reduce"
    ]


@pytest.mark.parametrize("mesh", [(3,), (2, 2)])
def test_an_effect_happens_once_and_all_get_its_results(mesh):
    calls = []

    def draw(x):
        calls.append(x.copy())
        return [np.array([len(calls), -0.0])]

    call = "host_call(x, function=python('draw'), title='draw', results=(f64[2],), effect=True)"
    case, x = graph("x: f64[5]", call, draw=draw), np.arange(5.0)
    (result,) = simulate(case, data_parallel(Options(case, [0]), mesh), [x])
    assert result.tobytes() == np.array([1, -0.0]).tobytes()
    np.testing.assert_array_equal(calls, [x])


def test_an_effect_that_decides_a_size_is_refused():
    call = "host_call(function=python('f'), title='f', results=(f64[n],), new_sizes=('n',), effect=True)"
    with pytest.raises(NotImplementedError, match="can't run f in parallel"):
        Options(graph("", call, f=list))


def test_every_rank_has_a_require():
    lines = [
        "fine = reduce(x, kind='min', axes=(0,))",
        "require(fine, raises='IndexError', message='too far')",
    ]
    case = graph("x: bool[5]", *lines, "convert(x, dtype=f64)")
    assignment = data_parallel(Options(case, [0]), (3,))
    assert all(
        "require" in [node.op.name for node in partition(case, assignment, rank).nodes] for rank in range(3)
    )
    with pytest.raises(IndexError, match="too far"):
        simulate(case, assignment, [np.arange(5) < 4])


def test_sizes_from_data_are_replicated():
    case = graph(
        "x: f64[5, 2], flags: bool[5]",
        "ones = convert(flags, dtype=i64)",
        "count = reduce(ones, kind='sum', axes=(0,))",
        "define_size(count, symbol='kept')",
        "places = nonzero(flags, count=kept)",
        "part = gather(x, places)",
        "reduce(part, kind='sum', axes=(0,))",
    )
    check(
        case,
        data_parallel(Options(case, [0, 1]), (2,)),
        [np.arange(10.0).reshape(5, 2), np.arange(5) % 2 == 0],
    )
