"""Ops on each element, at several sizes, in several types and opsets."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from onnx_cases import NEWEST, assert_same, compare, model_of, node, reference, sample, session_of

import assay

full = pytest.mark.full
HALVES = [np.float16, ml_dtypes.bfloat16]
SIZES = (3, 20, 37)

EXACT = "Abs Neg Sign Floor Ceil Round Reciprocal Sqrt IsNaN IsInf"
ELEMENTARY = "Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"
WITH_ALPHA = "LeakyRelu ThresholdedRelu Elu Selu Celu HardSigmoid"
ACTIVATIONS = [
    *((op, {}) for op in f"Relu Sigmoid HardSwish Softplus Softsign Mish Shrink Gelu {WITH_ALPHA}".split()),
    *((op, {"alpha": 0.75}) for op in WITH_ALPHA.split()),
    ("Shrink", {"bias": 0.25, "lambd": 1.5}),
    ("Gelu", {"approximate": "tanh"}),
]


def activations():
    return [node(op, "x", f"{op}{n}", **given) for n, (op, given) in enumerate(ACTIVATIONS)]


@pytest.mark.parametrize("ops", [EXACT, pytest.param(ELEMENTARY, marks=full)])
def test_functions(ops):
    assert (
        compare([node(op, "x", op) for op in ops.split()], [{"x": 2 * sample(n)} for n in SIZES]).compiles
        == 2
    )


def test_activations():
    nodes = [*activations(), node("PRelu", "x slope", "y")]
    feeds = [{"x": 2 * sample((n, 5))} for n in SIZES]
    assert compare(nodes, feeds, {"slope": sample(5)}).compiles == 2


@pytest.mark.parametrize("dtype", [HALVES[0], pytest.param(HALVES[1], marks=full)])
def test_an_activation_of_16_bits_rounds_once(dtype):
    nodes, x = activations(), (4 * sample(500)).astype(dtype)
    wide = {"x": x.astype(np.float64)}
    expected = reference(model_of(nodes, wide, opset=NEWEST)).run(None, wide)
    results = session_of(model_of(nodes, {"x": x}, opset=NEWEST)).run(None, {"x": x})
    for each, got, exact in zip(nodes, results, expected, strict=True):
        assert got.dtype == dtype
        assert_same(got.astype(float), exact, 0.501 * float(ml_dtypes.finfo(dtype).eps), 3e-7, each.op_type)


def test_activations_at_the_extremes():
    x = np.array([-1e30, -100, -20, 20, 100, 1e30, np.inf, np.nan], np.float32)
    nodes = [node(op, "x", op) for op in ("Softplus", "Mish", "Sigmoid", "Elu")]
    got, x = session_of(model_of(nodes, {"x": x})).run(None, {"x": x}), x.astype(float)
    with np.errstate(all="ignore"):
        soft = np.logaddexp(x, 0)
        expected = [soft, x * np.tanh(soft), scipy.special.expit(x), np.where(x < 0, np.expm1(x), x)]
    assert_same(got, [y.astype(np.float32) for y in expected], 1e-6, 1e-38)


@pytest.mark.parametrize(
    "dtype",
    [np.int32, np.float32, *(pytest.param(t, marks=full) for t in ("i1", "u1", "i8", "u8", "f2", "f8"))],
)
def test_arithmetic_keeps_its_type_and_broadcasts(dtype):
    is_float = np.dtype(dtype).kind == "f"
    ops = "Add Sub Mul Div Max Min Equal Less LessOrEqual Greater GreaterOrEqual"
    nodes = [
        node(op, "a b", op) for op in (ops + " BitwiseAnd BitwiseOr BitwiseXor" * (not is_float)).split()
    ]
    nodes += [node("Mod", "a b", f"mod{n}", fmod=n) for n in (0, 1)]
    nodes += [node("Where", "Less a b", "chosen"), node("Clip", ["a", "", "top"], "clipped")]
    if is_float:
        nodes += [node(op, "a b top", op) for op in ("Sum", "Mean")]
    b = np.array([-7, -2, -1, 1, 2, 3, 5]).astype(dtype)
    feeds = [{"a": sample((n, 1), dtype), "b": b} for n in SIZES]
    rtol = 2e-3 if dtype == "f2" else 1e-6
    weights = {"top": np.array(1, dtype)}
    assert compare(nodes, feeds, weights, opset=NEWEST, oracle=reference, rtol=rtol, atol=rtol).compiles == 2


def test_integer_division_is_exact_at_the_ends_of_the_range():
    numbers = [-(2**63), 1 - 2**63, -(2**53) - 1, -7, -2, 0, 1, 3, 2**53 + 1, 2**63 - 1]
    pairs = [(a, b) for a, b in itertools.product(numbers, repeat=2) if b]
    feed = dict(zip("ab", np.array(pairs).T.copy(), strict=True))
    (got,) = session_of(model_of([node("Div", "a b", "y")], feed)).run(None, feed)
    assert got.tolist() == [abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) for a, b in pairs]


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_an_integer_divisor_must_not_be_zero(op):
    feed = {"a": np.array([4, 5]), "b": np.array([1, 0])}
    with pytest.raises(assay.AssayError, match=f"{op}: an integer is divided by zero"):
        session_of(model_of([node(op, "a b", "y")], feed)).run(None, feed)


def test_arithmetic_on_sizes_stays_symbolic():
    nodes = [
        node("Shape", "x", "n"),
        node("Div", "n four", "rows"),
        node("Mod", "n four", "left"),
        node("Add", "left four", "columns"),
        node("Concat", "rows columns", "shape", axis=0),
        node("Expand", "four shape", "y"),
    ]
    feeds = [{"x": sample(n)} for n in (9, 14, 23, 40)]
    assert compare(nodes, feeds, {"four": np.array([4])}).compiles == 2


def test_powers_of_mixed_types():
    fixed = {f"e{n}": np.float32(e) for n, e in enumerate((0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.5))}
    nodes = [node("Pow", ["x", name], f"x{name}") for name in fixed]
    nodes += [node("Pow", [a, b], f"{a}_{b}") for a, b in ("xi", "xx", "ii", "if")]
    feed = {
        "x": np.array([-np.inf, -1, -0.0, 0.5, 3, np.inf, np.nan], np.float32),
        "i": np.array([-2, 2**25 + 1, -1, -1, 1, 3, 2], np.int64),
        "f": np.array([3, 0, 2, 1, 7.5, 2.5, -1], np.float32),
    }
    results = session_of(model_of(nodes, feed, fixed)).run(None, feed)

    def power(a, b):
        with np.errstate(all="ignore"):
            return np.power(a.astype(float), np.broadcast_to(b, a.shape).astype(float)).astype(a.dtype)

    x, i, f = feed.values()
    assert_same(results[:-2], [power(x, e) for e in (*fixed.values(), i, x)])
    assert results[-2].tolist() == [0, pow(2**25 + 1, 2**25 + 1, 2**64), -1, -1, 1, 27, 4]
    assert_same(results[-1], power(i, f))


def test_old_forms():
    nodes = [node("Clip", "x", "both", min=-0.5, max=0.25), node("Clip", "x", "one", max=0.0)]
    nodes += [node("Dropout", "x", "same", ratio=0.3), node("TopK", "x", "values places", k=2)]
    nodes += [node("ReduceSum", "x", "sums", axes=[1], keepdims=0), node("Gemm", "x x b", "y", transA=1)]
    compare(nodes, {"x": sample((4, 5))}, {"b": sample(5)}, opset=7)


def spelt_out_gelu(form, order, half=0.5):
    """The nodes and their weights."""
    weights = {
        "half": half,
        "one": 1,
        "root": math.sqrt(2),
        "three": 3,
        "c": 0.044715,
        "s": math.sqrt(2 / math.pi),
    }
    if form == "erf":
        nodes = [node("Div", "x root", "u"), node("Erf", "u", "f")]
    else:
        nodes = [node("Pow", "x three", "cube"), node("Mul", "cube c", "term"), node("Add", "x term", "sum")]
        nodes += [node("Mul", "s sum", "u"), node("Tanh", "u", "f")]
    nodes += [
        node("Add", "f one", "gate"),
        node("Mul", order[:2], "two"),
        node("Mul", [order[2], "two"], "y"),
    ]
    return nodes, {name: np.float32(number) for name, number in weights.items()}


@pytest.mark.parametrize("form", ["erf", "tanh"])
@pytest.mark.parametrize("order", ["x gate half", "half x gate", "gate half x"])
def test_a_spelt_out_gelu_is_recognised(form, order):
    """Only `nn.gelu` keeps digits far below zero."""
    nodes, weights = spelt_out_gelu(form, order.split())
    feed = {"x": np.linspace(-9, 9, 50, dtype=np.float32)}
    (got,) = session_of(model_of(nodes, feed, weights)).run(None, feed)
    assert_same(got, assay.nn.gelu(feed["x"].astype(float), approximate=form == "tanh").astype("f4"), 3e-5, 0)


@pytest.mark.parametrize(
    ("form", "changed"), [("erf", "root"), ("erf", "one"), ("tanh", "c"), ("tanh", "half")]
)
def test_a_near_miss_is_no_gelu(form, changed):
    nodes, weights = spelt_out_gelu(form, ["x", "gate", "half"])
    weights[changed] *= np.float32(1.01)
    compare(nodes, {"x": sample(50)}, weights)


def test_operands_of_two_types_are_refused():
    feed = {"a": sample(3), "b": sample(3, np.int64)}
    with pytest.raises(assay.AssayError, match="float32 and int64"):
        session_of(model_of([node("Add", "a b", "y")], feed)).run(None, feed)
