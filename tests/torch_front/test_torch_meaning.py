"""What a compiled function means beyond its values: strides, aliases, updates, modes and host calls."""

import pytest
import torch
from torch_cases import assert_like_eager, compiled

import assay
import assay.torch

full = pytest.mark.full


def numbers(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def memory_of(tensors):
    """Each tensor's layout, and where it starts in the memory of the first that shares its storage."""
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    firsts = [storages.index(storage) for storage in storages]
    return [
        (
            first,
            x.data_ptr() - tensors[first].data_ptr(),
            x.shape,
            x.stride(),
            x.requires_grad,
            x.is_inference(),
        )
        for x, first in zip(tensors, firsts, strict=True)
    ]


def assert_same_memory(fn, make_args, made=None, **options):
    """Unlike `assert_like_eager` it copies no argument, so gaps and overlaps stay."""
    made = made or compiled(fn, **options)
    seen = []
    for call in (made, fn):
        args = make_args()
        before = [x.is_inference() or x._version for x in args]
        results = call(*args)
        is_changed = [not x.is_inference() and x._version != old for x, old in zip(args, before, strict=True)]
        seen.append(([*args, *results], is_changed))
    (ours, our_changes), (theirs, their_changes) = seen
    torch.testing.assert_close(ours, theirs)
    assert memory_of(ours) == memory_of(theirs)
    assert our_changes == their_changes
    return made


def host_calls(fn, *args):
    made = compiled(fn, strict=False)
    with pytest.warns(assay.AssayWarning, match="as a host call"):
        reports = assay.torch.explain(made, *args)
    return made, [call.name for report in reports for call in report.host_calls]


def layouts(n=4):
    x = numbers(n, n + 1, n + 2, n + 3)
    last = x.contiguous(memory_format=torch.channels_last)
    return last, x.mT, x[1:, ::2, :, 1:], x[:, :1].expand(x.shape), last[:, :, :1].clone(), x[:1, :, :1].mT


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=full)])
def test_strides_follow_the_inputs(dynamic):
    def fn(*tensors):
        return [
            y for x in tensors for y in (x + 1, x.double(), x.mT.contiguous(), torch.cat([x, x], 1), x.sum(2))
        ]

    made = assert_same_memory(fn, layouts, dynamic=dynamic)
    if dynamic:
        assert_same_memory(fn, lambda: layouts(8), made)


@pytest.mark.parametrize("grad", [False, pytest.param(True, marks=full)])
def test_results_alias_as_in_eager(grad):
    def fn(x, y):
        z = x * y
        return (
            x,
            x[1:].t(),
            y.detach(),
            z,
            z.view(-1)[2:],
            z[0].expand(2, 4),
            z.clone(),
            x.clone(),
            x * y,
            x + 0,
        )

    assert_same_memory(fn, lambda: (numbers(3, 4).requires_grad_(grad), numbers(4)))


def update(x, y):
    old = x.clone()
    x.mul_(2)
    x[1:] += y[:-1]
    return old, x + y


def twice():
    x = numbers(4, 4)
    return x, x


def overlapping():
    x = numbers(5, 4)
    return x[1:], x[:-1]


def interleaved():
    x = numbers(4, 8)
    return x[:, ::2], x[:, 1::2]


def apart():
    return numbers(4, 4).t(), numbers(4, 4, seed=1)


@pytest.mark.parametrize("make_args", [apart, pytest.param(interleaved, marks=full)])
def test_updates_reach_the_arguments(make_args):
    assert_same_memory(update, make_args)


@pytest.mark.parametrize("make_args", [twice, overlapping])
def test_an_update_shows_in_an_argument_that_shares_its_memory(make_args):
    def fn(x, y):
        before = y * 1
        x.add_(1)
        return before, y * 2

    assert_same_memory(fn, make_args)


def add_and_read(x, y):
    x.add_(1)
    return (y * 2,)


@full
def test_an_overlap_that_changes():
    made = assert_same_memory(add_and_read, overlapping, strict=False)
    with pytest.warns(assay.AssayWarning, match="shares memory"):
        assert_same_memory(add_and_read, lambda: overlapping()[::-1], made)


