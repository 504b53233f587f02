"""Ops that move data, held to eager PyTorch. Each function has many, as a compile takes long."""

import pytest
import torch
import torch.nn.functional as F
from torch_cases import assert_like_eager, compiled

import assay

full = pytest.mark.full


def numbers(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def indices(high, *shape):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(1))


def views(x, i):
    found = [
        x[1:, ::2],
        x[-1],
        x[:, -9:2],
        x[:, 3:1],
        x.mT,
        x[0].t(),
        x[:1].squeeze(),
        x[None].squeeze((0, 1)),
    ]
    found += [*x.chunk(2, -1), *x.split([1, x.shape[1] - 1], 1), x.diagonal(1, 2, 1), x.unfold(2, 3, 2)]
    found += [x.narrow_copy(1, 1, 2), x[0, 0, 0].unfold(0, 1, 1)]
    return [v * 2 for v in found]


def writes(x, i):
    y = x * 2
    y[1:, ::2] = x[:-1, ::2]
    y[0] += 1
    y.diagonal(-1, 1, 2).mul_(3)
    y[..., -1].copy_(i[0, 0, 0])
    return y, torch.diag_embed(x[0], 1)


def joins(x, i):
    joined = torch.cat([x, x.new_empty(0), i[..., :1].expand_as(x)], -2), torch.stack([x, x], -1)
    turned = x.repeat(2, 1, 2, 1), x.flip(0, 2), x.roll((1, -2), (0, 2)), x.roll(3), x.tril(-1), x.triu(1)
    padded = [F.pad(x, (2, -1, 0, 1), mode) for mode in ("reflect", "replicate", "circular")]
    return joined, turned, padded, F.pad(x, (1, -2, 2, 0), value=-torch.inf)


def reads(x, i):
    row, one = i[0, :, 0], i[0, 0, 0]
    picked = x[row], x[:, -row], x[row, :, row], x[:, i[0], 1], x[:, one[None]]
    looked_up = F.embedding(i, x[0], padding_idx=1), F.embedding(i, x[1], scale_grad_by_freq=True)
    return picked, looked_up, x.index_select(2, row.int()), x.gather(1, i), x.take(-i)


def scatters(x, i):
    row, src = i[0, :, 0], x.cos()
    distinct = torch.arange(x.shape[1]).flip(0)[:2]
    found = [x.scatter(2, i, 1.5), x.scatter_add(1, i, src[..., :2]), x.index_add(1, row, src, alpha=2)]
    found += [x.index_copy(1, distinct, src[:, :2]), x.index_fill(2, -row, 7), x.put(i, i * 1.0, True)]
    found += [x.index_put((row, row), src[0, 0], True), x.index_put((x > 0,), torch.tensor(3.0))]
    return found, x.masked_scatter(x[0] > 0, src)


def reductions(x, i):
    cases = [("prod", True), ("mean", False), ("amax", False), ("amin", True)]
    found = [x.scatter_reduce(1, i, x.cos()[..., :2], kind, include_self=own) for kind, own in cases]
    return found, [x.index_reduce(1, i[0, :, 0], x.cos(), kind, include_self=own) for kind, own in cases]


def orders(x, i):
    ranked = x.sort(1), x.sort(descending=True)[0], i.sort(dim=1, descending=True, stable=True), x.topk(2, 0)
    picked = x.topk(2, largest=False), x.kthvalue(2, 1), x.median(), x.median(2, True), i.mode(1)[0]
    y = x.detach()
    table = y.sort()[0]
    return ranked, picked, torch.searchsorted(table, y, right=True), torch.bucketize(i, table[0, 0])


FAMILIES = [views, writes, joins, reads, scatters, reductions, orders]


def operands(a=3, b=4, c=5):
    return numbers(a, b, c), indices(3, a, b, 2)


@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_strides(family):
    assert_like_eager(family, *operands())


@full
@pytest.mark.parametrize("family", FAMILIES)
def test_gradients(family):
    x, i = operands()
    assert_like_eager(family, x.requires_grad_(), i)


@full
@pytest.mark.parametrize("family", FAMILIES)
def test_one_compile_serves_other_sizes(family):
    made = assert_like_eager(family, *operands(5, 6, 9), dynamic=True)
    before = assay.stats()["traces"]
    assert_like_eager(family, *operands(7, 8, 11), made=made)
    assert assay.stats()["traces"] == before


@full
def test_nan_is_the_greatest():
    def ranks(x):
        found = x.sort(stable=True, descending=True), x.median(1), x.nanmedian(1), x.nanmedian()
        return found, x.topk(4, largest=False)[0], torch.bucketize(x, torch.tensor([0.0, torch.inf]))

    nan, inf = torch.nan, torch.inf
    assert_like_eager(ranks, torch.tensor([[1, nan, inf, -nan, -2], [0, -0.0, -inf, 0, 3], [nan] * 5]))


