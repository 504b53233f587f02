"""What the back end makes of the shapes of work that gradients bring."""

import numpy as np
import pytest

from assay.compile import compile_graph
from assay.ir.signature import Parameter, Result, Signature
from assay.ir.size import Symbol
from assay.ir.text import parse_graph
from assay.passes.fusion.choose_stored import choose_stored


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_a_wide_transposed_left_operand(each_target, dtype):
    graph = parse_graph(f"""
def main(a: {dtype}[k, m], b: {dtype}[k, n]):
    turned = transpose(a, axes=(1, 0))
    product = matmul(turned, b)
    return product""")
    hints = {Symbol("k"): 128, Symbol("m"): 2000, Symbol("n"): 4000}
    call = compile_graph(graph, Signature((Parameter(),) * 2, (Result(),), hints=hints)).call
    rng = np.random.default_rng(0)
    for k, m, n in ((0, 70, 30), (1, 1, 1), (17, 333, 200), (512, 64, 97), (1031, 131, 50)):
        a, b = (rng.integers(-3, 4, (k, side)).astype(graph.inputs[0].dtype.numpy) for side in (m, n))
        np.testing.assert_array_equal(call(a, b)[0], a.T @ b, strict=True)


def test_a_cheap_function_of_a_stored_value_is_not_stored_too():
    graph = parse_graph("""
def main(x: f32[300, 200]):
    t = elementwise(x, function='tanh')
    shifted = elementwise(t, function='negative')
    a = reduce(t, kind='max', axes=(0,))
    b = reduce(shifted, kind='max', axes=(0,))
    c = reduce(shifted, kind='max', axes=(1,))
    return a, b, c""")
    stored = choose_stored(graph, {}, {}).stored
    assert [node.op.label for node in graph.nodes if node.output in stored] == ["tanh", "max", "max", "max"]
