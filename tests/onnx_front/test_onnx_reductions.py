"""Reductions, products, losses and signal ops, at several sizes."""

import ml_dtypes
import numpy as np
import pytest
from onnx_cases import NEWEST, assert_same, compare, model_of, node, reference, runtime, sample, session_of

import assay

full = pytest.mark.full
SHAPES = [(2, 3, 5), (4, 3, 19), (7, 3, 6)]
KINDS = "Sum Prod Max Min Mean L1 L2 SumSquare LogSum LogSumExp"
REDUCTIONS = [f"Reduce{kind}" for kind in KINDS.split()]


def run(nodes, feed, weights=None, opset=NEWEST):
    return session_of(model_of(nodes, feed, weights, opset=opset)).run(None, feed)


@pytest.mark.parametrize("dtype", [np.float32, *(pytest.param(t, marks=full) for t in ("f8", "i4", "i8"))])
def test_reductions(dtype):
    is_float = np.dtype(dtype).kind == "f"
    ops = REDUCTIONS if is_float else [op for op in REDUCTIONS[:-2] if op != "ReduceProd"]
    nodes = [node(op, "x ends", op, keepdims=n % 2) for n, op in enumerate(ops)]
    nodes += [node("ReduceMean", "x", "all"), node("ReduceMax", "x none", "same", noop_with_empty_axes=1)]
    feeds = [{"x": sample(s, dtype, low=0.5, high=1.5) if is_float else sample(s, dtype)} for s in SHAPES]
    assert compare(nodes, feeds, {"ends": np.array([-1, 0]), "none": np.zeros(0, int)}).compiles == 2


@pytest.mark.parametrize("dtype", [np.float16, pytest.param(ml_dtypes.bfloat16, marks=full)])
def test_16_bit_floats_accumulate_in_float32(dtype):
    feed = {"x": sample((1, 3000), dtype, low=200, high=400), "w": np.full((1, 3000), 2**-6, dtype)}
    nodes = [node(op, "x", op, keepdims=0) for op in ("ReduceMean", "ReduceL2", "ReduceLogSum")]
    nodes += [
        node("Gemm", "x x w0", "y", transB=1, alpha=2**-14),
        node("Einsum", "x w", "z", equation="ij,ij"),
    ]
    x = feed["x"].astype(float)
    expected = [x.mean(), np.linalg.norm(x), np.log(x.sum()), x @ x.T / 2**14 + 8, x.sum() / 64]
    got = run(nodes, feed, {"w0": np.array(8, dtype)})
    assert_same(got, [np.asarray(y).astype(dtype) for y in expected], float(ml_dtypes.finfo(dtype).eps), 0)


def test_reductions_of_nothing():
    nodes = [node(op, "x axis", op, keepdims=0) for op in REDUCTIONS if op != "ReduceMean"]
    got = run(nodes, {"x": sample((1, 0))}, {"axis": np.array([1])})
    assert [y.item() for y in got] == [0, 1, -np.inf, np.inf, 0, 0, 0, -np.inf, -np.inf]