@full
def test_bits_as_other_dtypes():
    def viewed(x):
        y = x * 2
        return [y.view(dtype) ^ 1 for dtype in (torch.int32, torch.uint8, torch.int64)], y.view(
            torch.int16
        ).view(torch.float64) * 2

    assert_like_eager(viewed, numbers(3, 4))


@pytest.mark.parametrize(
    ("fn", "kind", "wrong"),
    [
        (lambda x, i: F.embedding(i, x), IndexError, [-1, 4]),
        pytest.param(lambda x, i: x[i], IndexError, [-5, 4], marks=full),
        pytest.param(lambda x, i: x.index_select(0, i), IndexError, [-1, 4], marks=full),
        pytest.param(lambda x, i: x.gather(1, i[None]), RuntimeError, [-1, 3], marks=full),
        pytest.param(lambda x, i: x.scatter(1, i[None], 1), RuntimeError, [-1, 3], marks=full),
        pytest.param(lambda x, i: x.index_copy(0, i, x[:2]), IndexError, [-1, 4], marks=full),
        pytest.param(lambda x, i: x.index_fill(0, i, 1), IndexError, [-5, 4], marks=full),
        pytest.param(lambda x, i: x.index_put((i,), x[0]), IndexError, [-5, 4], marks=full),
        pytest.param(
            lambda x, i: x[0].masked_scatter(x[0] < i[1] - 9, x[0, :2]), RuntimeError, [99], marks=full
        ),
        (lambda x, i: (torch._assert_async(i[1] < 3, "{large}"), x + 1)[1], RuntimeError, [3]),
    ],
)
def test_errors_stay_errors(fn, kind, wrong):
    x = numbers(4, 3)
    made = assert_like_eager(fn, x, torch.tensor([0, 2]), made=compiled(fn))
    for index in wrong:
        for call in (fn, made):
            with pytest.raises(kind) as caught:
                call(x, torch.tensor([0, index]))
            assert "host call" not in str(caught.value)


@full
def test_counts_and_renormed_rows():
    def fn(x, i):
        counted = x.histc(7, -1, 1.5), torch.isin(i, i[0, 0]), torch.isin(x, 2, invert=True)
        return counted, F.embedding(i[0], x[0], max_norm=2.0, norm_type=1.5)

    assert_like_eager(fn, *operands())


def found(x, i):
    chosen = x[x > 0]
    picked = chosen * 2, chosen.sum() / chosen.shape[0], x[x[:, 0, 0] > 0].sum(-1), x.masked_select(x[0] < 0)
    counted = i.flatten().bincount(minlength=2), x[0, :, 0].repeat_interleave(i[0, :, 0])
    distinct = i.unique(return_inverse=True, return_counts=True), i.unique_consecutive(return_counts=True)
    return picked, counted, distinct, i.nonzero() + 1, i.nonzero_static(size=20), x[: i[0, 0, 0].item()] + 1


@full
@pytest.mark.parametrize("dynamic", [False, True])
def test_sizes_that_depend_on_data(dynamic):
    x, i = operands()
    made = assert_like_eager(found, x, i, dynamic=dynamic)
    assert_like_eager(found, -x, 2 - i, made=made)
    assert_like_eager(found, -x.abs(), 0 * i, made=made)


@full
def test_a_check_of_a_size_that_depends_on_data():
    def fn(x, y):
        a, b = x[x > 0], y[y > 0]
        torch._check(a.shape[0] == b.shape[0])
        return a + b

    x = numbers(9)
    made = assert_like_eager(fn, x.requires_grad_(), x.detach().flip(0))
    with pytest.raises(RuntimeError, match="Runtime assertion failed"):
        made(x, torch.ones(9))


@full
@pytest.mark.parametrize(("dynamic", "grad"), [(False, True), (True, False)])
def test_a_branch(dynamic, grad):
    def fn(x, w):
        return torch.cond(x.sum() > 0, lambda x: (x @ w).sin(), lambda x: x[:, :1] * w[0], (x,)) + 1

    x, w = numbers(3, 4).requires_grad_(grad), numbers(4, 5).requires_grad_(grad)
    made = assert_like_eager(fn, x, w, dynamic=dynamic, made=compiled(fn, dynamic))
    assert_like_eager(fn, -x, w, made=made)


@full
def test_a_loop():
    def fn(x, limit):
        state = torch.zeros((), dtype=torch.int64), x
        return torch.while_loop(lambda n, x: x.abs().sum() < limit, lambda n, x: (n + 1, x * 2 + n), state)

    made = assert_like_eager(fn, numbers(3, 4), torch.tensor(500.0))
    assert_like_eager(fn, numbers(3, 4), torch.tensor(0.0), made=made)
