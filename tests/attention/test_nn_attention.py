"""`assay.nn.attention` against PyTorch."""

import importlib

import numpy as np
import pytest

import assay
from assay.nn import attention

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")


def case(leading=(2, 4), shared=(2, 4), queries=19, keys=23, mask=None, shape=None, dtype="float32"):
    rng = np.random.default_rng(0)
    shapes = (*leading, queries, 16), (*shared, keys, 16), (*shared, keys, 10)
    arrays = [rng.standard_normal(s).astype(dtype) for s in shapes]
    if mask:
        is_open = rng.random(shape) < 0.6
        is_open[..., 0] = False  # so that the first causal query attends to nothing
        is_open.reshape(-1, shape[-1])[2:3] = False
        added = np.where(is_open, rng.standard_normal(shape), -np.inf).astype(dtype)
        arrays.append(is_open if mask == "bool" else added)
    return arrays


def in_torch(q, k, v, mask=None, causal=False, scale=None):
    if mask is not None and causal:
        seen = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
        mask, causal = mask & seen if mask.dtype == torch.bool else torch.where(seen, mask, -np.inf), False
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=q.ndim > 2
    )


def tensors(arrays):
    floats = [x.dtype != bool for x in arrays]
    return [
        torch.tensor(x.astype(float) if f else x, requires_grad=f)
        for x, f in zip(arrays, floats, strict=True)
    ]


CASES = {
    "plain": ({}, {"scale": 0.4}),
    "no heads": ({"leading": (), "shared": (), "queries": 30}, {"causal": True}),
    "grouped": ({"shared": (2, 2), "mask": "bool", "shape": (4, 19, 23)}, {"causal": True}),
    "one key head": ({"shared": (1, 1), "mask": "float", "shape": (19, 23), "dtype": "float64"}, {}),
    "padding": ({"mask": "float", "shape": (2, 1, 1, 23)}, {"causal": True}),
}


def called(options):
    return lambda q, k, v, mask=None: attention(q, k, v, mask=mask, **options)


@pytest.mark.parametrize("name", CASES)
def test_results(name):
    arrays, options = case(**CASES[name][0]), CASES[name][1]
    expected = in_torch(*tensors(arrays), **options).detach().numpy()
    compiled = assay.jit(called(options), strict=True)
    for function in (called(options), compiled):
        result = function(*arrays)
        assert result.dtype == arrays[0].dtype
        np.testing.assert_allclose(result, expected, atol=20 * np.finfo(result.dtype).eps)
    assert "blocked attention" in str(assay.explain(compiled, *arrays))


@pytest.mark.parametrize("recomputes", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_gradients(name, recomputes, monkeypatch):
    if recomputes:
        module = importlib.import_module("assay.nn.attention")
        monkeypatch.setattr(module, "_MOST_KEPT_SCORES", 0)
        monkeypatch.setattr(module, "_QUERIES_AT_ONCE", 8)
    arrays, options = case(**CASES[name][0]), CASES[name][1]
    inputs, function = tensors(arrays), called(options)
    in_torch(*inputs, **options).sin().sum().backward()
    wanted = tuple(number for number, x in enumerate(inputs) if x.requires_grad)
    gradient = assay.grad(lambda *arrays: np.sin(function(*arrays)).sum(), wanted)
    for form in (gradient, *([assay.jit(gradient, strict=True)] if name == "grouped" else [])):
        for got, x in zip(form(*arrays), inputs, strict=False):
            np.testing.assert_allclose(got, x.grad.numpy(), atol=2e-5)


def test_vmap_and_other_lengths():
    batched = assay.jit(assay.vmap(called({"causal": True}), in_axes=(0, None, None)), strict=True)
    for queries, keys in ((19, 23), (40, 300), (3, 2), (210, 201)):
        q, k, v = case((3, 4), (2,), queries, keys)
        expected = in_torch(*tensors([q, k[None], v[None]]), causal=True).detach().numpy()
        np.testing.assert_allclose(batched(q, k, v), expected, atol=5e-6)
    assert "blocked attention" in str(assay.explain(batched, q, k, v))


def test_halves_one_query_and_no_keys():
    compiled = assay.jit(called({}), strict=True)
    for arrays in (case(dtype="float16"), case(queries=1), case(keys=0)):
        result = compiled(*arrays)
        assert result.dtype == arrays[0].dtype
        expected = in_torch(*tensors(arrays)).detach().numpy()
        np.testing.assert_allclose(result, expected, atol=4 * np.finfo(result.dtype).eps)


def test_memory_is_linear_in_the_length():
    forward = called({"causal": True})
    gradient = assay.grad(lambda *arrays: forward(*arrays).sum(), (0, 1, 2))
    arrays = case((1,), (1,), 4096, 4096, "bool", (1, 4096))
    for function, rows in ((forward, 16), (gradient, 768)):
        report = assay.explain(assay.jit(function, strict=True, check="off"), *arrays)
        assert report.arena_bytes < 4096 * rows * 4


@pytest.mark.parametrize(
    ("shapes", "mask", "kind", "words"),
    [
        (((8,), (3, 8), (3, 8)), None, ValueError, "a length and a size"),
        (((3, 8), (3, 7), (3, 8)), None, ValueError, r"same size; the shapes are q \(3, 8\), k \(3, 7\)"),
        (((3, 8), (3, 8), (4, 8)), None, ValueError, "same length"),
        (((4, 3, 8), (3, 3, 8), (3, 3, 8)), None, ValueError, "a multiple"),
        (((2, 1, 3, 8), (3, 1, 3, 8), (3, 1, 3, 8)), None, ValueError, "don't broadcast"),
        (((3, 8),) * 3, np.ones((3, 4), bool), ValueError, r"\(3, 4\) does not broadcast to \(3, 3\)"),
        (((3, 8),) * 3, np.ones((3, 3), int), TypeError, "bools or floats"),
    ],
)
def test_mistakes(shapes, mask, kind, words):
    for function in (called({}), assay.jit(called({}), strict=True)):
        with pytest.raises(kind, match=words) as caught:
            function(*map(np.ones, shapes), mask)
        assert "attention: " in str(caught.value) and "test_nn_attention.py" in str(caught.value)
