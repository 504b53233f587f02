"""The gradients of convolution, against finite differences and against PyTorch."""

import numpy as np
import pytest
from transform_oracles import check_batching, check_gradient, gradient_graph, run, sample

from assay.ir.dtypes import F64
from assay.ir.graph import GraphBuilder, TensorType
from assay.ops import Conv


def conv_graph(op, *shapes):
    b = GraphBuilder()
    return b.finish([b.add(op, *(b.input(TensorType(F64, shape)) for shape in shapes))])


def numbers(rng, count, low, high):
    return tuple(rng.integers(low, high + 1, count).tolist())


@pytest.mark.parametrize("seed", range(40))
def test_any_sizes_go_together(seed):
    rng = np.random.default_rng(seed)
    rank, groups = numbers(rng, 2, 1, 2)
    least = int(seed % 4 > 0)
    batch, channels, outputs = numbers(rng, 3, least, 3)
    shape, taps, space = (numbers(rng, rank, least, most) for most in (4, 4, 7))
    op = Conv(shape, numbers(rng, rank, 1, 4), numbers(rng, rank, 1, 3), numbers(rng, rank, -2, 4), groups)
    graph = conv_graph(op, (batch, *space, groups * channels), (*taps, channels, groups * outputs))
    check_gradient(graph, sample(graph.inputs, rng), rng)
    check_batching(graph, [sample(graph.inputs, rng) for _ in range(3)])


@pytest.mark.parametrize("seed", range(30))
def test_gradients_are_those_of_pytorch(seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    rank, groups, batch, channels, outputs = numbers(rng, 5, 1, 3)
    taps, strides, dilations = (numbers(rng, rank, 1, 3) for _ in range(3))
    padding = numbers(rng, rank, 0, 2)
    x = torch.tensor(rng.normal(size=(batch, groups * channels, *numbers(rng, rank, 7, 10))))
    w = torch.tensor(rng.normal(size=(groups * outputs, channels, *taps)))
    conv = getattr(torch.nn.functional, f"conv{rank}d")
    y = conv(x.requires_grad_(), w.requires_grad_(), None, strides, padding, dilations, groups)
    g = torch.tensor(rng.normal(size=y.shape))
    y.backward(g)

    image, window = (0, *range(2, rank + 2), 1), (*range(2, rank + 2), 1, 0)
    arrays = [a.detach().numpy().transpose(axes) for a, axes in ((x, image), (w, window), (g, image))]
    op = Conv(tuple(y.shape[2:]), strides, dilations, padding, groups)
    dx, dw = run(gradient_graph(conv_graph(op, arrays[0].shape, arrays[1].shape)), *arrays)
    np.testing.assert_allclose(dx, x.grad.numpy().transpose(image), atol=1e-11, strict=True)
    np.testing.assert_allclose(dw, w.grad.numpy().transpose(window), atol=1e-11, strict=True)


@pytest.mark.parametrize(("taps", "count"), [(1, 1), (2, 4), (3, 4), (7, 4)])
def test_a_strided_input_gradient_uses_each_tap_once(taps, count):
    graph = conv_graph(Conv((4, 4), (2, 2), (1, 1), (taps // 2,) * 2), (1, 8, 8, 2), (taps, taps, 2, 3))
    phases = [
        n for n in gradient_graph(graph, [0]).nodes if isinstance(n.op, Conv) and n.op.strides == (1, 1)
    ]
    assert [node.op.shape for node in phases] == [(4, 4)] * count
    assert sum(np.prod(node.inputs[1].shape[:2]) for node in phases) == taps * taps