def test_an_overlap_that_pytorch_does_not_see():
    def squares(overlap):
        x = numbers(9, 8)
        return x[:4, :4], x[1:5, 4 - overlap : 8 - overlap]

    made = assert_same_memory(add_and_read, lambda: (squares(0)[0], squares(0)[1]), strict=False)
    before = assay.stats()["fallbacks"]
    assert_same_memory(add_and_read, lambda: squares(0), made)
    assert assay.stats()["fallbacks"] == before
    with pytest.warns(assay.AssayWarning, match="shares memory"):
        assert_same_memory(add_and_read, lambda: squares(1), made)
    assert assay.stats()["fallbacks"] == before + 1


def test_arguments_swap():
    def fn(x, y):
        old = x.clone()
        x.copy_(y.t())
        y.copy_(old.flip(0))
        return old, x[0]

    assert_same_memory(fn, apart)


@full
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_modes(mode):
    weight = numbers(4, 4, seed=2).requires_grad_()

    def fn(x, y):
        return *update(x, y), y @ weight

    with mode():
        assert_same_memory(fn, apart)


@full
def test_an_update_has_a_gradient():
    def fn(x, w):
        x[1:].mul_(w)
        return x.sin()

    gradients = []
    for call in (compiled(fn), fn):
        leaf, w = numbers(3, 4).requires_grad_(), numbers(4).requires_grad_()
        x = leaf * 2
        (call(x, w) * x).sum().backward()
        gradients.append((x, leaf.grad, w.grad))
    torch.testing.assert_close(*gradients)


@full
def test_autograd_notices_an_update():
    x = numbers(4)
    loss = (numbers(4).requires_grad_() * x).sum()
    compiled(lambda x: x.add_(1))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@full
def test_an_expanded_argument_cannot_be_updated():
    made = compiled(lambda x, y: x[0].add_(y[0]) * 2)
    assert_like_eager(lambda x, y: x[0].add_(y[0]) * 2, *apart(), made=made)
    with pytest.raises(RuntimeError, match="more than one element"):
        compiled(lambda x, y: x.add_(y))(numbers(4).expand(4, 4), numbers(4, 4))


def test_one_compile_serves_many_sizes():
    def fn(x, y, k):
        z = torch.cat([x, y[:, None].expand(-1, x.shape[1])])
        return (z.reshape(-1)[1:] * k).sum() / x.shape[0], z.t()[:, : x.shape[0] + 1].softmax(0)

    made = assert_like_eager(fn, numbers(5, 6), numbers(7), 3, dynamic=True)
    before = assay.stats()
    for a, b, c in [(2, 2, 2), (40, 3, 2), (6, 33, 6)]:
        assert_like_eager(fn, numbers(a, b), numbers(c), a, made=made)
    assert assay.stats() == before


@full
@pytest.mark.parametrize("dynamic", [False, True])
def test_as_strided_compiles_inside_dense_tensors(dynamic):
    def fn(x):
        y = (x.t() * 2)[1:]
        z = x + 1
        z.as_strided((2, 2), (1, 4), 1).neg_()
        n = x.shape[0]
        found = y.as_strided((n, 2), (2, 3)), y.as_strided((2, 4, n), (1, 0, 2), 0), x.as_strided((), (), 3)
        return [v + 1 for v in found], z

    assert_like_eager(fn, numbers(5, 6).requires_grad_(not dynamic), dynamic=dynamic)


@full
def test_as_strided_reads_outside_an_argument():
    def fn(x):
        return x.as_strided((2, 2), (3, 1), 7) + 1, x.as_strided((4,), (5,)) + 1

    made = assert_same_memory(fn, lambda: [numbers(5, 6)[1:3]])
    assert_same_memory(fn, lambda: [numbers(5, 6)[2:4]], made)
    assert_same_memory(fn, lambda: [numbers(5, 6)[:2]], made)


