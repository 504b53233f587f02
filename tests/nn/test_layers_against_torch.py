"""Each layer, its two derivatives and its batched form, under jit and outside, beside PyTorch."""

import numpy as np
import pytest
from layer_cases import COMPOSITES, WINDOWED, random_case

import assay

torch = pytest.importorskip("torch")
each_layer = pytest.mark.parametrize("layer", WINDOWED + COMPOSITES)


def seeds(quick, full):
    return pytest.mark.parametrize(
        "seed", [*range(quick), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(quick, full))]
    )


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected.detach().numpy(), rtol=1e-9, atol=1e-9, strict=True)


def tensors(arrays):
    return [torch.tensor(np.ascontiguousarray(x), requires_grad=True) for x in arrays]


def steps(x):
    return [stride for stride, length in zip(x.strides, x.shape, strict=True) if length > 1]


def derivatives(case):
    """Of a loss, and of the squared length of its gradient: as a function, and PyTorch's values."""
    given, every = tensors(case.args), tuple(range(len(case.args)))
    y = case.theirs(*given)
    weights = np.random.default_rng(0).normal(size=y.shape)
    first = torch.autograd.grad((y * y * torch.tensor(weights)).sum(), given, create_graph=True)
    second = torch.autograd.grad(sum((g * g).sum() for g in first), given)
    gradient = assay.grad(lambda *args: (case.ours(*args) ** 2 * weights).sum(), every)
    curvature = assay.grad(lambda *args: sum((g * g).sum() for g in gradient(*args)), every)
    return (gradient, first), (curvature, second)


@each_layer
def test_on_plain_arrays(layer):
    for seed in range(40):
        case = random_case(layer, seed)
        assert_close(case.ours(*case.args), case.theirs(*tensors(case.args)))


@each_layer
@pytest.mark.halved
def test_derivatives_outside_jit(layer):
    for seed in range(12 if "pool" in layer else 3):
        case = random_case(layer, seed)
        for function, expected in derivatives(case):
            for pair in zip(function(*case.args), expected, strict=True):
                assert_close(*pair)


@each_layer
@seeds(1, 30)
def test_compiled(layer, seed):
    case = random_case(layer, seed)
    got = assay.jit(case.ours, strict=True)(*case.args)
    assert_close(got, case.theirs(*tensors(case.args)))
    assert steps(got) == steps(case.ours(*case.args))


@each_layer
@seeds(1, 12)
@pytest.mark.halved
def test_compiled_derivatives(layer, seed):
    case = random_case(layer, seed)
    for function, expected in derivatives(case):
        for pair in zip(assay.jit(function, strict=True)(*case.args), expected, strict=True):
            assert_close(*pair)


@each_layer
@seeds(1, 12)
def test_vmap_of_the_layer_and_of_its_gradient(layer, seed):
    case = random_case(layer, seed + 3)
    in_axes = tuple(0 if place == 0 or seed % 2 == 0 else None for place in range(len(case.args)))
    pairs = list(zip(case.args, in_axes, strict=True))
    stacked = [x if axis is None else np.stack([x, -2 * x]) for x, axis in pairs]
    values, gradients = [], []
    for factor in (1, -2):
        given = tensors(x if axis is None else factor * x for x, axis in pairs)
        values.append(case.theirs(*given))
        gradients.append(torch.autograd.grad((values[-1] ** 2).sum(), given[0])[0])

    def both(*args):
        return case.ours(*args), assay.grad(lambda *args: (case.ours(*args) ** 2).sum())(*args)

    mapped = assay.vmap(both, in_axes)
    for function in (mapped, assay.jit(mapped, strict=True)):
        for got, expected in zip(function(*stacked), (values, gradients), strict=True):
            assert_close(got, torch.stack(expected))
