import numpy as np
import pytest

from assay import AssayError
from assay.errors import InternalError
from assay.interpret import interpret
from assay.ir.dtypes import F32
from assay.ir.graph import Graph, TensorType
from assay.ir.text import format_graph, parse_graph
from assay.ir.verify import Verifier

TEXT = """\
def main(v0: f32[n, 4], v1: bool):
    v2: f32[4] = constant(value=f32([-0.0, inf, nan, 1.5], (4,)))
    v3: f32[n, 4] = broadcast(v2, shape=(n, 4))
    v4: f32[((n + 1) // 2), 4] = slice(v0, starts=(0, 0), shape=(((n + 1) // 2), 4), steps=(2, 1))
    def region4(v0: f32[n, 4]):
        return v0
    def region6(v0: f32[n, 4]):
        v1: f32[n, 4] = elementwise(v0, function='negative')
        return v1
    v5: f32[n, 4] = cond(v1, v3, if_true=region4, if_false=region6)
    v6, v7 = host_call(v0, function=python('where'), title='w', results=(i64[k], i64[k]), new_sizes=('k',), \
effect=False, reason='why')
    require(v1, raises='ValueError', message='a "quoted"\\nline')
    return v4, v5, v7
"""


def test_text_survives_a_round_trip_and_runs():
    graph = parse_graph(TEXT, {"where": np.where})
    Verifier().verify(graph)
    assert format_graph(graph) == TEXT
    x = np.eye(3, 4, dtype=np.float32)
    every_other, chosen, columns = interpret(graph, [x, True])
    np.testing.assert_array_equal(every_other, x[::2])
    np.testing.assert_array_equal(chosen[2], [0, np.inf, np.nan, 1.5])
    np.testing.assert_array_equal(columns, [0, 1, 2])


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("y = frobnicate(x)", "line 2: unknown name 'frobnicate'"),
        ("y = elementwise(z, function='exp')", "line 2: unknown name 'z'"),
        ("y = elementwise(x, function='invert')", "invert: is not defined for this dtype"),
        ("y: f32[3] = elementwise(x, function='exp')", r"y has the type f32\[2\]"),
        ("y = reshape(x, shape=(3,))", "reshape: can't take the shape"),
        ("y = slice(x, starts=(1,), shape=(2,), steps=(1,))", "out of range"),
        ("y = reshape(x, shape=__import__('os'))", "line 2"),
        ("y = (", "graph text"),
    ],
)
def test_bad_text_names_its_fault(body, problem):
    with pytest.raises(ValueError, match=problem) as caught:
        parse_graph(f"def main(x: f32[2]):\n    {body}\n    return y")
    assert isinstance(caught.value, AssayError)


def two_steps():
    return parse_graph("""
def main(x: f32[2]):
    y = elementwise(x, function='exp')
    z = elementwise(y, function='log')
    return z""")


def test_verifier_names_the_pass_that_broke_the_order():
    graph = two_steps()
    with pytest.raises(InternalError, match=r"after shuffle: node 0 \(log\) reads a value"):
        Verifier().verify(Graph(graph.inputs, graph.nodes[::-1], graph.outputs), stage="shuffle")
    with pytest.raises(InternalError, match="an output is not defined"):
        Verifier().verify(Graph(graph.inputs, graph.nodes[:1], graph.outputs))


def test_verifier_finds_a_wrong_type_and_a_size_without_a_value():
    graph = two_steps()
    graph.outputs[0].type = TensorType(F32, (3,))
    with pytest.raises(InternalError, match="should give"):
        Verifier().verify(graph)
    with pytest.raises(InternalError, match="uses the size k before it has a value"):
        Verifier().verify(parse_graph("def main():\n    y = iota(length=k)\n    return y"))
