"""Each case is a graph in text, and the graph that a pass must make of it."""

import textwrap

import pytest

from assay.ir.text import format_graph, parse_graph
from assay.ir.verify import Verifier
from assay.passes.compare_rectified import compare_rectified
from assay.passes.contract_multiply_add import contract_multiply_add
from assay.passes.expand_thin_matmuls import expand_thin_matmuls
from assay.passes.fold_constants import fold_constants
from assay.passes.move_to_host import move_unlowered_to_host
from assay.passes.remove_dead_code import remove_dead_code
from assay.passes.share_subexpressions import share_subexpressions
from assay.passes.simplify import simplify
from assay.passes.widen_accumulators import widen_accumulators


def graph_of(inputs, body):
    lines = [line.strip() for line in body.strip().replace(";", "\n").splitlines()]
    return parse_graph(f"def main({inputs}):\n" + textwrap.indent("\n".join(lines), "    "), {"f": print})


def check(graph_pass, inputs, before, after=None):
    """Without `after`, the pass must leave the graph alone."""
    result = remove_dead_code(graph_pass(graph_of(inputs, before)))
    Verifier().verify(result)
    assert format_graph(result) == format_graph(graph_of(inputs, after or before))


def test_dead_code_goes_but_effects_and_live_sizes_stay():
    live = """
        host_call(x, function=python('f'), title='log', results=(), effect=True)
        define_size(k, symbol='m')
        y = iota(length=m)
        return y"""
    dead = "a = elementwise(x, function='exp');"
    dead += "b = host_call(a, function=python('f'), title='t', results=(f32[2],))"
    check(remove_dead_code, "x: f32[2], k: i64", f"{dead}; define_size(k, symbol='unused'){live}", live)


def test_equal_ops_are_shared():
    check(
        share_subexpressions,
        "x: f32[n], y: f32[n]",
        "a = elementwise(x, y, function='add'); b = elementwise(y, x, function='add'); return a, b",
        "a = elementwise(x, y, function='add'); return a, a",
    )


@pytest.mark.parametrize(
    "body",
    [
        "a = elementwise(x, y, function='subtract'); b = elementwise(y, x, function='subtract'); return a, b",
        "a = constant(value=f32(0.0)); b = constant(value=f32(-0.0)); return a, b",
        "a = host_call(function=python('f'), title='draw', results=(f32[n],), effect=True);" * 2 + "return a",
    ],
)
def test_unequal_ops_are_not_shared(body):
    check(share_subexpressions, "x: f32[n], y: f32[n]", body)


def test_small_constants_fold_and_large_ranges_do_not():
    ramp = "a = iota(length={}); b = elementwise(a, a, function='multiply'); return b"
    check(fold_constants, "", ramp.format(3), "b = constant(value=i64([0, 1, 4])); return b")
    check(fold_constants, "", ramp.format(10**9))


@pytest.mark.parametrize(
    ("dtype", "function", "number", "vanishes"),
    [
        ("f32", "multiply", 1.0, True),
        ("f32", "add", -0.0, True),
        ("f32", "subtract", 0.0, True),
        ("i32", "add", 0, True),
        ("f32", "add", 0.0, False),  # -0.0 + 0.0 is 0.0
        ("f32", "multiply", 0.0, False),  # inf * 0 is NaN
        ("f32", "divide", 3.0, False),
        ("f32", "divide", 2.0**-140, False),  # its inverse overflows
    ],
)
def test_only_exact_identities_are_simplified(dtype, function, number, vanishes):
    body = f"c = constant(value={dtype}({number})); y = elementwise(x, c, function='{function}'); return y"
    check(simplify, f"x: {dtype}[n]", body, "return x" if vanishes else None)


def test_dividing_by_a_power_of_two_multiplies():
    body = "c = constant(value=f32({})); y = elementwise(x, c, function='{}'); return y"
    check(simplify, "x: f32[n]", body.format(4.0, "divide"), body.format(0.25, "multiply"))


def test_casts_are_not_optimised_away():
    check(simplify, "x: f32[n]", "a = convert(x, dtype=f16); b = convert(a, dtype=f32); return b")


def test_views_compose():
    check(
        simplify,
        "x: f32[n, 6]",
        "a = transpose(x, axes=(1, 0)); b = transpose(a, axes=(1, 0)); return b",
        "return x",
    )
    check(
        simplify,
        "x: f32[20]",
        "a = slice(x, starts=(18,), shape=(9,), steps=(-2,));"
        "b = slice(a, starts=(1,), shape=(3,), steps=(3,)); return b",
        "b = slice(x, starts=(16,), shape=(3,), steps=(-6,)); return b",
    )


def test_reading_back_an_update_gives_what_was_written():
    body = "a = update(x, p, starts=(1,), steps=(2,));"
    body += "b = slice(a, starts=({},), shape=(2,), steps=(2,)); return b"
    check(simplify, "x: f32[6], p: f32[2]", body.format(1), "return p")
    check(simplify, "x: f32[6], p: f32[2]", body.format(3))


def test_a_product_is_fused_only_with_its_one_user():
    inputs, start = "x: f32[n], y: f32[n]", "p = elementwise(x, y, function='multiply'); "
    add = start + "s = elementwise(y, p, function='add'); "
    check(
        contract_multiply_add,
        inputs,
        add + "return s",
        "s = elementwise(x, y, y, function='multiply_add'); return s",
    )
    check(contract_multiply_add, inputs, add + "return s, p")
    both = (
        start
        + "q = elementwise(x, x, function='multiply'); s = elementwise(p, q, function='subtract'); return s"
    )
    check(contract_multiply_add, inputs, both)


def test_half_floats_accumulate_in_float32():
    check(
        widen_accumulators,
        "x: bf16[n]",
        "y = reduce(x, kind='sum', axes=(0,)); return y",
        "a = convert(x, dtype=f32); b = reduce(a, kind='sum', axes=(0,));"
        "y = convert(b, dtype=bf16); return y",
    )


def test_only_thin_matmuls_become_reductions():
    body = "c = matmul(a, b); return c"
    check(expand_thin_matmuls, "a: f32[n, 64], b: f32[64, 8]", body)
    thin = expand_thin_matmuls(graph_of("a: f32[n, 64], b: f32[64, 1]", body))
    assert [node.op.label for node in thin.nodes][-2:] == ["multiply", "sum"]


def test_complex_ops_become_host_calls():
    graph = move_unlowered_to_host(
        graph_of("x: f32[n]", "a = elementwise(x, function='exp'); b = convert(a, dtype=c64); return b")
    )
    assert [node.op.name for node in graph.nodes] == ["elementwise", "host_call"]


def test_a_rectified_value_stands_in_for_its_source_in_later_tests():
    start = """
        zero = constant(value=f32([0.0], ()))
        c = elementwise(x, zero, function='less_equal')
        y = elementwise(c, zero, {}, function='where')
        """
    use = "h = elementwise({}, zero, g, function='where'); return y, h"
    later = "d = elementwise(y, zero, function='less_equal');"
    inputs, relu = "x: f32[4], g: f32[4]", start.format("x")
    check(compare_rectified, inputs, relu + use.format("c"), relu + later + use.format("d"))
    check(compare_rectified, inputs, start.format("g") + use.format("c"))


def test_a_pass_that_changes_nothing_gives_the_same_graph():
    graph = graph_of("x: f32[4]", "y = elementwise(x, function='exp'); return y")
    assert simplify(graph) is share_subexpressions(graph) is remove_dead_code(graph) is graph
