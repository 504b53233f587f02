"""Damaged graph text gives a clear error, or else a graph that the verifier can judge and that prints."""

import contextlib

import numpy as np
import pytest
from damage import counts, damaged_bytes, damaged_words, fuzz
from test_text_and_verifier import TEXT
from transforms.rule_cases import CASES

import assay
from assay.errors import InternalError
from assay.ir.graph import Op
from assay.ir.text import format_graph, parse_graph
from assay.ir.verify import Verifier

TEXTS = [TEXT, *map(format_graph, CASES.values())]
WORDS = [
    *Op.registry,
    "",
    "None",
    "True",
    "...",
    "b''",
    "''",
    "1j",
    "()",
    "((),)",
    "(None,)",
    "('x',)",
    "(0.5,)",
]
WORDS += ["f32", "bool", "c64[2]", "i8([300])", "f32(n)", "n // 0", "n * 0.5", "*v0", "**v0", "1" * 4000]


class AnyFunction(dict):
    def __missing__(self, name):
        return np.copy


def read(text):
    graph = parse_graph(text, AnyFunction(where=np.where))
    with contextlib.suppress(InternalError):
        Verifier().verify(graph)
    printed = format_graph(graph)
    try:
        again = parse_graph(printed, AnyFunction(where=np.where))
    except assay.AssayError as refusal:
        raise AssertionError(f"its own print is refused: {refusal}") from None
    assert format_graph(again) == printed


@counts(1000, 20_000)
def test_damaged_text(seeds):
    def case(rng):
        text = rng.choice(TEXTS)
        is_bytewise = rng.random() < 0.2
        read(
            damaged_bytes(text.encode(), rng).decode("latin-1")
            if is_bytewise
            else damaged_words(text, rng, WORDS)
        )

    fuzz(case, seeds)


@pytest.mark.parametrize(
    ("size", "words"),
    [
        (" + ".join(["n"] * 900), "too deep"),
        ("(" * 500 + "n" + ")" * 500, "too many nested"),
        (" * ".join(f"(a{k} + b{k})" for k in range(40)), "too large"),
        ("(" * 60 + "n" + "".join(f" * m + {k}) // (k + {k})" for k in range(60)), "too large"),
        ("-3", "expected a type"),
        ("True", "expected a type"),
    ],
    ids=range(6),
)
def test_a_size_that_is_too_much_or_none(size, words):
    with pytest.raises(assay.AssayError, match=words):
        read(f"def main(x: f32[{size}]):\n    return x")
