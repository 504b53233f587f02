"""The rarer layers, and the layers in other dtypes and at other sizes."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_cases import assert_like_eager, compiled

import assay
import assay.torch

pytestmark = pytest.mark.full

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def learnt(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def resized(x):
    return (
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, (7, 3), mode="nearest-exact"),
        F.interpolate(x, scale_factor=(1.7, 0.6), mode="bilinear"),
        F.interpolate(x, (9, 11), mode="bicubic", align_corners=True),
        F.interpolate(x, (3, 11), mode="bicubic", antialias=True),
    )


def test_interpolation():
    assert_like_eager(resized, learnt(2, 3, 8, 6), **CLOSE)


def test_fractional_max_pools():
    def fn(x, samples):
        return (
            F.fractional_max_pool2d(x[:, :, 0], (2, 3), (4, 3), None, True, samples[..., :2]),
            F.fractional_max_pool3d(x, 2, (1, 3, 5), None, True, samples),
        )

    assert_like_eager(fn, learnt(2, 3, 4, 9, 8), torch.rand(2, 3, 3))


@pytest.mark.parametrize("is_denied", [False, True])
def test_the_gradient_of_wide_filters_by_winograd(is_denied, tmp_path, monkeypatch):
    if is_denied:
        (path := tmp_path / "denylist.toml").write_text(
            'version = 1\n[[deny]]\nalgorithm = "winograd"\nreason = "a test"'
        )
        monkeypatch.setenv("ASSAY_DENYLIST", str(path))

    def pulled(conv, x, g):
        return torch.autograd.grad(conv(x.to(g.dtype), filters.to(g.dtype), padding=1), filters, g)[0]

    made = compiled(lambda x, w, padding: F.conv2d(x, w, padding=padding), check="first")
    x, g, filters = torch.rand(4, 192, 15, 16), torch.randn(4, 200, 15, 16), learnt(200, 192, 3, 3)
    backward = assay.torch.explain(pulled, made, x, g)[-1]
    assert any("winograd" in kernel.chosen for kernel in backward.kernels) != is_denied
    g[0, :, :6, :6] = 0
    for spoiler in (0.0, 1e9, math.nan):  # no gradient meets it
        x[0, 0, 2, 2] = spoiler
        exact = pulled(F.conv2d, x, g.double())
        torch.testing.assert_close(pulled(made, x, g), exact, rtol=0, atol=1e-3, equal_nan=True)


def test_grid_sample():
    def fn(x, grid):
        forms = ("bilinear", "zeros", False), ("bicubic", "reflection", True), ("nearest", "border", False)
        return [F.grid_sample(x, grid, *form) for form in forms]

    assert_like_eager(fn, learnt(2, 3, 5, 6), learnt(2, 4, 3, 2), **CLOSE)


def test_unfold_and_fold():
    def fn(x):
        columns = F.unfold(x, (3, 2), dilation=(1, 2), padding=1, stride=2)
        return columns, F.fold(columns, (7, 6), (3, 2), dilation=(1, 2), padding=1, stride=2)

    assert_like_eager(fn, learnt(2, 3, 7, 6))


def test_embedding_bags_and_their_error():
    def fn(table, indices, offsets, weights):
        return (
            F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=weights),
            F.embedding_bag(indices, table, offsets, mode="mean", padding_idx=2),
            F.embedding_bag(indices, table, offsets, mode="max", include_last_offset=True),
        )

    table, indices, offsets = learnt(6, 5), torch.tensor([1, 2, 5, 2, 0, 4, 4]), torch.tensor([0, 3, 3, 4, 7])
    made = assert_like_eager(fn, table, indices, offsets, learnt(7))
    with pytest.raises(RuntimeError, match="valid range"):
        made(table, indices + 1, offsets, learnt(7))


@torch.no_grad()
def test_fused_transformer_ops():
    layer = nn.TransformerEncoderLayer(16, 2, 24, activation="gelu", batch_first=True).eval()
    of_attention = list(layer.self_attn.parameters())
    rest = [p for name in ("norm1", "norm2", "linear1", "linear2") for p in getattr(layer, name).parameters()]

    def fn(x, hidden):
        return (
            layer(x, src_key_padding_mask=hidden),
            torch._native_multi_head_attention(x, x, x, 16, 2, *of_attention, hidden, True, True, 1),
            torch._transformer_encoder_layer_fwd(
                x, 16, 2, *of_attention, False, True, 1e-5, *rest, hidden, 1
            ),
        )

    assert_like_eager(fn, torch.randn(2, 9, 16), torch.arange(9) >= torch.tensor([[9], [4]]), **CLOSE)


@torch.no_grad()
@torch._dynamo.config.patch(allow_rnn=True)
def test_recurrent_layers():
    lstm, gru = nn.LSTM(6, 8, 2, batch_first=True, bidirectional=True), nn.GRU(6, 8)
    made, x = compiled(lambda x: (lstm(x), gru(x))), torch.randn(3, 5, 6)
    torch.testing.assert_close(made(x), (lstm(x), gru(x)))


@pytest.mark.parametrize("bias", [True, False])
@torch._dynamo.config.patch(allow_rnn=True)
def test_an_lstm_trains_on_inputs_that_need_no_gradient(bias):
    """Only then does PyTorch trace its fused op."""
    lstm, x = nn.LSTM(6, 8, bias=bias, batch_first=True, bidirectional=bias), torch.randn(3, 5, 6)

    def loss(x):
        y, (_, c) = lstm(x)
        return y.sin().sum() + c.square().sum()

    made = compiled(loss, check="first")
    torch.testing.assert_close(
        *(torch.autograd.grad(f(x), [*lstm.parameters()]) for f in (made, loss)), **CLOSE
    )


def test_attention_over_many_keys_has_a_gradient_in_blocks():
    def fn(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    assert_like_eager(fn, *(learnt(1, 1, 1100, 8) for _ in "qkv"), **CLOSE)


def test_attention_over_a_large_batch_has_a_gradient_by_sequences():
    mask = torch.rand(3, 1, 1, 600) < 0.8
    assert_like_eager(
        lambda *arrays: F.scaled_dot_product_attention(*arrays, mask),
        *(learnt(3, 4, 600, 8) for _ in "qkv"),
        **CLOSE,
    )


def test_other_sizes_need_no_further_compile():
    layers = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, 1), nn.GroupNorm(2, 4)),
        *(nn.ConvTranspose2d(4, 4, 2, 2), nn.Upsample(scale_factor=2, mode="bilinear"), nn.AvgPool2d(2)),
    )

    def fn(x, q):
        y = F.scaled_dot_product_attention(q, q, q, is_causal=True)
        return F.adaptive_avg_pool2d(layers(x), 3), F.layer_norm(y, (8,)).log_softmax(2)

    made = compiled(fn, dynamic=True)
    for turn, (batch, height, width, length) in enumerate([(5, 21, 18, 12), (6, 17, 30, 9), (7, 32, 23, 40)]):
        before = assay.stats()["traces"]
        assert_like_eager(
            fn, learnt(batch, 3, height, width), learnt(batch, 2, length, 8), made=made, **CLOSE
        )
        assert (assay.stats()["traces"] == before) == (turn > 0)


def test_the_rarer_layers_need_no_further_compile():
    wide = nn.Conv2d(160, 160, 3, padding=1)

    def fn(x, target):
        return (
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (7, 5), mode="bicubic"),
            F.adaptive_max_pool2d(x, 3),
            F.cross_entropy(x, target),
            wide(x),
        )

    made = compiled(fn, dynamic=True)
    for turn, (batch, height, width) in enumerate([(6, 16, 20), (3, 13, 9)]):
        before = assay.stats()["traces"]
        x, target = learnt(batch, 160, height, width), torch.randint(160, (batch, height, width))
        assert_like_eager(fn, x, target, made=made, **CLOSE)
        ours, eager = (torch.autograd.grad(f(x, target)[-1].square().mean(), wide.weight) for f in (made, fn))
        torch.testing.assert_close(ours, eager, rtol=0, atol=1e-7)
        assert (assay.stats()["traces"] == before) == (turn > 0)


def test_empty_batches():
    def fn(x, filters, gain):
        y = F.group_norm(F.max_pool2d(F.conv2d(x, filters), 2), 2, gain)
        return F.layer_norm(F.interpolate(y, (4, 4), mode="bilinear"), (4,), gain).softmax(0)

    assert_like_eager(fn, learnt(0, 3, 8, 8), learnt(4, 3, 3, 3), learnt(4))


@pytest.mark.parametrize("form", ["bfloat16", "float16", "autocast"])
def test_16_bit_floats_have_eagers_dtypes_and_accuracy(form):
    def fn(x, filters, gain, shift):
        with torch.autocast("cpu", enabled=form == "autocast" and x.dtype == torch.float32):
            y = F.batch_norm(F.conv2d(x, filters, padding=1), None, None, gain, shift, training=True)
            y = F.layer_norm(F.avg_pool2d(F.gelu(F.group_norm(y, 2, gain, shift)), 2), (8,), gain, shift)
            return F.scaled_dot_product_attention(y, y, y).log_softmax(-1)

    def run(function, dtype):
        leaves = [x.to(dtype).requires_grad_() for x in given]
        y = function(*(x + 0 for x in leaves))
        return [y, *torch.autograd.grad(y, leaves, flow.to(y.dtype))]

    dtype = torch.float32 if form == "autocast" else getattr(torch, form)
    *given, flow = (
        torch.randn(shape).to(dtype).double()
        for shape in [(2, 3, 18, 16), (8, 3, 3, 3), (8,), (8,), (2, 8, 9, 8)]
    )
    for ours, eager, exact in zip(
        run(compiled(fn), dtype), run(fn, dtype), run(fn, torch.float64), strict=True
    ):
        assert ours.dtype == eager.dtype
        assert (ours - exact).norm() <= 1.5 * (eager - exact).norm()


def test_a_frozen_model_under_autocast_and_inference_mode():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Upsample(scale_factor=1.5, mode="bilinear")
    )
    model[1].running_var.uniform_(0.5, 2)
    x = torch.randn(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert_like_eager(model.eval(), x, freeze=True, check="first", rtol=0.02, atol=0.02)


def test_interpolation_inside_a_transform():
    def fn(x):
        return torch.func.grad(lambda y: F.interpolate(y, scale_factor=2, mode="bilinear").square().sum())(x)

    assert_like_eager(fn, torch.randn(1, 2, 3, 4), **CLOSE)


def test_checkpointed_attention_stays_compiled():
    def attended(q, k):
        return checkpoint(F.scaled_dot_product_attention, q.sin(), k, k, use_reentrant=False).exp()

    q, k = torch.randn(2, 1, 2, 5, 8, generator=torch.Generator().manual_seed(0)).requires_grad_()
    before = assay.stats()["traces"]
    assert_like_eager(attended, q, k)
    assert assay.stats()["traces"] - before == 2


def test_attention_in_a_branch():
    def attended(q):
        return torch.cond(q.sum() > 0, lambda q: F.scaled_dot_product_attention(q, q, q), torch.sin, (q,))

    assert_like_eager(attended, torch.rand(1, 1, 5, 8))


def test_checkpointed_dropout_with_eagers_masks():
    from torch._inductor import config

    made = compiled(lambda x: checkpoint(lambda x: F.dropout(x.exp(), 0.5) * x.exp(), x, use_reentrant=False))
    x = torch.randn(64, requires_grad=True)
    with config.patch(fallback_random=True):
        y = made(x)
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y)


@torch._dynamo.config.patch(trace_autograd_ops=True)
def test_a_gradient_penalty_through_interpolation():
    def penalty(x):
        y = x.sin()
        score = F.interpolate(y, scale_factor=1.5, mode="bilinear").tanh().sum()
        return torch.autograd.grad(score, y, create_graph=True)[0].square().sum()

    assert_like_eager(penalty, torch.randn(1, 2, 4, 6, requires_grad=True), **CLOSE)


def test_unpooling_has_eagers_strides_and_errors():
    x, places = F.max_pool2d(
        torch.randn(2, 3, 4, 6).to(memory_format=torch.channels_last), 2, return_indices=True
    )
    made = assert_like_eager(lambda x, places: F.max_unpool2d(x, places, 2), x.requires_grad_(), places)
    for wrong in (-1, 24):
        places[0, 1, 0, 0] = wrong
        with pytest.raises(RuntimeError, match=f"index {wrong} is out of bounds"):
            made(x, places)
