"""Counted loops, written out or run by the step table, against the interpreter."""

import numpy as np
import pytest
from random_graphs import check_random_graph
from random_lookups import RandomLookups

import assay
from assay import ops
from assay.compile import compile_graph
from assay.interpret import interpret
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Result, Signature
from assay.ir.text import parse_graph

RECURRENCE = """
def main(xs: i64[n, m], c: i64[m], w: i64[m]):
    def step(c: i64[m], x: i64[m], w: i64[m]):
        back = slice(c, starts=(m - 1,), shape=(m,), steps=(-1,))
        mixed = elementwise(back, w, function='multiply')
        new = elementwise(mixed, x, function='add')
        total = reduce(new, kind='sum', axes=(0,))
        EXTRA
        return new, c, new, total, x
    last, olds, news, sums, same = loop(c, xs, w, body=step, length=n, carried=1, scanned=1, reverse=REVERSE)
    return last, olds, news, sums, same
"""
A_BRANCH = "ok = elementwise(total, total, function='equal'); require(ok, raises='ValueError', message='')"


def agrees(graph, call, *args):
    before = assay.stats()["host_calls"]
    for result, expected in zip(call(*args), interpret(graph, args), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
    assert assay.stats()["host_calls"] == before


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("extra", ["", A_BRANCH], ids=["written out", "in the table"])
def test_state_and_stacks(reverse, extra):
    graph = parse_graph(RECURRENCE.replace("EXTRA", extra).replace("REVERSE", str(reverse)))
    call, rng = compile_graph(graph).call, np.random.default_rng(0)
    for n, m in ((0, 3), (1, 1), (7, 5), (300, 17), (3, 200_000)):
        agrees(graph, call, rng.integers(-9, 9, (n, m)), *rng.integers(-9, 9, (2, m)))


def test_a_loop_in_a_loop():
    graph = parse_graph("""
def main(xs: i64[n, m], c: i64):
    def row(c: i64, xs: i64[m]):
        def item(c: i64, x: i64):
            twice = elementwise(c, c, function='add')
            new = elementwise(twice, x, function='subtract')
            return new, new
        last, all = loop(c, xs, body=item, length=m, carried=1, scanned=1, reverse=True)
        return last, all
    last, all = loop(c, xs, body=row, length=n, carried=1, scanned=1)
    return last, all""")
    call = compile_graph(graph).call
    for shape in ((4, 5), (0, 2), (2, 0)):
        agrees(graph, call, np.random.default_rng(0).integers(-9, 9, shape), np.array(1))


def test_a_length_that_comes_from_data():
    graph = parse_graph("""
def main(count: i64, c: f32[3]):
    define_size(count, symbol='k')
    def step(c: f32[3]):
        new = elementwise(c, c, function='add')
        return new, c
    last, all = loop(c, body=step, length=k, carried=1, scanned=0)
    return last, all""")
    call = compile_graph(graph).call
    for count in (0, 1, 20):
        agrees(graph, call, np.array(count), np.float32([1, 2, 3]))


def test_an_error_names_its_numbers():
    call = compile_graph(
        parse_graph("""
def main(xs: i64[n], limit: f64):
    def step(x: i64, limit: f64):
        wide = convert(x, dtype=f64)
        fits = elementwise(wide, limit, function='less')
        require(fits, x, limit, raises='IndexError', message='{0} is not below {1}')
        return x
    all = loop(xs, limit, body=step, length=n, carried=0, scanned=1)
    return all""")
    ).call
    with pytest.raises(IndexError, match=r"^8 is not below 7\.5"):
        call(np.arange(20), np.array(7.5))


class RandomLoop(RandomLookups):
    """A random graph as the body of a loop. An input with the type of an output is state."""

    def finish(self):
        super().finish()
        body, length = self.graph, self.pick([1, 2, 3])
        into = {
            result.into: value for value, result in zip(body.outputs, self.signature.results, strict=True)
        }
        into.pop(None, None)
        others = [position for position in range(len(body.inputs)) if position not in into]
        scanned = others[: self.rng.integers(len(others) + 1)]
        order = [*into, *others]
        state = [
            self.small(self.keep(value, 10**6)) for value in into.values()
        ]  # or sums would stop being exact
        region = type(body)(
            tuple(body.inputs[position] for position in order),
            tuple(self.builder.nodes),
            (*state, *body.outputs),
        )
        outer = GraphBuilder()
        inputs = [outer.input(TensorType(value.dtype, value.shape)) for value in body.inputs]
        for position in scanned:
            row = outer.add(ops.Reshape((1, *inputs[position].shape)), inputs[position])
            rows = [row, outer.add(ops.Elementwise("sign"), row), row][:length]
            inputs[position] = outer.add(ops.Concatenate(0), *rows)
        loop = ops.Loop(region, length, len(into), len(scanned), self.chance(0.5))
        self.graph = outer.finish(outer.add_node(loop, *(inputs[position] for position in order)))
        results = tuple(Result(tuple(range(value.type.rank))) for value in self.graph.outputs)
        self.signature = Signature(
            self.signature.parameters, results, self.signature.sizes, (), dict(self.sizes)
        )


@pytest.mark.parametrize("first", [0, 15])
@pytest.mark.halved
def test_random_bodies(first):
    for seed in range(first, first + 15):
        check_random_graph(seed, kind=RandomLoop)


def test_a_stack_that_nothing_reads_takes_no_memory():
    graph = parse_graph("""
def main(c: f32[1000]):
    def step(c: f32[1000]):
        new = elementwise(c, function='negative')
        return new, c
    last, all = loop(c, body=step, length=10001, carried=1, scanned=0)
    return last""")
    compiled = compile_graph(graph)
    assert compiled.build.image.arena_bytes <= 2 * 4000
    np.testing.assert_array_equal(compiled.call(np.ones(1000, np.float32))[0], -1)
