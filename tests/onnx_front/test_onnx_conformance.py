"""ONNX's node tests, and the page that says how each op runs."""

import collections
import functools
import random
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx_cases import model_of, node

from assay.onnx.history import History

TOOLS = Path(__file__).parents[2] / "tools"
SUITE, TABLE = (
    SimpleNamespace(**runpy.run_path(str(TOOLS / f"onnx_{x}.py"))) for x in ("conformance", "table")
)

all_cases = functools.cache(SUITE.generate_cases)


def ops_of(case):
    return {(x.domain, x.op_type) for x in onnx.load_from_string(case.model).graph.node}


def faults(outcomes):
    return {name: x.reason for name, x in outcomes.items() if x.kind in (SUITE.WRONG, SUITE.CRASHED)}


def test_a_case_of_each_op_runs_as_the_page_says():
    by_op, statuses = collections.defaultdict(list), TABLE.statuses()
    for case in all_cases():
        if (
            "string" not in case.name.lower()
            and "expanded" not in case.name
            and not case.name.startswith("test_not_")  # they are in opset 1
            and len(ops := ops_of(case)) == 1
        ):
            by_op[ops.pop()].append(case)
    # Of each op the shortest name, which is its plain form.
    chosen = {op: min(cases, key=lambda case: len(case.name)) for op, cases in by_op.items()}
    outcomes = {op: SUITE.run_case(case) for op, case in chosen.items()}
    assert len(outcomes) > 180
    assert not faults(outcomes)
    compiled = [op for op in chosen if statuses[op] in (TABLE.COMPILED, TABLE.BODY)]
    assert not {op: outcomes[op] for op in compiled if outcomes[op] != (SUITE.COMPILED, "")}


@pytest.mark.full
def test_all_cases():
    outcomes = {case.name: SUITE.run_case(case) for case in all_cases()}
    assert not faults(outcomes)
    kinds = collections.Counter(x.kind for x in outcomes.values())
    assert kinds[SUITE.COMPILED] >= 0.9 * len(outcomes)
    assert kinds[SUITE.COMPILED] + kinds[SUITE.HOST] >= 0.95 * len(outcomes)


def with_weights(case):
    """Every tensor but the first input becomes an initializer, as in a real model."""
    model, (inputs, expected), kept = onnx.load_from_string(case.model), case.data_sets[0], []
    for declared, x in zip(list(model.graph.input), inputs, strict=True):
        if kept and isinstance(x, np.ndarray):
            model.graph.initializer.append(onnx.numpy_helper.from_array(x, declared.name))
            model.graph.input.remove(declared)
        else:
            kept.append(x)
    return case._replace(model=model.SerializeToString(), data_sets=[(kept, expected)])


@pytest.mark.full
def test_cases_with_weights_and_every_axis_symbolic(monkeypatch):
    by_op, rng = collections.defaultdict(list), random.Random(0)
    for case in all_cases():
        if "expanded" not in case.name:
            by_op[onnx.load_from_string(case.model).graph.node[-1].op_type].append(case)
    for cases in by_op.values():
        rng.shuffle(cases)
    del by_op["Dropout"]  # the runner tells from its inputs whether it draws
    chosen = [(op, case) for op, cases in by_op.items() for case in cases[:5]]
    with monkeypatch.context() as patch:
        patch.setattr(
            History, "symbolic_axes", lambda self, key, shape: {k for k, n in enumerate(shape) if n > 1}
        )
        outcomes = {case.name: SUITE.run_case(with_weights(case)) for _, case in chosen}
    assert not faults(outcomes)
    others = [
        case
        for op, case in chosen
        if outcomes[case.name].kind not in (SUITE.COMPILED, SUITE.RANDOM)
        and op not in ("Det", "DFT")  # their code is made for one size
        and SUITE.run_case(case).kind != outcomes[case.name].kind
    ]
    assert not {case.name: outcomes[case.name] for case in others}


def test_the_runner_tells_the_outcomes_apart():
    x = np.array([1, -2], np.float32)

    def kind(op, given, expected):
        model = model_of([node(op, "x", "y")], {"x": given})
        return SUITE.run_case(SUITE.Case(op, model, [([given], [expected])], 1e-3, 1e-7)).kind

    words = np.array(["a", "b"], object)
    assert kind("Neg", x, -x) == SUITE.COMPILED
    assert kind("StringNormalizer", words, words) == SUITE.HOST
    assert kind("NoSuchOp", x, x) == SUITE.REFUSED
    assert {kind("Neg", x, y) for y in (-1.01 * x, -x.astype(float), -x[None])} == {SUITE.WRONG}


def test_the_page_is_current():
    written = TABLE.PAGE.read_text()
    # Another version of onnx has other ops.
    assert TABLE.page() == written or f"{TABLE.VERSION} " not in written, "run `python tools/onnx_table.py`"