def test_searches_and_running_totals_with_ties():
    nodes = [
        node(op, "x", f"{op}{n}", axis=-1, select_last_index=n) for op in ("ArgMax", "ArgMin") for n in (0, 1)
    ]
    nodes += [node("CumSum", "x axis", f"sum{n}", exclusive=n % 2, reverse=n // 2) for n in (0, 3)]
    nodes += [node("TopK", "x k", f"values{n} places{n}", axis=-n, largest=n) for n in (0, 1)]
    feeds = [{"x": sample(shape, int, low=-2, high=3).astype(np.float32)} for shape in SHAPES]
    assert compare(nodes, feeds, {"axis": np.array(2), "k": np.array([2])}).compiles == 2


def test_top_k_with_a_count_from_the_feed():
    feeds = [{"x": sample((3, 9), np.int64), "k": np.array([k])} for k in (2, 5, 7, 3)]
    nodes = [node("TopK", "x k", "values places", largest=0)]
    assert compare(nodes, feeds).compiles == 2
    with pytest.raises(assay.AssayError, match="k is larger"):
        run(nodes, {**feeds[0], "k": np.array([10])})


@pytest.mark.parametrize("dtype", [np.float32, *(pytest.param(t, marks=full) for t in ("f2", "f8"))])
def test_top_k_takes_nan_for_the_greatest(dtype):
    other_nan = (np.array(np.nan, dtype).view(f"i{np.dtype(dtype).itemsize}") + 1).view(dtype)
    edges = np.array([np.nan, -np.nan, other_nan, np.inf, -np.inf, 0, -0.0, 1, -1], dtype)
    feed = {"x": np.random.default_rng(0).choice(edges, (20, 12))}
    nodes = [node("TopK", "x k", f"values{n} places{n}", largest=n) for n in (0, 1)]
    for oracle in (reference, runtime):
        compare(nodes, feed, {"k": np.array([10])}, oracle=oracle)


def test_a_running_log_sum_exp_is_stable():
    feeds = [{"x": 300 * sample(shape)} for shape in SHAPES]
    feeds[-1]["x"][0, 0] = [-np.inf, -np.inf, 1, np.inf, np.inf, np.nan]
    session = session_of(model_of([node("LogCumSumExp", "x", "y", axis=-1)], feeds, opset=NEWEST))
    for feed in feeds:
        with np.errstate(invalid="ignore"):
            assert_same(session.run(None, feed), [np.logaddexp.accumulate(feed["x"], -1)])


def test_products():
    nodes = [
        node("Gemm", "a w c", "gemm", transB=1, alpha=0.5, beta=-2.0),
        node("Gemm", "a a nan", "no_bias", transA=1, beta=0.0),
        node("MatMul", "stack v", "with_vector"),
        node("Einsum", "stack a", "einsum", equation="b...j, bj -> ...b"),
        node("Det", "stack", "det"),
    ]
    weights = {"w": sample((6, 4)), "c": sample(6), "v": sample(4), "nan": np.float32(np.nan)}
    feeds = [{"a": sample((n, 4)), "stack": sample((n, 4, 4))} for n in (2, 9, 5)]
    feeds[-1]["stack"][:2] = np.zeros((4, 4)), np.eye(4)[[1, 2, 3, 0]]
    assert compare(nodes, feeds, weights, atol=1e-5, oracle=reference).compiles == 2


@pytest.mark.parametrize("axis", [0, 1])
def test_a_spelt_out_log_softmax_keeps_its_digits(axis):
    """With the maximum along the other axis it is no softmax, and its sums may be far below 1."""
    nodes = [
        node("ReduceMax", "x chosen", "top"),
        node("Sub", "x top", "shifted"),
        node("Exp", "shifted", "terms"),
    ]
    nodes += [node("ReduceSum", "terms last", "total"), node("Log", "total", "y")]
    x = np.array([[0, -20, -25], [-30, -50, -50], [-40, -40, -70]], np.float32)
    (got,) = run(nodes, {"x": x}, {"chosen": np.array([axis]), "last": np.array([1])})
    shifted = x.astype(float) - x.max(axis, keepdims=True)
    assert_same(got, np.logaddexp.reduce(shifted, 1, keepdims=True).astype(np.float32), 1e-6, 0)


def test_16_bit_attention_weights_are_not_rounded():
    nodes = [node("Softmax", "x", "p"), node("IsNaN", "p", "nan"), node("Where", "nan zero p", "safe")]
    nodes.append(node("MatMul", "safe v", "y"))
    feed = {"x": sample((40, 6), np.float16), "v": sample((6, 9), np.float16)}
    (got,) = run(nodes, feed, {"zero": np.float16(0)})
    exact = assay.nn.softmax(feed["x"].astype(float)) @ feed["v"].astype(float)
    assert_same(got.astype(float), exact, 0.501 * 2**-10, 3e-7)


def test_a_bias_does_not_stretch_the_product():
    with pytest.raises(assay.AssayError, match="broadcast"):
        run([node("Gemm", "a b c", "y")], {"a": sample((1, 2)), "b": sample((2, 3)), "c": sample((4, 3))})


def test_losses():
    nodes = [
        node("SoftmaxCrossEntropyLoss", "x target w", "mean logs", ignore_index=1),
        node("NegativeLogLikelihoodLoss", "x target", "each", reduction="none"),
    ]
    feeds = [{"x": sample(s), "target": sample((s[0], s[2]), np.int64, low=0, high=3)} for s in SHAPES]
    compared = compare(nodes, feeds, {"w": sample(3, low=1, high=2)}, oracle=reference)
    assert compared.compiles == 2
    for wrong in (-1, 3):
        with pytest.raises(IndexError):
            compared.session.run(None, {**feeds[1], "target": np.full_like(feeds[1]["target"], wrong)})


@pytest.mark.parametrize("length", [7, 600, *(pytest.param(n, marks=full) for n in (1, 16, 257, 514, 70000))])
def test_fourier_transforms(length):
    nodes = [
        node("DFT", "complex length", "padded"),
        node("DFT", "real length", "half", onesided=1),
        node("DFT", "complex length", "back", onesided=1, inverse=1),
    ]
    feed = {"complex": sample((2, length // 2 + 2, 2)), "real": sample((2, length + 1, 1))}
    scale = 3e-6 * length**0.5
    compare(nodes, feed, {"length": np.array(length)}, oracle=reference, atol=scale)


def test_a_spectrogram_of_any_duration():
    nodes = [node("HannWindow", "size", "window"), node("STFT", "x step window", "y")]
    feeds = [{"x": sample((1, n, 1))} for n in (100, 131, 160, 277)]
    assert compare(nodes, feeds, {"size": np.array(24), "step": np.array(10)}, atol=1e-4).compiles == 2


@pytest.mark.parametrize(("op", "inputs"), [("HannWindow", "n"), ("DFT", "x n")])
def test_a_length_past_memory_is_refused(op, inputs):
    with pytest.raises(MemoryError, match="would take"):
        run([node(op, inputs, "y")], {"x": sample((1, 4, 1)), "n": np.array(2**45)})


def test_windows_and_mel_filters():
    nodes = [
        node(f"{op}Window", "n", f"{op}{p}", periodic=p)
        for op in ("Hann", "Hamming", "Blackman")
        for p in (0, 1)
    ]
    nodes.append(node("MelWeightMatrix", "n length rate low high", "mel"))
    weights = {
        "length": np.array(400),
        "rate": np.array(16000),
        "low": np.float32(20),
        "high": np.float32(7600),
    }
    assert compare(nodes, [{"n": np.array(n)} for n in (8, 80, 33)], weights, oracle=reference).compiles == 2
