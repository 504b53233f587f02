"""What is saved for a backward graph, and in which form."""

import tracemalloc

import pytest
import torch
import torch.nn.functional as F
from torch_cases import assert_like_eager, compiled

import assay
from assay.torch import cuts

CLOSE = {"rtol": 1e-3, "atol": 1e-3}


def tensors(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]


def saved_by(fn, *args):
    """Apart from the arguments and from what is small."""
    saved, given = [], {x.untyped_storage().data_ptr() for x in args}
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        fn(*args)
    return [x for x in saved if x.untyped_storage().data_ptr() not in given and x.numel() > 1000]


def stem(x, filters, weight, bias):
    normalised = F.batch_norm(F.conv2d(x, filters), torch.zeros(8), torch.ones(8), weight, bias, True)
    return F.max_pool2d(normalised.relu(), 3, 2, 1)


def test_a_stem_saves_its_convolution_and_narrow_indices_with_the_channels_last():
    args = tensors((2, 3, 40, 32), (8, 3, 1, 1), 8, 8)
    saved = saved_by(assert_like_eager(stem, *args, **CLOSE), *args)
    forms = {(x.dtype, x.shape) for x in saved if x.is_contiguous()}
    assert len(saved) == 2 and forms == {(torch.float32, (2, 40, 32, 8)), (torch.int16, (2, 20, 16, 8))}


@pytest.mark.full
@pytest.mark.parametrize("dynamic", [False, True])
def test_indices_of_large_images_keep_their_digits(dynamic):
    made = compiled(stem, dynamic=dynamic, check="first")
    for shape in [(2, 3, 182, 181), (3, 3, 41, 36)]:
        assert_like_eager(stem, *tensors(shape, (8, 3, 1, 1), 8, 8), made=made, rtol=1e-2, atol=1e-2)


@torch.library.custom_op("saving::flat_product", mutates_args=())
def flat_product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a.view(-1) * b.reshape(-1)).view(a.shape)


flat_product.register_fake(lambda a, b: torch.empty_like(a))
flat_product.register_autograd(
    lambda ctx, g: (flat_product(ctx.saved_tensors[1], g), flat_product(ctx.saved_tensors[0], g)),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def test_a_host_call_finds_the_strides_that_it_expects():
    def fn(x, filters):
        y = F.conv1d(x, filters)
        return flat_product(y, y)

    with pytest.warns(assay.AssayWarning, match="host call"):
        assert_like_eager(fn, *tensors((2, 3, 10), (4, 3, 1)), strict=False, **CLOSE)


def test_dropout_before_a_product_is_made_again_from_its_mask():
    def fn(x, v):
        return F.dropout(x.softmax(-1), 0.5) @ v

    x, g = tensors((128, 128), (128, 128))
    made, v = compiled(fn), torch.eye(128, requires_grad=True)
    result = made(x, v)
    expected = (x.softmax(-1) * (result != 0) * 2) @ v
    torch.testing.assert_close(*(torch.autograd.grad(y, (x, v), g) for y in (result, expected)))
    assert sorted(str(x.dtype) for x in saved_by(made, x, v)) == ["torch.bool", "torch.float32"]


@pytest.mark.full
def test_what_an_updated_input_went_into_is_not_made_again():
    def fn(x, v, scale):
        result = (x.softmax(-1) + scale) @ v
        scale.add_(1)
        return result

    assert_like_eager(fn, *tensors((128, 128), (128, 4)), torch.ones(128), **CLOSE)


def test_a_large_backward_graph_lets_go_of_saved_tensors_as_it_makes_gradients(monkeypatch):
    def fn(x, *weights):
        for weight in weights:
            x = (x @ weight / 16).tanh()
        return x.sum()

    def peak(made):
        made(*args).backward()
        tracemalloc.start()  # it sees what compiled code allocates, through NumPy
        try:
            torch.autograd.grad(made(*args), args)
            return tracemalloc.get_traced_memory()[1] / layer_bytes
        finally:
            tracemalloc.stop()

    args, layer_bytes = tensors(*[(128, 128)] * 13), 128 * 128 * 4
    in_one_piece = peak(compiled(fn))
    monkeypatch.setattr(cuts, "_LEAST_SLACK", 3 * layer_bytes)
    assert peak(assert_like_eager(fn, *args, **CLOSE)) < in_one_piece - 5
