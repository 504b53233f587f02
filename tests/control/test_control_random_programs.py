"""Random mixes of views, updates, branches and loops: compiled or not, each does what Python does."""

import random

import numpy as np
import pytest
from control_support import PYTHON, assert_same
from warning_records import recorded

import assay


class Writer:
    """Writes a function in which every name is an array of three floats."""

    def __init__(self, seed):
        self.rng, self.lines, self.count = random.Random(seed), [], 0
        self.function(
            "program", "flow, a, b, rows", ["a", "b"], 0, lambda pick: f"{pick()} * 1, {pick()} * 1"
        )

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def function(self, name, parameters, known, depth, result, first=None):
        known = list(known)

        def pick():
            return self.rng.choice(known[-3:] if self.rng.random() < 0.7 else known)

        def emit(line):
            self.lines.append("    " * (depth + 1) + line)

        self.lines.append("    " * depth + f"def {name}({parameters}):")
        if first:
            emit(first)
        for _ in range(self.rng.randint(0 if depth else 3, 3 if depth else 6)):
            known += self.statement(emit, pick, known, depth)
        emit(f"return {result(pick)}")

    def statement(self, emit, pick, known, depth):
        """Gives the names that it defines."""
        x, y, p, q, row, f, g = (self.name() for _ in range(7))
        kind = self.rng.choice(
            ["new", "new", "view", "update", "update", *["cond", "scan", "while"] * (depth < 2)]
        )
        if kind == "update":
            emit(f"{pick()}[{self.rng.choice(['0', '1:', ':'])}] += {pick()}[2] * 0.5")
            return []
        if kind in ("new", "view"):
            emit(
                f"{x} = {pick()}[::-1]" if kind == "view" else f"{x} = np.sin({pick()} - {pick()} * 0.7 + 1)"
            )
            return [x]
        if kind == "cond":
            for name in (f, g):
                self.function(name, p, [*known, p], depth + 1, lambda pick: f"{pick()}, {pick()}")
            emit(f"{x}, {y} = flow.cond({pick()}[0] > 0.1, {f}, {g}, {pick()})")
            return [x, y]

        def state(pick):
            return f"({self.rng.choice([p, pick()])}, {self.rng.choice([q, pick()])})"

        if kind == "scan":
            self.function(
                f,
                f"s, {row}",
                [*known, row, p, q],
                depth + 1,
                lambda pick: f"{state(pick)}, None",
                f"{p}, {q} = s",
            )
            emit(f"({x}, {y}), _ = flow.scan({f}, ({pick()}, {pick()}), rows)")
        else:
            self.function(
                f, "s", [*known, p, q], depth + 1, lambda pick: f"s[0] + 1, {state(pick)}", f"{p}, {q} = s[1]"
            )
            test = "lambda s: s[0] < np.sin(rows[0, 0]) * 3"
            emit(f"_, ({x}, {y}) = flow.while_loop({test}, {f}, (0, ({pick()}, {pick()})))")
        return [x, y]


def is_compiled_and_right(seed, jit=assay.jit):
    source, scope = "\n".join(Writer(seed).lines), {"np": np, "__name__": "generated"}
    exec(source, scope)
    program, fallbacks = scope["program"], assay.stats()["fallbacks"]
    fast = jit(lambda *args: program(assay, *args))
    for turn in range(4):
        ours, theirs = (
            [rng.normal(size=shape) for shape in (3, 3, (3, 3))]
            for rng in map(np.random.default_rng, [turn] * 2)
        )
        with recorded() as caught:
            assert_same((fast(*ours), ours), (program(PYTHON, *theirs), theirs), 1e-9)
        assert all("move that step out" in str(warning.message) for warning in caught), source
    return assay.stats()["fallbacks"] == fallbacks


@pytest.mark.parametrize("seeds", [range(24), pytest.param(range(24, 400), marks=pytest.mark.full)], ids=len)
def test_random_programs(seeds):
    assert sum(map(is_compiled_and_right, seeds)) > len(seeds) / 4
