"""Random draws and dropout."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch_cases import compiled

import assay
from assay.lowering.random_bits import random_bits


def seeded_calls(fn, *args):
    """Two calls' results and gradients, and where they leave the generator."""
    torch.manual_seed(3)
    found = []
    for _ in range(2):
        results = fn(*args)
        found.append(results)
        if wanted := [x for x in args if x.requires_grad]:
            found.append(torch.autograd.grad(sum(x.sum() for x in results), wanted))
    return found, torch.get_rng_state()


def assert_draws_like_eager(fn, made, *args):
    torch.testing.assert_close(seeded_calls(made, *args), seeded_calls(fn, *args), check_stride=True)


def test_draws_give_eagers_numbers_in_eagers_order():
    def draws(x, p):
        return (
            torch.rand(3, 2) + 1,
            torch.randn(40, dtype=torch.float64),
            torch.randint(3, 9, (5,)),
            torch.randperm(7),
            torch.randn_like(x.t()),
            torch.randn_like(x.t(), memory_format=torch.contiguous_format),
            torch.rand_like(x, dtype=torch.bfloat16),
            torch.multinomial(p, 2),
            torch.bernoulli(p) * 2,
            torch.normal(x, 2.0),
            torch.normal(1.0, 2.0, (4,)),
            torch.randint_like(x, 5),
            x.t().clone().uniform_(2, 3),
            torch.empty_like(x).normal_(),
            torch.empty(0, 3).exponential_(),
            F.dropout2d(x[None, :, :, None], 0.5),
            torch.rand(()),
        )

    assert_draws_like_eager(draws, compiled(draws), torch.randn(6, 5), torch.rand(2, 4))


def test_equal_draws_are_not_merged_in_training():
    def noisy(x):
        return x * torch.randn_like(x), x * torch.randn_like(x) + 1, x * torch.rand(4)

    assert_draws_like_eager(noisy, compiled(noisy), torch.randn(3, 4, requires_grad=True))


def test_draws_and_masks_of_dynamic_size_compile_once():
    made = compiled(lambda x: (x + torch.rand(x.shape[0], 1), F.dropout(x, 0.5)), dynamic=True, check="first")
    made(torch.ones(5, 3))
    traces = assay.stats()["traces"]
    torch.manual_seed(0)
    noisy, dropped = made(torch.ones(400, 7))
    torch.manual_seed(0)
    torch.testing.assert_close(noisy, torch.ones(400, 7) + torch.rand(400, 1))
    assert 0.45 < (dropped == 2).float().mean() < 0.55
    assert assay.stats()["traces"] == traces


def test_dropout_follows_the_seed_with_any_threads_and_backward_uses_its_mask():
    made = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25)))
    x, threads = torch.ones(512, 515, requires_grad=True), torch.get_num_threads()
    calls = assay.stats()["host_calls"]
    ((a, b), (gradient,), (c, _), _), _ = first = seeded_calls(made, x)
    assert assay.stats()["host_calls"] == calls + 2  # one draw in each call
    torch.testing.assert_close(gradient, a + b)
    assert a.unique().tolist() == pytest.approx([0, 4 / 3])
    for mask, rate in ((a == 0, 1 / 4), ((a == 0) & (b == 0), 1 / 16), ((a == 0) & (c == 0), 1 / 16)):
        assert abs(mask.float().mean() - rate) < 4 * (rate / x.numel()) ** 0.5
    try:
        torch.set_num_threads(1 if threads > 1 else 2)
        torch.testing.assert_close(seeded_calls(made, x), first, rtol=0, atol=0)
    finally:
        torch.set_num_threads(threads)


def test_checkpointing_repeats_the_masks_and_the_draws():
    def inner(x):
        return F.dropout(x.exp(), 0.5) * torch.rand_like(x)

    made = compiled(lambda x: (checkpoint(inner, x, use_reentrant=False),))
    ((a,), (of_a,), (b,), (of_b,)), _ = seeded_calls(made, torch.randn(64, requires_grad=True))
    torch.testing.assert_close((of_a, of_b), (a, b))
    assert 16 < (a == 0).sum() < 48
    assert not torch.equal(a == 0, b == 0)


def test_fallback_random_gives_eagers_masks():
    from torch._inductor import config

    def dropped(x):
        return F.dropout(x, 0.3), F.dropout(x.t(), 0.6), F.dropout(x, 0.3)

    with config.patch(fallback_random=True):
        assert_draws_like_eager(dropped, compiled(dropped), torch.randn(9, 20, requires_grad=True))


@pytest.mark.full
def test_attentions_dropout_is_made_in_compiled_code():
    made = compiled(lambda q, v: F.scaled_dot_product_attention(q, q, v, dropout_p=0.5))
    q, v = torch.zeros(1, 2, 32, 32), torch.eye(32).expand(1, 2, 32, 32)
    weights = made(q, v)
    assert weights.unique().tolist() == [0, 1 / 16]
    assert 0.45 < (weights == 0).float().mean() < 0.55
    assert [x.name for x in assay.torch.explain(made, q, v)[0].host_calls] == ["aten.randint.default"]


@pytest.mark.parametrize("key", [(0, 0), (1, 0), (0, 1), (0x9E3779B9, 0xDEADBEEF)])
def test_the_bits_are_uniform_and_independent(key):
    count, key = 2**18, np.array(key, np.uint32)
    bits = random_bits(key, (count,))
    neighbours = [np.roll(bits, lag) for lag in (1, 2, 8, 128, 384, 2**16)]
    of_other_keys = [random_bits(key ^ np.uint32(flip), (count,)) for flip in ((0, 1), (0, 2**31), (1, 0))]
    pairs = [(bits >> 28) * 16 + (other >> 28) for other in neighbours + of_other_keys]
    for cells in (*((bits >> shift) & 255 for shift in (0, 8, 16, 24)), *pairs):
        chi_square = ((np.bincount(cells, minlength=256) - count / 256) ** 2).sum() / (count / 256)
        assert abs(chi_square - 255) < 4.5 * 510**0.5