@full
@pytest.mark.parametrize("part", [slice(1, 3), slice(0, 2), slice(0, 5, 2)])
@pytest.mark.parametrize("window", [((3, 3), (7, 2), 1), ((2, 2), (3, 1), 7)], ids=["wide", "narrow"])
def test_as_strided_reads_round_an_intermediate(part, window):
    """The narrow window would fit in the elements of `y`, which PyTorch's tracing takes for its storage."""

    def fn(x):
        y = torch.slice_scatter((x * 2)[part], x[:1], 0, 0, 1)
        return (y.as_strided(*window) + 1,)

    made, names = host_calls(fn, numbers(5, 6))
    assert names == ["aten.slice_scatter.default"]
    assert_same_memory(fn, lambda: [numbers(5, 6)], made)


@full
@pytest.mark.filterwarnings("ignore::assay.AssayWarning")
def test_as_strided_reads_a_saved_tensor_where_it_really_starts():
    def fn(x, w):
        y, z = torch.slice_scatter((x * 2)[1:3], x[:1], 0, 0, 1), x[:2]
        return sum(part * w for part in (y[:, :2], *(v.as_strided((2, 2), (3, 1), 7) for v in (y, z))))

    def gradient(call, start):
        w = torch.ones(2, 2, requires_grad=True)
        return torch.autograd.grad(call(numbers(8, 6)[start : start + 5], w).sum(), w)

    made = compiled(fn, strict=False)
    for start in (1, 0, 2):
        torch.testing.assert_close(gradient(made, start), gradient(fn, start))


@torch.library.custom_op("assay_tests::shifted", mutates_args=())
def shifted(x: torch.Tensor, by: float) -> torch.Tensor:
    return x + by


shifted.register_fake(lambda x, by: torch.empty_like(x))
shifted.register_autograd(lambda context, gradient: (gradient, None))


@torch.library.custom_op("assay_tests::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total += x


def test_a_custom_op_is_a_listed_host_call():
    def fn(x):
        return shifted(x.sin().t(), 2.0).cos()

    made, names = host_calls(fn, numbers(3, 4).requires_grad_())
    assert names == ["assay_tests.shifted.default"]
    assert_like_eager(fn, numbers(3, 4).requires_grad_(), made=made)


@full
def test_a_custom_op_updates_views():
    def fn(x, y):
        z = y * 2
        accumulate(x[1:], z[:-1])
        accumulate(z[:, 1], x[0])
        return z + 1, x

    made, names = host_calls(fn, *apart())
    assert names == ["assay_tests.accumulate.default"] * 2
    assert_same_memory(fn, apart, made)


@full
def test_complex_numbers_are_listed_host_calls():
    def fn(x, z):
        turned = torch.view_as_complex((x * 2).view(3, 2, 2)) * z
        return torch.view_as_real(turned).flatten(1) + 1, z.conj().imag * 3, z.real + 1

    args = numbers(3, 4), torch.view_as_complex(numbers(2, 2))
    made, names = host_calls(fn, *args)
    assert "aten.mul.Tensor" in names and "aten.add.Tensor" not in names
    assert_like_eager(fn, *args, made=made)


@full
def test_another_device_is_a_listed_host_call():
    def fn(x, elsewhere):
        return x + 1, elsewhere.sin()

    args = numbers(3), torch.empty(2, 5, device="meta")
    made, names = host_calls(fn, *args)
    assert names == ["aten.sin.default"]
    here, there = made(*args)
    assert torch.equal(here, args[0] + 1) and there.is_meta and there.shape == (2, 5)


@full
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(torch.optim.SGD, {"momentum": 0.9}), (torch.optim.AdamW, {}), (torch.optim.Adam, {"foreach": True})],
)
def test_an_optimiser_step(kind, settings):
    finals = []
    for wrap in (lambda step: compiled(step, fullgraph=False), lambda step: step):
        parameters = [numbers(3, 4).requires_grad_(), numbers(5).requires_grad_()]
        optimiser = kind(parameters, lr=0.1, **settings)
        step, before = wrap(optimiser.step), assay.stats()["traces"]
        for seed in range(4):
            for x in parameters:
                x.grad = numbers(*x.shape, seed=seed)
            step()
        finals.append((parameters, assay.stats()["traces"] - before))
    torch.testing.assert_close(finals[0][0], finals[1][0])
    assert 0 < finals[0][1] <= 2
