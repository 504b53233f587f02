"""Attention written in NumPy becomes one kernel, and keeps its meaning."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

import assay
from assay import AssayWarning
from assay.cpu import schedule
from assay.cpu.attention import blocks
from assay.cpu.attention import softmax as running
from assay.llvm import machine as llvm
from assay.llvm import module
from assay.loops.builder import null
from assay.target import TARGETS

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning", "ignore::RuntimeWarning")

LOWER, POSITIONS = assay.constant(np.tri(1536, dtype=bool)), assay.constant(np.arange(1536) + 5)


def arrays(heads=3, queries=50, keys=50, size=16, columns=None, dtype="float32"):
    rng = np.random.default_rng(0)
    shapes = (heads, queries, size), (heads, keys, size), (heads, keys, columns or size)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def tri(q, k):
    return np.tri(q.shape[-2], k.shape[-2], dtype=bool)


def plain(q, k, v):
    return softmax(q @ k.mT / math.sqrt(q.shape[-1])) @ v


def causal(q, k, v):
    return softmax(np.where(tri(q, k), q @ k.mT / 4, -np.inf)) @ v


def added(q, k, v):
    return softmax(q @ k.mT + np.triu(np.full((q.shape[1], k.shape[1]), -np.inf, q.dtype), 1)) @ v


def large_negative(q, k, v):
    return softmax(q @ k.mT + (1 - tri(q, k).astype(q.dtype)) * -1e10) @ v


def stored_triangle(q, k, v):
    return softmax(np.where(LOWER[: q.shape[1], : k.shape[1]], q @ k.mT, -np.inf)) @ v


def stored_ranges(q, k, v):
    return softmax(np.where(POSITIONS[:, None] >= POSITIONS, q @ k.mT, -np.inf)) @ v


def window(q, k, v):
    behind = np.arange(q.shape[1])[:, None] - np.arange(k.shape[1])
    return softmax(np.where((behind >= 0) & (behind < 9), q @ k.mT, -np.inf)) @ v


def in_float64(q, k, v):
    return softmax(np.where(np.tril(np.ones((50, 50))) == 0, -1e9, q @ k.mT / np.sqrt(16))) @ v


def divided_after(q, k, v):
    s = np.einsum("hqd,hkd->hqk", q / 4, k)
    e = np.exp(s - s.max(-1)[..., None])
    return np.einsum("hqk,hkd->qhd", e, v) / e.sum(-1).T[..., None]


def reciprocal(q, k, v):
    s = k @ q.mT
    e = np.exp(s - s.max(1, keepdims=True))
    return (e * (1 / e.sum(1, keepdims=True))).mT @ v


def halves(q, k, v):
    q, k, v = (x.astype(np.float16) for x in (q, k, v))
    return softmax((q @ k.mT).astype(np.float32) / 4).astype(np.float16) @ v


def looped(q, k, v):
    mask = (1 - np.tri(50, dtype=q.dtype)) * -1e10
    return np.hstack([assay.nn.softmax(q[h] @ k[h].T + mask) @ v[h] for h in range(3)])


def merged(q, k, v):
    q, k, v = (x.reshape(50, 3, 16).transpose(1, 0, 2) for x in (q, k, v))
    return np.tanh(plain(q, k, v)).transpose(1, 0, 2).reshape(50, 48)


def shared_keys(q, k, v):
    return softmax(np.tanh(q @ k[0].T) + q[0, :, :1] * k[1, :, 0]) @ v[0, ::-1, ::2]


def zeroed(q, k, v):
    """As PyTorch exports it. The keys that start with a large number are hidden."""
    weights = softmax(q @ k.mT / 4 + np.where(k[:, None, :, 0] > 1, -np.inf, 0).astype(q.dtype))
    return np.where(np.isnan(weights), 0, weights) @ v


def repeated_heads(q, k, v):
    k, v = (np.repeat(x[:2], 3, axis=0) for x in (k, v))
    return plain(np.concatenate([q, -q]), k, v)


def kernels(function, *arguments):
    return [kernel.ops for kernel in assay.explain(function, *arguments).kernels]


def is_fused(function, *arguments):
    text = str(assay.explain(function, *arguments))
    return "blocked attention" in text and " exp" not in text


SPELLINGS = [plain, causal, added, large_negative, window, in_float64, divided_after, reciprocal]


@pytest.mark.parametrize(
    "function", [*SPELLINGS, halves, looped, merged, shared_keys, zeroed, repeated_heads]
)
@pytest.mark.halved
def test_spellings(function):
    compiled, arguments = assay.jit(function, strict=True), arrays()
    tolerance = 4e-3 if function is halves else 1e-5
    np.testing.assert_allclose(compiled(*arguments), function(*arguments), atol=tolerance, strict=True)
    assert is_fused(compiled, *arguments)
    for kernel in assay.explain(compiled, *arguments).kernels:
        assert kernel.verdict == "passed"
        assert "attention" in str(kernel.ops) or "matmul" not in str(kernel.ops)
    if function in (plain, causal, added, large_negative, window, merged):
        assert len(kernels(compiled, *arguments)) == 1


def lookalikes():
    def with_parts(change):
        def function(q, k, v):
            s = q @ k.mT / 4
            return change(s, np.exp(s - s.max(-1, keepdims=True)), v)

        return function

    yield with_parts(lambda s, e, v: e / e.sum(-2, keepdims=True) @ v)
    yield with_parts(lambda s, e, v: e / e.sum(-1)[:, None] @ v)
    yield with_parts(lambda s, e, v: e / e.sum(-1, keepdims=True)[::-1] @ v)
    yield with_parts(lambda s, e, v: softmax(s).mT @ v)
    yield with_parts(lambda s, e, v: softmax(s)[..., :40] @ v[:, :40])
    yield with_parts(lambda s, e, v: softmax(s) @ v + softmax(s)[..., :16])
    yield with_parts(lambda s, e, v: e @ v / e[..., :40].sum(-1, keepdims=True))
    yield with_parts(lambda s, e, v: softmax(s[:, :1]) @ v)


@pytest.mark.parametrize("function", [*lookalikes()])
def test_what_is_not_fused(function):
    compiled, arguments = assay.jit(function, strict=True, check="off"), arrays()
    np.testing.assert_allclose(compiled(*arguments), function(*arguments), atol=1e-5)
    assert "blocked attention" not in str(assay.explain(compiled, *arguments))


@pytest.mark.parametrize("function", [causal, added, large_negative, window])
def test_numbers_that_are_not_finite(function):
    compiled = assay.jit(function, strict=True, check="off")
    for which, number in itertools.product(range(3), (np.nan, np.inf, -np.inf)):
        arguments = arrays(1, 450, 400)  # the last queries see nothing through the window
        arguments[which][0, 390, 3] = number
        np.testing.assert_allclose(compiled(*arguments), function(*arguments), atol=2e-5)


def test_rows_of_nan_are_zeroed_at_any_length():
    compiled = assay.jit(zeroed, strict=True)
    for queries, keys in ((50, 257), (33, 1), (9, 191), (21, 193), (17, 770)):
        q, k, v = arrays(3, queries, keys)
        k[0, :, 0], q[1, 5, 2], v[2, 0, 3] = 2, np.nan, np.inf
        result = compiled(q, k, v)
        np.testing.assert_allclose(result, zeroed(q, k, v), atol=1e-5, strict=True)
        assert not result[0].any() and not result[1, 5].any()
    assert is_fused(compiled, q, k, v)


def test_extreme_weights_and_values():
    q, k, v = (np.zeros((1, n, 16), np.float32) for n in (16, 600, 600))
    q[..., 0], v[..., 0], v[0, 0, 1] = 4, 3e38, np.inf
    compiled = assay.jit(plain, strict=True, check="off")
    for rise in (0, 90, 200):  # the first weight is then ordinary, subnormal and 0
        k[0, :, 0] = np.linspace(0, rise, 600)
        np.testing.assert_allclose(compiled(q, k, v), plain(q, k, v), rtol=1e-5)


@pytest.mark.parametrize("function", [causal, added, large_negative, stored_triangle, stored_ranges])
def test_hidden_keys_are_left_out(function, monkeypatch):
    counted, original = np.zeros(1, np.int64), blocks.Blocks.visible

    def counting(self, scope, query, queries, ranges):
        b, keys = scope.b, original(self, scope, query, queries, ranges)
        b.atomic("add", b.offset(null(b), counted.ctypes.data), keys * queries)
        return keys

    monkeypatch.setattr(blocks.Blocks, "visible", counting)
    assay.jit(function, strict=True, check="off")(*arrays(1, 1536, 1536))
    assert 0.5 < counted[0] / 1536**2 < 0.56


MASKS = {
    "a later diagonal": np.tri(130, 140, 10, dtype=bool),
    "the upper half": ~np.tri(130, 140, 2, dtype=bool),
    "nearly a triangle": np.tri(130, 140, dtype=bool) ^ np.eye(130, 140, -129, dtype=bool),
    "a range": np.arange(140) - 3,
    "nearly a range": np.minimum(np.arange(140), 120),
}


@pytest.mark.parametrize("name", MASKS)
def test_stored_masks_keep_their_meaning(name):
    stored = assay.constant(MASKS[name])

    def masked(q, k, v):
        seen = stored if stored.ndim == 2 else stored <= np.arange(130)[:, None]
        return softmax(np.where(seen, q @ k.mT, -np.inf)) @ v

    arguments = arrays(2, 130, 140)
    np.testing.assert_allclose(assay.jit(masked, strict=True)(*arguments), masked(*arguments), atol=2e-5)


def test_no_weight_is_subnormal(each_target):
    q, k, v = (np.zeros((1, 16, 16), np.float32) for _ in range(3))
    q[..., 0], k[0, 1:, 0], v[0, 1:] = 4, -95, 1e30
    assert plain(q, k, v).all() and not assay.jit(plain, strict=True, check="off")(q, k, v).any()


def test_every_candidate(monkeypatch):
    original, arguments, seen = schedule.attention_configs, arrays(2, 70, 410, 20, 13), []

    def next_one(*given):
        configs = original(*given)
        seen.append(configs[len(seen)])
        return seen[-1:]

    monkeypatch.setattr(schedule, "attention_configs", next_one)
    while not seen or seen[-1].algorithm != "plain":
        result = assay.jit(lambda *x: large_negative(*x), strict=True)(*arguments)
        np.testing.assert_allclose(result, large_negative(*arguments), atol=2e-5)
    assert len(seen) >= 4


def test_any_sizes():
    compiled = assay.jit(causal, strict=True)
    for shape in ((2, 20, 30, 8, 9), (3, 300, 410, 80, 33), (5, 6, 500, 128, 7), (6, 45, 5, 7, 5)):
        arguments = arrays(*shape, dtype="float64")
        np.testing.assert_allclose(compiled(*arguments), causal(*arguments), atol=1e-13)
    assert is_fused(compiled, *arguments)


def test_the_share_of_a_task_changes_no_bit(monkeypatch):
    results, arguments = [], arrays(2, 400, 400)
    arguments[2][0, 300, 1] = np.inf
    for panels in (1, 7):
        monkeypatch.setattr(blocks.Blocks, "choose_panels", lambda self, panels=panels: panels)
        results.append(assay.jit(lambda *x: large_negative(*x), strict=True, check="off")(*arguments))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("function", [in_float64, zeroed])
def test_every_target_compiles(target, function, monkeypatch):
    original, built = schedule.attention_configs, []

    def also_for_target(kernel, machine):
        other = replace(machine, target=target)
        (phase,) = schedule.schedule_attention(kernel, other, original(kernel, other)[0])
        built.append(llvm.object_code(module.module_text([phase.function], target), target))
        return original(kernel, machine)

    monkeypatch.setattr(schedule, "attention_configs", also_for_target)
    assay.jit(lambda *x: function(*x), strict=True, check="off")(*arrays())
    assert built and all(built)


def never_rescales(monkeypatch):
    original = running.weigh

    def wrapped(*shape):
        b = running.Builder(shape[0], "faulty", original(*shape).parameters)
        b.call(original(*shape), *b.arguments[:3], 0)
        return b.function

    monkeypatch.setattr(running, "weigh", wrapped)


def rough_exp(monkeypatch):
    monkeypatch.setattr(running, "weigh", running.weigh.__wrapped__)
    exact = running._exp
    for name in ("_exp", "_exp_to_one"):  # which of them runs depends on the target
        monkeypatch.setattr(running, name, lambda x: exact(x * 1.0002))
    monkeypatch.setattr(running, "weigh_again", running.weigh_again.__wrapped__)


def hides_a_key(monkeypatch):
    original = blocks.Blocks.visible
    monkeypatch.setattr(
        blocks.Blocks, "visible", lambda self, scope, *x: scope.b.maximum(original(self, scope, *x) - 1, 0)
    )


def hides_a_nan(monkeypatch):
    monkeypatch.setattr(blocks.Blocks, "largest", lambda self, scope, x, *_: scope.b.constant(9, x.dtype))


@pytest.mark.parametrize("plant", [never_rescales, rough_exp, hides_a_key, hides_a_nan])
def test_the_kernel_check_catches(plant, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    original = schedule.attention_configs
    monkeypatch.setattr(schedule, "attention_configs", lambda *x: [original(*x)[0], original(*x)[-1]])
    plant(monkeypatch)
    compiled, arguments = assay.jit(lambda *x: causal(*x)), arrays(1, 300, 300, 64)
    with pytest.warns(AssayWarning, match="on seeded data"):
        np.testing.assert_allclose(compiled(*arguments), causal(*arguments), atol=1e-5)


def test_a_mask_that_many_heads_share_is_not_stored():
    def heads(q, k, v):
        mask = (1 - np.tri(1024, dtype=q.dtype)) * -1e10
        return np.hstack([softmax(q[h] @ k[h].T / 4 + mask) @ v[h] for h in range(20)])

    report = assay.explain(assay.jit(heads, strict=True, check="off"), *arrays(20, 1024, 1024))
    assert report.arena_bytes < 1024**2
