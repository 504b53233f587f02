"""A size past memory is refused before anything is allocated."""

import contextlib
import tracemalloc
import warnings

import numpy as np
import pytest
from onnx_cases import compare, model_of, node, sample, session_of

import assay

# Each op's inputs, and its last operand for a size.
CASES = {
    "ConstantOfShape": ("operand", lambda n: [n, n, n]),
    "Expand": ("x operand", lambda n: [n, n, n, 1]),
    "Tile": ("x operand", lambda n: [n, n, n, 2]),
    "Pad": ("x operand", lambda n: [n, n, n, 2, 2, 2, 2, 2]),
    "Resize": (["x", "", "", "operand"], lambda n: [1, 1, n, n]),
    "Range": ("zero operand one", lambda n: min(n**3, 2**63 - 1)),
}
WEIGHTS = {"zero": np.array(0), "one": np.array(1)}
TERABYTES, OVERFLOWING = 2**20, 2**31 - 1


@contextlib.contextmanager
def refused(op):
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=f"bytes.*'culprit', '{op}'") as raised:
            yield
        assert isinstance(raised.value, assay.AssayError)
        # At any compile, Python may rebuild its table of interned strings, which takes megabytes.
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("op", CASES)
def test_from_the_feed_and_from_constants(op):
    (inputs, operand), x = CASES[op], {"x": sample((1, 1, 1, 2))}
    nodes = [node(op, inputs, "culprit"), node("ReduceMax", "culprit", "y")]
    session = compare(nodes, [x | {"operand": np.array(operand(n))} for n in (2, 3)], WEIGHTS).session
    for size in (TERABYTES, OVERFLOWING, 2**62):
        huge = {"operand": np.array(operand(size))}
        constant = session_of(model_of(nodes, x, WEIGHTS | huge), check="first")
        with refused(op):
            session.run(None, x | huge)
        with refused(op):
            constant.run(None, x)


@pytest.mark.parametrize("op", ["Expand", "Tile", "Pad"])
def test_in_a_host_call(op):
    (inputs, operand), x = CASES[op], {"x": np.full((1, 1, 1, 2), "a", object)}
    small, huge = (x | {"operand": np.array(operand(n))} for n in (2, TERABYTES))
    session = session_of(model_of([node(op, inputs, "culprit")], small), strict=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", assay.AssayWarning)
        session.run(None, small)
    with refused(op):
        session.run(None, huge)


def test_from_the_sizes_of_an_input():
    nodes = [
        node("Shape", "x", "n"),
        node("Concat", "n n n", "cube", axis=0),
        node("Expand", "x cube", "culprit"),
    ]
    session, long = compare(nodes, [{"x": sample(n)} for n in (2, 3)]).session, sample(100_000)
    with refused("Expand"):
        session.run(None, {"x": long})


@pytest.mark.parametrize("op", ["Add", "MatMul"])
@pytest.mark.parametrize("is_output", [True, False])
def test_from_a_column_and_a_row_with_code_for_all_sizes(op, is_output):
    nodes = [node(op, "column row", "culprit")]
    if not is_output:
        nodes += [node("MatMul", "culprit culprit", "square"), node("ReduceMax", "square", "y")]
    *small, huge = ({"column": sample((n, 1)), "row": sample((1, n))} for n in (2, 3, TERABYTES))
    session = compare(nodes, small).session
    with refused(op):
        session.run(None, huge)
