"""The tile for bytes. Where the CPU has VNNI, the tests of `DOT` and of the default candidate run it."""

import re
from dataclasses import replace

import numpy as np
import pytest
from integer_cases import assert_exact, hard_rows, hard_weights, product_graph

import assay
from assay.compile import compile_graph
from assay.cpu.integer.forms import DOT, QUADS, forms_for
from assay.cpu.integer.tile import integer_tile, tiles_that_fit
from assay.llvm.machine import assembly, host
from assay.llvm.module import module_text
from assay.ops.integer_matmul import narrow_terms
from assay.target import _NEEDED_FEATURES, TARGETS, Host, choose_target


def test_each_form_is_exact(each_target):
    for form in forms_for(choose_target(host(), each_target), 4):
        assert_exact(hard_weights((83, 150)), [0, 1, 7, 300], form)


def test_the_loops_of_the_widest_dot_product(monkeypatch):
    """They differ from those for AVX512-VNNI only in the one instruction."""
    wide = replace(TARGETS[choose_target(host()).name], vector_bytes=64, registers=32)
    monkeypatch.setattr("assay.programs.description.choose_target", lambda *_: wide)
    assert_exact(hard_weights((40, 128)), [0, 1, 7, 50], DOT)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_each_form_compiles_for_each_target(target):
    tiles = [integer_tile(target, tiles_that_fit(form, target)[0]) for form in forms_for(target, 4)]
    for tile in tiles[:-1]:
        assert re.search(
            "pmaddwd" if target.is_x86 else "sm(ull|lal)", assembly(module_text([tile], target), target)
        )


@pytest.mark.full
def test_it_can_be_tuned():
    weights = hard_weights((256, 96))
    compiled = compile_graph(product_graph(weights, 64), check="first", strict=True, tune=True)
    a, c = hard_rows((64, 256), weights), np.zeros((64, 96), np.int32)
    np.testing.assert_array_equal(compiled.call(a, c)[0], a.astype(np.int32) @ weights)
    assert sum(each.seconds is not None for each in compiled.build.kernels[0].candidates) > 1


@pytest.mark.full
@pytest.mark.parametrize(
    ("shape", "counts"),
    [
        ((1, 2), [3]),
        ((64, 64), [1]),
        ((3, 24, 19), [2, 50]),
        ((1536, 384), [128]),
        ((9001, 700), [5]),
        ((16, 9000), [17]),
    ],
)
def test_each_form_passes_its_check(each_target, shape, counts):
    for form in forms_for(choose_target(host(), each_target), 4):
        assert assert_exact(hard_weights(shape), counts, form, "first").build.kernels[0].verdict == "passed"


@pytest.mark.skipif(QUADS not in forms_for(choose_target(host()), 4), reason="needs AVX2")
def test_weights_that_are_not_cut_fail_the_check(monkeypatch):
    monkeypatch.setattr("assay.cpu.integer.weights.may_overflow", lambda rows: rows[..., :2, :] > 127)
    with pytest.raises(assay.AssayError, match="failed its check"):
        assert_exact(hard_weights((64, 32)), [9], QUADS, "first")


def test_the_next_form_runs_if_one_fails(monkeypatch):
    first, second, *_ = forms_for(choose_target(host()), 4)
    right = type(first).add_products
    monkeypatch.setattr(type(first), "add_products", lambda form, *xs: right(form, *xs) + int(form == first))
    monkeypatch.setattr("assay.cpu.integer.blocks.integer_tile", integer_tile.__wrapped__)
    with pytest.warns(assay.AssayWarning, match="failed its check"):
        (kernel,) = assert_exact(hard_weights((64, 32)), [9], check="first", strict=False).build.kernels
    assert second.name in kernel.chosen


@pytest.mark.parametrize(("largest", "terms"), [(32, 4), (64, 2), (127, 1)])
def test_small_weights_are_summed_in_16_bits(largest, terms):
    weights = np.random.default_rng(0).integers(-largest, largest + 1, (200, 300)).astype(np.int8)
    assert narrow_terms(weights) == terms


@pytest.mark.parametrize(
    ("name", "feature"), [("avx512", "avx512vnni"), ("avx2", "avxvnni"), ("neon", "dotprod")]
)
def test_a_cpu_with_a_dot_product_uses_it_without_spills(name, feature):
    def target_with(*features):
        return choose_target(
            Host(TARGETS[name].triple, "any", frozenset({*_NEEDED_FEATURES.get(name, ()), *features}))
        )

    target = target_with(feature)
    assert not target_with().has_byte_dot and target != target_with() and forms_for(target, 4)[0] == DOT
    fitting = tiles_that_fit(DOT, target)
    for config in {each.vectors: each for each in fitting}.values():  # the tallest of each width
        text = assembly(module_text([integer_tile(target, config)], target), target)
        (loop,) = re.findall(
            r"^(\.LBB\w+):\n((?:(?!\.LBB\w+:).*\n)*?)\s+(?:j|b\.)\w+\s+\1$", text, re.MULTILINE
        )
        dots = re.findall("vpdpbusd" if target.is_x86 else "sdot", loop[1])
        assert len(dots) == (config.rows + (name == "neon")) * config.vectors
        assert not re.search(r"%rsp|\bsp\b", loop[1]), config
