"""A new op takes one class: nothing else in the compiler has to know of it."""

from dataclasses import dataclass

import numpy as np
import pytest

from assay.compile import compile_graph
from assay.ir.graph import Op, TensorType
from assay.ir.text import parse_graph
from assay.ops import View


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(Op, "registry", dict(Op.registry))


def compiled(*lines):
    graph = parse_graph("def main(x: f64[n, 6]):\n" + "".join(f"    {line}\n" for line in lines))
    return compile_graph(graph, check="first", strict=True, cache=False)


def test_an_op_with_only_a_type_rule_and_a_reference_runs_as_a_host_call():
    @dataclass(frozen=True)
    class Quartiles(Op):
        name = "quartiles"

        def infer(self, x):
            return (TensorType(x.dtype, x.shape[:-1]),) * 2

        def reference(self, x):
            return tuple(np.quantile(x, [0.25, 0.75], axis=-1))

    program = compiled("a, b = quartiles(x)", "y = elementwise(b, a, function='subtract')", "return y")
    x = np.random.default_rng(0).random((5, 6))
    np.testing.assert_array_equal(*program.call(x), np.quantile(x, 0.75, -1) - np.quantile(x, 0.25, -1))
    assert [call.reason for call in program.build.host_calls] == ["it has no lowering"]


def test_a_view_with_a_source_index_is_fused():
    @dataclass(frozen=True)
    class Roll(View):
        name = "roll"
        shift: int

        def infer(self, x):
            return x

        def reference(self, x):
            return np.roll(x, self.shift, -1)

        def source_index(self, index, source):
            return *index[:-1], (index[-1] - self.shift) % source[-1]

    program = compiled("a = roll(x, shift=2)", "y = elementwise(x, a, function='subtract')", "return y")
    x = np.random.default_rng(0).random((5, 6))
    np.testing.assert_array_equal(*program.call(x), x - np.roll(x, 2, -1))
    assert (len(program.build.kernels), program.build.host_calls) == (1, ())
