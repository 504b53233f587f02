"""Whole programs against PyTorch's autograd."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from control_support import assert_same

import assay

torch = pytest.importorskip("torch")
F = torch.nn.functional


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def check(mode, ours, theirs, *calls):
    """Each call is a list of arrays to differentiate by, and then other arguments."""
    function = mode(assay.value_and_grad(lambda arrays, *others: ours(*arrays, *others)))
    for arrays, *others in calls:
        tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
        value = theirs(*tensors, *map(torch.tensor, others))
        expected = value.detach().numpy()[()], [g.numpy() for g in torch.autograd.grad(value, tensors)]
        assert_same(function(arrays, *others), expected, 1e-9)


def mlp(w1, b1, w2, x, labels):
    z = np.maximum(x @ w1 + b1, 0) @ w2
    z = z - z.max(-1, keepdims=True)
    return np.mean(np.log(np.exp(z).sum(-1)) - z[np.arange(len(z)), labels])


def torch_mlp(w1, b1, w2, x, labels):
    return F.cross_entropy(F.relu(x @ w1 + b1) @ w2, labels)


def test_mlp(mode):
    weights = normal((5, 17), 17, (17, 3))
    check(mode, mlp, torch_mlp, *((weights, *normal((n, 5)), np.arange(n) % 3) for n in (8, 33, 1)))


def test_gradients_for_each_example(mode):
    *weights, x = normal((5, 17), 17, (17, 3), (6, 5))
    labels = np.arange(6) % 3
    ours = assay.vmap(assay.grad(lambda w, x, label: mlp(*w, x[None], label[None])), (None, 0, 0))
    theirs = torch.func.vmap(
        torch.func.grad(lambda w, x, label: torch_mlp(*w, x[None], label[None])), (None, 0, 0)
    )
    expected = theirs([*map(torch.tensor, weights)], torch.tensor(x), torch.tensor(labels))
    assert_same(mode(ours)(weights, x, labels), [g.numpy() for g in expected], 1e-9)


def test_recurrent_network(mode):
    def ours(table, w, u, h, tokens):
        def step(state, token):
            state = np.tanh(table[token] @ w + state @ u)
            return state, state.sum(-1)

        last, sums = assay.scan(step, h, tokens)
        return (last**2).sum() + np.sin(sums).mean()

    def theirs(table, w, u, h, tokens):
        sums = []
        for token in tokens:
            h = torch.tanh(table[token] @ w + h @ u)
            sums.append(h.sum(-1))
        return (h**2).sum() + torch.stack(sums).sin().mean()

    weights = [x / 2 for x in normal((7, 5), (5, 6), (6, 6), (2, 6))]
    check(mode, ours, theirs, *((weights, np.arange(2 * n).reshape(n, 2) % 7) for n in (5, 12, 1)))


def test_attention(mode):
    def ours(q, k, v):
        s = np.einsum("hid,hjd->hij", q, k) / q.shape[-1] ** 0.5
        s = np.where(np.arange(s.shape[1])[:, None] >= np.arange(s.shape[2]), s, -np.inf)
        e = np.exp(s - s.max(-1, keepdims=True))
        return np.sin(e / e.sum(-1, keepdims=True) @ v).sum()

    def theirs(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).sin().sum()

    check(mode, ours, theirs, *((normal(*[(2, n, 8)] * 3),) for n in (5, 18)))


def test_layer_norm(mode):
    def ours(x, gain, bias):
        y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return np.sin(y * gain + bias).sum()

    def theirs(x, gain, bias):
        return F.layer_norm(x, x.shape[-1:], gain, bias).sin().sum()

    check(mode, ours, theirs, (normal((4, 19), 19, 19),))


def test_mutation_and_cond(mode):
    def program(u, source, copy, cond):
        u = copy(u)
        for _ in range(2):
            u[1:-1] += 0.2 * (copy(u[:-2]) * copy(u[2:]) + source)
            u[u > 1] = 1
            u.T[0] *= 3
            u = cond(source.sum() > 0, lambda a: a * source[0], lambda a: a - source.mean(), u)
        return (u * u).sum()

    def ours(u, source):
        return program(u, source, np.copy, assay.cond)

    def theirs(u, source):
        return program(u, source, torch.clone, lambda pred, one, other, a: (one if pred else other)(a))

    u, source = normal((6, 3), (4, 3))
    check(mode, ours, theirs, ([u, source],), ([u, -source],))


def test_hessian(mode):
    def function(x, a):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2).sum() + ((a @ x) ** 2).sum() ** 0.5

    def hessian(x, a):
        return assay.vmap(lambda v: assay.grad(lambda y: assay.grad(function)(y, a) @ v)(x))(np.eye(len(x)))

    x, a = normal(5, (3, 5))
    expected = torch.autograd.functional.hessian(lambda y: function(y, torch.tensor(a)), torch.tensor(x))
    assert_same(mode(hessian)(x, a), expected.numpy(), 1e-9)


def test_the_training_example(capsys):
    before = assay.stats()
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "mlp_training.py"), run_name="__main__")
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", capsys.readouterr().out)]
    assert losses[-1] < losses[0] / 10
    assert [assay.stats()[name] - before[name] for name in ("compiles", "host_calls")] == [1, 0]
